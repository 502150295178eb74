"""Changes to a scenario's files, made on their data and then written with the comments kept."""

import copy
import re
import tomllib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import AoT, InlineTable

Place = tuple[str | int, ...]
"""A file's name, and then the keys and indexes that lead to a value in it."""
Files = dict[str, Any]
"""By name: the data of scenario.toml and of request bodies, and the text of scripts."""


@dataclass(frozen=True)
class Delete:
    place: Place


@dataclass(frozen=True)
class Put:
    place: Place
    value: object


@dataclass(frozen=True)
class Splice:
    """Replace a stretch of the text at `place`."""

    place: Place
    start: int
    end: int
    text: str = ""


Edit = Delete | Put | Splice

_GAP = "\ue002"  # A character for private use, which marks where text was cut out.
_LEFTOVERS = (
    (rf"\bexport[ \t]+{_GAP}+(?:&&|;|\n)(?:\s|\\\n)*", ""),
    (rf",[ \t]*{_GAP}+(?=\))", ""),
    (rf"\n[ \t]*{_GAP}+(?=\n)", ""),
    (rf"\A{_GAP}+(?:\s|\\\n)*", ""),
    (_GAP, ""),
)
_KEY = r"""(?:[\w-]+|"[^"\n]*"|'[^'\n]*')"""
_ENTRY = rf'(?:(?<![\w.-]){_KEY}(?: *\. *{_KEY})* *= *)?"{_GAP}"'
_MARKED = (rf"(?:^[ \t]*#.*\n)*^[ \t]*{_ENTRY},?[ \t]*(?:#.*)?\n", rf"{_ENTRY} *, *", rf"(?:, *)?{_ENTRY}")
_WIDTH = 100


def value_at(data: Any, place: Place) -> Any:
    for key in place:
        data = data[key]
    return data


def is_within(place: Place, outer: Place) -> bool:
    return place[: len(outer)] == outer


def settle(files: Files, edits: Iterable[Edit]) -> list[Put | Delete]:
    """Give edits that can be made in order: indexes and offsets are those of the untouched `files`."""
    edits = list(edits)
    gone = {edit.place for edit in edits if isinstance(edit, Delete)}
    edits = [edit for edit in edits if gone.isdisjoint(edit.place[:end] for end in range(len(edit.place)))]
    values = {edit.place: edit.value for edit in edits if isinstance(edit, Put)}
    splices = defaultdict(list)
    for edit in edits:
        if isinstance(edit, Splice):
            splices[edit.place].append(edit)
    values |= {place: _spliced(value_at(files, place), items) for place, items in splices.items()}
    deletes = dict.fromkeys(edit for edit in edits if isinstance(edit, Delete))
    return [
        *(Put(place, value) for place, value in values.items() if place not in gone),
        *sorted(deletes, key=lambda edit: edit.place, reverse=True),
    ]


def edited(files: Files, edits: Iterable[Edit]) -> Files:
    result = copy.deepcopy(files)
    for edit in settle(files, edits):
        _make(result, edit)
    return result


def _make(data: Any, edit: Put | Delete) -> None:
    *outer, last = edit.place
    for key in outer:
        data = data[key] if isinstance(key, int) or key in data else data.setdefault(key, {})
    if isinstance(edit, Put):
        data[last] = edit.value
    else:
        del data[last]


def _spliced(text: str, splices: Sequence[Splice]) -> str:
    """Of two that overlap, the one that starts first wins."""
    result, position = "", 0
    for splice in sorted(splices, key=lambda item: (item.start, -item.end)):
        if splice.start >= position:
            result += text[position : splice.start] + (splice.text or _GAP)
        position = max(position, splice.end)
    result += text[position:]
    for pattern, replacement in _LEFTOVERS:
        result = re.sub(pattern, replacement, result)
    return result


# Write the changes into the text of a TOML file.


def rewrite_toml(text: str, edits: Sequence[Put | Delete], wanted: dict[str, Any]) -> str | None:
    """`edits` are settled, and their places start within the file. None unless it then reads as `wanted`."""
    # What tomlkit deletes leaves its comment behind. So it only marks values, and they are cut out as text.
    cut = [edit.place for edit in edits if isinstance(edit, Delete)]
    with suppress(TOMLKitError, ValueError, LookupError):
        document = tomlkit.parse(text)
        for edit in edits:
            if isinstance(edit, Put):
                _make(document, Put(edit.place, _written(edit.value)))
            else:
                _mark(value_at(document, edit.place[:-1]), edit.place[-1])
        kept = (
            lines
            for place, lines in _sections(document.as_string() + "\n")
            if not any(is_within(place, outer) for outer in cut)
        )
        result = "".join(kept)
        for pattern in _MARKED:
            result = re.sub(pattern, "", result, flags=re.MULTILINE)
        if tomllib.loads(result := result.rstrip("\n") + "\n") == wanted:
            return result
    return None


def _mark(outer: Any, key: str | int) -> None:
    value = outer[key]
    if isinstance(value, AoT):
        return
    if isinstance(value, dict) and not isinstance(value, InlineTable):
        for inner in [*value]:
            _mark(value, inner)
    else:
        outer[key] = _GAP


def _written(value: object) -> object:
    """A long command goes on several lines, and so does a long list of checks."""
    if isinstance(value, list) and len(str(value)) > _WIDTH:
        array = tomlkit.array()
        array.extend(value)
        return array.multiline(True)
    if not isinstance(value, str) or ("\n" not in value and len(value) <= _WIDTH):
        return value
    quoted = tomlkit.string(value, multiline=True).as_string()
    if "\n" in value:
        return tomlkit.value(f'"""\n{quoted[3:]}')
    lines = [""]
    for piece in re.split(r"(?<= )(?=--)", quoted):
        lines += [""] * (bool(lines[-1]) and len(lines[-1] + piece) > _WIDTH)
        lines[-1] += piece
    return tomlkit.value("\\\n  ".join(lines))


def _sections(text: str) -> Iterator[tuple[Place, str]]:
    """Each table's lines, with the comment right above it. Comments that stand apart belong to no table."""
    counts: Counter[Place] = Counter()
    place: Place = ()
    lines: list[str] = []
    for line in text.splitlines(keepends=True):
        if (
            line.lstrip().startswith("[")
            and _parsed("".join(lines)) is not None
            and (header := _parsed(line))
        ):
            above = _take_last(lines, r"[ \t]*#.*\n")
            apart = _take_last(lines, r"[ \t]*(#.*)?\n")
            has_comment = "#" in "".join(apart)
            yield place, "".join(lines if has_comment else lines + apart)
            yield (), "".join(apart) * has_comment
            place, lines = _place_of(header, counts), above
        lines.append(line)
    yield place, "".join(lines)


def _take_last(lines: list[str], pattern: str) -> list[str]:
    taken: list[str] = []
    while lines and re.fullmatch(pattern, lines[-1]):
        taken.insert(0, lines.pop())
    return taken


def _parsed(text: str) -> dict[str, Any] | None:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return None


def _place_of(header: Any, counts: Counter[Place]) -> Place:
    place: Place = ()
    while header and isinstance(header, dict):
        ((key, header),) = header.items()
        place += (key,)
        if isinstance(header, list):
            counts[place] += 1
        if place in counts:
            place += (counts[place] - 1,)
    return place
