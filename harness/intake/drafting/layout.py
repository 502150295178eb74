"""The text of a draft's scenario.toml."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from harness.intake.drafting.notes import Notes
from harness.intake.drafting.steps import Step
from harness.intake.drafting.toml_text import comment, pairs, rendered
from harness.versions import Target

WARNING = "The commands come from a stranger's report. Read them, and any script, before you run them."
_LONGEST_INLINE_TABLE = 110


@dataclass(frozen=True)
class Variant:
    keys: Mapping[str, object]
    vars: Mapping[str, object]


@dataclass(frozen=True)
class Layout:
    title: str
    url: str | None
    target: Target
    variables: Sequence[str]
    variants: Mapping[str, Variant]
    steps: Sequence[Step]
    symptom: Mapping[str, str]
    success: Sequence[str]
    notes: Notes

    def text(self) -> str:
        head = {"format": 1, "title": self.title, **({"url": self.url} if self.url else {})}
        blocks = [
            [*comment(["A draft by `repro import`. Search for MISSING.", WARNING]), *pairs(head)],
            [*comment(self.notes.about("engine", "version")), "[versions]", *pairs(self._versions())],
            self._table("environment.env", dict.fromkeys(self.variables, ""), self.notes.about("variable")),
            comment(self.notes.about("hardware", "model")),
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
        variant, gaps = self.variants[name], self.notes.leave_unfinished(name)
        lines = self._table(f"variants.{name}.vars", variant.vars)
        if gaps:
            lines[-1] += f" # until you have seen to: {', '.join(gaps)}"
        return [self._table(f"variants.{name}", variant.keys), lines]

    @staticmethod
    def _step(step: Step) -> list[list[str]]:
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
