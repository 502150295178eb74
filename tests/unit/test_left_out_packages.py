"""However an engine notices a package that we left out, that is an error. Its own failures stay its own."""

import pytest

from harness.judge.attempt import judge
from tests.support.evidence import load_text, make_evidence, server, traceback_text
from tests.support.scenarios import scenario_text, serve, success

UNRELATED = traceback_text("ValueError", "bad block")


def verdict(folder, log):
    scenario = load_text(folder, scenario_text(serve(), success("server.ready")))
    dead = server(ready=False, alive=False, died=1, exit_code=1)
    evidence = make_evidence(scenario, {"server": dead}, {"server": log})
    plan = evidence.plan.model_copy(update={"withheld": ["flashinfer-python", "flashinfer", "sgl-kernel"]})
    return judge(scenario, evidence.model_copy(update={"plan": plan})).verdict


@pytest.mark.parametrize(
    "log",
    [
        traceback_text(
            "importlib.metadata.PackageNotFoundError", "No package metadata was found for sgl_kernel"
        ),
        traceback_text("importlib.metadata.PackageNotFoundError", "flashinfer_python"),
        traceback_text(
            "pkg_resources.DistributionNotFound", "The 'sgl-kernel>=0.1' distribution was not found"
        ),
        traceback_text(
            "Exception", "flashinfer_python with minimum required version 0.2.5 is not installed."
        ),
        traceback_text("ImportError", "Please install FlashInfer to use this backend."),
        traceback_text("RuntimeError", "No kernels. Run `pip install -U sgl-kernel`."),
        traceback_text("ValueError", "This backend requires flashinfer."),
        traceback_text("RuntimeError", "flashinfer is not available."),
        'Traceback (most recent call last):\n  File "e.py", line 1, in f\n'
        "    assert is_flashinfer_available()\nAssertionError\n",
        "Loading\nError: please install flashinfer\nSee its manual.\n",
    ],
)
def test_a_package_that_we_left_out_is_our_failure(tmp_path, log):
    assert verdict(tmp_path, log) == "error"


@pytest.mark.parametrize(
    "log",
    [
        f"flashinfer is not installed\n{UNRELATED}",
        "flashinfer is not installed\nerror: unrecognized arguments: --x\n",
        "WARNING flashinfer is not installed, falling back to Triton\n",
        traceback_text("ValueError", "flashinfer is not available for head size 3"),
        traceback_text("ValueError", "MLA requires flashinfer attention"),
        traceback_text("ValueError", "invalid backend 'flashinfer'"),
        traceback_text("ImportError", "Please install flashinfer-tools"),
        traceback_text("importlib.metadata.PackageNotFoundError", "No package metadata was found for other"),
    ],
)
def test_another_failure_stays_the_engines(tmp_path, log):
    assert verdict(tmp_path, log) == "other-failure"
