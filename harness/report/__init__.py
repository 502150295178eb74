"""The HTML matrix: a static site, built from results."""

from harness.report.site import build_site

__all__ = ["build_site"]
