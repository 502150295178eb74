"""A report, from its text or from GitHub's JSON."""

import datetime
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from harness.errors import UsageError
from harness.intake.reading.cleaning import FENCE, clean
from harness.intake.reading.secrets import drop_secrets

_MOST_POSTS = 20
_LINES_OF_MENU = 60
_LONGEST_PAGE_HEAD = 600
_NEXT_POST = re.compile(
    r"^(?:\[commenter\]|[\w-]{1,39} (?:commented|left a comment)\b.{0,40}|author:\t.*\nassociation:\t.*)$",
    re.MULTILINE,
)
_TITLE_MARKS = re.compile(r"^(?:#+ |title:\s+)?(?>(?:\[[\w /-]{1,20}\]\s*[:\uff1a]?\s*)*)|(?<!\s)\s*+#\d+$")
_FORM_HEADING = re.compile(r"(?i)\W*(?:your current environment|checklist|describe the bug|description)\W*")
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
