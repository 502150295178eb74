"""Read the report that the command line names."""

import re
import sys
from pathlib import Path

from harness.errors import UsageError, explain_os_error
from harness.intake.reading.decoding import LARGEST_REPORT, decode
from harness.intake.reading.report import Report, from_issue, parse_report


def read_report(source: str) -> Report:
    """`source` is a file, an issue's URL, or - for standard input."""
    if re.match(r"(?i)https?://|(?:www\.)?github\.com/", source):
        from harness.intake.reading.github import fetch_issue  # Its libraries are slow to import.

        return from_issue(fetch_issue(source), source)
    name = "Standard input" if source == "-" else source
    try:
        if source == "-":
            data = sys.stdin.buffer.read(LARGEST_REPORT + 1)
        else:
            with Path(source).open("rb") as stream:
                data = stream.read(LARGEST_REPORT + 1)
    except OSError as error:
        raise UsageError(explain_os_error(error)) from error
    return parse_report(decode(data, name), name)
