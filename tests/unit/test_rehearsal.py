"""A rehearsal's input, its recipes and devices, and how the readers of results keep it apart."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness import api, emulator
from harness.cli.machine import doctor
from harness.emulator.runtime.repro_emulator import profile
from harness.emulator.runtime.repro_emulator.vendor import ledger
from harness.emulator.runtime.repro_emulator.vendor.ascend import npu_smi
from harness.errors import SetupError, UsageError
from harness.exercise.leftovers import Holdings, await_release, processes_with
from harness.exercise.stages import SCENARIOS
from harness.loading import load_scenario
from harness.report.runs import Run, rerun_command
from harness.results.reading import read_results
from harness.run.resume import repeats
from harness.run.services import Services
from harness.sandbox.devices import Device, Inventory, Machine, parse_table
from harness.sandbox.docker.rehearsal import RehearsalEngine
from harness.sandbox.rehearsal import Rehearsal
from harness.scenario.versions import Target
from tests.support.made_results import REAL, MadeResults

REHEARSED = {
    "variant": REAL["variant"],
    "hardware": Rehearsal("h100", 2).as_emulated(REAL["hardware"]),
    "rehearsal": "h100:2",
    "backend": "venv",
}


@pytest.mark.parametrize(
    ("text", "hardware", "words"),
    [
        ("h10:2", None, "Did you mean 'h100'"),
        ("", None, "no profile ''"),
        ("h100:0", None, "from 1 to 64"),
        ("h100:65", None, "from 1 to 64"),
        ("h100:two", None, "PROFILE:COUNT"),
        ("910b:2", "cuda", "Leave out --hardware"),
    ],
)
def test_bad_input_is_refused(text, hardware, words):
    with pytest.raises(UsageError, match=words):
        Rehearsal.parse(text, hardware)


def test_the_options_of_an_exercise_need_one():
    with pytest.raises(UsageError, match="Add --exercise"):
        doctor(rehearse="h100")


@pytest.mark.parametrize("file", sorted(SCENARIOS.glob("*/scenario.toml")), ids=lambda file: file.parent.name)
def test_each_scenario_of_the_exercise_has_a_variant_for_one_real_device(file):
    hardware = [variant.hardware for variant in load_scenario(file.parent).variants.values()]
    assert any(item.needs_devices and item.count == 1 for item in hardware)


def test_a_rehearsal_has_the_real_lock_with_the_emulators_flags(tmp_path, monkeypatch):
    monkeypatch.setenv("REPRO_CACHE", str(tmp_path))
    versions = Target.parse("vllm==0.10.0 vllm-ascend==0.10.0rc1").versions
    real, rehearsed = Services().recipes, Services(rehearsal=Rehearsal("910b", 1)).recipes

    def left_out(recipes):
        return [name for recipe in recipes.matching(versions, "ascend") for name in recipe.leave_out]

    assert left_out(rehearsed) == left_out(real) == ["triton"]
    assert "--max-num-seqs 8" in repr(rehearsed.launches(versions, "ascend")["vllm"])


@pytest.mark.parametrize(("name", "model"), [("910b", "910B2"), ("a3", "Ascend910")])
def test_discovery_reads_the_table_of_the_stand_in(name, model, monkeypatch, capsys):
    monkeypatch.setenv("REPRO_EMULATOR_DEVICES", "3")
    monkeypatch.setattr(profile, "current", lambda: emulator.PROFILES[name])
    monkeypatch.setattr(ledger, "used_by_others", lambda index: index << 33)

    npu_smi.main("info")

    assert [
        (item.id, item.model, item.memory, bool(item.trouble))
        for item in parse_table(capsys.readouterr().out)
    ] == [(f"davinci{number}", model, 64 << 30, number > 0) for number in range(3)]


def gpu(number, used=0):
    return Device("cuda", f"GPU-{number}", number, "H100", 80 << 30, used)


@pytest.mark.parametrize(
    "asked",
    [
        {"DeviceRequests": [{"Driver": "nvidia", "DeviceIDs": ["GPU-0", "GPU-7"]}]},
        {"DeviceRequests": [{"Driver": "nvidia", "DeviceIDs": None, "Count": -1}]},
        {"Devices": [{"PathOnHost": "/dev/davinci_manager", "PathInContainer": "/dev/davinci_manager"}]},
    ],
)
def test_a_container_is_refused_what_the_rehearsed_host_lacks(asked):
    engine = RehearsalEngine(Rehearsal("h100", 1), Machine({"cuda": lambda: Inventory((gpu(0),))}))
    with pytest.raises(SetupError, match="does not have"):
        engine.granted(asked)


def test_what_is_not_given_back_is_named_and_another_cells_is_not(monkeypatch):
    before = Holdings({f"GPU-{n}": gpu(n) for n in range(4)}, frozenset({"GPU-2"}), frozenset({"theirs"}))
    devices = {"GPU-0": gpu(0, 10**9), "GPU-1": gpu(1, 10**6), "GPU-2": gpu(2, 10**10)}
    after = Holdings(devices, frozenset({"GPU-1", "GPU-2"}), frozenset({"theirs", "ours"}))
    monkeypatch.setattr(Holdings, "now", lambda *_: after)
    clock = SimpleNamespace(now=iter(range(0, 1000, 40)).__next__, sleep=lambda _: None)
    ourselves = processes_with(Path("/proc/self/environ").read_text().partition("\0")[0])

    left = await_release("cuda", before, SimpleNamespace(clock=clock), processes=ourselves)

    assert left[-4:] == [
        "H100 number 3 no longer answers",
        "H100 number 1 is still leased",
        "H100 number 0 still has 1.0 GB more memory in use",
        "the container ours is still there",
    ]
    assert f"the process {os.getpid()} still runs" in left


def test_no_reader_takes_a_rehearsal_for_the_real_result(tmp_path):
    made = MadeResults(tmp_path)
    made.add(verdict="reproduced", **REAL, backend="venv")
    made.add(verdict="passed", night=1, **REHEARSED)
    real, rehearsed = (reading := read_results([tmp_path])).results

    matrix = json.loads(api.write_report(tmp_path, format="json").read_bytes())
    junit = api.write_report(tmp_path, format="junit").read_text()

    assert reading.own == [real]  # `diff`, a night's history and bisect read these.
    assert not repeats(real.result, rehearsed.result)
    assert [(cell["verdict"], cell["emulated"], cell["changes"]) for cell in matrix["cells"]] == [
        ("reproduced", False, None),
        ("passed", True, "--rehearse h100:2"),
    ]
    assert "--rehearse h100:2: emulated CUDA]" in junit
    assert rerun_command(Run.of(rehearsed.result, tmp_path)).endswith("--rehearse h100:2 --backend venv")
