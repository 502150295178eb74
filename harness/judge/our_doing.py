"""Failures that look like the engine's, and whose traceback shows that they are ours."""

import re
from fnmatch import fnmatchcase

from packaging.utils import canonicalize_name

from harness.judge.logs import Logs, headline, sight
from harness.judge.verdicts import Sighting
from harness.scenario import Plan
from harness.tracebacks import Traceback

_NO_MODULE = re.compile(r"No module named '(\w+)(\.?)")
_NOT_FOUND = re.compile(
    r"No module named '(?P<module>[\w.]+)'"
    r"|cannot import name '(?P<member>\w+)' from '(?P<parent>[\w.]+)'"
    r"|No package metadata was found for (?P<package>[\w.-]+)"
)
_INSTALLED_PATH = re.compile(r"/site-packages/([^\s'\"]+)")
# What Python, PyTorch and the loader say when an engine reaches past the emulator for a real device.
_NO_DEVICE = re.compile(
    r"EmulatorPlaceholder"
    r"|Error in dlopen or dlsym"
    r"|undefined symbol: _*(cu|nv|nccl)"
    r"|\blib(cu(da|blas|dnn|fft|file|pti|rand|solver|sparse)\w*|nccl|nv[\w-]+|ascend\w*|hccl|atb)"
    r"\.so[.\d]*: cannot open shared object file"
    r"|'_OpNamespace' '_\w*C\w*' object has no attribute|operator _\w*C\w*::\S+ does not exist"
    r"|peer access is not supported between these two devices"
    r"|Found no NVIDIA driver|No CUDA GPUs are available"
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
    if missed := _withheld_module(traceback, plan) or _withheld_file(traceback, plan):
        return (
            f"The engine needs {missed}, which an emulated cell does not install. "
            "Run on a real device, or see docs/environments.md on what is withheld."
        )
    if plan.emulated and _NO_DEVICE.search(traceback.message):
        return f"The emulator lacks what this needs: {headline(traceback)}. See docs/emulator.md."
    return None


def _withheld_module(traceback: Traceback, plan: Plan) -> str | None:
    if not (found := _NOT_FOUND.search(traceback.message)):
        return None
    name = found["module"] or found["package"] or f"{found['parent']}.{found['member']}"
    spelled = f"{name.replace('-', '_')}."
    # Python names the first part that is missing, which may be a withheld module's parent.
    withheld = (f"{module}." for module in plan.withheld_modules)
    return name if any(spelled.startswith(item) or item.startswith(spelled) for item in withheld) else None


def _withheld_file(traceback: Traceback, plan: Plan) -> str | None:
    patterns = [pattern.replace("**/", "") for pattern in plan.withheld_files]  # Here * passes a slash.
    paths = _INSTALLED_PATH.findall(traceback.message)
    return next((path for path in paths if any(fnmatchcase(path, item) for item in patterns)), None)
