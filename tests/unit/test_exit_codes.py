"""The exit code of a run."""

from types import SimpleNamespace

import pytest

from harness.cli.outcome import exit_code


@pytest.mark.parametrize(
    ("cells", "code"),
    [
        ("reproduced passed other-failure", 0),
        ("passed skipped not-applicable", 0),
        ("passed reproduced!", 1),
        ("error passed!", 1),
        ("passed error", 3),
        ("skipped not-applicable", 3),
        ("", 3),
    ],
)
def test_a_surprise_wins_over_an_error_and_running_nothing_is_one(cells, code):
    """A `!` marks a surprise."""
    results = [SimpleNamespace(verdict=cell.rstrip("!"), surprise="!" in cell) for cell in cells.split()]
    assert exit_code(results) == code
