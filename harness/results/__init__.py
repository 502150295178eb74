"""Results: one folder for each finished cell, written whole and never changed."""

from harness.results.model import Attempt, LockFacts, ModelFacts, Result, StoredResult
from harness.results.reading import read_results
from harness.results.writing import ResultStore

__all__ = ["Attempt", "LockFacts", "ModelFacts", "Result", "ResultStore", "StoredResult", "read_results"]
