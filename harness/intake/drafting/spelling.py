"""Spell one command for both variants, and for the later releases that have renamed or dropped a flag."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from harness.intake import marks
from harness.intake.drafting.steps import DraftStep
from harness.intake.finding.command import Flag
from harness.intake.knowledge import Respelling
from harness.scenario.versions import Target

# Only such text of a report may stand within one of our expressions.
_PLAIN = re.compile(r"[\w.,=:+-]{0,200}", re.ASCII)


@dataclass(frozen=True)
class Speller:
    respellings: Sequence[Respelling] = ()
    target: Target = Target()  # noqa: RUF009 - It is frozen.

    def command(
        self, step: DraftStep, head: Sequence[str], flags: tuple[Sequence[Flag], Sequence[Flag]], var: str
    ) -> str:
        """`flags` are the reported and the emulated variant's. Those that differ go into the step's vars."""
        given = {None, *(flag.name for flag in flags[0])}
        fitting = replace(self, respellings=[rule for rule in self.respellings if rule.beside in given])
        return fitting._command(step, head, flags, var)

    def _command(
        self, step: DraftStep, head: Sequence[str], flags: tuple[Sequence[Flag], Sequence[Flag]], var: str
    ) -> str:
        reported, emulated = flags
        shared = [flag for flag in reported if flag in emulated or _has_template(flag)]
        words = [*map(marks.shell_word, head), *map(self._for_any_release, shared)]
        own = [[flag for flag in each if flag not in shared and not _has_template(flag)] for each in flags]
        for name in dict.fromkeys(flag.name for each in own for flag in each):
            if rule := self._rule(name):
                key = f"{step.id}_{name.lstrip('-').replace('-', '_')}"
                first, second = ([flag for flag in each if flag.name == name] for each in own)
                step.vars[key], later = (spell(first), spell(second)), "''"
                if rule.names or rule.values or rule.dotted:
                    later = f"{key}_later"
                    step.vars[later] = (_later(first, rule), _later(second, rule))
                words.append(marks.template(f"{later} if installed('{rule.since}') else {key}"))
                own = [[flag for flag in each if flag.name != name] for each in own]
        if any(own):
            step.vars[var] = (spell(own[0]), spell(own[1]))
            words.append(marks.template(var))
        return " ".join(words)

    def is_optional(self, flag: Flag) -> bool:
        """Whether later releases have lost it, and want nothing in its place."""
        rule = self._rule(flag.name)
        return rule is not None and not (rule.names or rule.values or rule.dotted or rule.beside)

    def _rule(self, name: str) -> Respelling | None:
        """A report on a release that lacks the flag may be about just that."""
        rules = (rule for rule in self.respellings if rule.since.excludes(self.target.versions))
        return next((rule for rule in rules if name in rule.flags), None)

    def _for_any_release(self, flag: Flag) -> str:
        if (rule := self._rule(flag.name)) is None:
            return spell([flag])
        is_later, value = f"installed('{rule.since}')", "".join(flag.values)
        if rule.names:
            name = marks.template(
                f"'{rule.names[rule.flags.index(flag.name)]}' if {is_later} else '{flag.name}'"
            )
            return " ".join([name, *map(marks.shell_word, flag.values)])
        if not _PLAIN.fullmatch(value):
            return spell([flag])
        earlier = f"{flag.name} {value}".strip()
        return marks.template(f"'{_later([flag], rule)}' if {is_later} else '{earlier}'")


def spell(flags: Sequence[Flag]) -> str:
    return " ".join(marks.shell_word(word) for flag in flags for word in flag.words)


def _later(flags: Sequence[Flag], rule: Respelling) -> str:
    if flags and rule.names:
        name = rule.names[rule.flags.index(flags[-1].name)]
        return spell([Flag(name, (name, *flags[-1].values))])
    if not flags or not (rule.values or rule.dotted):
        return ""
    name, value = flags[-1].name, "".join(flags[-1].values)
    if rule.dotted and "=" in value and _PLAIN.fullmatch(value):
        return " ".join(f"{name}.{pair.replace('=', ' ')}" for pair in value.split(","))
    return rule.values.get(value, spell([Flag(name, (name, *flags[-1].values))]).replace("''", ""))


def _has_template(flag: Flag) -> bool:
    return marks.has_template("".join(flag.words))
