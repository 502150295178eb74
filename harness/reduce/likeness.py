"""Whether a candidate shows the symptom for the original's reason.

A loose symptom, such as `chat.status == 400`, also holds once a required field is gone. So the verdict
`reproduced` is not enough: the run must look like the original's.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from harness.judge.evidence import Evidence, Response
from harness.judge.logs import Logs, headline
from harness.judge.verdicts import Judgement
from harness.reduce.checks import names_in_symptom
from harness.scenario.format import Scenario

Words = frozenset[str]
Answer = tuple[str, Words]
"""How a request ended, and what its error says."""

# Numbers, ids, paths and the echo of a request change from run to run, and with every removal.
_ECHO = re.compile(r"""["']input["']: .*""", re.DOTALL)
_VARYING = re.compile(r"\S*/\S*|\w*\d\w*|\b(?:[a-f]{8,}|true|false|none|null)\b")
_LONGEST = 2000


@dataclass(frozen=True)
class Appearance:
    """How the symptom looked in one attempt. Steps are known by their place in the original."""

    raised: tuple[str, str] | None
    """The class and the innermost function of the traceback that matched."""
    said: Words
    """Its message unless the symptom gives it, or else the lines that matched."""
    answers: dict[int, frozenset[Answer]]
    exits: Mapping[int, tuple[object, Words]]
    """Of the scripts that the symptom reads."""
    read: frozenset[int]
    """The steps that the symptom reads."""
    absent: frozenset[tuple[str, str]]
    """What the symptom read and found missing or null."""
    success_held: bool | None
    """None if the cell was stopped too early to tell."""


def appearance(
    scenario: Scenario, places: Sequence[int], attempt: Judgement, evidence: Evidence
) -> Appearance:
    symptom, named, logs = scenario.document.symptom, names_in_symptom(scenario.document), Logs(evidence)
    wanted = symptom.exception, symptom.message, symptom.function
    raised, said = None, _words(attempt.sighting.text if attempt.sighting else "")
    if symptom.names_traceback and (found := logs.first_traceback(lambda item: item.matches(*wanted))):
        traceback = found[1]
        raised = traceback.exception, traceback.frames[-1].function if traceback.frames else ""
        said = _words("" if symptom.message else traceback.message.strip().partition("\n")[0])
    answers, exits = {}, {}
    for place, name in zip(places, scenario.step_ids, strict=True):
        if (record := evidence.steps.get(name)) is None:
            continue
        is_only_sign = name in named and not symptom.shows_in_logs
        if record.responses:
            answers[place] = frozenset(_answer(item, with_words=is_only_sign) for item in record.responses)
        elif is_only_sign:
            cause = _cause(logs, name) if record.exit_code else ""
            exits[place] = (record.exit_code, record.timed_out, record.ready), _words(cause)
    seen = (pair for check in attempt.checks if check.part == "symptom" for pair in check.seen)
    has_held = any(check.part == "success" for check in attempt.checks)
    return Appearance(
        raised,
        said,
        answers,
        exits,
        frozenset(place for place, name in zip(places, scenario.step_ids, strict=True) if name in named),
        frozenset(pair for pair in seen if pair[1] in ("missing", "None")),
        None if "before `success` could be checked" in attempt.reason else has_held,
    )


def difference(original: Appearance, new: Appearance, names: Sequence[str]) -> str | None:
    """Say how the new one is another failure, if it is. `names` are those of the original's steps."""
    return next(_differences(original, new, names), None)


def _differences(old: Appearance, new: Appearance, names: Sequence[str]) -> Iterator[str]:
    if new.success_held and old.success_held is False:
        yield "`success` holds too"
    if new.raised and new.raised != old.raised:
        yield f"the traceback is one of {new.raised[0]} in {new.raised[1]}"
    # A log's line often has parts that vary, such as the name of a process.
    if len(new.said - old.said) > (0 if new.raised else len(new.said) // 3):
        yield f"the log has other words ({_some(new.said - old.said)})"
    for place, answers in new.answers.items():
        before = old.answers.get(place, frozenset())
        for ending, words in sorted(answers):
            # Any request may be healthy now, or be the one that meets the bug. But none may become invalid.
            if place not in old.read and not ending.startswith("status 4"):
                continue
            alike = [others for other, others in before if other == ending]
            if not alike and (ending != "status 200" or len(answers) == 1):
                yield f"{names[place]} ends with {ending}"
            elif alike and not any(_says_the_same(words, others) for others in alike):
                yield f"{names[place]} gets another error ({_some(words - alike[0] or words)})"
    for place, (state, words) in new.exits.items():
        if place in old.exits and (
            state != old.exits[place][0] or not _says_the_same(words, old.exits[place][1])
        ):
            yield f"{names[place]} ends in another way"
    for path, value in sorted(new.absent - old.absent):
        yield f"{path} is {value}"


def _says_the_same(new: Words, old: Words) -> bool:
    """An error may quote what was removed, and so lose some words."""
    return new == old or (new < old and 2 * len(new) > len(old))


def _answer(response: Response, *, with_words: bool) -> Answer:
    if not response.is_whole:
        return "a time-out" if response.timed_out else "no whole answer", frozenset()
    is_error = with_words and (response.status or 0) >= 400
    return f"status {response.status}", _words(_message(response.text) if is_error else "")


def _message(text: str) -> str:
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        return text
    while isinstance(data, dict) and (
        key := next((k for k in ("error", "message", "detail") if k in data), "")
    ):
        data = data[key]
    return str(data)


def _cause(logs: Logs, step: str) -> str:
    if (found := logs.first_traceback(prefer=step)) and found[0] == step:
        return headline(found[1])
    return tail.text.strip().rpartition("\n")[2] if (tail := logs.tail(step)) else ""


def _words(text: str) -> Words:
    return frozenset(re.findall(r"\w+", _VARYING.sub(" ", _ECHO.sub("", text[:_LONGEST]).lower())))


def _some(words: Words) -> str:
    return ", ".join(sorted(words)[:5])
