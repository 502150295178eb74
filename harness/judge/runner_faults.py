"""Failures on real devices that show a mismatch between the runner and the release."""

import re

from harness.judge.logs import Logs, sight
from harness.judge.verdicts import Sighting
from harness.patience import find
from harness.scenario.format import Symptom
from harness.scenario.plan import Plan
from harness.tracebacks.model import Raised

_DRIVER = (
    "The runner's driver does not fit this release. Update the driver, and check it with `repro doctor`."
)
_HEALTH = "The runner's devices are not ready. Check them with `nvidia-smi` or `npu-smi info`."
_CARD = "This release is not built for the runner's device. Use another device, or --image official."
_COMPILER = (
    "The runner lacks a compiler that fits this release. Install it, or pass a --base-image that has it, "
    "or --image official."
)
_CANN = (
    "The runner's CANN is missing or does not fit this release. Install the one that the release names, "
    "or pass --image official."
)

# No engine goes on after these. Some are only a warning, before a traceback that does not name the cause.
_ANYWHERE = {
    _DRIVER: r"The NVIDIA driver on your system is too old"
    r"|CUDA driver version is insufficient for CUDA runtime version"
    r"|system has unsupported display driver / cuda driver combination"
    r"|forward compatibility was attempted on non supported HW",
    _HEALTH: r"(?:Error 802|CUDA error): system not yet initialized|uncorrectable ECC error encountered",
    _COMPILER: r"fatal error: Python\.h: No such file",
}
# An engine may try one of these and go on without it. They count only in a traceback that is no warning.
_RAISED = {
    _DRIVER: r"PTX was compiled with an unsupported toolchain"
    r"|API call is not supported in the installed CUDA driver"
    r"|Driver/library version mismatch|Found no NVIDIA driver"
    r"|lib(?:cuda|nvidia-ml|ascend_hal)\.so[.\d]*: cannot open shared object file|libcuda\.so cannot found",
    _HEALTH: r"GPU is lost",
    _CARD: r"no kernel image is available for execution on the device"
    r"|only supported on GPUs with compute capability"
    r"|(?:not supported for the current GPU\. )?Minimum capability: \d+\. Current capability"
    r"|FlashInfer requires (?:GPUs with )?sm\d+"
    r"|does not match the installed version's device type",
    _COMPILER: r"Could not find (?:nvcc|CUDA installation)|CUDA_HOME environment variable is not set"
    r"|Failed to find C compiler|No working C\+\+ compiler found"
    r"|(?:\bnvcc|\bgcc|[cg]\+\+): (?:(?:command )?not found|No such file)"
    r"|No such file or directory: '(?:[^'\n]*/)?(?:nvcc|gcc|[cg]\+\+)'"
    r"|nvcc fatal +: (?:Unsupported gpu architecture|Unknown option)|unsupported GNU version"
    r"|fatal error: (?:cuda|cublas|curand|cusparse|nvrtc)\w*\.h: No such file|cannot find -lcuda"
    r"|CUDA compiler and CUDA toolkit headers are incompatible",
    _CANN: r"lib(?:ascendcl|hccl|atb|opapi|acl_\w+)\.so: cannot open shared object file"
    r"|lib(?:atb|op_plugin_atb|torch_npu)\.so: undefined symbol"
    r"|aclnn\w+ not in libopapi\.so|No module named '(?:acl|tbe|te)'",
}
_PASSING_REMARK = re.compile(r"\b(?:WARNING|INFO|DEBUG)\b")


def find_runner_fault(logs: Logs, plan: Plan) -> tuple[str, Sighting] | None:
    """Give the reason for an `error`, and the lines that show it."""
    if not plan.real_devices:
        return None
    for reason, pattern in _ANYWHERE.items():
        if line := logs.first_match(re.compile(pattern)):
            return f"{reason} The log says: {_said(pattern, line.text)}", line
    remarks = _remarks(logs)
    for step in plan.steps:
        for traceback in logs.tracebacks(step.id):
            for reason, pattern in _RAISED.items():
                if (said := _said(pattern, traceback.message)) and (step.id, traceback.line) not in remarks:
                    return f"{reason} The log says: {said}", sight(step.id, traceback)
    return None


def is_the_symptom(symptom: Symptom, sighting: Sighting) -> bool:
    """Whether the scenario is about such a mismatch: with other words in its place, the symptom is gone.

    A class, a function or a general message such as "CUDA error" does not say so.
    """
    otherwise = re.sub("|".join((*_ANYWHERE.values(), *_RAISED.values())), "something else", sighting.text)
    return _words_found(symptom, sighting.text) > _words_found(symptom, otherwise)


def _words_found(symptom: Symptom, text: str) -> int:
    """How many of its `message` and `log` are in the text, in which a message does not start a line."""
    has_message = symptom.message and Raised("", text).matches(None, symptom.message.removeprefix("^"))
    return bool(has_message) + bool(symptom.log and find(symptom.log, text))


def _said(pattern: str, text: str) -> str | None:
    found = re.search(pattern, text)
    return found[0] if found else None


def _remarks(logs: Logs) -> set[tuple[str, int]]:
    """The lines at which a traceback starts behind the prefix of a mere warning."""
    return {
        (step, lines_before + number)
        for step, text, lines_before in logs.windows()
        for number, line in enumerate(text.split("\n"), 1)
        if "Traceback (most recent" in line and _PASSING_REMARK.search(line)
    }
