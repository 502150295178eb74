"""The report: results arranged as a matrix, and written as a static site, Markdown, JSON or JUnit."""

from harness.report.matrix import Matrix, read_matrix
from harness.report.site import write_pages

__all__ = ["Matrix", "read_matrix", "write_pages"]
