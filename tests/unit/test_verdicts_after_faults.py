"""Once our side has failed, only what was seen before counts."""

import pytest

from harness.judge.attempt import judge
from harness.judge.evidence import Fault
from tests.support.evidence import load_text, make_evidence, request, server, traceback_text
from tests.support.scenarios import SYMPTOM, chat, scenario_text, serve, success, table

BUG = traceback_text()


def fault(time, log_size=0, *, certain=True, message="The emulator lacks a kernel."):
    return Fault(message=message, time=time, log_sizes={"server": log_size}, certain=certain)


def conditions(*when):
    return table("symptom", when=when)


@pytest.fixture
def judged(tmp_path):
    """The server is ready at second 1, and the request lasts from second 2 to second 3."""

    def run(*faults, symptom=SYMPTOM, log="", status=500, **server_fields):
        scenario = load_text(tmp_path, scenario_text(serve(), chat(), symptom, success("chat.status == 200")))
        steps = {"server": server(**server_fields), "chat": request(status)}
        return judge(scenario, make_evidence(scenario, steps, {"server": log}, faults=faults))

    return run


@pytest.mark.parametrize("certain", [True, False])
@pytest.mark.parametrize(
    ("printed", "verdict"), [(0, "error"), (BUG.index("has no"), "error"), (len(BUG), "reproduced")]
)
def test_a_traceback_counts_only_if_it_was_printed_before_the_fault(judged, printed, verdict, certain):
    assert judged(fault(2.5, printed, certain=certain), log=BUG).verdict == verdict


@pytest.mark.parametrize(("time", "verdict"), [(1.5, "error"), (2.5, "error"), (3.5, "reproduced")])
def test_an_answer_counts_only_if_it_came_before_the_fault(judged, time, verdict):
    assert judged(fault(time), symptom=conditions("chat.status == 500")).verdict == verdict


@pytest.mark.parametrize(("died", "verdict"), [(2, "reproduced"), (4, "error")])
def test_a_death_counts_only_if_it_came_before_the_fault(judged, died, verdict):
    symptom = f'{SYMPTOM}when = ["not server.alive"]'
    judgement = judged(fault(3, len(BUG)), symptom=symptom, log=BUG, died=died, exit_code=1, alive=False)
    assert judgement.verdict == verdict


def test_a_line_that_a_fault_kept_from_being_printed_is_not_a_symptom(judged):
    symptom = conditions("'cache received' not in server.log")
    assert judged(symptom=symptom, log="ready\n").verdict == "reproduced"
    assert judged(fault(1.5, 6), symptom=symptom, log="ready\n").verdict == "error"


def test_a_line_that_was_printed_before_a_fault_is_one(judged):
    symptom = conditions("'cache lost' in server.log")
    assert judged(fault(3.5, 11), symptom=symptom, log="cache lost\n").verdict == "reproduced"


def test_the_earliest_fault_is_the_one_that_counts(judged):
    judgement = judged(fault(4, len(BUG), message="Later."), fault(2, 0, message="Earlier."), log=BUG)
    assert (judgement.verdict, judgement.reason) == ("error", "Earlier.")


@pytest.mark.parametrize(
    ("certain", "status", "verdict"), [(True, 200, "error"), (False, 200, "passed"), (False, 500, "error")]
)
def test_only_a_shortage_that_may_have_hit_something_else_leaves_a_pass(judged, certain, status, verdict):
    assert judged(fault(2.5, certain=certain), status=status).verdict == verdict


@pytest.mark.parametrize(
    ("module", "status", "verdict"),
    [
        ("sgl_kernel.ops", 500, "error"),
        ("sgl_kernel", 200, "passed"),
        ("its_dependency", 500, "error"),
        ("its_dependency", 200, "passed"),
        ("sglang.gone", 500, "other-failure"),
    ],
)
def test_a_package_that_we_left_out_is_not_missed_at_the_cost_of_the_engine(
    tmp_path, module, status, verdict
):
    scenario = load_text(tmp_path, scenario_text(serve(), chat(), success("chat.status == 200")))
    log = traceback_text("ModuleNotFoundError", f"No module named '{module}'")
    evidence = make_evidence(scenario, {"server": server(), "chat": request(status)}, {"server": log})
    plan = evidence.plan.model_copy(update={"withheld": ["sgl-kernel"]})
    assert judge(scenario, evidence.model_copy(update={"plan": plan})).verdict == verdict
    assert judge(scenario, evidence).verdict == ("passed" if status == 200 else "other-failure")


@pytest.mark.parametrize(
    ("exception", "message", "is_ours"),
    [
        ("ModuleNotFoundError", "No module named 'cudnn'", True),
        ("ModuleNotFoundError", "No module named 'nccl.ep'", True),
        ("ImportError", "cannot import name 'ep' from 'nccl' (unknown location)", True),
        ("PackageNotFoundError", "No package metadata was found for nvidia-cublas", True),
        ("FileNotFoundError", "[Errno 2] No such file: '/v/site-packages/fast/csrc/a/b.cu'", True),
        ("FileNotFoundError", "[Errno 2] No such file: '/v/site-packages/fast/csrc/a/b.json'", False),
        ("ModuleNotFoundError", "No module named 'nccl.core'", False),
        ("ModuleNotFoundError", "No module named 'cudnn_tools'", False),
    ],
)
def test_only_what_an_emulated_cell_withholds_is_missed_at_our_cost(tmp_path, exception, message, is_ours):
    symptom = table("symptom", when=["chat.status == 500"])
    scenario = load_text(tmp_path, scenario_text(serve(), chat(), symptom, success("chat.status == 200")))
    log = traceback_text(exception, message)
    evidence = make_evidence(scenario, {"server": server(), "chat": request(500)}, {"server": log})
    withheld = {
        "withheld_modules": ["cudnn", "nccl.ep", "nvidia_cublas"],
        "withheld_files": ["fast/csrc/*/**/*.cu"],
    }
    plan = evidence.plan.model_copy(update={"emulated": True, **withheld})
    verdict = judge(scenario, evidence.model_copy(update={"plan": plan})).verdict
    assert verdict == ("error" if is_ours else "reproduced")


@pytest.mark.parametrize("symptom", [SYMPTOM, table("symptom", when=["chat.status == 500"])])
@pytest.mark.parametrize(
    "message",
    [
        "object of type 'EmulatorPlaceholder' has no len()",
        "Error in dlopen or dlsym: no such symbol",
        "Error in dlopen for library libnvrtc.so.12",
        "No CUDA GPUs are available",
        "To serve at least one request with the model's max seq len (1024), (0.02 GiB KV cache is needed",
        "Loaded weights leave no GPU memory for the KV cache under --mem-fraction-static=-1.472.",
        "CUDA error: peer access is not supported between these two devices",
        "_C.so: undefined symbol: cuGraphLaunch",
        "'_OpNamespace' '_moe_C' object has no attribute 'moe_sum'",
        "operator _C::rms_norm.out does not exist",
        "libcuda.so.1: cannot open shared object file",
        "libcublasLt.so.12: cannot open shared object file",
    ],
)
def test_reaching_past_the_emulator_is_an_error_but_only_when_emulated(tmp_path, message, symptom):
    def verdict(emulated):
        variant = table("variants.one", hardware={"kind": "cuda", "emulated": emulated})
        scenario = load_text(
            tmp_path, scenario_text(variant, serve(), chat(), symptom, success("chat.status == 200"))
        )
        logs = {"server": traceback_text("RuntimeError", message)}
        return judge(
            scenario, make_evidence(scenario, {"server": server(), "chat": request(500)}, logs)
        ).verdict

    assert (verdict(True), verdict(False)) == (
        "error",
        "other-failure" if symptom == SYMPTOM else "reproduced",
    )


@pytest.mark.parametrize(
    "message",
    [
        "Could not run '_C::rms_norm' with arguments from the 'CPU' backend.",
        "\"rsqrt_cpu\" not implemented for 'Half'",
    ],
)
def test_what_a_real_device_raises_too_is_the_engines_failure_also_when_emulated(tmp_path, message):
    variant = table("variants.one", hardware={"kind": "cuda", "emulated": True})
    scenario = load_text(tmp_path, scenario_text(variant, serve(), chat(), success("chat.status == 200")))
    logs = {"server": traceback_text("NotImplementedError", message)}
    evidence = make_evidence(scenario, {"server": server(), "chat": request(500)}, logs)
    assert judge(scenario, evidence).verdict == "other-failure"


@pytest.mark.parametrize(("engine", "verdict"), [("sglang", "error"), ("vllm", "other-failure")])
def test_fp8_in_triton_on_an_old_device_is_ours_where_flashinfer_would_have_served(tmp_path, engine, verdict):
    variant = table("variants.one", hardware={"kind": "cuda", "emulated": True})
    scenario = load_text(tmp_path, scenario_text(variant, serve(), chat(), success("chat.status == 200")))
    message = 'at 1:0:\ndef _fwd_kernel(\n^\nValueError("type fp8e4nv not supported in this architecture.")'
    logs = {"server": traceback_text("triton.compiler.errors.CompilationError", message)}
    evidence = make_evidence(scenario, {"server": server(), "chat": request(500)}, logs)
    plan = evidence.plan.model_copy(update={"packages": {engine: "1.0"}})

    assert judge(scenario, evidence.model_copy(update={"plan": plan})).verdict == verdict


@pytest.mark.parametrize(("library", "verdict"), [("libcuda.so.1", "error"), ("libown.so", "other-failure")])
def test_a_child_that_cannot_load_a_vendors_library_is_ours(tmp_path, library, verdict):
    variant = table("variants.one", hardware={"kind": "cuda", "emulated": True})
    scenario = load_text(tmp_path, scenario_text(variant, serve(), chat(), success("chat.status == 200")))
    said = f"python: error while loading shared libraries: {library}: cannot open shared object file\n"
    logs = {"server": said + traceback_text("ConnectionResetError", "reset by peer")}
    evidence = make_evidence(scenario, {"server": server(), "chat": request(500)}, logs)

    assert judge(scenario, evidence).verdict == verdict
