"""Failures that look like the engine's, and whose traceback shows that they are ours."""

import re

from packaging.utils import canonicalize_name

from harness.judge.logs import Logs, headline, sight
from harness.judge.verdicts import Sighting
from harness.scenario import Plan
from harness.tracebacks import Traceback

_NO_MODULE = re.compile(r"No module named '(\w+)")
# What PyTorch and the loader say when an engine reaches past the emulator for a real device.
_NO_DEVICE = re.compile(
    r"not implemented for '(Half|BFloat16|Float8\w*)'"
    r"|with arguments from the 'CPU' backend"
    r"|\blib(cuda|nvidia-ml|ascend\w*|hccl|atb)\.so[.\d]*: cannot open shared object file"
    r"|Found no NVIDIA driver"
    r"|Torch not compiled with CUDA"
)


def find_our_doing(logs: Logs, plan: Plan) -> tuple[str, Sighting] | None:
    """Give the reason for an `error`, and the traceback that shows it."""
    if not plan.withheld and not plan.emulated:
        return None
    found = logs.first_traceback(lambda traceback: _reason(traceback, plan) is not None)
    return (str(_reason(found[1], plan)), sight(*found)) if found else None


def _reason(traceback: Traceback, plan: Plan) -> str | None:
    # A package is known by the module of its own name.
    module = _NO_MODULE.match(traceback.message) if traceback.matches("ModuleNotFoundError") else None
    if module and (name := canonicalize_name(module[1])) in plan.withheld:
        return f"The engine needs {name}, which a recipe leaves out. See docs/environments.md on recipes."
    if plan.emulated and _NO_DEVICE.search(traceback.message):
        return f"The emulator lacks what this needs: {headline(traceback)}. See docs/emulator.md."
    return None
