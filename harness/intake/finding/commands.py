"""Walk through a report as a shell would, and gather its commands without running any."""

import ast
import json
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from harness.intake import marks
from harness.intake.finding.command import LONGEST_ARGUMENTS, RAY_START, Command, make_command
from harness.intake.finding.python_code import Code, NotLiteralError
from harness.intake.finding.setup import says_it_works
from harness.intake.finding.shell import Container, find_manifests, from_docker_run, read_command, read_words
from harness.intake.finding.sites import SHARED, Site, last_heading, prompt_name
from harness.intake.knowledge import Knowledge
from harness.intake.reading import MASK, SECRET_NAME

_GAP = r"(?:\s|\\){1,80}+"
_START = re.compile(
    rf"""
      (?<![\w.-])(?P<program>
          python[\d.]{{0,6}}{_GAP}(?:-[uBO]{_GAP})?(?:-m{_GAP}(?:vllm|sglang)|[^\s\\]{{1,300}}\.py\b)
        | (?P<module>-m[ ](?:vllm\.entrypoints|sglang\.launch_server))
        | (?P<image>[\w./-]{{0,80}}vllm-openai[\w.:-]{{0,80}}+["',]{{0,2}}{_GAP})(?=--[a-z])
        | (?:vllm|sglang){_GAP}(?:serve|services|run-batch)\s
        | (?:docker|podman|nerdctl)[ ](?:container[ ])?run\s
        | ray[ ]start\s
        | curl(?:\.exe)?[ ]
      )
    | (?:^|(?<=[$;&][ ]))[ \t]{{0,80}}+unset[ ](?P<unset>[\w ]{{1,400}})
    | (?:(?<![\w-])(?P<export>export[ ]++)
       | (?:^|(?<=[$\#;&`][ ])|(?<=[`\#]))[ \t]{{0,80}}+(?:(?:env|sudo|nohup)[ ])?)
      (?P<assignment>)(?=[A-Za-z_]\w{{0,80}}+=)
    """,
    re.VERBOSE | re.MULTILINE | re.ASCII,
)
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL | re.ASCII)
_FIRST_PROGRAM = re.compile(r"(?:.*/)?(?:python[\d.]*|vllm|sglang|ray|docker|podman|nerdctl|curl(?:\.exe)?)")
# collect_env lists these as bare assignments, and they did hold for the engine.
_ENGINE_VARIABLE = re.compile(r"(?:VLLM|SGLANG|SGL|HCCL|PYTORCH_(?:CUDA|NPU))_|CUDA_LAUNCH_BLOCKING")
_PATH_VARIABLE = re.compile(r"(?<!_CACHE)_DIR$|_CONFIG_(?:PATH|FILE)$")
_STORED_COMMAND = re.compile(r"(?:vllm serve|python[\d.]* -m (?:vllm|sglang)\.\S+) ")
_ARRAY = re.compile(r"^([ \t]*\w{1,40})=\((\s*+-[^()]{1,4000})\)", re.MULTILINE)
_WHOLE_ARRAY = re.compile(r'"?\$\{(\w{1,40})\[@\]\}"?')
_LISTED_COMMAND = re.compile(
    r"""\[\s*+(?:["']vllm["'],\s*+["']serve|(?:["']python[\d.]*["']|sys\.executable),\s*+["']-m["'],\s*+"""
    r"""["'](?:vllm|sglang))[^\[\]]{1,4000}\]"""
)
# A systemd unit's lines, and a Dockerfile's.
_EXEC_START = re.compile(r"^[ \t]{0,80}+ExecStart=", re.MULTILINE)
_SETS_VARIABLE = re.compile(r'^[ \t]{0,80}+(?:ENV |Environment=)"?(\w+=[^"\s$]*)"?$', re.MULTILINE)
_BEHIND_HASH = re.compile(r"^[ \t]*#+ *\S\Z", re.MULTILINE)
_RAYS_OWN_HINT = re.compile(
    r"(?:To (?:add another node|connect to this Ray)[^\n]*\n[^\n]*|scripts\.py:\d+ -- *)\Z"
)
_MOST_STARTS = 3000
_MOST_FOUND = 24
_MOST_VARIABLES = 40


@dataclass
class Session:
    commands: list[Command] = field(default_factory=list)
    curls: list[list[str]] = field(default_factory=list)
    """The arguments of each `curl`."""
    unread: int = 0
    """Launch commands that are damaged, or too many."""
    env: dict[str, str] = field(default_factory=dict)
    """The variables that hold for a script which no command names."""
    ray_nodes: list[Command] = field(default_factory=list)
    """Each `ray start`."""


def find_commands(text: str, knowledge: Knowledge) -> Session:
    reader = _Reader(knowledge)
    text = _SETS_VARIABLE.sub(r"export \1", _EXEC_START.sub("", text))
    lines = _WHOLE_ARRAY.sub(r"${\1}", _ARRAY.sub(_as_text, text)).split("\n")
    done = 0
    for span, container in find_manifests(lines):
        reader.read("\n".join(lines[done : span.start]))
        done = span.stop if reader.enter(container) else max(done, span.start)
    reader.read("\n".join(lines[done:]))
    if not reader.session.commands and (listed := _LISTED_COMMAND.search(text)):
        reader.run(_listed_words(listed[0]))
    if not any(command.program for command in reader.session.commands):
        for words, exports in reader.behind_hash:  # So the # was root's prompt, and not a comment.
            reader.run(words, exports=exports)
    reader.session.env = reader.exported | reader.session.env
    return reader.session


def _is_said_to_work(text: str, start: int, end: int) -> bool:
    """By the sentence that leads up to a command, and the rest of its last line."""
    lines = text[max(0, start - 300) : start].split("\n")
    leading = next(
        (line for line in reversed(lines) if re.search(r"\w\w \w|#.*\w|\w:$|[^\0-\x7f]", line)), ""
    )
    sentence = re.split(r"\. |\bbut\b|\bwhile\b", leading)[-1]
    rest = text[end : end + 100].partition("\n")[0]
    return says_it_works(f"{sentence} {rest}")


def _as_text(array: re.Match[str]) -> str:
    """A bash array of flags, as a variable that holds them."""
    words = re.sub(r"""#.*|["']""", "", array[2]).split()
    return f'{array[1]}="{" ".join(words)}"'


def _listed_words(text: str) -> list[str]:
    """The arguments of `subprocess.Popen([...])`. One that is computed becomes an unknown variable."""
    try:
        with warnings.catch_warnings(action="ignore"):
            items = getattr(
                ast.parse(text.replace("sys.executable", "'python'"), mode="eval").body, "elts", ()
            )
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    return [
        marks.unmarked(str(item.value)).replace("\0", "")
        if isinstance(item, ast.Constant) and isinstance(item.value, str)
        else marks.variable(f"ARGUMENT_{number}")
        for number, item in enumerate(items)
    ]


class _Reader:
    def __init__(self, knowledge: Knowledge, *, in_container: bool = False) -> None:
        self.knowledge = knowledge
        self.in_container = in_container
        self.session = Session()
        self.variables: dict[str, str] = {}
        self.exported: dict[str, str] = {}
        self.behind_hash: list[tuple[list[str], bool]] = []
        self.site = Site()
        """Of the line that is being read."""
        self.heading = SHARED
        self.exported_on: dict[str, dict[str, str]] = {SHARED: {}}
        """By the machine's prompt or heading."""

    def read(self, text: str) -> None:
        position = 0
        for _ in range(_MOST_STARTS):
            found = _START.search(text, position)
            self._follow_headings(text, position, found.start() if found else len(text))
            if not found:
                return
            if found["unset"]:
                for name in found["unset"].split():
                    self.variables.pop(name, None)
                    for exported in (self.exported, self.exported_on[SHARED], self._exported_here):
                        exported.pop(name, None)
                position = found.end()
                continue
            start = found.start("program") if found["program"] else found.end()
            start = found.end() if found["image"] else start
            words, end = read_words(text, start, self.variables)
            if found["module"] or found["image"] or any(map(_FIRST_PROGRAM.fullmatch, words)):
                words, end = read_command(text, start, self.variables, self.knowledge.flags)
            quote = text[start - 1 : start]
            if quote in ("'", '"') and (close := text.find(quote, start, end)) > 0 and "\n" in "".join(words):
                words, end = read_command(text[:close], start, self.variables, self.knowledge.flags)
            # The start of these commands is lost, or is a variable.
            words = ["python", *words] if found["module"] else words
            words = Container(found["image"], words).command if found["image"] else words
            position = max(end, start + 1)
            if words[:1] == ["ray"] and _RAYS_OWN_HINT.search(text, max(0, start - 300), start):
                continue
            if comment := re.match(r"[ &]*#.*", text[end : end + 100]):
                self.site = replace(self.site, heading=last_heading(comment[0]) or self.heading)
            if _BEHIND_HASH.search(text, max(0, found.start() - 40), found.start() + 1):
                self.behind_hash.append((words, bool(found["export"])))
                continue
            before = len(self.session.commands)
            self.run(words, exports=bool(found["export"]))
            # In prose a quote may close around a command. After a flag or an equals sign, one opens.
            if len(self.session.commands) > before and re.match(r"""[ =]['"]\S""", text[end - 1 : end + 2]):
                self.session.unread += 1
            if len(self.session.commands) > before and _is_said_to_work(text, found.start(), end):
                self.session.commands[-1] = replace(self.session.commands[-1], works=True)

    def _follow_headings(self, text: str, start: int, end: int) -> None:
        """Read the text between two commands. Its first line is the rest of the earlier one's."""
        between = text[start:end].partition("\n")[2] if start else text[:end]
        if (heading := last_heading(between)) is not None:
            self.heading = heading
        self.site = Site(self.heading, prompt_name(text[max(0, end - 400) : end].rpartition("\n")[2]))

    @property
    def _exported_here(self) -> dict[str, str]:
        return self.exported_on.setdefault(self.site.prompt or self.site.heading, {})

    def _sited(self, command: Command, assigned: Mapping[str, str]) -> Command:
        own = self.exported_on[SHARED] | self._exported_here | dict(assigned)
        is_network = self.knowledge.flags.network_variables
        network = {name: value for name, value in own.items() if is_network and is_network.search(name)}
        return replace(command, site=replace(self.site, env=self._portable(own), network=network))

    def run(self, words: list[str], *, exports: bool = False) -> None:
        first = next(
            (index for index, word in enumerate(words) if _FIRST_PROGRAM.fullmatch(word)), len(words)
        )
        first += next((i for i, word in enumerate(words[first:]) if not _ASSIGNMENT.fullmatch(word)), 0)
        assigned = {found[1]: found[2] for word in words[:first] if (found := _ASSIGNMENT.fullmatch(word))}
        words = words[first:]
        if not words:
            self.variables |= assigned
            for value in filter(_STORED_COMMAND.match, assigned.values()):  # To be run as `$cmd`.
                self.run(read_words(value, 0, {})[0])
            exported = {
                name: value for name, value in assigned.items() if exports or _ENGINE_VARIABLE.match(name)
            }
            self.exported |= self._portable(exported)
            self._exported_here.update(exported)
        elif words[0].startswith("curl"):
            if len(self.session.curls) < _MOST_FOUND:
                self.session.curls.append(words[1:])
        elif "run" in words[1:3] and words[0].endswith(("docker", "podman", "nerdctl")):
            if not self.in_container:
                self.enter(from_docker_run(words[words.index("run") + 1 :], self.variables | assigned))
        elif command := make_command(words, self._portable(self.exported | assigned), self.knowledge):
            self.add(self._sited(command, assigned))
        elif sum(map(len, words)) > LONGEST_ARGUMENTS:
            self.session.unread += 1
        elif words[1:2] in ([], ["-"], ["-c"]):  # Python, with the script on its input or its command line.
            self.session.env |= self._portable(assigned)

    def enter(self, container: Container) -> bool:
        """Gather what a container starts, and say whether there is anything."""
        inner = _Reader(self.knowledge, in_container=True)
        inner.variables, inner.exported = dict(container.env), self._portable(container.env)
        inner.exported_on[SHARED] |= container.env
        words = container.command
        if container.script and not _FIRST_PROGRAM.fullmatch("".join(words[:1])) and "&&" in container.script:
            inner.read(container.script)
        elif script := next(_shell_scripts(words), None):
            inner.read(script)
        else:
            inner.run(words)
        for command in (*inner.session.ray_nodes, *inner.session.commands):
            site = replace(
                command.site, heading=command.site.heading or self.site.heading, prompt=self.site.prompt
            )
            port = container.outer_port(command.port)
            self.add(replace(command, mounts=container.mounts, outer_port=port, site=site))
        if not inner.session.commands:  # Its shell is where the next commands are typed.
            self.exported |= inner.exported
            self._exported_here.update(inner.exported_on[SHARED])
        return bool(inner.session.commands or inner.session.ray_nodes)

    def add(self, command: Command) -> None:
        found = self.session.ray_nodes if command.head == RAY_START else self.session.commands
        if len(found) >= _MOST_FOUND:
            self.session.unread += 1
        elif not any(command == other and _is_repeated(command.site, other.site) for other in found):
            found.append(command)

    def _portable(self, env: Mapping[str, str]) -> dict[str, str]:
        paths = {name: own for name, value in env.items() if (own := _in_a_cell(name, value))}
        kept = [
            (name, value)
            for name, value in env.items()
            if not (self.knowledge.flags.local_variables.search(name) or SECRET_NAME.search(name))
            and not (MASK in value or "{{" in value or value.startswith(("/", "~")) or len(value) > 500)
        ]
        return dict([*kept, *paths.items()][-_MOST_VARIABLES:])


def _is_repeated(site: Site, earlier: Site) -> bool:
    """Or else the same command ran on another machine too."""
    pairs = ((site.heading, earlier.heading), (site.prompt, earlier.prompt), (site.network, earlier.network))
    return not any(one and other and one != other for one, other in pairs)


def _in_a_cell(name: str, value: str) -> str | None:
    """For an engine's variable that turns a feature on by naming a folder, or that names a file we lack."""
    if not (_ENGINE_VARIABLE.match(name) and _PATH_VARIABLE.search(name) and value):
        return None
    return name.lower() if name.endswith("_DIR") else marks.variable(name)


def _shell_scripts(words: list[str]) -> Iterator[str]:
    for position, word in enumerate(words[:4]):
        if re.fullmatch(r"-[lex]*c[ex]*", word):
            yield " ".join(words[position + 1 :])
    if len(words) == 1:
        yield words[0]


# Rebuild a server's command from the arguments that vLLM logs, for a report that gives only its log.

_LOGGED = re.compile(r"non-default args: (\{[^\n]{0,4000}\})")
_MODEL_KEYS = ("model", "model_tag")


def find_logged_command(text: str, knowledge: Knowledge) -> Session | None:
    if not (found := _LOGGED.search(text)):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            table = ast.parse(found[1], mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    if not isinstance(table, ast.Dict):
        return None
    session, arguments, code = Session(), {}, Code("", ast.Module([], []), whole=True)
    for key, node in zip(table.keys, table.values, strict=True):
        try:
            arguments[str(key and code.value(key))] = code.value(node)
        except NotLiteralError:
            session.unread += 1  # Such as the repr of a config.
    models = [arguments.pop(key) for key in _MODEL_KEYS if key in arguments]
    words = [word for name, value in arguments.items() for word in _spell(name, value)]
    words = ["vllm", "serve", *map(str, models[:1]), *words]
    command = make_command([marks.unmarked(word).replace("\0", "") for word in words], {}, knowledge)
    session.commands += filter(None, [command])
    return session if command else None


def _spell(name: str, value: object) -> list[str]:
    flag = name.replace("_", "-")
    if value is None:
        return []
    if isinstance(value, bool):
        return [f"--{flag}" if value else f"--no-{flag}"]
    items = value if isinstance(value, list) else [value]
    return [f"--{flag}", *(item if isinstance(item, str) else json.dumps(item) for item in items)]
