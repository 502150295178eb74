"""What a report gives away in passing: its card, its model's type and weights, and its dependencies."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

from harness.environment.models.families import known_types, type_of_class
from harness.intake.finding.setup import says_it_works
from harness.intake.knowledge import Card
from harness.tracebacks.lines import is_log_record
from harness.tracebacks.model import Frame

_LISTED_CARD = re.compile(
    r"GPU [\d,]{1,40} {0,40}: [^\n]{1,80}|\| {1,4}\d{1,2} {1,8}(?:NVIDIA|Tesla|\d{3}[A-Z]).{0,30}"
)
_MODEL_FILE = re.compile(r"/models/(?:\w+/modeling_)?(\w+?)(?:_eagle3?|_mtp|_nextn)?\.py$")
_CLASS = re.compile(r"\b[A-Z]\w{2,40}For(?:CausalLM|ConditionalGeneration|SequenceClassification)\b")
_DTYPE = re.compile(r"\bdtype=torch\.(b?float(?:16|32))\b")
_QUANTISATION = re.compile(r"\bquantization='?(?!None)([a-z][\w-]{2,30})")
_NOT_AT_ONCE = re.compile(
    r"(?i)\b(?:random(?= (?:crash|fail|hang))|randomly|intermittent\w*|occasional\w*|sporadic\w*|sometimes"
    r"|(?:under|during|high|heavy) (?:\w+ )?(?:load|concurrency|traffic)|(?:load|stress)[ -]test\w*"
    r"|concurrent requests|after (?:running )?(?:for )?(?:a while|some time|\w+ (?:few )?(?:hours|days)))\b"
)
_COUNTS = {"two": 2, "three": 3, "four": 4, "dual": 2, "双": 2, "两": 2, "三": 3, "四": 4}
_SEVERAL = re.compile(
    r"(?i)(?<![\w.=/-])(?P<count>[2-9]|1[0-6]|two|three|four|dual|multi(?:ple)?|several|cross|across)"
    r"(?:[ -](?:x|separate|different|physical|GPU|[\d*x]{0,3}[A-Z]{0,2}\d{2,3}\w{0,2})){0,2}"
    r"[ -]?(?:nodes?|machines?|hosts)\b|(?P<chinese>[2-9双两三四多跨])(?:机(?!制)|台|个?节点)|run_cluster\.sh"
)
_ONE = re.compile(r"(?i)\b(?:single|same|one|1)[ -](?:node|machine|host)\b|单机|单节点|同一台")
_MOST_CLASSES = 20


@dataclass(frozen=True)
class Machines:
    """What the prose says about the number of machines."""

    several: str = ""
    """The words, such as "two nodes"."""
    count: int | None = None
    one: bool = False


@dataclass(frozen=True)
class Clues:
    card: Card | None = None
    model_type: str | None = None
    dtype: str | None = None
    quantisation: str | None = None
    not_at_once: str | None = None
    """The words by which the reporter says that the bug takes load, time or luck."""
    machines: Machines = Machines()


def find_clues(text: str, frames: Sequence[Frame], cards: Sequence[Card]) -> Clues:
    listed = "\n".join(_LISTED_CARD.findall(text)[:1])
    return Clues(
        card=_card(listed, cards) or _card(text, cards),
        model_type=_model_type(text, frames),
        dtype=found[1] if (found := _DTYPE.search(text)) else None,
        quantisation=found[1] if (found := _QUANTISATION.search(text)) else None,
        not_at_once=found[0] if (found := _NOT_AT_ONCE.search(text)) else None,
        machines=_machines(text),
    )


def find_dependency(text: str, name: str) -> Version | None:
    """Its version in the output of `collect_env`, `check_env` or `pip list`."""
    spelled = "[-_]".join(map(re.escape, name.split("-")))
    found = re.search(rf"(?im)^\s*+(?:\[\w+\] )?{spelled}(?:: |==| {{1,60}})(\d[\w.]{{1,30}})", text)
    with suppress(InvalidVersion):
        return Version(found[1]) if found else None
    return None


def _card(text: str, cards: Sequence[Card]) -> Card | None:
    """The one that is named first."""
    found = [(place.start(), card) for card in cards if (place := card.names.search(text))]
    return min(found, key=lambda pair: pair[0])[1] if found else None


def _model_type(text: str, frames: Sequence[Frame]) -> str | None:
    """A list of what an engine supports names many classes, and so tells nothing."""
    classes = list(dict.fromkeys(_CLASS.findall(text)))
    by_class = map(type_of_class, classes if len(classes) < _MOST_CLASSES else classes[:1])
    by_file = (found[1] for frame in frames if (found := _MODEL_FILE.search(frame.file[-200:])))
    return next((name for name in (*by_class, *by_file) if name and name in known_types()), None)


def _machines(text: str) -> Machines:
    several, counts, one = [], [], False
    for line in text.split("\n"):
        if len(line) > 1000 or not re.search(r"(?i)node|machine|host|机|节点|台|run_cluster", line):
            continue
        if re.search(r"NUMA|pid=|File \"", line) or is_log_record(line):
            continue
        for clause in re.split(r"[;,\uff0c\u3002]|\. |\bbut\b", line):
            if not says_it_works(clause):
                one |= _ONE.search(clause) is not None
                for found in _SEVERAL.finditer(clause):
                    word = (found["count"] or found["chinese"] or "").lower()
                    several.append(found[0])
                    counts.append(int(word) if word.isdecimal() else _COUNTS.get(word))
    return Machines(next(iter(several), ""), next(filter(None, counts), None), one)
