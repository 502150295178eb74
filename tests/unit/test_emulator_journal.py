"""What the emulator writes down, and that looking at a missing name is not using it."""

import json
import operator
import os
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from types import ModuleType

import pytest

from harness.emulator.runtime.repro_emulator import journal
from harness.emulator.runtime.repro_emulator.extensions.kernels import refuse
from harness.emulator.runtime.repro_emulator.missing import Partial, hollow, missing, provide


@pytest.fixture(autouse=True)
def entries(tmp_path, monkeypatch):
    path = tmp_path / "journal.jsonl"
    path.touch()
    monkeypatch.setenv("REPRO_EMULATOR_JOURNAL", str(path))
    monkeypatch.setattr(journal, "_declared", set())
    return lambda: [json.loads(line) for line in path.read_text().splitlines()]


def test_a_stand_in_is_declared_once(entries):
    for name in ("a", "b", "a"):
        journal.stand_in(name)
    assert entries() == [{"stand_in": "a"}, {"stand_in": "b"}]


def test_a_lack_records_how_far_each_log_had_got(entries, tmp_path: Path):
    (tmp_path / "server.log").write_text("12345")
    (tmp_path / "notes.txt").write_text("not a log")
    before = time.monotonic()
    with pytest.raises(journal.EmulatorLacks, match="the emulator lacks graphs"):
        journal.lacks("graphs")
    [entry] = entries()
    assert (entry["lacks"], entry["logs"]) == ("graphs", {"server.log": 5})
    assert before <= entry["time"] <= time.monotonic()


def test_a_lack_is_raised_without_a_journal_too(monkeypatch):
    monkeypatch.delenv("REPRO_EMULATOR_JOURNAL")
    with pytest.raises(journal.EmulatorLacks):
        journal.lacks("graphs")


def test_a_provided_function_is_declared_when_called_not_before(entries):
    module = ModuleType("kernels")
    provide(module, {"double": lambda x: 2 * x})
    assert entries() == []
    assert module.double(4) == 8
    assert entries() == [{"stand_in": "kernels.double"}]


def test_a_failing_stand_in_is_our_fault(entries):
    with pytest.raises(journal.EmulatorLacks, match=r"double for these arguments \(TypeError"):
        journal.standing_in("double", lambda x: 2 * x)(1, 2)
    assert "lacks" in entries()[-1]


def test_a_genuine_error_stays_the_engines_unless_it_is_disowned(entries):
    error = journal.genuine(RuntimeError("shapes differ"))
    with pytest.raises(RuntimeError, match=r"^shapes differ"), journal.our_fault("a kernel"):
        raise error
    assert entries() == []
    journal.disown(error)
    with pytest.raises(journal.EmulatorLacks), journal.our_fault("a kernel"):
        raise error


def test_a_missing_exception_can_be_named_in_an_except_clause():
    with pytest.raises(KeyError), suppress(missing("library").BuildError):
        raise KeyError


def test_a_refused_feature_is_one_lack_by_its_own_name(entries):
    kernel = journal.standing_in("attention", lambda: refuse("attention", alibi=False, sinks=True))
    with pytest.raises(journal.EmulatorLacks):
        kernel()
    assert [entry["lacks"] for entry in entries() if "lacks" in entry] == ["attention with sinks"]


def test_probes_leave_no_trace(entries):
    module = ModuleType("library")
    hollow(module)

    class Derived(module.Base):
        pass

    assert hasattr(module, "kernel")
    assert not hasattr(module, "__file__")
    assert {module.Types.HALF: 1}[module.Types.HALF] == 1
    assert not isinstance(3, module.Handle | Derived)
    assert entries() == []


@pytest.mark.parametrize(
    "use",
    [
        *(bool, int, float, list, len, abs, os.fspath, ExitStack().enter_context, operator.call),
        *(
            lambda x: x[0],
            lambda x: x > 1,
            lambda x: 2 * x,
            lambda x: x // 2,
            lambda x: 1 - x,
            lambda x: 1 in x,
        ),
    ],
)
def test_any_use_of_a_missing_name_is_a_lack(entries, use):
    with pytest.raises(journal.EmulatorLacks):
        use(missing("library").ops.kernel)
    assert entries()[0]["lacks"] == "library.ops.kernel"


def test_a_partial_object_lacks_what_it_was_not_given():
    properties = Partial("properties", major=8)
    assert properties.major == 8
    with pytest.raises(journal.EmulatorLacks, match=r"properties\.cache_size"):
        int(properties.cache_size)
