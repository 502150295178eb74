"""A step of a draft, with what it adds to the rest of the scenario."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from harness.intake import marks
from harness.intake.finding.command import Flag


@dataclass
class Step:
    keys: dict[str, object]
    comment: str = ""
    success: list[str] = field(default_factory=list)
    vars: dict[str, tuple[object, object]] = field(default_factory=dict)
    """Each with its reported and its emulated value. Vars are never rendered, so they hold no template."""
    files: dict[str, str] = field(default_factory=dict)
    devices: tuple[int, int] = (0, 0)
    """How many the reported and the emulated variant need for it."""

    @property
    def id(self) -> str:
        return str(self.keys["id"])

    @property
    def has_log(self) -> bool:
        return bool({"serve", "run"} & set(self.keys)) and "helper" not in self.keys

    def command(
        self, head: Sequence[str], reported: Sequence[Flag], emulated: Sequence[Flag], var: str
    ) -> str:
        """Spell the flags that the variants share, and keep the others in `var`."""
        shared = [flag for flag in reported if flag in emulated or marks.has_template("".join(flag.words))]
        words = [*map(marks.shell_word, head), _spell(shared)]
        own = [
            _spell(
                [flag for flag in flags if flag not in shared and not marks.has_template("".join(flag.words))]
            )
            for flags in (reported, emulated)
        ]
        if any(own):
            self.vars[var] = (own[0], own[1])
            words.append(marks.template(var))
        return " ".join(filter(None, words))


def _spell(flags: Sequence[Flag]) -> str:
    return " ".join(marks.shell_word(word) for flag in flags for word in flag.words)
