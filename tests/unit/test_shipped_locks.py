"""images/locks holds the lock of every shipped cell, and no other."""

import platform
import re

from harness import locations
from harness.loading import load_scenario
from harness.run.services import Services
from harness.run.shipping import locks_to_ship
from tests.support import REPOSITORY

LOCKS = sorted((locations.shipped_images() / "locks").iterdir())


def test_the_locks_are_those_that_the_scenarios_need(monkeypatch, tmp_path):
    monkeypatch.setenv("REPRO_CACHE", str(tmp_path))
    monkeypatch.delenv("REPRO_IMAGES", raising=False)
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setattr("harness.run.shipping.check_releases", lambda *_, **__: None)
    scenarios = [load_scenario(file.parent) for file in REPOSITORY.glob("scenarios/*/scenario.toml")]

    needed = {request.file_name for _, request in locks_to_ship(scenarios, (), None, Services())}

    assert {file.name for file in LOCKS} == needed, "Run `repro lock`, and delete the locks that it replaces."


def test_each_torchvision_is_the_one_built_for_its_torch():
    """Another cannot be imported, and an override of torch lets one in. From 0.29 on, one serves several."""
    for file in LOCKS:
        minors = dict(re.findall(r"^(torch|torchvision)==\d+\.(\d+)", file.read_text(), re.MULTILINE))
        if "torchvision" in minors:
            assert int(minors["torchvision"]) == min(int(minors["torch"]) + 15, 29), file.name
