"""Failures that look like the engine's, and whose traceback shows that they are ours."""

import re

from packaging.utils import canonicalize_name

from harness.judge.logs import Logs, headline, sight
from harness.judge.verdicts import Sighting
from harness.scenario import Plan
from harness.tracebacks import Traceback

_NO_MODULE = re.compile(r"No module named '(\w+)(\.?)")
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
    if found := logs.first_traceback(lambda traceback: _reason(traceback, plan) is not None):
        return str(_reason(found[1], plan)), sight(*found)
    # A package that is left out takes its own dependencies with it, and the engine may count on those.
    if plan.withheld and (found := logs.first_traceback()) and (name := _missing_package(found[1])):
        reason = (
            f"The engine needs {name}, which may have come with a package that a recipe leaves out "
            f"({', '.join(plan.withheld)}). See docs/environments.md on recipes."
        )
        return reason, sight(*found)
    return None


def _missing_package(traceback: Traceback) -> str | None:
    module = _NO_MODULE.match(traceback.message) if traceback.matches("ModuleNotFoundError") else None
    return module[1] if module and not module[2] else None


def _reason(traceback: Traceback, plan: Plan) -> str | None:
    # A package is known by the module of its own name.
    module = _NO_MODULE.match(traceback.message) if traceback.matches("ModuleNotFoundError") else None
    if module and (name := canonicalize_name(module[1])) in plan.withheld:
        return f"The engine needs {name}, which a recipe leaves out. See docs/environments.md on recipes."
    if plan.emulated and _NO_DEVICE.search(traceback.message):
        return f"The emulator lacks what this needs: {headline(traceback)}. See docs/emulator.md."
    return None
