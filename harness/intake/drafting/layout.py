"""The text of a draft's scenario.toml."""

import json
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from harness.intake import marks
from harness.intake.drafting.steps import DraftStep, Notes
from harness.scenario.versions import Target

# Write TOML that people will edit: with comments, and with long commands wrapped.

_WIDTH = 110


def comment(texts: Iterable[str]) -> list[str]:
    """Each text is a paragraph. Wrapping turns every kind of line break into a space."""
    printable = ("".join(c if c.isprintable() else " " for c in text) for text in texts)
    return [
        f"# {line}"
        for text in printable
        for line in textwrap.wrap(text, _WIDTH - 2, break_long_words=False, break_on_hyphens=False)
    ]


def pairs(table: Mapping[str, object]) -> list[str]:
    return [_pair(key, value) for key, value in table.items()]


def rendered(value: object) -> object:
    """Prepare a value whose strings are templates."""
    if isinstance(value, Mapping):
        return {key: rendered(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [rendered(item) for item in value]
    if value is None:
        return "{{ none }}"
    return marks.to_template(value) if isinstance(value, str) else value


def _pair(key: str, value: object) -> str:
    line = f"{_key(key)} = {_value(value)}"
    if len(line) <= _WIDTH:
        return line
    if isinstance(value, list):
        return "\n".join([f"{_key(key)} = [", *(f"  {_value(item)}," for item in value), "]"])
    if isinstance(value, str) and " --" in value:
        return _wrapped(f'{_key(key)} = """', value)
    return line


def _wrapped(start: str, command: str) -> str:
    # A backslash at a line's end swallows the white space after it, so each line goes on with a flag.
    body = re.sub(r"\\(.)", lambda found: '"' if found[1] == '"' else found[0], _string(command)[1:-1])
    first, *parts = re.split(r"(?<= )(?=--)", body.replace('""', '"\\"'))
    lines = [start + first]
    for part in parts:
        if len(lines[-1]) + len(part) < _WIDTH - 2:
            lines[-1] += part
        else:
            lines[-1] += "\\"
            lines.append(f"  {part}")
    return "\n".join(lines) + '"""'


def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _string(key)


def _value(value: object) -> str:
    if isinstance(value, str):
        return _string(value)
    if isinstance(value, Mapping):
        inner = ", ".join(f"{_key(key)} = {_value(item)}" for key, item in value.items())
        return f"{{ {inner} }}" if inner else "{}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    return json.dumps(value)


def _string(text: str) -> str:
    """JSON's escapes are TOML's too. What cannot be seen is escaped, so that a reader misses nothing."""
    quoted = json.dumps(marks.unmarked(marks.shown(text)), ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08X}" for c in quoted)


WARNING = "The commands come from a stranger's report. Read them, and any script, before you run them."
_ABOUT_GAPS = "Any verdict but `reproduced` is `error` until you have seen to these, and have removed them."
_LONGEST_INLINE_TABLE = 110


@dataclass(frozen=True)
class Variant:
    keys: Mapping[str, object]
    vars: Mapping[str, object]
    gaps: Sequence[str]
    doubts: Sequence[str]


@dataclass(frozen=True)
class Layout:
    title: str
    url: str | None
    target: Target
    variants: Mapping[str, Variant]
    steps: Sequence[DraftStep]
    symptom: Mapping[str, object]
    success: Sequence[str]
    notes: Notes
    add: Sequence[str] = ()

    def text(self) -> str:
        head = {"format": 1, "title": self.title, **({"url": self.url} if self.url else {}), "draft": True}
        blocks = [
            [*comment(["A draft by `repro import`. Search for MISSING.", WARNING]), *pairs(head)],
            [*comment(self.notes.about("engine", "version")), "[versions]", *pairs(self._versions())],
            self._table("environment", {"confined": True, **({"add": self.add} if self.add else {})}),
            comment(self.notes.about("hardware", "model", "variable")),
            *(block for name in self.variants for block in self._variant(name)),
            comment(self.notes.about("command", "file", "request")),
            *(block for step in self.steps for block in self._step(step)),
            self._table("symptom", self.symptom, self.notes.about("symptom")),
            self._table("success", {"when": list(self.success)}, self.notes.about("success")),
        ]
        return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"

    def _versions(self) -> dict[str, object]:
        target = str(self.target)
        if not target:
            return {}
        # Only the report's own release is known to be affected.
        is_known = self.symptom and not self.target.follows_latest
        return {"reported": target, **({"affected": [target]} if is_known else {})}

    def _variant(self, name: str) -> list[list[str]]:
        variant = self.variants[name]
        gaps = [*comment([_ABOUT_GAPS]), *pairs({"gaps": list(variant.gaps)})] if variant.gaps else []
        gaps += pairs({"doubts": list(variant.doubts)}) if variant.doubts else []
        return [
            self._table(f"variants.{name}", variant.keys) + gaps,
            self._table(f"variants.{name}.vars", variant.vars),
        ]

    @staticmethod
    def _step(step: DraftStep) -> list[list[str]]:
        keys = {key: value if key == "if" else rendered(value) for key, value in step.keys.items()}
        apart = {
            key: value
            for key, value in keys.items()
            if isinstance(value, dict) and len(pairs({key: value})[0]) > _LONGEST_INLINE_TABLE
        }
        own = pairs({key: value for key, value in keys.items() if key not in apart})
        tables = ([f"[steps.{key}]", *pairs(value)] for key, value in apart.items())
        return [[*comment([step.comment]), "[[steps]]", *own], *tables]

    @staticmethod
    def _table(name: str, keys: Mapping[str, object], notes: Sequence[str] = ()) -> list[str]:
        return [*comment(notes), *([f"[{name}]", *pairs(keys)] if keys else [])]
