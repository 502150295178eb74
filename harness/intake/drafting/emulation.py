"""Apply images/intake/emulated.toml to a command's flags."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from packaging.version import Version

from harness.intake.drafting.notes import Notes, quote
from harness.intake.finding.command import Flag
from harness.intake.knowledge import Adaptation
from harness.versions import Target, any_matches

_NO_CHOICE = (("auto",), ("half",), ("None",))
_NEWEST = Version("9999")
_SMALLEST_BLOCK = 16
_FEWEST_BLOCKS = 64


@dataclass(frozen=True)
class Emulation:
    adaptations: Sequence[Adaptation]
    model_flags: Mapping[str, str]
    tokens: int
    notes: Notes

    @property
    def env(self) -> dict[str, str]:
        return {name: value for item in self.adaptations for name, value in item.env.items()}

    def adapt(self, flags: Sequence[Flag]) -> list[Flag]:
        """For a program that starts an engine."""
        adapted = list(flags)
        blocks = max(_FEWEST_BLOCKS, 2 * self.tokens // _SMALLEST_BLOCK)
        sizes = {"TOKENS": str(self.tokens), "BLOCKS": str(blocks)}
        for item in self.adaptations:
            before = adapted
            adapted = [_limited(flag, item.at_most) for flag in adapted if flag.name not in item.drop]
            adapted = with_flags(adapted, {name: sizes.get(value, value) for name, value in item.set.items()})
            lost = [flag for flag in before if flag not in adapted and flag.values not in _NO_CHOICE]
            if lost and item.may_hide_bug:
                text = f"The emulated variant changes {quote(' '.join(lost[0].words))}. {item.why}"
                self.notes.say("hardware", text, ("emulated",))
        return with_flags(adapted, self.model_flags)


def matching(adaptations: Sequence[Adaptation], target: Target, kind: str) -> list[Adaptation]:
    versions = {pin.name: pin.version or _NEWEST for pin in target.pins}
    return [item for item in adaptations if item.kind in (None, kind) and any_matches(item.when, versions)]


def with_flags(flags: Sequence[Flag], wanted: Mapping[str, str]) -> list[Flag]:
    """An empty value stands for a flag that takes none."""
    made = {name: Flag(name, (name, value) if value else (name,)) for name, value in wanted.items()}
    kept = [flag for flag in flags if flag.name not in made or flag.values == made[flag.name].values]
    return [*kept, *(flag for name, flag in made.items() if all(other.name != name for other in kept))]


def _limited(flag: Flag, limits: Mapping[str, int]) -> Flag:
    if flag.name not in limits:
        return flag
    value = "".join(flag.values)
    if value.isascii() and value.isdecimal() and len(value) < 10 and int(value) <= limits[flag.name]:
        return flag
    return Flag(flag.name, (flag.words[0].partition("=")[0], str(limits[flag.name])))
