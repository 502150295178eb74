"""Scenarios and evidence made by hand, for tests of the judge that run nothing."""

from collections.abc import Mapping
from pathlib import Path

from packaging.version import Version

from harness.judge.evidence import Evidence, Log, Response, StepRecord
from harness.loading import load_scenario
from harness.scenario.format import Scenario
from harness.scenario.plan import Plan
from harness.scenario.planning import Facts, installed_among, make_plan


def load_text(folder: Path, text: str) -> Scenario:
    (folder / "scenario.toml").write_text(text, encoding="utf-8")
    return load_scenario(folder)


def versions(**packages: str) -> dict[str, Version]:
    return {name.replace("_", "-"): Version(version) for name, version in packages.items()}


def plan_of(scenario: Scenario, variant: str | None = None, **packages: str) -> Plan:
    installed = versions(**packages)
    facts = Facts(installed_among(installed), lambda name: f"/sources/{name}", "/model", packages=installed)
    return make_plan(scenario, variant or next(iter(scenario.variants)), facts)


def make_evidence(
    scenario: Scenario,
    steps: Mapping[str, StepRecord],
    logs: Mapping[str, str] | None = None,
    **fields: object,
) -> Evidence:
    """The logs are written into the scenario's folder."""
    files = {}
    for step, text in (logs or {}).items():
        (scenario.folder / f"{step}.log").write_bytes(text.encode())
        files[step] = Log.whole(scenario.folder / f"{step}.log")
    return Evidence(plan=plan_of(scenario), steps=steps, logs=files, **fields)


def server(**fields: object) -> StepRecord:
    """A server that is ready at second 1, and alive at the end."""
    return StepRecord(**{"started": 0, "ended": 1, "ready": True, "alive": True, **fields})


def request(status: int | None = 200, **fields: object) -> StepRecord:
    """A request that lasts from second 2 to second 3."""
    return StepRecord(started=2, ended=3, responses=[Response(status=status, **fields)])


def traceback_text(
    exception: str = "AttributeError",
    message: str = "'Engine' object has no attribute 'config'",
    function: str = "create_chat_completion",
) -> str:
    return (
        "Traceback (most recent call last):\n"
        f'  File "serving.py", line 7, in {function}\n'
        "    return self.engine.config\n"
        '  File "engine.py", line 9, in __getattr__\n'
        "    raise error\n"
        f"{exception}: {message}\n"
    )
