"""The symptom of a report that shows a Python exception."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from harness.intake.finding.pasted_tracebacks import LOST, rewrite_tracebacks
from harness.tracebacks import causes
from harness.tracebacks.lines import Strength, read_exception
from harness.tracebacks.model import Frame, Traceback
from harness.tracebacks.scanner import find_tracebacks

_START_UP = re.compile(
    r"load_model|load_weights|init_device|create_engine_config|from_(?:engine_args|vllm_config|cli_args)"
    r"|build_async_engine_client\w*|_?initialize_(?:kv_)?caches?|profile_run|init_(?:cuda|device)_graphs"
    r"|init_memory_pool|capture_model|compile_or_warm_up_model|init_app_state|_init_executor|init_worker\w*"
    r"|_launch_subprocesses|(?:prepare|check)_server_args|parse_args|_wait_and_warmup|launch_core_engines"
    r"|make_arg_parser|init_torch_distributed|determine_(?:available_memory|num_available_blocks)"
)
_MAIN = re.compile(r"<module>|main|run_(?:engine_core|mp_engine|scheduler_process|server\w*)|worker_main")
_BENCHMARK = re.compile(r"bench(?:mark)?_serving\.py$|/benchmarks/serve\.py$")
_NO_ANSWER = re.compile(
    r"Initial test run failed|Warmup failed|index -1 is out of bounds|(?:float )?division by"
)
_EXCEPTION_LINE = re.compile(r"(?<![\w.])[\w.]{0,100}(?:Error|Exception): [^\n`]{1,500}")
_SCRIPT = re.compile(r"^(?!.*(?:-packages/|/lib/python|transformers_modules)).*\.py$|^<stdin>$")
_IN_A_BODY = re.compile(r"""["'](?:message|detail|error)["']: ?["'][^"'\n]*$""")
# Markdown takes the underscores of `__init__` for bold type.
_BOLD_NAME = re.compile(r"(?<=, in )\**(init|post_init|getattr|getitem)\**$|(?<=\.)(init)(?=\(\))", re.M)
_MARKS_AND_AN_EXCEPTION = r"\n(?:.*[\^~]\n)?.*(?:Error|Exception)\b"


@dataclass(frozen=True)
class Symptom:
    exception: str | None
    message: str | None
    function: str | None
    log: str | None = None
    frames: tuple[Frame, ...] = ()
    when: tuple[str, ...] = ()
    """Checks, with REQUEST for the id of the last request, and ENGINE for that of the server or script."""
    said: str = ""
    """The error in the report's own words."""
    sources: dict[Frame, str] = field(default_factory=dict, compare=False)
    """The line of source that the report shows for a frame."""
    before_ready: bool = False

    @property
    def is_a_benchmarks(self) -> bool:
        return any(_BENCHMARK.search(frame.file[-100:]) for frame in self.frames)

    @property
    def at_start_up(self) -> bool:
        names = [frame.function for frame in self.frames if causes.engine_file(frame)]
        inner = [name for name in names if not _MAIN.fullmatch(name)]
        is_building = bool(names) and inner[:1] in ([], ["__init__"], ["__post_init__"])
        is_main = any(map(_MAIN.fullmatch, names))
        return self.before_ready or (is_building and is_main) or any(map(_START_UP.fullmatch, names))


def report_tracebacks(text: str) -> list[tuple[list[Traceback], list[str]]]:
    """Those that stand as Python printed them, and then all that can be made out. Each with its lines."""
    text = _BOLD_NAME.sub(lambda found: f"__{found[1] or found[2]}__", text)
    return [(find_tracebacks(each), each.split("\n")) for each in (text, rewrite_tracebacks(text))]


def _is_a_clients(traceback: Traceback) -> bool:
    """It starts in the reporter's own script and never enters the engine, or a benchmark got no answer."""
    frames = traceback.frames
    if _NO_ANSWER.match(traceback.message) and any(_BENCHMARK.search(frame.file[-100:]) for frame in frames):
        return True
    is_script = bool(frames) and frames[0].function == "<module>" and _SCRIPT.search(frames[0].file[-400:])
    return bool(is_script) and not any(map(causes.engine_file, frames))


def find_symptom(text: str, volatile: Sequence[str] = (), *, is_served: bool = False) -> Symptom | None:
    """`volatile` are words that differ in a cell, such as the model's name.

    If the report is about a server, no cell runs its client, so the client's exception is no symptom.
    """
    found: list[Symptom] = []
    for tracebacks, lines in report_tracebacks(text):
        whole = [
            item for item in tracebacks if item.exception != LOST and not (is_served and _is_a_clients(item))
        ]
        if (cause := causes.choose_cause(whole, lines)) and (keys := causes.describe(cause, volatile)):
            found.append(_with_frames(Symptom(**vars(keys)), cause))
    if best := min(found, key=lambda symptom: not any(map(causes.engine_file, symptom.frames)), default=None):
        return best
    return next(filter(None, (_without_its_end(item, text, volatile) for item in tracebacks)), None)


def find_quoted_exception(
    text: str, volatile: Sequence[str] = (), *, is_served: bool = False
) -> Symptom | None:
    """For a report that quotes only the last line of its traceback."""
    clients = (
        {item.message[:20] for item in find_tracebacks(text) if _is_a_clients(item)} if is_served else ()
    )
    for line in _EXCEPTION_LINE.finditer(text):
        if _IN_A_BODY.search(text[max(0, line.start() - 200) : line.start()]):
            continue  # The server answered with it, and need not have logged it.
        found = read_exception(line[0].strip().partition("**")[0])
        if found and found.strength is Strength.STRONG:
            exception, said = found.raised.exception, found.raised.message
            message, log = causes.describe_text(said, volatile)
            if causes.is_telling(message) and not (
                causes.is_aftermath(exception, said) or said[:20] in clients
            ):
                return Symptom(causes.short_name(exception), message, None, log, said=f"{exception}: {said}")
    return None


def _with_frames(symptom: Symptom, cause: Traceback) -> Symptom:
    return replace(
        symptom,
        frames=cause.frames,
        said=symptom.said or f"{cause.exception}: {cause.message}"[:2000],
        sources={frame: causes.source_line(cause, frame) for frame in cause.frames[-100:]},
    )


def _without_its_end(cause: Traceback, text: str, volatile: Sequence[str]) -> Symptom | None:
    """The exception may be quoted elsewhere. If not, it must come from the last line that is shown."""
    frame = causes.telling_frame(cause.frames)
    if cause.exception != LOST or frame is None or not causes.engine_file(frame):
        return None
    if quoted := find_quoted_exception(text, volatile):
        return _with_frames(replace(quoted, function=frame.function), cause)
    source = causes.source_line(cause, cause.frames[-1])
    log = causes.escape(source) + _MARKS_AND_AN_EXCEPTION
    return _with_frames(Symptom(None, None, frame.function, log), cause) if source else None
