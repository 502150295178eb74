"""Apply images/intake/emulated.toml, and then the recipes, to a command's flags."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from harness.intake.drafting.notes import Notes, quote
from harness.intake.finding.command import Flag
from harness.intake.knowledge import Adaptation, Knowledge
from harness.scenario.launch import Launch, read_flags
from harness.versions import Target, any_matches

_NO_CHOICE = (("auto",), ("half",), ("None",))
_NEWEST = Version("9999")


@dataclass(frozen=True)
class Emulation:
    adaptations: Sequence[Adaptation]
    launches: Sequence[Launch]
    model_flags: Mapping[str, str]
    tokens: int
    notes: Notes

    @property
    def env(self) -> dict[str, str]:
        return {name: value for item in self.adaptations for name, value in item.env.items()}

    def adapt(self, flags: Sequence[Flag]) -> list[Flag]:
        """For a program that starts an engine."""
        adapted = list(flags)
        for item in self.adaptations:
            before = adapted
            adapted = [_limited(flag, item.at_most) for flag in adapted if flag.name not in item.drop]
            given = {flag.name for flag in adapted}
            wanted = {name: value for name, value in item.default.items() if name not in given} | item.set
            sized = {name: value.replace("TOKENS", str(self.tokens)) for name, value in wanted.items()}
            # Older tables have BLOCKS for the size of the cache, which the recipes now give.
            adapted = with_flags(adapted, {name: value for name, value in sized.items() if value != "BLOCKS"})
            lost = [flag for flag in before if flag not in adapted and flag.values not in _NO_CHOICE]
            if lost and item.may_hide_bug:
                text = f"The emulated variant changes {quote(' '.join(lost[0].words))}. {item.why}"
                self.notes.say("hardware", text, ("emulated",))
        # A report's --config names a file of the reporter's, which must not be looked for here.
        words = [word for flag in adapted if flag.name != "--config" for word in (flag.name, *flag.values)]
        for launch in self.launches:
            ours = read_flags(shlex.split(launch.flags_beside(words, Path())))
            adapted = with_flags(adapted, {name: value or "" for name, value in ours.items()})
        return with_flags(adapted, self.model_flags)


def matching(knowledge: Knowledge, target: Target, kind: str) -> tuple[list[Adaptation], list[Launch]]:
    versions = {pin.name: pin.version or _NEWEST for pin in target.pins}
    for_kind = (item for item in knowledge.adaptations if item.kind in (None, kind))
    launches = knowledge.recipes.launches(versions, "emulated")
    return [item for item in for_kind if any_matches(item.when, versions)], list(launches.values())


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
