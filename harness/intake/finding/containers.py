"""A container's command, from `docker run`, a compose file or a Kubernetes manifest."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import yaml

from harness.intake import marks
from harness.intake.finding.shell import read_words

_SWITCH = re.compile(r"-[ditP]+|--(?:rm|detach|interactive|tty|privileged|init|read-only|no-healthcheck)")
_KEY = re.compile(r"( *+(?:- ++)?)(?:command|args|entrypoint):(?: |$)")
_MOST_MANIFESTS = 12
_MOST_LINES = 200
_LONGEST_MANIFEST = 20_000


@dataclass(frozen=True)
class Container:
    image: str
    words: Sequence[str]
    """The entrypoint, if it is overridden, and the arguments."""
    env: Mapping[str, str] = field(default_factory=dict)
    volumes: Sequence[str] = ()
    ports: Sequence[str] = ()

    @property
    def command(self) -> list[str]:
        """With the entrypoint of vLLM's image, which is the only one that starts a server by itself."""
        first = "".join(self.words[:1])
        if first.startswith("-"):
            module = (
                "sglang.launch_server" if "sglang" in self.image else "vllm.entrypoints.openai.api_server"
            )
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
        span = _mapping_around(lines, number, indent)
        text = "\n".join(lines[each][indent:] for each in span if lines[each].strip() != "...")
        try:
            table = yaml.load(text[:_LONGEST_MANIFEST], yaml.BaseLoader)  # Builds text, lists and dicts only.
        except (yaml.YAMLError, RecursionError, ValueError):
            continue
        if isinstance(table, dict):
            done = span.stop
            yield span, _from_table(table)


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
    return Container(image, words, env, _texts(table.get("volumes")), _texts(table.get("ports")))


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
