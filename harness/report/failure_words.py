"""The words by which the search box finds a failure."""

import itertools
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

from harness.judge.evidence import Response, plain_text
from harness.report.attempts import is_failure
from harness.report.details import open_logs, read_evidence
from harness.report.excerpts import tracebacks
from harness.report.runs import Run

_LONGEST = 30_000  # Characters of distinct words, from each of a run's sources.
_MOST_TRACEBACKS = 2_000
_MOST_RESPONSES = 50
_LOG_END = 2_000
_LAST_LINES = 5
_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4}|\\[ntr\"\\/])+")


def failure_words(run: Run) -> tuple[str, bool]:
    """Give each word once, and whether all the run's files were there."""
    missing: list[str] = []
    words: dict[str, None] = {}
    for source in _sources(run, missing):
        room = _LONGEST
        for word in (word for text in source for word in plain_text(text).lower().split()):
            if word not in words:
                words[word[:room]] = None
                if (room := room - len(word) - 1) <= 0:
                    break
    return " ".join(words), not missing


def _sources(run: Run, missing: list[str]) -> Iterator[Iterator[str]]:
    result = run.result
    reasons = [result.reason, *(attempt.reason for attempt in result.attempts if attempt.verdict != "passed")]
    if attempt := result.deciding:
        reasons += [attempt.sighting.text] if attempt.sighting else []
        telling = (check for check in attempt.checks if bool(check.holds) == (check.part == "symptom"))
        reasons += (text for check in telling for text in (check.text, *(value for _, value in check.seen)))
    yield iter(reasons)
    evidence = read_evidence(run, missing)
    for record in evidence.steps.values() if evidence else ():
        yield map(_text_of, itertools.islice(filter(is_failure, record.responses), _MOST_RESPONSES))
    for step, log in open_logs(run, evidence, missing):  # A chained cause is a traceback of its own.
        found = itertools.islice(tracebacks(log), _MOST_TRACEBACKS)
        yield (
            " ".join([one.exception, one.message, *(frame.function for frame in one.frames)]) for one in found
        )
        if evidence and evidence.steps[step].exit_code and evidence.steps[step].stopped is None:
            yield iter([_last_lines(log)])


def _last_lines(log: BinaryIO) -> str:
    """Where a program that ends with no traceback says why."""
    log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_END))
    return "\n".join(log.read().decode(errors="ignore").splitlines()[-_LAST_LINES:])


def _text_of(response: Response) -> str:
    """A stream's error is at its end. JSON may spell any character as an escape."""
    text = response.text[-2000:] if response.status == 200 else response.text[:_LONGEST]
    return f"{_ESCAPES.sub(_unescaped, text)} {response.problem or ''}"


def _unescaped(match: re.Match[str]) -> str:
    with suppress(ValueError):
        return str(json.loads(f'"{match[0]}"'))
    return match[0]
