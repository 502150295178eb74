"""Respell a step's command so that its log gets what the command would hide.

Reports send an engine's output to a file, to /dev/null or through a filter, and put it in the background.
Files and filters still get their input. harness/driver/redirected.py follows the files.
What cannot be brought into the log is listed, so that `check` and the run can say so.
"""

import re
import shlex
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from harness.driver.redirected import ANNOUNCE
from harness.scenario.format import Scenario
from harness.scenario.shell_syntax import SUBSTITUTION, Command, Piece, Pipeline, Redirection, parse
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
_OUTPUT = re.compile(r"(?<![a-z])(log|out|std|err)|\$", re.IGNORECASE)
_PROBE = re.compile(r"-c (import|from) [\w., ]+(; *(import|from|print|assert|exit|sys\.exit)\b[^;\n]*)*")
_HIDING = re.compile(r"2>|&>|\|&|>& */|> */dev/null")
_STILL_SHOWN = re.compile(r"/dev/(std\w+|fd/[12])|/proc/self/fd/[12]|>\(tee [^|>]*(>&2 *)?\)")
_SHELL_SCRIPT = re.compile(r"#!.*\b(ba|da)?sh\b")
_LARGEST_SCRIPT = 100_000
_LONGEST_WAIT = 60
_LARGEST_REST = 1_000_000
_COPY_ALL = "tee -a /dev/stderr"
_COPY_TRACEBACKS = r'sed -u "/Traceback (most/,/\n/w /dev/stderr"'  # From the first one to the end.


@dataclass(frozen=True)
class Wanted:
    """What the scenario needs of one step."""

    stdout: bool
    stderr: bool
    any_line: bool = False
    """The symptom is no traceback, so a healthy program's data or chatter could be taken for it."""
    is_filtered: bool = False
    """A check counts on what the step's filters remove."""
    is_server: bool = False
    is_last: bool = False
    seconds: float = 0
    """How long to wait for a program that the command as written would not wait for."""
    data_files: frozenset[str] = frozenset()


def wanted_of(scenario: Scenario, number: int, command: str, timeout: float) -> Wanted:
    document, symptom = scenario.document, scenario.document.symptom
    step, step_id = document.steps[number], scenario.step_ids[number]
    read = {key for check in symptom.when for name, key in check.references if name == step_id}
    log_checks = [item.source for item in document.success.when if (step_id, "log") in item.references]
    is_run = isinstance(step, RunStep)
    is_watched = (isinstance(step, ServeStep | RunStep) and not step.helper) and bool(
        not is_run or symptom.shows_in_logs or read - {"json"} or log_checks
    )
    # A check that takes the log for one value, as in `job.log | int > 3`, needs it as the command leaves it.
    counts = r"|\.count" * bool(re.search(r"\bcat\b", command))
    as_value = re.compile(
        rf"(?<!in )\b{step_id}\.log *"
        rf"(\|(?! *(lower|upper))|[=!]=|is match|\.(r?strip|split|starts|ends){counts})"
    )
    is_value = is_run and any(as_value.search(check.source) for check in document.expressions.values())
    data_files = (getattr(item, key, None) for item in document.steps for key in ("body", "result"))
    return Wanted(
        stdout=is_watched and not is_value,
        stderr=is_watched and (not is_value or symptom.shows_in_logs),
        any_line=not symptom.names_traceback,
        is_filtered=is_value or any(re.search(r"\bnot\b", source) for source in log_checks),
        is_server=isinstance(step, ServeStep),
        is_last=number == len(document.steps) - 1,
        seconds=min(timeout / 2, _LONGEST_WAIT),
        data_files=frozenset(str(PurePosixPath(file)) for file in data_files if file),
    )


@dataclass(frozen=True)
class Observed:
    command: str
    scripts: dict[str, str]
    """The scenario's shell scripts that the command runs, by path: the new text, or nothing if it stays."""
    unseen: list[str]
    """The commands whose output the log may still lack."""


def observe(command: str, wanted: Wanted, folder: Path) -> Observed:
    respelling = _Respelling(wanted, folder)
    respelled = respelling.of(command, _Place(ends_step=True, runs_last=wanted.is_last))
    return Observed(respelled, respelling.scripts, respelling.unseen if wanted.stderr else [])


def hiding_scripts(folder: Path, reached: Collection[str]) -> Iterator[str]:
    """The shell scripts that would hide output, if something runs them in a way that we cannot trace."""
    for path in _shell_scripts(folder):
        if path not in reached:
            observed = observe(f"sh {shlex.quote(path)}", Wanted(stdout=True, stderr=True), folder)
            if observed.unseen or any(observed.scripts.values()):
                yield path


def _shell_scripts(folder: Path) -> list[str]:
    paths = (
        str(file.relative_to(folder)) for depth in range(3) for file in folder.glob(f"{'*/' * depth}*.sh")
    )
    return sorted(path for path in paths if not path.startswith("."))


@dataclass(frozen=True)
class _Place:
    ends_step: bool
    runs_last: bool
    """No engine runs later, so what is written here is no engine's input."""


@dataclass
class _Respelling:
    wanted: Wanted
    folder: Path
    scripts: dict[str, str] = field(default_factory=dict)
    unseen: list[str] = field(default_factory=list)
    escape: Callable[[str], str] = str
    """Spells what is put in, for the quotes around the text."""
    pipefail: bool = False
    text: str = ""
    edits: list[tuple[int, int, str]] = field(default_factory=list)

    def of(self, text: str, place: _Place) -> str:
        self.text = text
        try:
            pipelines = parse(text)
        except (ValueError, RecursionError):
            self.unseen += [line.strip() for line in text.splitlines() if re.search(r"[>|]", line)][:1]
            return text  # The driver still follows the files that it finds.
        self.pipefail |= "pipefail" in text
        self._pipelines(pipelines, place)
        self.edits.sort(key=lambda edit: edit[:2])  # Those at one place keep their order.
        for start, end, new in reversed(self.edits):
            text = text[:start] + new + text[end:]
        if not (place.ends_step and self._leaves_engine_behind(pipelines)):
            return text
        limit = f"timeout {self.wanted.seconds:g} tail --pid=$! -s 0.05 -f /dev/null || exit 0; "
        return text + self.escape(f"\n{limit * (not self.wanted.is_server)}wait $!")

    def _miss(self, *commands: Command) -> None:
        self.unseen.append(self.text[commands[0].start : commands[-1].end])

    def _put(self, place: int | Piece, text: str) -> None:
        span = (place, place) if isinstance(place, int) else (place.start, place.end)
        self.edits.append((*span, self.escape(text)))

    def _leaves_engine_behind(self, pipelines: list[Pipeline]) -> bool:
        """Whether the step would end while its engine runs on in the background, with no one to look."""
        for pipeline in reversed(pipelines):
            name = _name(pipeline[0])
            if pipeline[-1].after.text == "&":
                is_awaited = self.wanted.is_server or (self.wanted.is_last and self.wanted.stderr)
                return is_awaited and any(map(_is_engine, pipeline))
            allowed = _UTILITIES - {"wait"} if self.wanted.is_server else {"echo", "disown"}
            if name not in allowed or pipeline[0].body:
                break
        return False

    def _pipelines(self, pipelines: list[Pipeline], outer: _Place) -> None:
        engines = [at for at, pipeline in enumerate(pipelines) if any(map(_is_engine, pipeline))]
        for at, pipeline in enumerate(pipelines):
            in_background = pipeline[-1].after.text == "&"
            place = _Place(
                ends_step=outer.ends_step and pipeline is pipelines[-1] and not in_background,
                runs_last=outer.runs_last and at >= max(engines, default=0),
            )
            is_left = in_background and at in engines and place.runs_last and not self.wanted.is_server
            if is_left and not re.search(r"\b(wait|p?kill)\b", self.text):
                self._miss(*pipeline)
            source = self._source(pipeline, place)
            if source is not None:
                self._put(pipeline[0].start, "( set +e; repro_source() ( ")
            for number, command in enumerate(pipeline):
                self._pipelines(command.body, place)
                if _hides_in_text(command, but=self._inner_shell(command, place)):
                    self._miss(command)
                self._redirections(command, place, is_piped=command is not pipeline[-1])
                if command.after.text == "|&":
                    self._put(command.end, " 2>&1")
                if command.after.text == "|&" and number != source:
                    self._put(command.after, "|")
            if source is not None:
                self._tap(pipeline[source], pipeline[source + 1 :])

    def _source(self, pipeline: Pipeline, place: _Place) -> int | None:
        """Which command's output and exit code the rest of the pipeline hides, if we can bring them out."""
        piped = [number for number, command in enumerate(pipeline[:-1]) if _is_engine(command)]
        merging = [number for number in piped if _merges(pipeline[number])]
        if not piped:
            if pipeline[1:] and re.match(r"cat .*\.(log|out)\b", " ".join(_values(pipeline[0]))):
                self._miss(*pipeline)
            return None
        number = merging[0] if merging else piped[-1]
        rest = pipeline[number + 1 :]
        writes_data = any(self._is_data(item.target, place) for item in pipeline[-1].redirections)
        is_output = all(_name(command) in _FILTERS for command in rest) and not writes_data
        is_wanted = self.wanted.stderr if merging else self.wanted.stdout and is_output
        if is_wanted and "PIPESTATUS" not in self.text:  # That needs the pipeline as it is.
            return number
        if not all(map(_copies, rest)):
            self._miss(*pipeline)
        return None

    def _tap(self, source: Command, rest: Pipeline) -> None:
        """Through a named pipe, because sh tells only the last exit code of a pipeline."""
        wanted, last = self.wanted, rest[-1]
        removers = [command for command in rest if wanted.any_line and _is_grep(command, inverted=True)]
        is_meant = wanted.is_filtered or bool(removers)
        tap = "cat" if all(map(_copies, rest)) else _COPY_TRACEBACKS if is_meant else _COPY_ALL
        stops_early = any(_name(command) == "head" or _has_flag(command, "[qm]") for command in rest)
        if (tap == _COPY_TRACEBACKS and wanted.any_line) or (stops_early and not wanted.is_server):
            self._miss(source, last)
        if removers and removers[-1] is not last and not wanted.is_filtered:
            self._put(removers[-1].end, f" | {_COPY_ALL}")
        is_repeat = tap == _COPY_ALL and not last.redirections and all(map(_only_views, rest))
        # The named pipe is gone early if the program is cut off. Its exit code then says nothing.
        self._put(
            source.after,
            '); repro_pipe=$(mktemp -u); mkfifo "$repro_pipe"; '
            f'{{ {tap} || rm -f "$repro_pipe"; }} <"$repro_pipe" | {{ ',
        )
        # A filter that has seen enough must not break the engine's pipe, unless the output has no end.
        drain = "cat" if wanted.is_server else f"timeout {wanted.seconds:g} head -c {_LARGEST_REST}"
        self._put(last.end, f"{' >/dev/null' * is_repeat}; code=$?; {drain} >/dev/null; exit $code; }} & ")
        if wanted.is_server:  # Its workers may keep the pipe open after its death.
            ending = "exit $code"
        elif not self.pipefail and _is_grep(last, inverted=False):
            ending = "wait $!"  # What is found is the point, and the program may be meant to fail.
        else:
            ending = "wait $!; filter=$?; exit $((code ? code : filter))"
        run = 'repro_source "$@" >"$repro_pipe"; code=$?; rm "$repro_pipe" 2>/dev/null || code=0'
        self._put(last.end, f"{run}; {ending} )")

    def _redirections(self, command: Command, place: _Place, *, is_piped: bool) -> None:
        ends, is_engine = _destinations(command), _is_engine(command)
        if is_engine and any(isinstance(ends[key], str) and ends[key] not in ("1", "2") for key in "12"):
            self._miss(command)
        is_probe = not place.runs_last and _PROBE.fullmatch(" ".join(_values(command)[1:]))
        for item in command.redirections:
            streams = {stream for stream, end in ends.items() if end is item} & {"1", "2"}
            is_hidden = is_engine and bool(streams) and not _STILL_SHOWN.fullmatch(item.target.text)
            is_wanted = (self.wanted.stderr and "2" in streams) or (
                self.wanted.stdout and not self._is_data(item.target, place)
            )
            if is_hidden and (is_probe or not is_wanted or item.target.text.startswith(">(")):
                is_hidden = False
                if "2" in streams or not self._is_named_data(item.target):
                    self._miss(command)
            both = _takes_both(item)
            if is_hidden and item.target.value in ("/dev/null", "-"):
                if not (is_piped and _merges(command)):
                    self._put(item.whole, f" {item.number}>&2")
                    continue
                is_hidden = False
            arrow = ">>" if ">>" in item.arrow else ">"
            if both:  # To sh, `&>` puts the command in the background.
                self._put(Piece(item.number + item.arrow, item.whole.start), f" {arrow}")
            if is_hidden and not item.target.value.startswith(("/dev/std", "/dev/fd/", "/dev/tty", "/proc/")):
                self._put(item.target.start, f'"$({ANNOUNCE} {"old" if arrow == ">>" else "new"} ')
                self._put(item.target.end, ')"')
            if both:
                self._put(item.whole.end, " 2>&1")

    def _is_named_data(self, file: Piece) -> bool:
        return str(PurePosixPath(file.value)) in self.wanted.data_files or bool(_DATA.fullmatch(file.value))

    def _is_data(self, file: Piece, place: _Place) -> bool:
        may_be_input = self.wanted.any_line and not (place.runs_last or self.wanted.is_server)
        is_output = file.value == "/dev/null" or _OUTPUT.search(file.value)
        return self._is_named_data(file) or (may_be_input and not is_output)

    def _inner_shell(self, command: Command, place: _Place) -> Piece | None:
        """Respell the script that it runs. If that stands in one of its words, give the word."""
        program, *arguments = _program(command) or [Piece("", 0)]
        if _name(command) not in (*_SHELLS, ".", "source"):
            self._script(program, place, is_shells=False)
        elif operand := next((word for word in arguments if not re.match(r"-|pipefail$", word.text)), None):
            if not any(re.fullmatch(r"-[a-z]*c[a-z]*", word.text) for word in arguments):
                self._script(operand, place, is_shells=True)
            elif re.fullmatch(r"""'[^']*'|"(?:[^"\\]|\\.)*\"""", operand.text, re.DOTALL):
                escape = _within_double_quotes if operand.text[0] == '"' else str
                inner = replace(self, escape=lambda new: self.escape(escape(new)), edits=[])
                self.edits.append((operand.start + 1, operand.end - 1, inner.of(operand.text[1:-1], place)))
                return operand
        return None

    def _script(self, word: Piece, place: _Place, *, is_shells: bool) -> None:
        """The way to a script may lead through a variable or a `cd`. Then its name decides."""
        named = PurePosixPath(word.value)
        paths = [] if named.is_absolute() or ".." in named.parts else [str(named)]
        if named.suffix == ".sh" and str(named) not in (scripts := _shell_scripts(self.folder)):
            paths += [path for path in scripts if PurePosixPath(path).name == named.name]
        for path in (path for path in paths if path not in self.scripts):
            with suppress(OSError), (self.folder / path).open("rb") as stream:
                text = (data := stream.read(_LARGEST_SCRIPT)).decode(errors="replace")
                if is_shells or _SHELL_SCRIPT.match(text) or named.suffix == ".sh":
                    self.scripts[path] = ""  # A script may name itself.
                    if len(data) == _LARGEST_SCRIPT or text.encode() != data:
                        self.unseen.append(path)
                    elif (new := replace(self, escape=str, edits=[]).of(text, place)) != text:
                        self.scripts[path] = new


def _hides_in_text(command: Command, but: Piece | None) -> bool:
    """Whether output is captured by `$(...)`, or redirected within text that another program may run."""
    texts = [word.text for word in command.words if word is not but] + command.documents
    for found in (found[0] for text in texts if text[:1] != "'" for found in SUBSTITUTION.finditer(text)):
        if not found.startswith(("${", "$((")):
            try:
                inner = parse(found[1:-1].removeprefix("("))
            except (ValueError, RecursionError):
                return True
            if any(_is_engine(item) for pipeline in inner for item in pipeline):
                return True
    rest = SUBSTITUTION.sub("", "\n".join(texts))
    runs_text = {"eval", *_SHELLS} & {value.rpartition("/")[2] for value in _values(command)}
    return bool(_HIDING.search(rest) or (runs_text and re.search(r"[>|]", rest)))


def _within_double_quotes(text: str) -> str:
    return re.sub(r'(["$`\\])', r"\\\1", text)


def _program(command: Command) -> list[Piece]:
    """Its words from the program's name on."""
    skipped = (_BEFORE_A_PROGRAM.fullmatch(word.text) for word in command.words)
    return next((command.words[at:] for at, skip in enumerate(skipped) if not skip), [])


def _values(command: Command) -> list[str]:
    return [word.value for word in _program(command)]


def _name(command: Command) -> str:
    words = _program(command)
    return words[0].value.rpartition("/")[2] if words else ""


def _is_engine(command: Command) -> bool:
    """Whether it may print what an engine prints."""
    if command.body:
        return any(_is_engine(inner) for pipeline in command.body for inner in pipeline)
    words = _values(command)
    if not words:
        return [word.text for word in command.words] == ["exec"]
    if _name(command) == "cat":  # No one who copies data wants error messages in it.
        ends = _destinations(command)
        return bool(words[1:]) and (_merges(command) or ends["1"] == ends["2"])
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


def _copies(command: Command) -> bool:
    return _name(command) in _COPIERS and not command.redirections


def _is_grep(command: Command, *, inverted: bool) -> bool:
    is_inverted = _has_flag(command, "v") or "--invert-match" in _values(command)
    return _name(command).endswith(("grep", "rg")) and is_inverted == inverted


def _has_flag(command: Command, letter: str) -> bool:
    return any(re.fullmatch(rf"-[a-zA-Z]*{letter}\w*", word.text) for word in command.words)
