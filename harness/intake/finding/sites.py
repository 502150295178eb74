"""Where a command ran, as far as the report's text says, and where it runs in a draft."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from harness.tracebacks.lines import is_log_record

SHARED = ""
"""The heading of what holds for every machine."""

_MACHINE = r"(?:node|machine|host|节点|机器)"
_NUMBER = r"[ _#-]?(?P<number>\d{1,3}(?![\d.]\d)|(?-i:[A-D])(?![a-z])|[一二三四])"
_HEADING = re.compile(
    rf"""(?ix) (?<![a-z0-9/_.=$-]) (?:
      (?:(?P<role>prefill|decod|(?-i:P|D))(?:er|e|ing)?(?P<nth>\d\d?)?[ _-]?)?
      (?:(?P<head>head|master|main|leader|primary|first|主|头)[ _-]?
       | (?P<worker>worker|slave|second(?:ary)?|follower|child|other|从|副)[ _-]?)?
      {_MACHINE} (?:{_NUMBER})? (?![a-z0-9_=])
    | (?:^\W{{0,4}}|on[ ](?:the[ ])?)(?:(?P<bare_head>head|master|leader)|(?P<bare_worker>worker))\W{{0,4}}$
    )"""
)
_EVERYWHERE = re.compile(
    r"(?i)\b(?:both|all|each|every)\b.{0,12}(?:node|machine|host)|(?:所有|每个|两个)节点"
)
_NO_HEADING = re.compile(r"NUMA|--\w|^\s*(?:export )?\w+=|File \"|^\s*\||pid=")
_LONGEST_HEADING = 160
_MOST_LINES = 400
_PROMPT = re.compile(r"(?:\(\S{1,40}\) )?\[?[\w.-]{1,40}@([\w.-]{1,80})[: ][^#$]{0,200}[#$](?: |$)")
_CONTAINER_ID = re.compile(r"[0-9a-f]{12}")


@dataclass(frozen=True)
class Site:
    heading: str = SHARED
    """In a plain form, such as `1`, `worker` or `prefill 0`."""
    prompt: str = ""
    """The host's name in the shell's prompt."""
    env: Mapping[str, str] | None = None
    """The command's variables, without those that were set on another machine."""
    network: Mapping[str, str] = field(default_factory=dict)
    """Its variables that name an address or a network interface."""

    @property
    def names_only_a_role(self) -> bool:
        """People also say "prefill node" of a server that shares its machine."""
        return self.heading.startswith(("prefill", "decode"))


@dataclass(frozen=True)
class Place:
    host: int = 0
    is_follower: bool = False
    """It is part of a server that another command leads, and takes no requests."""
    is_emulated: bool = True
    """False on the hosts that only the reported variant has."""
    flags: Mapping[str, str] = field(default_factory=dict)
    """Those by which it finds its peers, and lets them in."""
    emulated_flags: Mapping[str, str] = field(default_factory=dict)
    """Those that spread the emulated variant's smaller sizes over its hosts."""
    addresses: Mapping[str, int] = field(default_factory=dict)
    """Hosts, by the report's addresses and the placeholders for them. Empty in a draft with one host."""


def last_heading(text: str) -> str | None:
    """The machine that the last heading or comment in the text names, or None if there is none."""
    for line in reversed(text.rsplit("\n", _MOST_LINES)[-_MOST_LINES:]):
        if len(line) > _LONGEST_HEADING or _NO_HEADING.search(line) or _PROMPT.match(line):
            continue
        named = set(filter(None, map(_plain, _HEADING.finditer(line))))
        is_shared = _EVERYWHERE.search(line) is not None
        if (named or is_shared) and not is_log_record(line):
            return named.pop() if len(named) == 1 and not is_shared else SHARED
    return None


def _plain(found: re.Match[str]) -> str:
    role = {"p": "prefill", "d": "decode"}.get((found["role"] or "")[:1].lower())
    head, worker = (found[name] or found[f"bare_{name}"] for name in ("head", "worker"))
    return " ".join(filter(None, [role, found["nth"], head and "head", worker and "worker", found["number"]]))


def prompt_name(line: str) -> str:
    """Containers of one machine have different ids, so an id tells nothing."""
    found = _PROMPT.match(line.lstrip())
    return found[1] if found and not _CONTAINER_ID.fullmatch(found[1]) else ""
