"""Each name in an `__all__` of a released commit still works, with its arguments."""

import inspect
import json
from importlib import import_module

import pytest
from pydantic import BaseModel

from tests.support import REPOSITORY
from tests.support.made_results import MadeResults

NAMES = json.loads((REPOSITORY / "tests/data/formats/names-34df396.json").read_text())


@pytest.mark.parametrize("dotted", NAMES)
def test_a_released_name_takes_the_arguments_that_it_took(dotted):
    package, _, name = dotted.rpartition(".")
    module, arguments = import_module(package), NAMES[dotted]
    value = getattr(module, name)
    if arguments is None:
        return
    today = inspect.signature(value).parameters
    if isinstance(value, type) and issubclass(value, BaseModel):
        value.model_rebuild()
        assert {*arguments} - {"data"} <= {*value.model_fields}
        return
    assert [*today][: len(arguments)] == arguments
    assert all(item.default is not item.empty for item in [*today.values()][len(arguments) :])


def test_modules_that_moved_give_the_very_same_objects():
    from harness.evidence.model import Response
    from harness.versions import Target

    from harness.judge import evidence
    from harness.run import Bench, services
    from harness.scenario import versions

    assert (Response, Bench, Target) == (evidence.Response, services.Services, versions.Target)
    assert "Earlier" in import_module("harness.run").__all__


def test_a_row_of_the_matrix_still_gives_its_reasons(tmp_path):
    from harness.report import read_matrix

    MadeResults(tmp_path).add_row({"1": "passed", "2": "other-failure", "3": "other-failure"})
    (row,) = read_matrix([tmp_path]).tables[0].rows
    assert row.reasons == "The server 'server' exited with code 1 before it was ready."


def test_what_never_existed_is_still_missing():
    with pytest.raises(ImportError):
        from harness.versions import Absent  # noqa: F401
    with pytest.raises(ModuleNotFoundError):
        import_module("harness.versions.absent")
