"""What stays of the kernels that a cell has compiled."""

import pytest

from harness.environment.cache.entries import list_entries
from harness.run.kernels import Kernels, _free_entry, _trim


@pytest.fixture
def attempt(tmp_path):
    def run(files, key="key", **outcome):
        """Give what the attempt found. With no `outcome`, it is killed."""
        with _free_entry(tmp_path, key) as entry:
            kernels = Kernels(entry, "a test")
            found = sorted(str(path.relative_to(kernels.folder)) for path in kernels.folder.rglob("*"))
            for name, text in files.items():
                (kernels.folder / name).parent.mkdir(exist_ok=True)
                (kernels.folder / name).write_text(text)
            if outcome:
                kernels.settle(**{"has_passed": False, "is_suspect": False, **outcome})
        return found

    return run


@pytest.mark.parametrize("outcome", [{}, {"has_passed": False}], ids=["killed", "reproduced"])
def test_only_what_a_pass_has_written_stays(attempt, outcome):
    attempt({"a": "whole", "b": "whole"}, has_passed=True)
    assert attempt({"b": "ha", "new/c": "ha"}, **outcome) == ["a", "b"]
    assert attempt({}) == ["a"]


def test_a_failure_that_nobody_foresaw_takes_all_kernels_with_it(attempt):
    attempt({"a": "whole"}, has_passed=True)
    attempt({}, is_suspect=True)
    assert attempt({}) == []


def test_cells_side_by_side_share_no_folder(tmp_path, attempt):
    attempt({"a": "whole"}, has_passed=True)
    with _free_entry(tmp_path, "key"):
        assert attempt({}) == []
    assert attempt({}) == ["a"]


def test_those_that_are_not_in_use_go_when_there_are_too_many(tmp_path, attempt):
    for key in ("used", "idle"):
        attempt({"a": "x" * 100_000}, key, has_passed=True)
    with _free_entry(tmp_path, "used"):
        _trim(tmp_path, 150_000)
    assert [entry.key for entry in list_entries(tmp_path)] == ["used-0"]
