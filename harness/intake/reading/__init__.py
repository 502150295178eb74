"""Get a report from a file, standard input or GitHub, as clean text without secrets."""

from harness.intake.reading.report import Report, parse_report
from harness.intake.reading.sources import read_report

__all__ = ["Report", "parse_report", "read_report"]
