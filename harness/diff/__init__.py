"""What changed between two folders of results."""

from harness.diff.changes import Change, Comparison, compare
from harness.diff.formats import FORMATS

__all__ = ["FORMATS", "Change", "Comparison", "compare"]
