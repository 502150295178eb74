"""What ties the servers on several hosts together. Without a part of it, the others would wait for ever."""

import re

from harness.reduce.commands import Setting, names_in
from harness.reduce.devices import is_parallel_size
from harness.scenario.planning import HOST_NAMES
from harness.scenario.steps import RunStep, ServeStep, Step

_RANK = (
    r"--nnodes|--node[-_]rank|--headless|--data[-_]parallel[-_](?:(?:start[-_])?rank|size[-_]local)|-dp[lnr]"
)
_HAS_RANK = re.compile(rf"(?<!\S)(?:{_RANK})(?![\w-])")
_MEETING = re.compile(
    rf"{_RANK}|--host|--master[-_]port|--data[-_]parallel[-_][\w-]+|--enable[-_]dp[-_]attention"
)


def is_peer(step: Step) -> bool:
    """Whether the step is one of several that make up a server."""
    if isinstance(step, ServeStep):
        return step.port is False or _HAS_RANK.search(step.serve) is not None
    return isinstance(step, RunStep) and _HAS_RANK.search(step.run) is not None


def names_a_host(text: str) -> bool:
    return not names_in(text).isdisjoint(HOST_NAMES)


def ties_hosts(setting: Setting, step: Step | None) -> bool:
    if names_a_host(setting.text) or _MEETING.fullmatch(setting.name):
        return True
    return step is not None and is_peer(step) and is_parallel_size(setting.name)
