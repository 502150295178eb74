"""Read a report from a file, a URL or standard input."""

import datetime
import html
import json
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.errors import UsageError, explain_os_error
from harness.files import decode_text
from harness.tracebacks.lines import COLOUR_CODE, is_log_record

# A report's text, or why the file is no report.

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
        return decode_text(data)
    except UnicodeError as error:
        raise UsageError(f"{name} is not text. Save the report as plain text in UTF-8.") from error


# Undo what editors, terminals and Markdown do to a report. Of the markup, only bare fences are left.

FENCE = "```"

_SHOWN_ESCAPE = re.compile(r"(?:\u241b|\^\[)(?=\[[0-9;?]{0,20}[A-Za-z])")
# `cat -v` and some editors show a carriage return as ^M.
_LINE_END = re.compile(
    r"(?:\r|\^M|\u240d){1,3}(?:\n|\Z)|\^M(?= |Traceback|[A-Z]{4})|[\r\x0b\x0c\x85\u2028\u2029]"
)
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


# Drop the tokens and keys that reporters paste by mistake.

MASK = "REDACTED"
SECRET_NAME = re.compile(r"(?i)(?:^|[-_])(?:token|secret|password|passwd|(?:api|access|secret)[-_]?key|key)$")

_BY_SHAPE = re.compile(
    r"""(?<![A-Za-z0-9])(?:
      hf_[A-Za-z0-9]{16,}+(?!_) | gh[pousr]_[A-Za-z0-9]{20,}+ | github_pat_\w{20,}+ | glpat-[\w-]{20,}+
    | sk-[\w-]{12,}+ | (?:AKIA|ASIA)[A-Z0-9]{16} | AIza[\w-]{30,}+ | xox[abpr]-[\w-]{10,}+
    | eyJ[\w-]{10,2000}+\.[\w-]{10,}+\.[\w-]++
    )""",
    re.VERBOSE | re.ASCII,
)
_VALUE = r"""(?P<value>(?<=")[^"\n]{1,4000}+(?=")|(?<=')[^'\n]{1,4000}+(?=')|[^\s"'`,;()\[\]{}\\]++)"""
_BY_PLACE = [
    re.compile(before + _VALUE, re.ASCII)
    for before in (
        r"""\b(?:Bearer|Authorization: (?:Basic|[Tt]oken)) """,
        r"""--(?:[a-z]{1,12}[-_])?(?:api[-_]key|token|password)"""
        r"""(?:=|["']?,? {1,8}|["']?\n {0,40}- )["']?(?![-"'])""",
        r"""(?:TOKEN|SECRET|PASSWORD|PASSWD|_KEY|APIKEY)["']?\]? {0,8}[=:] {0,8}["']?""",
        r"""(?:TOKEN|SECRET|PASSWORD|_KEY)["']?\n {0,40}value: ["']?""",
        r"""(?i:api[-_]?key|(?:hf|access|auth)_token|password|secret|\btoken(?==))["']? ?[=:] ?\[?["']""",
        r"""(?i:api-key: |[?&](?:token|key|api_key|sig|signature|x-amz-signature)=)""",
    )
]
_USER_INFO = re.compile(r"(?<=://)[^\s/\"'\\]{1,4096}(?=@)")
_NO_SECRET = re.compile(r"\$.*|os\..*|None|null|EMPTY|True|False")
_SHORTEST_ELSEWHERE = 8
_MOST_ELSEWHERE = 50


def drop_secrets(text: str) -> str:
    values: set[str] = set()

    def mask(found: re.Match[str]) -> str:
        if _NO_SECRET.fullmatch(found["value"]):
            return found[0]
        values.add(found["value"])
        return found[0].removesuffix(found["value"]) + MASK

    text = _USER_INFO.sub(MASK, _BY_SHAPE.sub(MASK, text))
    for place in _BY_PLACE:
        text = place.sub(mask, text)
    # A key that a command gives is often echoed in the log. An ordinary word is no key.
    echoed = sorted(value for value in values if len(value) >= _SHORTEST_ELSEWHERE and not value.isalpha())
    for value in echoed[:_MOST_ELSEWHERE]:
        text = text.replace(value, MASK)
    return text


# A report, from its text or from GitHub's JSON.

_MOST_POSTS = 20
_LINES_OF_MENU = 60
_LONGEST_PAGE_HEAD = 600
_NEXT_POST = re.compile(
    r"^(?:\[commenter\]|[\w-]{1,39} (?:commented|left a comment)\b.{0,40}|author:\t.*\nassociation:\t.*)$",
    re.MULTILINE,
)
_TITLE_MARKS = re.compile(r"^(?:#+ |title:\s+)?(?>(?:\[[\w /-]{1,20}\]\s*[:\uff1a]?\s*)*)|(?<!\s)\s*+#\d+$")
_FORM_HEADING = re.compile(r"(?i)\W*(?:your current environment|checklist|describe the bug|description)\W*")
_NO_TITLE = re.compile(
    r'Traceback \(most|^File "|^(?:\$ |>>> |In \[|(?:export |\w+=|python[\d.]* |docker run ))'
    r"|^import |^from \S+ import |^(?:vllm|sglang) serve \S+(?: -|$)|^[\w-]+ +\| "
)
# It may have been pasted with its fence, a comment, or the command that printed it.
_JSON_START = re.compile(r'(?>(?:\s*+(?:```|//|#|\$ |gh )[^\n]*+){0,3})\s*+(?=(?:\[\s*+)?\{\s*+")')
_ISSUE_URL = re.compile(r"https://[\w.-]+/[\w.-]+/[\w.-]+/(?:issues|pull)/\d+", re.ASCII)


@dataclass(frozen=True)
class Report:
    title: str | None
    posts: tuple[str, ...]
    """The reporter's text, then each comment."""
    url: str | None = None
    day: datetime.date | None = None

    @property
    def text(self) -> str:
        return "\n\n".join(self.posts)


def parse_report(text: str, name: str = "The report") -> Report:
    if (issue := _issue_json(text, name)) is not None:
        return from_issue(issue, name)
    text = drop_secrets(clean(text))
    top = [line.strip() for line in text.split("\n", _LINES_OF_MENU)[:_LINES_OF_MENU] if line.strip()]
    first = next((line for line in top if line.lower().startswith("[bug]")), top[0] if top else FENCE)
    is_title = first != FENCE and len(first) < 300 and not _FORM_HEADING.fullmatch(first)
    is_title &= first.lower().startswith("[bug]") or not (is_log_record(first) or _NO_TITLE.search(first))
    posts = _NEXT_POST.split(text)
    if len(posts[0]) < _LONGEST_PAGE_HEAD and text.startswith(" commented", text.find(" ", len(posts[0]))):
        posts[:2] = ["".join(posts[:2])]  # The page says "commented" of the reporter too.
    return Report(_title(first) if is_title else None, _posts(posts, name))


def from_issue(issue: dict[str, Any], name: str) -> Report:
    """Read what `gh issue view --json` prints, or what the API answers."""
    comments = issue.get("comments")
    bodies = [
        f"{_text(issue, 'title')}\n\n{_text(issue, 'body')}",
        *(_text(comment, "body") for comment in (comments if isinstance(comments, list) else ())),
    ]
    day = None
    with suppress(ValueError):
        day = datetime.date.fromisoformat((_text(issue, "createdAt") or _text(issue, "created_at"))[:10])
    return Report(
        title=_title(drop_secrets(clean(_text(issue, "title")))[:300]),
        posts=_posts((drop_secrets(clean(body)) for body in bodies), name),
        url=next(
            (url for key in ("html_url", "url") if _ISSUE_URL.fullmatch(url := _text(issue, key))), None
        ),
        day=day,
    )


def _issue_json(text: str, name: str) -> dict[str, Any] | None:
    if not (start := _JSON_START.match(text)):
        return None
    try:
        data, end = json.JSONDecoder(strict=False).raw_decode(text, start.end())
    except (ValueError, RecursionError) as error:
        if re.search(r'"body"\s*+:\s*+"', text) and "\\n" in text and "\n```\n" not in text.strip():
            raise UsageError(
                f"{name}: this is an issue as JSON, but damaged: {error}. Save it again."
            ) from None
        return None
    issues = [item for item in (data if isinstance(data, list) else [data]) if isinstance(item, dict)]
    if (
        not issues
        or not {"body", "title"} & set(issues[0])
        or (text[end:].strip("`\r\n ") and "body" not in issues[0])
    ):
        return None
    if len(issues) > 1:
        raise UsageError(f"{name} holds {len(issues)} issues. Import one at a time, from `gh issue view`.")
    if "body" not in issues[0]:
        raise UsageError(f"{name} has no body. Use `gh issue view --json title,body,comments,url,createdAt`.")
    return issues[0]


def _text(table: object, key: str) -> str:
    value = table.get(key) if isinstance(table, dict) else None
    return value if isinstance(value, str) else ""


def _title(line: str) -> str | None:
    return _TITLE_MARKS.sub("", " ".join(line.split()))[:200].strip() or None


def _posts(texts: Iterable[str], name: str) -> tuple[str, ...]:
    posts = [text for text in texts if text.strip()]
    if not posts:
        raise UsageError(f"{name} is empty. Give a bug report's text, its JSON from `gh`, or its URL.")
    return (*posts[:_MOST_POSTS], *filter(None, ["\n\n".join(posts[_MOST_POSTS:])]))


# Read the report that the command line names.


def read_report(source: str) -> Report:
    """`source` is a file, an issue's URL, or - for standard input."""
    if re.match(r"(?i)https?://|(?:www\.)?github\.com/", source):
        from harness.intake.github import fetch_issue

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
