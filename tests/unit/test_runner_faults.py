"""A runner that does not fit the release is never the engine's failure."""

import pytest

from harness.judge.attempt import judge
from harness.judge.evidence import StepRecord
from tests.support.evidence import load_text, make_evidence, traceback_text
from tests.support.scenarios import scenario_text, step, success, table

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"
FAILED_START = traceback_text("RuntimeError", "Engine core initialization failed")


def judged(folder, log, /, *, real=True, **symptom):
    text = scenario_text(
        step(id="script", run="true"), table("symptom", **symptom or {"log": "^BUG"}), success("true")
    )
    scenario = load_text(folder, text)
    evidence = make_evidence(
        scenario, {"script": StepRecord(started=0, ended=1, exit_code=1)}, {"script": log}
    )
    plan = evidence.plan.model_copy(update={"real_devices": real})
    return judge(scenario, evidence.model_copy(update={"plan": plan}))


@pytest.mark.parametrize(
    ("exception", "message", "remedy"),
    [
        ("RuntimeError", "The NVIDIA driver on your system is too old (found version 12080).", "Update the"),
        (
            "RuntimeError",
            "CUDA error: the provided PTX was compiled with an unsupported toolchain.",
            "Update",
        ),
        ("RuntimeError", "CUDA error: system not yet initialized", "not ready"),
        ("pynvml.NVMLError_GpuIsLost", "GPU is lost", "not ready"),
        ("RuntimeError", NO_KERNEL, "another device"),
        (
            "AssertionError",
            "Current device type: A3 does not match the installed version's device type",
            "another",
        ),
        (
            "RuntimeError",
            "Could not find nvcc and default cuda_home='/usr/local/cuda' doesn't exist",
            "compiler",
        ),
        ("RuntimeError", "Ninja build failed.\n/bin/sh: 1: /usr/local/cuda/bin/nvcc: not found", "compiler"),
        (
            "RuntimeError",
            "Failed to find C compiler. Please specify via CC environment variable.",
            "compiler",
        ),
        ("ImportError", "libhccl.so: cannot open shared object file: No such file or directory", "CANN"),
    ],
)
def test_a_mismatch_is_an_error_with_its_remedy(tmp_path, exception, message, remedy):
    log = traceback_text(exception, message) + FAILED_START
    judgement = judged(tmp_path, log)
    assert (judgement.verdict, remedy in judgement.reason) == ("error", True)
    assert judged(tmp_path, log, real=False).verdict == "other-failure"


def test_a_driver_that_torch_only_warns_of_is_found(tmp_path):
    log = "UserWarning: CUDA initialization: The NVIDIA driver on your system is too old\n" + FAILED_START
    assert judged(tmp_path, log).verdict == "error"


def test_what_an_engine_tried_and_went_on_without_does_not_excuse_it(tmp_path):
    tried = traceback_text("RuntimeError", "Could not find nvcc").splitlines(keepends=True)
    log = (
        "start\n"
        + "".join(f"WARNING 01-02 03:04:05 [import_utils.py:7] {line}" for line in tried)
        + FAILED_START
    )
    assert judged(tmp_path, log).verdict == "other-failure"
    assert judged(tmp_path, log.replace("WARNING", "ERROR")).verdict == "error"


@pytest.mark.parametrize(
    ("symptom", "verdict"),
    [
        ({"message": "Engine core initialization failed"}, "error"),
        ({"exception": "RuntimeError"}, "error"),
        ({"message": "CUDA error"}, "error"),
        ({"log": "RuntimeError: CUDA.*"}, "error"),
        ({"message": "no kernel image"}, "reproduced"),
        ({"message": "^CUDA error: no kernel"}, "reproduced"),
        ({"message": "CUDA.* kernel image"}, "reproduced"),
        ({"message": "CUDA error", "log": "kernel image"}, "reproduced"),
        ({"log": "no kernel image"}, "reproduced"),
    ],
)
def test_a_mismatch_is_the_bug_only_if_the_symptom_says_so(tmp_path, symptom, verdict):
    assert (
        judged(tmp_path, traceback_text("RuntimeError", NO_KERNEL) + FAILED_START, **symptom).verdict
        == verdict
    )


@pytest.mark.parametrize("symptom", [{"function": "build"}, {"message": "Ninja build failed"}])
def test_a_missing_compiler_does_not_reproduce_a_bug_in_what_it_would_compile(tmp_path, symptom):
    log = (
        'Traceback (most recent call last):\n  File "jit.py", line 1, in build\n'
        "RuntimeError: Ninja build failed: /bin/sh: 1: nvcc: not found\n"
    )
    assert judged(tmp_path, log, **symptom).verdict == "error"
    assert judged(tmp_path, log.replace("nvcc: not found", "bad type"), **symptom).verdict == "reproduced"
