"""Choose the traceback that is the cause, and describe it as tightly as another machine allows."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from harness.tracebacks.model import Frame, Traceback

# Any crash at all leads to these, so a symptom made of one would hold for the wrong bug.
_AFTERMATH_CLASS = re.compile(
    r"(?:EngineDeadError|EngineGenerateError|MQClientClosedError|CancelledError|KeyboardInterrupt|SystemExit"
    r"|RayTaskError(?:\(.*\))?|ActorDiedError|RayActorError|BrokenPipeError|EOFError|ChildFailedError|CalledProcessError"
    r"|ExceptionGroup|Connect\w*Error|ProcessExitedException)$"
    r"|^(?:openai|requests|httpx|httpcore|aiohttp|urllib3?|http\.client)\."
)
_AFTERMATH_MESSAGE = re.compile(
    r"(?i)root cause|stack ?trace above|engine ?(?:core|process|loop)\b.{0,40}(?:died|dead|failed|not run)"
    r"|background loop (?:has errored|is stopped)|task finished unexpectedly|died unexpectedly"
    r"|initialization failed(?:\.| due to an exception)|connection (?:closed|reset) by peer|^cancelled$"
    r"|response already started|event loop is closed|scheduler is dead|executor failed|worker.{0,30}died"
    r"|server process (?:exited|terminated)|^error code: \d|^ray::"
)
_VOLATILE = re.compile(
    r"""0x[0-9a-fA-F]+ | \b(?:[a-z]+-)?(?=[a-f-]*\d)[0-9a-f]{8,}(?:-[0-9a-f]+)*\b | REDACTED
    | (?<![\w/])(?:\w+:/)?(?:\.{0,2}/[\w.@:+-]+){2,}/? | \b\d+(?:\.\d+)+(?::\d+)?(?:[ ]?[KMGT]i?B)?
    | \b\d+[ ]?[KMGT]i?B | (?<=[\[(])-?\d+(?:(?:,[ ]?|x)-?\d+)*,?(?=[\])]) | \b\d+x\d+\b | \b\d{3,}\b
    | (?:(?<=pid.)|(?<=[Rr]ank.)|(?<=[GN]PU.)|(?<=cuda:)|(?<=npu:)|(?<=device.)
        |(?<=layers.)|(?<=experts.))\d+""",
    re.VERBOSE,
)
_ENGINE_FILE = re.compile(r"(?:.*/)?((?:vllm|vllm_ascend|sglang)/(?!.*-packages/|lib\w*/|bin/).*\.py)")
_LIBRARY = re.compile(r"-packages/|/lib/python[\d.]+/|^<|\.pyx$")
_LAUNCHER = re.compile(r"runpy|importlib")
_WRAPPER = re.compile(r"<.*|__(?:getattr|getattribute|getitem|call)__|_?(?:wrapper|wrapped\w*|inner)")
# What any code may say, and names that any module may have.
_COMMON_MESSAGE = re.compile(
    r"'NoneType'|index out of range|by zero|values to unpack|out of memory|CUDA error|NCCL error|timed out"
)
_COMMON_FUNCTION = re.compile(r"__init__|forward|run|main|step|apply|execute_model|generate|load_weights")
_LONGEST_MESSAGE = 200
_SHORTEST_TELLING = 12


@dataclass(frozen=True)
class Description:
    """The keys of a `[symptom]` table."""

    exception: str | None
    message: str | None
    function: str | None
    log: str | None = None


def choose_cause(tracebacks: Iterable[Traceback], lines: Sequence[str]) -> Traceback | None:
    """`lines` are those of the log. Warnings and caught exceptions count only if there is nothing else."""
    found = sorted(tracebacks, key=lambda traceback: traceback.line)
    handled = {
        earlier.line
        for earlier, later in zip(found, found[1:], strict=False)  # noqa: RUF007
        if not is_aftermath(later.exception, later.message) and _follows_handling(lines, later)
    }
    causes = (item for item in found if not is_aftermath(item.exception, item.message))
    # The first of equals: later ones mostly follow from it.
    return min(
        causes,
        key=lambda item: ("WARN" in "".join(lines[item.line - 1 : item.line])[:200], item.line in handled),
        default=None,
    )


def describe(cause: Traceback, volatile: Iterable[str] = ()) -> Description | None:
    """None if it would hold for too many failures. `volatile` are further words that may differ."""
    frame = telling_frame(cause.frames)
    message, log = describe_text(cause.message, volatile)
    if not is_telling(message):
        if frame is None:
            return None
        if len(message or "") < _SHORTEST_TELLING or _COMMON_FUNCTION.fullmatch(frame.function):
            # A bare `assert` says nothing, and its function may have several.
            log = escape(source_line(cause, frame)) or log
    return Description(short_name(cause.exception), message, frame.function[:200] if frame else None, log)


def describe_text(message: str, volatile: Iterable[str] = ()) -> tuple[str | None, str | None]:
    """Give the longest part that holds on any machine, and a pattern for the whole if there is more."""
    line = re.sub(r"\. Did you mean.*|```.*", "", message.strip().partition("\n")[0][: 5 * _LONGEST_MESSAGE])
    for word in filter(None, volatile):
        line = re.sub(rf"(?<![\w/]){re.escape(word)}(?!\w)", "0x0", line)
    parts = _VOLATILE.split(line[:_LONGEST_MESSAGE])
    worded = [part for part in parts if re.search(r"\w", part)]
    if not worded:
        return None, None
    inner = parts[parts.index(worded[0]) :][:4]
    pattern = ".{1,300}?".join(map(escape, filter(None, inner))) if len(worded) > 1 else None
    longest = max(worded[:4], key=len)
    return (longest.lstrip(" )]':,.").rstrip(" ([':,") if len(parts) > 1 else longest.strip()), pattern


def is_telling(message: str | None) -> bool:
    return message is not None and len(message) >= _SHORTEST_TELLING and not _COMMON_MESSAGE.search(message)


def is_aftermath(exception: str, message: str) -> bool:
    return bool(_AFTERMATH_CLASS.search(exception) or _AFTERMATH_MESSAGE.search(message.partition("\n")[0]))


def short_name(exception: str) -> str:
    """Modules are renamed more often than classes."""
    return exception.partition("(")[0].rpartition(".")[2][:200]


def engine_file(frame: Frame) -> str | None:
    """The frame's file as its wheel names it, such as `vllm/config.py`, if it is an engine's."""
    found = _ENGINE_FILE.fullmatch(frame.file[-400:].replace("\\", "/"))
    return found[1] if found else None


def telling_frame(frames: Sequence[Frame]) -> Frame | None:
    """The innermost frame of the engine, or else of the reporter's own script, or else of a library."""
    named = [
        frame
        for frame in reversed(frames)
        if not _WRAPPER.fullmatch(frame.function[:200]) and not _LAUNCHER.search(frame.file[-40:])
    ]
    return min(named, key=lambda f: (not engine_file(f), bool(_LIBRARY.search(f.file))), default=None)


def source_line(traceback: Traceback, frame: Frame) -> str:
    """Empty if the traceback does not show it."""
    after = traceback.text.rpartition(f"line {frame.line}, in {frame.function}\n")
    source = after[2].partition("\n")[0]
    is_source = after[1] and source.startswith("    ") and re.search(r"\w", source)
    return source.strip()[:_LONGEST_MESSAGE] if is_source else ""


def escape(text: str) -> str:
    return re.escape(text).replace("\\ ", " ")


def _follows_handling(lines: Sequence[str], traceback: Traceback) -> bool:
    """Whether the exception before this one was caught, as a healthy release may catch it too."""
    before = lines[max(0, traceback.line - 4) : traceback.line - 1]
    return any(line.endswith("another exception occurred:") for line in before)
