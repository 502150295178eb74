"""The emulator's own scenarios, on every release that they list."""

from pathlib import Path

import pytest

from harness.exercise.stages import SCENARIOS

FILES = [*Path(__file__).parent.glob("*/scenario.toml"), *SCENARIOS.glob("conformance*/scenario.toml")]


@pytest.mark.parametrize("folder", sorted(file.parent for file in FILES), ids=lambda folder: folder.name)
def test_every_listed_release_passes(run_cells, folder):
    cells = run_cells(folder, "--matrix", "--variant", "emulated")
    assert {cell["verdict"] for cell in cells} == {"passed"}, cells
