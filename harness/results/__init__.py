"""Results: one folder for each cell, which is whole at every moment."""

from harness.results.model import Attempt, ImageFacts, LockFacts, ModelFacts, Result, StoredResult
from harness.results.reading import read_results
from harness.results.writing import ResultStore

__all__ = [
    "Attempt",
    "ImageFacts",
    "LockFacts",
    "ModelFacts",
    "Result",
    "ResultStore",
    "StoredResult",
    "read_results",
]
