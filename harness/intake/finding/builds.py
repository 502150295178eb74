"""Which engine a report is about, and which build of each package it names."""

import datetime
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

_NAMES = {
    "vllm": r"vllm(?![-_ ]?ascend)",
    "vllm-ascend": r"vllm[-_ ]?ascend",
    "sglang": r"sglang",
}
_VERSION = (
    r"v?(?P<version>[0-9]\.[0-9]{1,2}+(?>(?:\.[0-9]{1,3}+){0,2})"
    r"(?>(?:[.-]?(?:rc|a|b|post|dev)[0-9]{1,6}){0,3})(?:\+[\w.]{1,60})?)(?![0-9]|[BbxX%]\b)"
)
_FILLER = r"(?:[ \t:=@(*`|'\",\uff1a\uff08]|\b(?:version|tag|release|is|ver)\b|[^\x00-\x7f]){0,40}?"
# From what a tool printed to what a person remembers.
_PLACES = (
    r"\b{name} Version[ \t]{{0,40}}:[ \t]{{0,40}}{version}",
    r"^[ \t]{{0,40}}(?:\[\w+\] )?{name}(?:: |==| {{1,60}}){version}(?:[ \t]++(?:pypi_0|/).*)?$",
    r"^Name: {name}\nVersion: {version}",
    r"{logged}{version}",
    r"/{name}(?:-openai|-cpu)?:{version}",
    r"(?<![a-z0-9_]){name}(?:\[\w+\])?(?:-|{filler}){version}",
)
_LOGGED = {"vllm": r"(?:vLLM API server version |LLM engine \()"}
_UNRELEASED = (
    r"(?<![a-z0-9_]){name}(?:-openai)?{filler}(?:(?:branch|commit){filler})?"
    r"(?P<name>(?:main|master|nightly|latest)\b(?: (?=[a-f]*\d)[0-9a-f]{{7,40}}\b)?"
    r"|(?=[a-f]*\d)[0-9a-f]{{7,40}}\b)"
)
_WORKS = re.compile(
    r"(?i)\b(?:works?|worked|working|fine|ok|okay|good|fixed)\b|\u6b63\u5e38|\u6ca1\u95ee\u9898"
)
_FAILS = re.compile(r"(?i)\b(?:not|no longer|fails?|crash\w*|errors?|broken?)\b|n't\b|\u4e0d|\u9519")
_CLAUSE_END = re.compile(r"[\n;,\u3002\uff0c]|\. |\bbut\b")
_FULL_DAY = re.compile(r"\b(20\d\d)[-/](\d\d)[-/](\d\d)[ T]\d\d:\d\d:\d\d", re.ASCII)
_LOG_DAY = re.compile(r"(?:INFO|ERROR|WARNING|DEBUG) (\d\d)-(\d\d) \d\d:\d\d", re.ASCII)
_MOST_MENTIONS = 50


@dataclass(frozen=True)
class Build:
    said: str
    version: Version | None
    """None for a branch, a commit or a moving tag."""

    @property
    def day(self) -> datetime.date | None:
        with suppress(ValueError):
            if found := re.search(r"\bd(20\d{6})\b", self.said):
                return datetime.date.fromisoformat(found[1])
        return None


def find_build(text: str, package: str) -> Build | None:
    parts = {"name": _NAMES[package], "version": _VERSION, "filler": _FILLER}
    for place in _PLACES:
        pattern = place.format(logged=_LOGGED.get(package, "(?!)"), **parts)
        if build := next(_versions(pattern, text), None):
            return build
    found = re.search(_UNRELEASED.format(**parts), text, re.IGNORECASE | re.ASCII)
    return Build(found["name"], None) if found else None


def find_bare_version(text: str) -> Build | None:
    """A version with no package's name, as in "after upgrading to v0.8.4"."""
    before = r"(?:(?:upgrad|updat)\w{1,3} to |(?:^|\]:? |\b(?:on|in|with|since|using) )(?=v0))"
    return next(_versions(before + _VERSION, text), None)


def _versions(pattern: str, text: str) -> Iterator[Build]:
    mentions = re.finditer(pattern, text, re.IGNORECASE | re.MULTILINE | re.ASCII)
    for found, _ in zip(mentions, range(_MOST_MENTIONS), strict=False):
        before = _CLAUSE_END.split(text[max(0, found.start() - 60) : found.start()])[-1]
        clause = f"{before} {_CLAUSE_END.split(text[found.end() : found.end() + 60])[0]}"
        if _WORKS.search(clause) and not _FAILS.search(clause):
            continue  # The release that the reporter compares with.
        said = found["version"].rstrip(".")
        with suppress(InvalidVersion):
            version = Version(said)
            # A clone without tags calls itself 0.1.devN.
            yield Build(
                said, None if version.is_devrelease and version.release in ((0, 1), (0, 0, 0)) else version
            )


def find_log_day(text: str) -> tuple[int | None, int, int] | None:
    """Year, month and day of the logs. vLLM's have no year."""
    if full := _FULL_DAY.search(text):
        return int(full[1]), int(full[2]), int(full[3])
    short = _LOG_DAY.search(text)
    return (None, int(short[1]), int(short[2])) if short else None
