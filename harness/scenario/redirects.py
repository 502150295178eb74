"""Respell a step's command so that its log gets what the command would hide.

Reports send an engine's output to a file, to /dev/null or through a filter, and put it in the background.
Files and filters still get their input. harness/driver/redirected.py follows the files.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from harness.driver.redirected import ANNOUNCE
from harness.scenario.format import Scenario
from harness.scenario.shell_syntax import Command, Piece, Pipeline, Redirection, parse
from harness.scenario.steps import RunStep, ServeStep

_COPIERS = ("tee", "cat")
_VIEWERS = ("grep", "egrep", "fgrep", "rg", "head", "tail", "less", "more")
_FILTERS = (*_COPIERS, *_VIEWERS, "sed", "awk", "cut", "tr", "sort", "uniq", "wc", "jq", "column", "ts")
_OTHER_UTILITIES = """
: . [ [[ base64 basename cd chmod cmp command cp curl date dd df diff dirname disown du echo exit export
false find free git gzip hostname id kill ln ls mkdir mktemp mv npu-smi nvidia-smi pgrep pip pip3 pkill
printenv printf ps pwd read readlink rm seq set sleep source stat tar test touch trap true type ulimit uname
wait wget which yes
"""
_UTILITIES = frozenset((*_FILTERS, *_OTHER_UTILITIES.split()))
"""Programs that are never the engine."""
_SHELLS = ("sh", "bash", "dash")
_BEFORE_A_PROGRAM = re.compile(
    r"\w+=.*|-.*|[\d.]+[smh]?|env|exec|nice|nohup|setsid|stdbuf|time|timeout", re.DOTALL
)
_DATA = re.compile(r".*\.(jsonl?|ya?ml|toml|csv|tsv|py|sh|jinja|bin|pt|png|wav|pid)")
_SHELL_SCRIPT = re.compile(r"#!.*\b(ba|da)?sh\b")
_LARGEST_SCRIPT = 100_000


@dataclass(frozen=True)
class Wanted:
    """What the scenario needs of one step."""

    stdout: bool
    stderr: bool
    own_exit_code: bool
    """The symptom reads the exit code, so that a grep's is meant."""
    is_server: bool
    is_last: bool
    data_files: frozenset[str] = frozenset()


def wanted_of(scenario: Scenario, number: int, command: str) -> Wanted:
    document = scenario.document
    step, step_id = document.steps[number], scenario.step_ids[number]
    is_engine = isinstance(step, ServeStep | RunStep) and not step.helper
    # A check that takes the log for one value, as in `job.log | int > 3`, needs it as the command leaves it.
    counts = r"|\.count" * bool(re.search(r"\bcat\b", command))
    as_value = re.compile(
        rf"(?<!in )\b{step_id}\.log *"
        rf"(\|(?! *(lower|upper))|[=!]=|is match|\.(r?strip|split|starts|ends){counts})"
    )
    sources = (check.source for check in document.expressions.values())
    is_value = isinstance(step, RunStep) and any(map(as_value.search, sources))
    data_files = (getattr(item, key, None) for item in document.steps for key in ("body", "result"))
    return Wanted(
        stdout=is_engine and not is_value,
        stderr=is_engine and (not is_value or document.symptom.shows_in_logs),
        own_exit_code=any((step_id, "exit_code") in check.references for check in document.symptom.when),
        is_server=isinstance(step, ServeStep),
        is_last=is_engine and number == len(document.steps) - 1,
        data_files=frozenset(str(PurePosixPath(file)) for file in data_files if file),
    )


@dataclass(frozen=True)
class Observed:
    command: str
    scripts: dict[str, str]
    """The new text of the scenario's shell scripts that the command runs, by path."""


def observe(command: str, wanted: Wanted, folder: Path) -> Observed:
    scripts: dict[str, str] = {}
    respelled = _Respelling(wanted, folder, scripts).of(command, ends_step=True)
    return Observed(respelled, {path: text for path, text in scripts.items() if text})


@dataclass
class _Respelling:
    wanted: Wanted
    folder: Path
    scripts: dict[str, str]
    escape: Callable[[str], str] = str
    """Spells what is put in, for the quotes around the text."""
    pipefail: bool = False
    edits: list[tuple[int, int, str]] = field(default_factory=list)

    def of(self, text: str, *, ends_step: bool) -> str:
        try:
            pipelines = parse(text)
        except (ValueError, RecursionError):
            return text  # The shell says what is wrong, and the driver still follows the files that it finds.
        self.pipefail |= "pipefail" in text
        self._pipelines(pipelines, ends_step=ends_step)
        self.edits.sort(key=lambda edit: edit[:2])  # Those at one place keep their order.
        for start, end, new in reversed(self.edits):
            text = text[:start] + new + text[end:]
        return text + self.escape("\nwait $!") * (ends_step and self._leaves_engine_behind(pipelines))

    def _put(self, place: int | Piece, text: str) -> None:
        span = (place, place) if isinstance(place, int) else (place.start, place.end)
        self.edits.append((*span, self.escape(text)))

    def _leaves_engine_behind(self, pipelines: list[Pipeline]) -> bool:
        """Whether the step would end while its engine runs on in the background, with no one to look."""
        for pipeline in reversed(pipelines):
            name = _name(pipeline[0])
            if pipeline[-1].after.text == "&":
                return (self.wanted.is_server or self.wanted.is_last) and any(map(_is_engine, pipeline))
            allowed = _UTILITIES - {"wait"} if self.wanted.is_server else {"echo", "disown"}
            if name not in allowed or pipeline[0].body:
                break
        return False

    def _pipelines(self, pipelines: list[Pipeline], *, ends_step: bool) -> None:
        for pipeline in pipelines:
            is_end = ends_step and pipeline is pipelines[-1] and pipeline[-1].after.text != "&"
            source = self._source(pipeline)
            if source is not None:
                self._put(pipeline[0].start, "( set +e; repro_source() ( ")
            for number, command in enumerate(pipeline):
                self._pipelines(command.body, ends_step=is_end)
                self._inner_shell(command, ends_step=is_end)
                self._redirections(command, is_piped=command is not pipeline[-1])
                if command.after.text == "|&":
                    self._put(command.end, " 2>&1")
                if command.after.text == "|&" and number != source:
                    self._put(command.after, "|")
            if source is not None:
                self._tap(pipeline[source], pipeline[source + 1 :])

    def _source(self, pipeline: Pipeline) -> int | None:
        """Which command's output and exit code the rest of the pipeline hides."""
        engines = [number for number, command in enumerate(pipeline) if _is_engine(command)]
        merging = [number for number in engines if _merges(pipeline[number])]
        number = merging[0] if merging else engines[-1] if engines else len(pipeline)
        if number >= len(pipeline) - 1 or not (self.wanted.stderr if merging else self.wanted.stdout):
            return None
        writes_data = any(self._is_data(item.target) for item in pipeline[-1].redirections)
        only_filters = all(_name(command) in _FILTERS for command in pipeline[number + 1 :])
        return number if merging or (only_filters and not writes_data) else None

    def _tap(self, source: Command, rest: Pipeline) -> None:
        """Through a named pipe, because sh tells only the last exit code of a pipeline."""
        last = rest[-1]
        is_copied = all(_name(command) in _COPIERS and not command.redirections for command in rest)
        is_repeat = not is_copied and not last.redirections and all(map(_only_views, rest))
        tap = "cat" if is_copied else "tee -a /dev/stderr"
        self._put(
            source.after, f'); repro_pipe=$(mktemp -u); mkfifo "$repro_pipe"; {tap} <"$repro_pipe" | {{ '
        )
        # A filter that has seen enough must not break the engine's pipe.
        self._put(last.end, f"{' >/dev/null' * is_repeat}; code=$?; cat >/dev/null; exit $code; }} & ")
        if self.wanted.is_server:  # Its workers may keep the pipe open after its death.
            ending = "exit $code"
        elif not self.pipefail and _is_test(last, self.wanted.own_exit_code):
            ending = "wait $!"
        else:
            ending = "wait $!; filter=$?; exit $((code ? code : filter))"
        self._put(last.end, f'repro_source "$@" >"$repro_pipe"; code=$?; rm "$repro_pipe"; {ending} )')

    def _redirections(self, command: Command, *, is_piped: bool) -> None:
        ends = _destinations(command)
        for item in command.redirections:
            streams = {stream for stream, end in ends.items() if end is item}
            is_hidden = _is_engine(command) and (
                (self.wanted.stderr and "2" in streams)
                or (self.wanted.stdout and "1" in streams and not self._is_data(item.target))
            )
            both = _takes_both(item)
            if is_hidden and item.target.value in ("/dev/null", "-"):
                if not (is_piped and _merges(command)):
                    self._put(item.whole, f" {item.number}>&2")
                    continue
                is_hidden = False
            arrow = ">>" if ">>" in item.arrow else ">"
            if both:  # To sh, `&>` puts the command in the background.
                self._put(Piece(item.number + item.arrow, item.whole.start), f" {arrow}")
            if is_hidden and not item.target.value.startswith(("/dev/", "/proc/", ">(")):
                self._put(item.target.start, f'"$({ANNOUNCE} {"old" if arrow == ">>" else "new"} ')
                self._put(item.target.end, ')"')
            if both:
                self._put(item.whole.end, " 2>&1")

    def _is_data(self, file: Piece) -> bool:
        return str(PurePosixPath(file.value)) in self.wanted.data_files or bool(_DATA.fullmatch(file.value))

    def _inner_shell(self, command: Command, *, ends_step: bool) -> None:
        program, *arguments = _program(command) or [Piece("", 0)]
        if _name(command) not in (*_SHELLS, ".", "source"):
            self._script(program, ends_step=ends_step, is_shells=False)
        elif operand := next((word for word in arguments if not re.match(r"-|pipefail$", word.text)), None):
            if not any(re.fullmatch(r"-[a-z]*c[a-z]*", word.text) for word in arguments):
                self._script(operand, ends_step=ends_step, is_shells=True)
            elif re.fullmatch(r"""'[^']*'|"(?:[^"\\]|\\.)*\"""", operand.text, re.DOTALL):
                escape = _within_double_quotes if operand.text[0] == '"' else str
                inner = replace(self, escape=lambda new: self.escape(escape(new)), edits=[])
                text = inner.of(operand.text[1:-1], ends_step=ends_step)
                self.edits.append((operand.start + 1, operand.end - 1, text))

    def _script(self, word: Piece, *, ends_step: bool, is_shells: bool) -> None:
        path = PurePosixPath(word.value)
        if path.is_absolute() or ".." in path.parts or str(path) in self.scripts:
            return
        with suppress(OSError, ValueError):
            file = self.folder / path
            if file.is_file() and file.stat().st_size < _LARGEST_SCRIPT:
                text = file.read_bytes().decode()
                if is_shells or _SHELL_SCRIPT.match(text) or path.suffix == ".sh":
                    self.scripts[str(path)] = ""  # A script may name itself.
                    new = replace(self, escape=str, edits=[]).of(text, ends_step=ends_step)
                    self.scripts[str(path)] = "" if new == text else new


def _within_double_quotes(text: str) -> str:
    return re.sub(r'(["$`\\])', r"\\\1", text)


def _program(command: Command) -> list[Piece]:
    """Its words from the program's name on."""
    skipped = (_BEFORE_A_PROGRAM.fullmatch(word.text) for word in command.words)
    return next((command.words[at:] for at, skip in enumerate(skipped) if not skip), [])


def _name(command: Command) -> str:
    words = _program(command)
    return words[0].value.rpartition("/")[2] if words else ""


def _is_engine(command: Command) -> bool:
    """Whether it may print what an engine prints."""
    if command.body:
        return any(_is_engine(inner) for pipeline in command.body for inner in pipeline)
    words = [word.value for word in _program(command)]
    if not words:
        return [word.text for word in command.words] == ["exec"]
    if _name(command) == "cat":  # It may show a log.
        return any(word.endswith((".log", ".out", ".txt")) for word in words[1:])
    is_formatter = words[1:3] in (["-m", "json.tool"], ["-m", "pip"])
    is_loop_head = words[1:2] == ["in"]
    return _name(command) not in _UTILITIES and not is_formatter and not is_loop_head


def _takes_both(item: Redirection) -> bool:
    to_file = item.arrow == ">&" and not item.number and not re.fullmatch(r"\d+|-|\$\w+", item.target.value)
    return to_file or item.arrow.startswith("&")


def _destinations(command: Command) -> dict[str, Redirection | str]:
    """Where descriptors lead in the end: into a redirection's file, or where another one led at first."""
    ends: dict[str, Redirection | str] = {"1": "1", "2": "2"}
    for item in command.redirections:
        if _takes_both(item):
            ends |= {"1": item, "2": item}
        elif item.arrow == ">&" and item.target.value != "-":
            ends[item.number or "1"] = ends.get(item.target.value, item.target.value)
        elif item.arrow.startswith(">"):
            ends[item.number or "1"] = item
    return ends


def _merges(command: Command) -> bool:
    """Whether its stderr goes into the pipe."""
    return command.after.text == "|&" or _destinations(command)["2"] == "1"


def _only_views(command: Command) -> bool:
    return _name(command) in (*_COPIERS, *_VIEWERS) and not _has_flag(command, "[co]")


def _is_test(command: Command, exit_code_is_read: bool) -> bool:
    """Whether it is a grep whose exit code is the point."""
    is_search = _name(command).endswith("grep") and not _has_flag(command, "v")
    return is_search and (exit_code_is_read or _has_flag(command, "q") or command.after.text in ("&&", "||"))


def _has_flag(command: Command, letter: str) -> bool:
    return any(re.fullmatch(rf"-[a-zA-Z]*{letter}\w*", word.text) for word in command.words)
