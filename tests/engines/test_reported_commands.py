"""The `reported` variants need real devices. Without them, the release's own parser can check the flags."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
from packaging.version import Version

from harness import locations
from harness.environment.recipes import Recipes
from harness.loading import load_scenario
from harness.scenario.format import Scenario
from harness.scenario.planning import Facts, installed_among, make_plan

SCENARIOS = [
    load_scenario(file.parent) for file in sorted(Path(__file__).parents[2].glob("scenarios/*/scenario.toml"))
]


def engine_commands(scenario: Scenario) -> list[str]:
    """The rendered commands of the engine's that have flags."""
    if "reported" not in scenario.variants:
        return []
    pins = (pin.split("==") for pin in str(scenario.document.versions.reported).split())
    versions = {name: Version(version) for name, version in pins}
    facts = Facts(
        installed=installed_among(versions),
        launches=Recipes.load(locations.shipped_images()).launches(
            versions, scenario.variants["reported"].hardware.kind
        ),
        source=lambda package: package,
        model=scenario.variants["reported"].model,
    )
    steps = make_plan(scenario, "reported", facts).steps
    commands = [step.command for step in steps if step.kind in ("serve", "run") and not step.helper]
    return [command for command in commands if any(word.startswith("--") for word in shlex.split(command))]


def parsing_scenario(scenario: Scenario, commands: list[str]) -> str:
    """A scenario that passes if each command is accepted, and the first is refused with a made-up flag."""
    steps = {f"command_{number}": command for number, command in enumerate(commands)}
    checks = [f"'arguments accepted' in {name}.log" for name in steps]
    steps["control"] = f"{commands[0]} --made-up-flag"
    checks.append("control.exit_code == 2 and 'unrecognized arguments: --made-up-flag' in control.log")
    lines = [
        "format = 1",
        f'title = "The commands of {scenario.id} parse"',
        f'versions.reported = "{scenario.document.versions.reported}"',
        f'variants.emulated.hardware.kind = "{scenario.variants["reported"].hardware.kind}"',
        "variants.emulated.hardware.emulated = true",
        f"success.when = {json.dumps(checks)}",
    ]
    for name, command in steps.items():
        lines += [
            "[[steps]]",
            f'id = "{name}"',
            f"run = {json.dumps('python parse_only.py ' + command)}",
            f"may_fail = {json.dumps(name == 'control')}",
        ]
    return "\n".join(lines)


@pytest.mark.parametrize(
    "scenario", list(filter(engine_commands, SCENARIOS)), ids=lambda scenario: scenario.id
)
def test_the_reported_release_accepts_the_reported_flags(scenario, run_cells, tmp_path):
    folder = tmp_path / "parse"
    folder.mkdir()
    shutil.copy(Path(__file__).with_name("parse_only.py"), folder)
    (folder / "scenario.toml").write_text(parsing_scenario(scenario, engine_commands(scenario)))
    [cell] = run_cells(folder)
    assert cell["verdict"] == "passed", cell
