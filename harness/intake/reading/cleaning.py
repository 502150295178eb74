"""Undo what editors, terminals and Markdown do to a report. Of the markup, only bare fences are left."""

import html
import re

from harness.tracebacks.lines import COLOUR_CODE

FENCE = "```"

_SHOWN_ESCAPE = re.compile(r"(?:\u241b|\^\[)(?=\[[0-9;?]{0,20}[A-Za-z])")
_LINE_END = re.compile(r"\r{1,2}\n|[\r\x0b\x0c\x85\u2028\u2029]")
_ODD_SPACE = re.compile("[\u00a0\u2000-\u200a\u202f\u205f\u3000]")
# The private characters are those that mark our own templates within a report's words.
_INVISIBLE = re.compile(
    "[\x00-\x08\x0e-\x1f\x7f-\x9f\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069"
    "\ufeff\ud800-\udfff\ue000-\ue003]"
)
_LONG_DASH = re.compile(r"(?<!\S)(?:[\u2013\u2014]-?|\u2212{2})(?=[a-z]{2})")
_QUOTES = {**dict.fromkeys("\u2018\u2019\u201a", "'"), **dict.fromkeys("\u201c\u201d\u201e", '"')}
# Within plain quotes, a typographic one is part of a prompt.
_QUOTE_OR_STRING = re.compile(rf'"(?>(?:[^"\\\n]++|\\.)*)"?|[{"".join(_QUOTES)}]')
_FENCE = re.compile(r"\s*+(?:`{3,}+|~{3}(?!~))[\w+-]{0,20}\s*+")
_MARGIN = re.compile(r"(?>(?: {0,3}>(?!>> ) ?)+)")
_BLOCK_TAG = re.compile(r"</?(?:details|summary|pre|p|div|br|blockquote|h\d|li|ul|ol)(?: [^<>]{0,200})?/?>")
_INLINE_TAG = re.compile(r"</?(?:code|b|strong|em|span|a)(?: [^<>]{0,400})?>")
_ENTITY = re.compile(r"&(?:quot|amp|lt|gt|apos|nbsp|#\d{2,5}|#x[0-9a-fA-F]{2,4});")
_LINKED_ADDRESS = re.compile(r"\[(https?://[^\s\[\]]{1,400})\]\(https?://[^\s()]{1,400}\)")


def clean(text: str) -> str:
    lines: list[str] = []
    fenced = in_comment = False
    margin = ""
    for line in _plain_characters(text).split("\n"):
        quoted = _MARGIN.match(line)
        if not fenced:
            margin = quoted[0] if quoted else ""
        if margin and quoted:
            line = line[quoted.end() :]
        if _FENCE.fullmatch(line) and not in_comment:
            fenced = not fenced
            lines.append(FENCE)
        elif fenced:
            closes = line.rstrip().endswith(FENCE) and line.count(FENCE) == 1
            lines += [line.rstrip().removesuffix(FENCE), FENCE] if closes else [line.rstrip()]
            fenced = not closes
        elif in_comment or line.lstrip().startswith("<!--"):
            in_comment = "-->" not in line  # The issue form's own instructions, with example commands.
        else:
            lines += (part.rstrip() for part in _without_markup(line).split("\n"))
    return "\n".join(lines).strip("\n")


def _plain_characters(text: str) -> str:
    text = _LINE_END.sub("\n", COLOUR_CODE.sub("", _SHOWN_ESCAPE.sub("\x1b", text)))
    text = _LONG_DASH.sub("--", _INVISIBLE.sub("", _ODD_SPACE.sub(" ", text)))
    if any(quote in text for quote in _QUOTES):
        return _QUOTE_OR_STRING.sub(lambda found: _QUOTES.get(found[0], found[0]), text)
    return text


def _without_markup(line: str) -> str:
    if "<" in line:
        line = _INLINE_TAG.sub("", _BLOCK_TAG.sub("\n", line))
    if "&" in line:
        line = _plain_characters(_ENTITY.sub(lambda found: html.unescape(found[0]), line))
    return _LINKED_ADDRESS.sub(r"\1", line) if "](" in line else line
