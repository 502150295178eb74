"""search.json, format 1: a finished or interrupted bisection, kept beside the results that it used."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError

from harness.files import write_whole
from harness.judge.verdicts import Verdict
from harness.redaction import readable

_FOLDER = "searches"


class Probe(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    point: str
    """A release as `name==version`, a commit hash, a day, or a dependency as `name==version`."""
    verdict: Verdict
    result: str | None = None
    """The name of the result's folder."""
    reused: bool = False
    remaining: int | None = None
    """How many points could still be the culprit after it."""


class Search(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    format: Literal[1] = 1
    scenario: str
    variant: str
    emulated: bool
    started: AwareDatetime
    axis: Literal["releases", "commits", "dates"]
    looks_for: Literal["bug", "fix"]
    good: str
    bad: str
    status: Literal["found", "range", "inconclusive"]
    before: str | None
    after: str | None
    candidates: list[str]
    confidence: float
    runs: int
    """Those that this search started itself."""
    reused: int = 0
    """The stored runs that it used besides."""
    reason: str = ""
    rate: float | None = None
    """How often the bug shows, by estimate, if it is intermittent."""
    device_model: str | None = None
    warnings: list[str] = Field(default_factory=list)
    probes: list[Probe] = Field(default_factory=list)
    facts: list[str] = Field(default_factory=list)
    """The summary's statements about the culprit, each in Markdown."""
    command: str = ""
    """It repeats the search."""
    summary: str = ""
    """Markdown, to paste upstream."""


def store_search(search: Search, root: Path) -> Path:
    path = root / _FOLDER / f"{search.started:%Y%m%dT%H%M%SZ}_{os.urandom(3).hex()}.search.json"
    write_whole(path, search.model_dump_json(indent=2) + "\n")
    return path


def read_searches(roots: Iterable[Path]) -> tuple[list[Search], list[str]]:
    """Give the searches, oldest first, and each file that cannot be read, with the reason."""
    searches, left_out = {}, []
    for path in (path for root in roots for path in _search_files(root)):
        try:
            searches[path.name] = Search.model_validate_json(path.read_bytes())
        except (OSError, ValidationError):
            left_out.append(readable(f"{path}: it is damaged, or needs a newer release of repro"))
    return sorted(searches.values(), key=lambda search: search.started), left_out


def _search_files(root: Path) -> Iterable[Path]:
    for parent, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name != "cells"]
        named = (Path(parent, name) for name in sorted(files) if name.endswith(".search.json"))
        yield from filter(Path.is_file, named)
