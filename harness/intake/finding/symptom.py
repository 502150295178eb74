"""Choose the traceback that is the cause, and describe it as tightly as another machine allows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from harness.intake.reading import MASK
from harness.tracebacks.lines import Strength, read_exception
from harness.tracebacks.model import Frame, Traceback
from harness.tracebacks.scanner import find_tracebacks

# Any crash at all leads to these, so a symptom made of one would hold for the wrong bug.
_AFTERMATH_CLASS = re.compile(
    r"(?:EngineDeadError|EngineGenerateError|MQClientClosedError|CancelledError|KeyboardInterrupt|SystemExit"
    r"|ActorDiedError|RayActorError|BrokenPipeError|EOFError|ChildFailedError|CalledProcessError"
    r"|ExceptionGroup|Connection\w*Error|ProcessExitedException)$"
    r"|^(?:openai|requests|httpx|httpcore|aiohttp|urllib3?|http\.client)\."
)
_AFTERMATH_MESSAGE = re.compile(
    r"(?i)root cause|stack ?trace above|engine ?(?:core|process|loop)\b.{0,40}(?:died|dead|failed|not run)"
    r"|background loop (?:has errored|is stopped)|task finished unexpectedly|died unexpectedly"
    r"|initialization failed(?:\.| due to an exception)|connection (?:closed|reset) by peer|^cancelled$"
    r"|response already started|event loop is closed|scheduler is dead|executor failed|worker.{0,30}died"
    r"|server process (?:exited|terminated)"
)
_VOLATILE = re.compile(
    rf"""0x[0-9a-fA-F]+ | \b(?:[a-z]+-)?(?=[a-f-]*\d)[0-9a-f]{{8,}}(?:-[0-9a-f]+)*\b | {MASK}
    | (?<![\w/])(?:\w+:/)?(?:\.{{0,2}}/[\w.@:+-]+){{2,}}/? | \b\d+(?:\.\d+)+(?::\d+)?(?:[ ]?[KMGT]i?B)?
    | \b\d+[ ]?[KMGT]i?B | (?<=[\[(])-?\d+(?:(?:,[ ]?|x)-?\d+)*(?=[\])]) | \b\d+x\d+\b | \b\d{{4,}}\b
    | (?:(?<=pid.)|(?<=[Rr]ank.)|(?<=[GN]PU.)|(?<=cuda:)|(?<=npu:)|(?<=device.))\d+""",
    re.VERBOSE,
)
_OWN_CODE = re.compile(r"(?:^|/)(?:vllm|vllm_ascend|sglang)/(?!.*-packages/)")
_LIBRARY = re.compile(r"-packages/|/lib/python[\d.]+/|^<|\.pyx$")
_WRAPPER = re.compile(r"<.*|__(?:getattr|getattribute|getitem|call)__|_?(?:wrapper|wrapped\w*|inner)")
_START_UP = re.compile(
    r"load_model|load_weights|init_device|create_engine_config|from_(?:engine_args|vllm_config|cli_args)"
    r"|build_async_engine_client\w*|_initialize_kv_caches|profile_run|init_(?:cuda|device)_graphs|init_memory_pool"
)
# What any code may say, and names that any module may have.
_COMMON_MESSAGE = re.compile(
    r"'NoneType'|index out of range|by zero|values to unpack|out of memory|CUDA error|NCCL error|timed out"
)
_COMMON_FUNCTION = re.compile(r"__init__|forward|run|main|step|apply|execute_model|generate|load_weights")
_EXCEPTION_LINE = re.compile(r"(?<![\w.])[\w.]{0,100}(?:Error|Exception): [^\n`]{1,500}")
_LONGEST_MESSAGE = 200
_SHORTEST_TELLING = 12


@dataclass(frozen=True)
class Symptom:
    exception: str
    message: str | None
    function: str | None
    log: str | None = None
    frames: tuple[Frame, ...] = ()

    @property
    def at_start_up(self) -> bool:
        return any(_START_UP.fullmatch(frame.function) for frame in self.frames)


def find_symptom(text: str) -> Symptom | None:
    tracebacks = sorted(find_tracebacks(text), key=lambda traceback: traceback.line)
    causes = [item for item in tracebacks if not _is_aftermath(item.exception, item.message)]
    if not causes:
        return None
    lines = text.split("\n")
    handled = {
        earlier.line
        for earlier, later in zip(tracebacks, tracebacks[1:], strict=False)  # noqa: RUF007
        if not _is_aftermath(later.exception, later.message) and _follows_handling(lines, later)
    }
    # The first of equals: later ones mostly follow from it.
    cause = min(causes, key=lambda item: ("WARN" in lines[item.line - 1][:200], item.line in handled))
    frame = _telling_frame(cause.frames)
    message, log = _describe(cause.message)
    if not _is_telling(message):
        if frame is None:
            return None
        if len(message or "") < _SHORTEST_TELLING or _COMMON_FUNCTION.fullmatch(frame.function):
            log = _source_line(cause, frame) or log
    return Symptom(
        _short_name(cause.exception), message, frame.function[:200] if frame else None, log, cause.frames
    )


def find_quoted_exception(text: str) -> Symptom | None:
    """For a report that quotes only the last line of its traceback."""
    for line in _EXCEPTION_LINE.finditer(text):
        found = read_exception(line[0].strip())
        if found and found.strength is Strength.STRONG:
            message, log = _describe(found.raised.message)
            if _is_telling(message) and not _is_aftermath(found.raised.exception, found.raised.message):
                return Symptom(_short_name(found.raised.exception), message, None, log)
    return None


def _is_telling(message: str | None) -> bool:
    return message is not None and len(message) >= _SHORTEST_TELLING and not _COMMON_MESSAGE.search(message)


def _is_aftermath(exception: str, message: str) -> bool:
    return bool(_AFTERMATH_CLASS.search(exception) or _AFTERMATH_MESSAGE.search(message.partition("\n")[0]))


def _follows_handling(lines: Sequence[str], traceback: Traceback) -> bool:
    """Whether the exception before this one was caught, as a healthy release may catch it too."""
    before = lines[max(0, traceback.line - 4) : traceback.line - 1]
    return any(line.endswith("another exception occurred:") for line in before)


def _short_name(exception: str) -> str:
    """Modules are renamed more often than classes."""
    return exception.partition("(")[0].rpartition(".")[2][:200]


def _telling_frame(frames: Sequence[Frame]) -> Frame | None:
    """The innermost frame of the engine, or else of the reporter's own script, or else of a library."""
    named = [frame for frame in reversed(frames) if not _WRAPPER.fullmatch(frame.function[:200])]
    own = (f for f in named if _OWN_CODE.search(f.file[-400:]) or not _LIBRARY.search(f.file))
    return next(own, named[0] if named else None)


def _describe(message: str) -> tuple[str | None, str | None]:
    """Give the longest part that holds on any machine, and a pattern for the whole if there is more."""
    line = re.sub(r"\. Did you mean.*", "", message.strip().partition("\n")[0][: 5 * _LONGEST_MESSAGE])
    if line.startswith(("```", "ray::")):
        return None, None
    parts = _VOLATILE.split(line[:_LONGEST_MESSAGE])
    worded = [part for part in parts if re.search(r"\w", part)]
    if not worded:
        return None, None
    inner = parts[parts.index(worded[0]) :][:4]
    pattern = ".{1,300}?".join(map(_escape, filter(None, inner))) if len(worded) > 1 else None
    longest = max(worded, key=len)
    return (longest.lstrip(" )]':,.").rstrip(" ([':,") if len(parts) > 1 else longest.strip()), pattern


def _source_line(traceback: Traceback, frame: Frame) -> str | None:
    """A bare `assert` says nothing, and its function may have several."""
    after = traceback.text.rpartition(f"line {frame.line}, in {frame.function}\n")
    source = after[2].partition("\n")[0]
    is_source = after[1] and source.startswith("    ") and re.search(r"\w", source)
    return _escape(source.strip()[:_LONGEST_MESSAGE]) if is_source else None


def _escape(text: str) -> str:
    return re.escape(text).replace("\\ ", " ")
