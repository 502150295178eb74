"""A report's text, or why the file is no report."""

from harness.errors import UsageError
from harness.files import CODE_PAGES, UNICODE, decode_text

LARGEST_REPORT = 10_000_000
_NOT_TEXT = {
    b"%PDF": "a PDF",
    b"PK\x03\x04": "a ZIP or Office file",
    b"\x89PNG": "an image",
    b"\xff\xd8\xff": "an image",
    b"\x1f\x8b": "compressed",
    b"{\\rtf": "rich text",
}


def decode(data: bytes, name: str) -> str:
    if len(data) > LARGEST_REPORT:
        raise UsageError(f"{name}: the report is over 10 MB. Cut its logs down to the part around the error.")
    for start, kind in _NOT_TEXT.items():
        if data.startswith(start):
            raise UsageError(f"{name} is {kind}. Save the report as plain text.")
    try:
        return decode_text(data, (*UNICODE, *CODE_PAGES), "replace")  # A log may cut a character in two.
    except UnicodeError as error:
        raise UsageError(f"{name} is not text. Save the report as plain text in UTF-8.") from error
