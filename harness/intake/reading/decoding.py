"""From bytes to text, whichever way an editor saved them."""

import codecs
from contextlib import suppress

from harness.errors import UsageError

LARGEST_REPORT = 10_000_000
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # Before UTF-16, whose mark it begins with.
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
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
    if wide := _wide_encoding(data):
        return data.decode(wide, errors="replace")
    if data.count(0) * 20 > len(data):
        raise UsageError(f"{name} is not text. Save the report as plain text.")
    text = data.decode("utf-8-sig", errors="replace")
    damaged = text.count("\ufffd") - data.count("\ufffd".encode())
    if damaged * 2 <= len(text) - len(text.encode("ascii", errors="ignore")):
        return text  # UTF-8, perhaps with a character that a log cut in two.
    # Windows-1252 takes any bytes, but Western text seldom has letters beyond ASCII in long runs.
    with suppress(UnicodeDecodeError):
        chinese = data.decode("gb18030")
        if len(data.translate(None, bytes(range(128)))) > 1.5 * (len(data) - len(chinese)):
            return chinese
    return data.decode("cp1252", errors="replace")


def _wide_encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    even, odd = data[0:4096:2], data[1:4096:2]
    if odd.count(0) > max(len(odd) // 4, 8 * even.count(0)):
        return "utf-16-le"
    return "utf-16-be" if even.count(0) > max(len(even) // 4, 8 * odd.count(0)) else None
