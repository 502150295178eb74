"""Failures that look like the engine's, and whose traceback shows that they are ours."""

import difflib
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from packaging.utils import canonicalize_name

from harness.judge.evidence import Evidence, Log
from harness.judge.logs import Logs, headline, sight, sight_span
from harness.judge.runner_faults import find_runner_fault
from harness.judge.verdicts import Sighting
from harness.scenario.plan import Plan, PlannedRun, PlannedServe
from harness.tracebacks.model import Traceback

_NO_MODULE = re.compile(r"No module named '(\w+)(\.?)")
_NOT_FOUND = re.compile(
    r"No module named '(?P<module>[\w.]+)'"
    r"|cannot import name '(?P<member>\w+)' from '(?P<parent>[\w.]+)'"
    r"|No package metadata was found for (?P<package>[\w.-]+)"
)
# How Python, packaging tools and engines say that a package is absent.
_ABSENT = (
    r"NAME['\"`]?(?: (?!but\b|and\b)[\w<>=]+(?:\.\w+)*){0,7}? "
    r"(?:is not|isn't|not|must be|needs to be) installed",
    r"NAME['\"`]?(?:[<>=]=?[\w.]+)?(?: (?:python )?(?:package|module|library|distribution))?(?: is| was)? "
    r"(?:not found|missing|required|(?:not |un)available(?! (?:for|on|with|in|when)\b))",
    r"NAME(?:[<>=]=?[\w.]+)?' distribution was not found",
    r"\b(?:install|requires?|needs?|(?:not|n't|to) (?:import|find)|metadata was found for|no module named)"
    r"(?: (?:the|package|module|-[\w-]+))* ['\"`]?NAME(?! (?:attention|backend|sampl|kernel))",
)
_ASSERTED = r"\bassert .*(?:(?:has|is)_|find_spec\(.)NAME"
_PASSING_REMARK = re.compile(
    r"\b(?:debug|info|\w*warn(?:ing)?|fall(?:ing|s)? ?back|instead)\b", re.IGNORECASE
)
_ADVICE = re.compile(r"\s|$|See |https?:|(?:Exiting|Aborting|Shutting down)\b")
_LONGEST_MESSAGE = 2000
_INSTALLED_PATH = re.compile(r"/site-packages/([^\s'\"]+)")
# What Python, PyTorch and the loader say when an engine reaches past the emulator for a real device.
_NO_DEVICE = re.compile(
    r"EmulatorPlaceholder"
    r"|Error in dlopen (or dlsym|for library libnv)"
    r"|undefined symbol: _*(cu|nv|nccl)"
    r"|\blib(cu(da|blas|dnn|fft|file|pti|rand|solver|sparse)\w*|nccl|nv[\w-]+|ascend\w*|hccl|atb)"
    r"\.so[.\d]*: cannot open shared object file"
    r"|'_OpNamespace' '_\w*C\w*' object has no attribute|operator _\w*C\w*::\S+ does not exist"
    r"|peer access is not supported between these two devices"
    r"|Found no NVIDIA driver|No CUDA GPUs are available"
    r"|Torch not compiled with CUDA"
)
_NOT_LOADED = re.compile(
    r"error while loading shared libraries: lib(?:cuda|cudart|nccl|nvidia-ml|ascendcl)\.so"
)
_CACHE_TOO_SMALL = "To serve at least one request with the model"
_DEVICE_TOO_SMALL = "under --mem-fraction-static=-"
_NO_FP8_IN_TRITON = "type fp8e4nv not supported in this architecture"


def find_harness_fault(logs: Logs, plan: Plan) -> tuple[str, Sighting] | None:
    """Give the reason for an `error`, and the traceback that shows it."""
    if found := logs.first_traceback(lambda traceback: traceback.matches("BdbQuit")):
        return "The code has a breakpoint(), and no terminal. Pass --debug, or take it out.", sight(*found)
    if runners := find_runner_fault(logs, plan):
        return runners
    if _caps_real_cache(plan) and (found := logs.first_traceback(_finds_cache_too_small)):
        return "The KV cache is too small for this model. Raise --num-gpu-blocks-override.", sight(*found)
    if not plan.withheld and not plan.emulated:
        return None
    if found := logs.first_traceback(lambda traceback: _reason(traceback, plan) is not None):
        return str(_reason(found[1], plan)), sight(*found)
    if plan.emulated and (line := logs.first_match(_NOT_LOADED)):
        return "A program links a vendor's library, which the emulator supplies only to Python.", line
    # A package that is left out takes its own dependencies with it, and the engine may count on those.
    if plan.withheld and (found := logs.first_traceback()) and (name := _missing_package(found[1])):
        reason = (
            f"The engine needs {name}, which may have come with a package that a recipe leaves out "
            f"({', '.join(plan.withheld)}). See `repro docs environments` on recipes."
        )
        return reason, sight(*found)
    return None if logs.first_traceback() else _last_words(logs, plan)


def _caps_real_cache(plan: Plan) -> bool:
    commands = (step.command for step in plan.steps if isinstance(step, PlannedServe | PlannedRun))
    return plan.real_devices and any("--num-gpu-blocks-override" in command for command in commands)


def _finds_cache_too_small(traceback: Traceback) -> bool:
    return traceback.message.startswith((_CACHE_TOO_SMALL, "The model's max seq len"))


def _last_words(logs: Logs, plan: Plan) -> tuple[str, Sighting] | None:
    """An engine may ask for a package and exit, with no traceback."""
    for step in plan.steps:
        if not step.helper and (tail := logs.tail(step.id)):
            said = next((line for line in reversed(tail.text.split("\n")) if not _ADVICE.match(line)), "")
            if not _PASSING_REMARK.search(said) and (reason := _absence(said[:_LONGEST_MESSAGE], plan)):
                return reason, tail
    return None


def _absence(text: str, plan: Plan, phrases: Sequence[str] = _ABSENT) -> str | None:
    """The reason, if the text says that a package is absent which we did not install."""
    for name in (*plan.withheld, *plan.withheld_modules):
        spelled = "[-_.]".join(map(re.escape, re.split(r"[-_.]", name)))
        if re.search(spelled, text, re.IGNORECASE):
            word = rf"(?<![a-z0-9/.-]){spelled}(?:_available|_installed)?(?![\w/-])"
            if any(re.search(phrase.replace("NAME", word), text, re.IGNORECASE) for phrase in phrases):
                return _left_out(name) if name in plan.withheld else _not_installed(name)
    return None


def _left_out(name: str) -> str:
    return f"The engine needs {name}, which a recipe leaves out. See `repro docs environments` on recipes."


def _not_installed(name: str) -> str:
    return (
        f"The engine needs {name}, which an emulated cell does not install. "
        "Run on a real device, or see `repro docs environments` on what is withheld."
    )


def _missing_package(traceback: Traceback) -> str | None:
    module = _NO_MODULE.match(traceback.message) if traceback.matches("ModuleNotFoundError") else None
    return module[1] if module and not module[2] else None


def _reason(traceback: Traceback, plan: Plan) -> str | None:
    # A package is known by the module of its own name.
    module = _NO_MODULE.match(traceback.message) if traceback.matches("ModuleNotFoundError") else None
    if module and (name := canonicalize_name(module[1])) in plan.withheld:
        return _left_out(name)
    if missed := _withheld_module(traceback, plan) or _withheld_file(traceback, plan):
        return _not_installed(missed)
    if traceback.matches("PackageNotFoundError") and (reason := _absence(traceback.message, plan, ["NAME"])):
        return reason
    if traceback.matches("AssertionError") and (reason := _absence(traceback.text, plan, [_ASSERTED])):
        return reason
    if not module and (reason := _absence(traceback.message[:_LONGEST_MESSAGE], plan)):
        return reason
    if plan.emulated and _NO_DEVICE.search(traceback.message):
        return f"The emulator lacks what this needs: {headline(traceback)}. See `repro docs emulator`."
    if plan.emulated and "sglang" in plan.packages and _NO_FP8_IN_TRITON in traceback.text:
        return (
            "SGLang runs without FlashInfer here, and Triton has no e4m3 on this device. "
            'Set the variant\'s profile to "h100".'
        )
    if plan.emulated and _DEVICE_TOO_SMALL in traceback.message:
        return 'The emulated device is too small for what SGLang reserves. Choose a profile such as "a100".'
    if plan.emulated and traceback.message.startswith(_CACHE_TOO_SMALL):
        return (
            "The KV cache of an emulated cell is too small for this model. Raise --num-gpu-blocks-override."
        )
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


# Steps whose command never got as far as the engine. That says nothing about the engine.

_LOOKED_AT = 50_000  # Bytes at each end of a log.
_NOT_RUN = (126, 127)
_ENGINE_PROGRAMS = ("python", "python3", "vllm", "sglang", "torchrun", "uvicorn", "pytest")
# dash says "sh: 1: ", and bash "run.sh: line 1: ".
_SHELL = r"^(?P<shell>[^\s:]{1,200}): (?:-c: )?(?:line )?\d+: "
_PYTHON = r"^\S{0,400}python[\d.]*: "
# `program` could not be run, or `name` not be opened. With neither, the text did not parse.
_COMPLAINTS = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        rf"{_SHELL}(?:exec: )?(?P<name>[^:\n]{{1,400}}): "
        r"(?:(?:command )?not found|Permission denied|No such file|Is a directory|cannot execute)",
        rf"{_SHELL}(?:cd: can't cd to|cd:|cannot (?:open|create)) (?P<name>[^\s:]+)",
        r"^(?:ba)?sh: (?P<name>\S+): No such file or directory",
        r"^(?:env|nohup|timeout|stdbuf): (?:failed to run command )?['\u2018](?P<name>.+)['\u2019]: ",
        rf"{_PYTHON}can't open file '(?:.*/)?(?P<program>[^/']+)'",
        rf"{_PYTHON}(?:No module named|Error while finding module specification for) '?(?P<program>[\w.]+)",
        # A script that does not parse has no frames.
        r'\A  File "(?:.*/)?(?P<program>[^/"]+)", line \d+\n(?:.*\n){0,3}(?:Syntax|Indentation|Tab)Error: ',
        rf"{_SHELL}(?:[Ss]yntax error|Bad substitution|unexpected EOF|\.: |set: .*option)",
    )
]


def find_unstarted(evidence: Evidence) -> tuple[str, Sighting] | None:
    """Give the reason for an `error`, and the complaint that shows it."""
    for step in evidence.plan.steps:
        record, log = evidence.steps.get(step.id), evidence.logs.get(step.id)
        if not isinstance(step, PlannedServe | PlannedRun) or step.helper or not record or not log:
            continue
        if record.ready:
            continue
        for start in sorted({0, max(0, log.size - _LOOKED_AT)}):
            text = "".join(log.cut(start + _LOOKED_AT).texts(start))
            for found in (found for complaint in _COMPLAINTS for found in complaint.finditer(text)):
                if _kept_from_starting(found, step.command, record.exit_code):
                    sighting = sight_span(step.id, text, found.span(), _lines(log.cut(start)))
                    said = sighting.text.strip().rpartition("\n")[2]
                    return f"The command of {step.id!r} did not start: {said}. Mend the scenario.", sighting
    return None


def _kept_from_starting(complaint: re.Match[str], command: str, exit_code: int | None) -> bool:
    """A step may try `nvidia-smi` and go on, and so may an engine. Only the engine's own start counts."""
    if exit_code in _NOT_RUN:
        return True
    groups = complaint.groupdict()
    name = groups.get("program") or groups.get("name") or ""
    ended_step = bool(exit_code) and complaint.string[complaint.end() :].strip().count("\n") <= 1
    if not name:
        return ended_step and exit_code in (1, 2)
    uses = re.findall(rf"(?<![\w.-]){re.escape(name)}(?![\w.-])([^;\n]*)(.?)", command, re.DOTALL)
    is_the_steps = any("||" not in rest for rest, _ in uses)
    is_its_scripts = groups.get("shell") not in (None, "sh") and groups["shell"].lstrip("./") in command
    if "program" in groups:
        return is_the_steps or ended_step
    if name.endswith((".py", ".sh")) or difflib.get_close_matches(
        name.rpartition("/")[2], _ENGINE_PROGRAMS, cutoff=0.75
    ):
        return is_the_steps or is_its_scripts
    return ended_step and any("||" not in rest and ("&&" in rest or not more) for rest, more in uses)


def _lines(log: Log) -> int:
    return sum(piece.count(b"\n") for piece in log.pieces())
