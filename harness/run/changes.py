"""What a user tries on a cell without editing its scenario: `--var`, `--env` and `--patch`."""

import os
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from pydantic import ValidationError

from harness.environment.patches import Patch
from harness.errors import UsageError, suggest
from harness.scenario.checks import check_scenario
from harness.scenario.format import Scenario, Variant
from harness.scenario.snapshot import secrets_among

_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)


@dataclass(frozen=True)
class Changes:
    vars: Mapping[str, object] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    patch: Patch | None = None
    """Over a release. A patch over a commit makes another commit."""

    def __bool__(self) -> bool:
        return bool(self.vars or self.env or self.patch)

    @property
    def secrets(self) -> list[str]:
        pairs = (f"{name}={value}" for name, value in (*self.vars.items(), *self.env.items()))
        return secrets_among(os.fsencode("\n".join(pairs)))

    def applied_to(self, scenario: Scenario, variant: str) -> Scenario:
        """A variable wins over a step's own too, and is no template."""
        if not self.vars and not self.env:
            return scenario
        old, literal = scenario.variants[variant], "{{ '{{' }}"
        env = {
            **old.environment.env,
            **{name: text.replace("{{", literal) for name, text in self.env.items()},
        }
        environment = old.environment.model_copy(update={"env": env})
        new = old.model_copy(update={"vars": {**old.vars, **self.vars}, "environment": environment})
        steps = [
            step.model_copy(update={"env": {name: own[name] for name in own if name not in self.env}})
            if (own := getattr(step, "env", None))
            else step
            for step in scenario.document.steps
        ]
        update = {"variants": {**scenario.variants, variant: new}, "steps": steps}
        return replace(scenario, document=scenario.document.model_copy(update=update))


def parse_settings(option: str, texts: Iterable[str]) -> dict[str, str]:
    settings = {}
    for name, equals, value in (text.partition("=") for text in texts):
        if not equals or not _NAME.fullmatch(name):
            raise UsageError(f"{option}: {name!r} sets nothing. Write it as NAME=VALUE, with no spaces.")
        settings[name] = value
    return settings


def check_names(variables: Mapping[str, object], variants: Sequence[Variant]) -> None:
    """A misspelt name would change nothing, and look as if the change made no difference."""
    known = {name for variant in variants for name in variant.vars}
    for name in variables:
        if name not in known:
            raise UsageError(f"--var: no chosen variant has {name!r} in its `vars`. {suggest(name, known)}")


def changes_for(
    scenario: Scenario, variant: str, variables: Mapping[str, object], env: Mapping[str, str]
) -> Changes:
    """Those of the variables that the variant has, checked as if they stood in its file."""
    own = scenario.variants[variant].vars
    values = {name: _typed(name, value, own[name]) for name, value in variables.items() if name in own}
    changes = Changes(values, env)
    try:
        Variant.model_validate({"vars": values})
        if values:
            check_scenario(changes.applied_to(scenario, variant))
    except ValidationError as error:
        raise UsageError(f"--var: {error.errors()[0]['msg'].removeprefix('Value error, ')}.") from None
    except UsageError as error:
        raise UsageError(f"With --var: {error}") from None
    return changes


def _typed(name: str, value: object, old: object) -> object:
    """Text stays text. Anything else is read as TOML, and keeps the kind that the scenario gave it."""
    if not isinstance(value, str) or isinstance(old, str):
        return value
    with suppress(ValueError, RecursionError):
        read = tomllib.loads(f"value = {value.lower() if isinstance(old, bool) else value}")["value"]
        if type(read) is type(old) or {type(read), type(old)} == {int, float}:
            return read
    kind = {bool: "true or false", list: "a list, as in [1, 2]", dict: "a table, as in {a = 1}"}
    raise UsageError(f"--var: {name} cannot be {value!r}. Give {kind.get(type(old), 'a number')}.")
