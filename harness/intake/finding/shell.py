"""Read the shell text in a report."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import yaml

from harness.intake import marks
from harness.intake.finding.arithmetic import calculate
from harness.intake.knowledge import Flags

# Split one pasted command into words. shlex cannot do this: a command in prose has no marked end, and its
# quotes and backslashes may be damaged.

LONGEST_COMMAND = 200_000
_LONGEST_VALUE = 2000
_MOST_EXPANSIONS = 100

_EXPANSION = r"""
    \$\{(?P<braced>[A-Za-z_]\w*+)(?::?[-=](?P<default>[^{}\n]{0,200}+))?\}
  | \$(?P<bare>[A-Za-z_]\w*+|\d) | \$\((?P<kubernetes>[A-Z_][A-Z0-9_]*+)\)
  | \$\(\((?P<arithmetic>(?>(?:[^()\n]|\([^()\n]{0,100}+\)){1,200}))\)\)
  | (?P<output>\$\((?>(?:[^()\n]|\([^()\n]{0,200}+\)){0,400})\))
"""
_PIECE = re.compile(
    rf"""
    (?P<gap>[ \t]++ | \\[ \t]*+\n\s*+ | (?<=\s)\\[ \t]++ | (?<=\s)[\^`]\n(?=\s++-))
  | '(?P<single>[^']*+)' | "(?P<double>(?>(?:[^"\\]++|\\.)*))" | \\(?P<escaped>.)
  | {_EXPANSION}
  | (?:<|\[(?=\w++[ ][\w ]{{1,40}}+\]))(?P<blank>[A-Za-z][\w /.-]{{0,40}}+)[>\]]
  | (?P<plain>\{{\{{[^{{}}\n]{{0,200}}+\}}\}} | \{{"[^\s'$]{{1,2000}}+(?<=\}}) | (?<!\s)\#
      | (?>(?:(?!(?<=\s)\d>)[^\s'"\\$`;&|<>()\#\u3001\u3002\uff08\uff09\uff0c\uff1a\uff1b])+) | \$)
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_IN_DOUBLE_QUOTES = re.compile(rf"""\\(?P<escaped>["\\$`\n]) | {_EXPANSION}""", re.VERBOSE | re.ASCII)


def read_words(text: str, start: int, variables: Mapping[str, str]) -> tuple[list[str], int]:
    """Give the words from `start`, and where they end: at a line's end, an operator or an unclosed quote."""
    words: list[str] = []
    pieces: list[str] = []
    position, limit = start, start + LONGEST_COMMAND
    budget = iter(range(_MOST_EXPANSIONS))

    def expand(found: re.Match[str]) -> str:
        return _expand(found, variables if found["escaped"] or next(budget, None) is not None else {})

    while found := _PIECE.match(text, position, limit):
        if found["gap"]:
            # A backslash may join two halves of a word, but before a flag a space was lost.
            if found[0] != "\\\n" or text.startswith("-", found.end()):
                words += ["".join(pieces)] if pieces else []
                pieces = []
        elif found["double"] is not None:
            pieces.append(_IN_DOUBLE_QUOTES.sub(expand, found["double"]))
        elif found["single"] is not None:
            pieces.append(found["single"])
        elif found["blank"]:
            pieces.append(marks.variable(re.sub(r"\W", "_", found["blank"]).upper()))
        elif found["plain"]:
            pieces.append(found["plain"])
        elif (value := expand(found)).startswith("-") and not pieces:
            *whole, last = value.split()  # A variable that holds several flags.
            words += whole
            pieces.append(last)
        else:
            pieces.append(value)
        position = found.end()
    return [*words, "".join(pieces)] if pieces else words, position


def _expand(found: re.Match[str], variables: Mapping[str, str]) -> str:
    if found["escaped"]:
        return found["escaped"].replace("\n", "")
    if found["arithmetic"]:
        return calculate(found["arithmetic"], variables) or marks.variable("ARITHMETIC_RESULT")
    if found["output"]:
        return marks.variable("COMMAND_OUTPUT")
    name = found["braced"] or found["bare"] or found["kubernetes"]
    value = variables.get(name, found["default"])
    if value is None or len(value) > _LONGEST_VALUE:
        return marks.variable(f"ARGUMENT_{name}" if name.isdecimal() else name)
    return str(value)


# Join the lines of a command that a terminal or a web page broke without a backslash.

_NARROWEST_TERMINAL = 60
_MOST_LINES = 200
_NEXT_FLAG = re.compile(r"(?>(?:\s*+#[^\n]*+)*)\s*+(?=--[a-z]|-[A-Za-z]{1,3}[ =])")
_NEXT_LINE = re.compile(r"\n[ \t]*+((\S++)[^\n]*+)")
_NEW_COMMAND = re.compile(r"(?:python[\d.]*|vllm|sglang|docker|curl|export|nohup|sudo|\$|[A-Z_]+=.*)$")
_VALUE = re.compile(r"""[\d'"/$~{]|\.\.?/|[\w.-]+/""")


def read_command(text: str, start: int, variables: Mapping[str, str], flags: Flags) -> tuple[list[str], int]:
    """As `read_words`, over as many lines as belong to the command."""
    words, end = read_words(text, start, variables)
    for _ in range(_MOST_LINES):
        if not words or end - start > LONGEST_COMMAND or not text.startswith(("\n", "#"), end):
            break
        following = _NEXT_LINE.match(text, end)
        joint = following and _joint(words[-1], following, _width(text, end), flags)
        if following and joint is not None:
            position = following.start(1)
        elif flag := _NEXT_FLAG.match(text, end):
            position, joint = flag.end(), " "
        else:
            break
        more, end = read_words(text, position, variables)
        if not joint and more:
            words[-1] += more.pop(0)
        words += more
    return words, end


def _width(text: str, end: int) -> int:
    return end - text.rfind("\n", max(0, end - _NARROWEST_TERMINAL - 1), end) - 1


def _joint(last: str, following: re.Match[str], width: int, flags: Flags) -> str | None:
    """What stood between a line's last word and the next line: a space, nothing, or the command's end."""
    line, first = following.groups()
    if first.startswith(("--", "`")) or _NEW_COMMAND.match(first):
        return None
    is_flag = last.startswith("-") and "=" not in last
    whole = (last + first).partition("=")[0].replace("_", "-")
    if is_flag and whole in flags.names:
        return ""
    # Prose that mentions a flag has several words before it.
    goes_on = re.match(r"\S++(?: \S++)? --[a-z]", line) is not None
    alone = line == first and not first.endswith((":", ".")) and first.isascii()
    if is_flag and last.endswith("-") and (goes_on or alone):
        return ""
    if last in ("-m", "serve") or (is_flag and not flags.switch.search(flags.canonical(last))):
        return " " if goes_on or (alone and (_VALUE.match(first) or first.islower())) else None
    if width >= _NARROWEST_TERMINAL and (goes_on or (alone and not is_flag and last.endswith(("/", "-")))):
        return ""
    return None


# A container's command, from `docker run`, a compose file or a Kubernetes manifest.

_SWITCH = re.compile(r"-[ditP]+|--(?:rm|detach|interactive|tty|privileged|init|read-only|no-healthcheck)")
_KEY = re.compile(r"( *+(?:- ++)?)(?:command|args|entrypoint):(?: |$)")
_SIBLING = re.compile(r"( *+)(?:command|args|entrypoint|image|environment|env|volumes|ports):(?: |$)")
_SGLANG_FLAG = re.compile(r"--(?:model-path|tp(?:-size)?|mem-fraction-static|context-length)(?:=|$)")
_MOST_MANIFESTS = 12
_LONGEST_MANIFEST = 20_000


@dataclass(frozen=True)
class Container:
    image: str
    words: Sequence[str]
    """The entrypoint, if it is overridden, and the arguments."""
    env: Mapping[str, str] = field(default_factory=dict)
    volumes: Sequence[str] = ()
    ports: Sequence[str] = ()
    script: str = ""
    """The command as it was written, if that was one text."""

    @property
    def command(self) -> list[str]:
        """With the entrypoint of vLLM's image, which is the only one that starts a server by itself."""
        first = "".join(self.words[:1])
        if first.startswith("-"):
            is_sglang = "sglang" in self.image or any(map(_SGLANG_FLAG.match, self.words))
            module = "sglang.launch_server" if is_sglang else "vllm.entrypoints.openai.api_server"
            return ["python", "-m", module, *self.words]
        if first == "serve":
            return ["vllm", *self.words]
        if "vllm-openai" in self.image and "/" in first and "bin/" not in first and not first.endswith(".sh"):
            return ["vllm", "serve", *self.words]
        return list(self.words)

    @property
    def mounts(self) -> dict[str, str]:
        pairs = (volume.split(":") for volume in self.volumes)
        return {pair[1].rstrip("/"): pair[0].rstrip("/") for pair in pairs if len(pair) > 1}

    def outer_port(self, inner: int | None) -> int | None:
        pairs = (re.search(rf"\b([0-9]{{1,5}}):{inner}\b", port) for port in self.ports)
        return next((int(pair[1]) for pair in pairs if pair), None)


def from_docker_run(arguments: Sequence[str], variables: Mapping[str, str]) -> Container:
    options: dict[str, list[str]] = {}
    words = iter(arguments)
    image = ""
    for word in words:
        if not word.startswith("-"):
            image = word
            break
        if not _SWITCH.fullmatch(word):
            name, equals, value = word.partition("=")
            long_name = {"-e": "--env", "-v": "--volume", "-p": "--publish"}.get(name, name)
            options.setdefault(long_name, []).append(value if equals else next(words, ""))
    env = _assignments(options.get("--env", []), variables)
    command = [*filter(None, options.get("--entrypoint", [])), *words]
    return Container(image, command, env, options.get("--volume", []), options.get("--publish", []))


def find_manifests(lines: Sequence[str]) -> Iterator[tuple[range, Container]]:
    """Each container in YAML, with its lines. Reports quote fragments, so only its own mapping is parsed."""
    done, tries = 0, 0
    for number, line in enumerate(lines):
        if number < done or not (key := _KEY.match(line)):
            continue
        if (tries := tries + 1) > _MOST_MANIFESTS:
            return
        indent = len(key[1])
        lines = _aligned(lines, number, indent)
        span = _mapping_around(lines, number, indent)
        text = "\n".join(lines[each][indent:] for each in span if lines[each].strip() != "...")
        try:
            table = yaml.load(text[:_LONGEST_MANIFEST], yaml.BaseLoader)  # Builds text, lists and dicts only.
        except (yaml.YAMLError, RecursionError, ValueError):
            continue
        if isinstance(table, dict):
            done = span.stop
            yield span, _from_table(table)


def _aligned(lines: Sequence[str], number: int, indent: int) -> list[str]:
    """Pasting often costs a key one space, or gives it one."""
    aligned = list(lines)
    for near in range(max(0, number - 40), min(len(lines), number + 40)):
        if (key := _SIBLING.match(lines[near])) and abs(len(key[1]) - indent) == 1:
            aligned[near] = " " * indent + lines[near].lstrip()
    return aligned


def _mapping_around(lines: Sequence[str], number: int, indent: int) -> range:
    def belongs(line: str) -> bool:
        own = line[indent:]
        return not line[:indent].strip() and re.match(r"$|[\s#\]]|- |\.\.\.$|[\w-]+:(?: |$)", own) is not None

    def opens_item(line: str) -> bool:
        return line[:indent].strip() == "-"

    start = stop = number
    while start > max(0, number - _MOST_LINES) and not opens_item(lines[start]):
        if not (belongs(lines[start - 1]) or opens_item(lines[start - 1])):
            break
        start -= 1
    while stop + 1 < min(len(lines), number + _MOST_LINES) and belongs(lines[stop + 1]):
        stop += 1
    while start < number and not re.match(r"[\w-]+:", lines[start][indent:]):
        start += 1
    return range(start, stop + 1)


def _from_table(table: dict[str, object]) -> Container:
    listed = table.get("environment") or table.get("env")
    if isinstance(listed, dict):
        listed = [{"name": name, "value": value} for name, value in listed.items()]
    pairs = [
        f"{item['name']}={item['value']}"
        for item in (listed if isinstance(listed, list) else ())
        if isinstance(item, dict) and isinstance(item.get("name"), str) and isinstance(item.get("value"), str)
    ]
    env = _assignments([*_texts(listed), *map(marks.unmarked, pairs)], {})
    words = [word for key in ("entrypoint", "command", "args") for word in _words(table.get(key), env)]
    image = "".join(_texts([table.get("image")]))
    script = " ".join(_texts([table.get("command")])).replace("\\\n", " ")
    return Container(image, words, env, _texts(table.get("volumes")), _texts(table.get("ports")), script)


def _words(value: object, env: Mapping[str, str]) -> list[str]:
    if isinstance(value, str):
        return read_words(re.sub(r"\\?\n", " ", marks.unmarked(value)), 0, env)[0]
    words = []
    for item in _texts(value):
        is_one = re.fullmatch(r"(?:--[\w-]+=)?\$[({]\w+(?::-[^\s{}]*)?[)}]|--[\w-]+ \S.*", item)
        words += read_words(item, 0, env)[0] if is_one else [item]
    return words


def _texts(value: object) -> list[str]:
    items = value if isinstance(value, list) else ()
    return [marks.unmarked(item).replace("\0", "") for item in items if isinstance(item, str)]


def _assignments(texts: Sequence[str], variables: Mapping[str, str]) -> dict[str, str]:
    parts = (text.replace("\0", "").partition("=") for text in texts)
    return {
        name: value if equals else variables[name]
        for name, equals, value in parts
        if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and (equals or name in variables)
    }
