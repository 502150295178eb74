"""What a cell's result learns from the emulator, and that looking at a missing name is not using it."""

import operator
import os
from contextlib import ExitStack, suppress
from types import ModuleType, SimpleNamespace

import pytest

from harness.emulator import JOURNAL_NAME
from harness.emulator.runtime.repro_emulator import journal
from harness.emulator.runtime.repro_emulator.extensions.kernels import refuse
from harness.emulator.runtime.repro_emulator.missing import Partial, hollow, missing, provide
from harness.run.follow import Recorder
from harness.sandbox.job import Job
from harness.scenario.planning import Facts, make_plan
from tests.support.evidence import load_text
from tests.support.scenarios import script_scenario


@pytest.fixture(autouse=True)
def cell(tmp_path, monkeypatch):
    """A cell with one step. Its evidence is what the harness has learned so far."""
    job = Job(tmp_path, tmp_path)
    job.logs.mkdir(exist_ok=True)
    plan = make_plan(
        load_text(tmp_path, script_scenario("true")), "default", Facts(installed=bool, source=str)
    )
    monkeypatch.setenv("REPRO_EMULATOR_JOURNAL", str(job.logs / JOURNAL_NAME))
    recorder = Recorder(plan, job)

    def evidence():
        recorder.update()
        return recorder.evidence(stopped_early=False)

    return SimpleNamespace(log=job.logs / "script.log", evidence=evidence)


def test_each_stand_in_is_listed_once(cell):
    for name in ("a", "b", "a"):
        journal.stand_in(name)
    assert cell.evidence().stand_ins == ["a", "b"]


def test_a_lack_divides_the_log_into_before_and_after(cell):
    cell.log.write_text("before\n")
    with pytest.raises(journal.EmulatorLacks, match="the emulator lacks graphs"):
        journal.lacks("graphs")
    cell.log.write_text("before\nafter\n")
    [fault] = cell.evidence().faults
    assert "lacks graphs" in fault.message
    assert cell.log.read_text()[: fault.log_sizes["script"]] == "before\n"


def test_a_lack_is_raised_without_a_journal_too(monkeypatch):
    monkeypatch.delenv("REPRO_EMULATOR_JOURNAL")
    with pytest.raises(journal.EmulatorLacks):
        journal.lacks("graphs")


def test_a_provided_function_is_declared_when_called_not_before(cell):
    module = ModuleType("kernels")
    provide(module, {"double": lambda x: 2 * x})
    assert not cell.evidence().stand_ins
    assert module.double(4) == 8
    assert cell.evidence().stand_ins == ["kernels.double"]


def test_a_failing_stand_in_is_our_fault(cell):
    with pytest.raises(journal.EmulatorLacks, match=r"double for these arguments \(TypeError"):
        journal.standing_in("double", lambda x: 2 * x)(1, 2)
    assert "lacks double" in cell.evidence().faults[0].message


def test_a_genuine_error_stays_the_engines_unless_it_is_disowned(cell):
    error = journal.genuine(RuntimeError("shapes differ"))
    with pytest.raises(RuntimeError, match=r"^shapes differ"), journal.our_fault("a kernel"):
        raise error
    assert not cell.evidence().faults
    journal.disown(error)
    with pytest.raises(journal.EmulatorLacks), journal.our_fault("a kernel"):
        raise error


def test_a_missing_exception_can_be_named_in_an_except_clause():
    with pytest.raises(KeyError), suppress(missing("library").BuildError):
        raise KeyError


def test_a_refused_feature_is_one_lack_by_its_own_name(cell):
    kernel = journal.standing_in("attention", lambda: refuse("attention", alibi=False, sinks=True))
    with pytest.raises(journal.EmulatorLacks):
        kernel()
    [fault] = cell.evidence().faults
    assert "lacks attention with sinks." in fault.message


def test_probes_leave_no_trace(cell):
    module = ModuleType("library")
    hollow(module)

    class Derived(module.Base):
        pass

    assert hasattr(module, "kernel")
    assert not hasattr(module, "__file__")
    assert {module.Types.HALF: 1}[module.Types.HALF] == 1
    assert not isinstance(3, module.Handle | Derived)
    assert not cell.evidence().faults
    assert not cell.evidence().stand_ins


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
def test_any_use_of_a_missing_name_is_a_lack(cell, use):
    with pytest.raises(journal.EmulatorLacks):
        use(missing("library").ops.kernel)
    assert "lacks library.ops.kernel." in cell.evidence().faults[0].message


def test_a_partial_object_lacks_what_it_was_not_given():
    properties = Partial("properties", major=8)
    assert properties.major == 8
    with pytest.raises(journal.EmulatorLacks, match=r"properties\.cache_size"):
        int(properties.cache_size)
