"""The emulator's own scenarios, on every release that they list."""

from pathlib import Path

import pytest


@pytest.mark.parametrize(
    "name", sorted(file.parent.name for file in Path(__file__).parent.glob("*/scenario.toml"))
)
def test_every_listed_release_passes(run_cells, name):
    cells = run_cells(Path(__file__).with_name(name), "--matrix", "--variant", "emulated")
    assert {cell["verdict"] for cell in cells} == {"passed"}, cells
