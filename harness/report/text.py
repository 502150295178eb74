"""Words and symbols that every format shares, and what keeps foreign text harmless in all of them."""

import re
from collections.abc import Sequence

from harness.judge.verdicts import Verdict

SYMBOLS: dict[Verdict, str] = {
    "reproduced": "✕",
    "passed": "✓",
    "other-failure": "▲",
    "error": "?",
    "skipped": "»",
    "not-applicable": "∅",
}

# Controls, lone surrogates, what XML forbids, and the marks that make text read backwards.
_UNSHOWABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_PLAIN_BYTES = b"\t\n" + bytes(range(0x20, 0x7F))
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$!]")
# GitHub finds mentions, references and bare links in the rendered text, where no backslash stops it.
_SUMMONS = re.compile(r"(@|#(?=\d)|:(?=//)|\bwww(?=\.)|\bGH(?=-\d))", re.IGNORECASE)
_WORD_JOINER = "&#8288;"
_CONTROL_PICTURES = 0x2400
_WEB_ADDRESS = re.compile(r"https?://[^\s\x00-\x1f\x7f-\x9f<>\"\\]+", re.IGNORECASE)


def showable(text: str) -> str:
    """Replace what cannot be shown by a visible sign: a model that emits NUL must not look healthy."""
    return _UNSHOWABLE.sub(_sign, text.replace("\r\n", "\n"))


def showable_bytes(text: str) -> bytes:
    """The same in UTF-8. Most pages need nothing replaced, which a look at their unusual bytes soon shows."""
    data = text.encode(errors="surrogatepass")
    unusual = data.translate(None, _PLAIN_BYTES).decode(errors="surrogatepass")
    return showable(text).encode() if _UNSHOWABLE.search(unusual) else data


def _sign(match: re.Match[str]) -> str:
    code = ord(match[0])
    return chr(_CONTROL_PICTURES + code) if code < 0x20 else "\ufffd"


def web_address(url: str | None) -> str | None:
    """The URL, if it may become a link."""
    return url if url and _WEB_ADDRESS.fullmatch(url) else None


def shorten(text: str, most: int) -> str:
    """One line of at most `most` characters."""
    line = " ".join(text[: most * 4].split())
    return line if len(line) <= most else line[: most - 1] + "…"


def both_ends(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    half = most // 2
    return f"{text[:half]}\n[… {len(text) - 2 * half:,} characters left out …]\n{text[-half:]}"


def around_line(text: str, index: int) -> list[str]:
    """The text before the line with that index from 0, and the rest. Whole, if it has no such line."""
    lines = text.split("\n", max(index, 0))
    return [text[: len(text) - len(lines[-1])], lines[-1]] if len(lines) == index + 1 else [text]


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:.1f} min"


def markdown_text(text: str, most: int = 300) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", showable(shorten(text, most)))
    return _SUMMONS.sub(rf"\1{_WORD_JOINER}", escaped)


def markdown_code(text: str) -> str:
    """Text from a log, as a code span in a table: it can make no link, mention or markup."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    # Backslashes before a bar would undo its escape, and end the table's cell.
    return " ".join((fence, re.sub(r"\\*\|", r"\\|", text), fence))
