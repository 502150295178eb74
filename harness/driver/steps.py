"""Run the steps in order, and record what each one did."""

from __future__ import annotations

import itertools
import time
from contextlib import suppress

from . import serving
from .logs import LogsLost
from .processes import Stopped
from .requests import Request
from .watch import HostLost, StepsEnded

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .watch import Step, Watch

_LARGEST_RESULT = 16_000_000
_SECONDS_OF_A_PULSE = 0.5
_TICKS_OF_WORK = 5  # A tenth of a core.


class _Pulse:
    """After a traceback, tells the host whether the cell still works, or hangs."""

    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._due = 0.0
        self._ticks = 0

    def __call__(self) -> None:
        if self._watch.processes.logs.last_words and time.monotonic() >= self._due:
            self._due = time.monotonic() + _SECONDS_OF_A_PULSE
            before, self._ticks = self._ticks, sum(host.ticks() for host in self._watch.hosts)
            if self._ticks >= before + _TICKS_OF_WORK:
                self._watch.events.pulse()


def run_steps(watch: Watch, steps: list[Step]) -> None:
    requests: list[Request] = []
    watch.chores.append(_Pulse(watch))
    try:
        try:
            with suppress(StepsEnded):
                _run_all(watch, steps, requests)
            for request in requests:
                request.abandon()
            serving.look_at(watch, watch.servers)
        except Stopped:
            watch.catch_up()  # Another host may know that the symptom is not the engine's.
            watch.note_deaths()
    except LogsLost as loss:
        watch.events.fault(str(loss))
    except HostLost as loss:
        watch.events.fault(str(loss), since=loss.since)
    watch.events.end()


def _run_all(watch: Watch, steps: list[Step], requests: list[Request]) -> None:
    actions = {"run": _script, "wait": _wait, "memory": serving.measure_memory, "stop": serving.stop}
    for is_serve, group in itertools.groupby(steps, lambda step: step["kind"] == "serve"):
        if is_serve:
            serving.serve(watch, list(group))
            continue
        for step in group:
            if time.monotonic() >= watch.cutoff:
                raise StepsEnded
            watch.events.step(step["id"], started=time.monotonic())
            if step["kind"] == "request":
                requests.append(request := Request(watch, step))
                (request.wait_until_sent if step["background"] else request.wait)()
            else:
                facts = actions[step["kind"]](watch, step)
                watch.events.step(step["id"], **{"ended": time.monotonic(), **facts})
                if step["kind"] == "run":
                    watch.last_action = time.monotonic()
    for request in requests:
        request.wait()


def _script(watch: Watch, step: Step) -> dict[str, object]:
    host = watch.hosts[step["host"]]
    if step["result"]:
        host.remove_result(step["id"])  # What was there before must not pass for this script's result.
    pid = watch.start(step)
    try:
        finished = watch.wait_for(lambda: host.exit_code(pid) is not None, step["timeout"])
    except StepsEnded:
        host.kill(pid)
        raise
    exit_code, ended = host.exit_code(pid), time.monotonic()
    if not finished:
        watch.note_hang(step)
        host.kill(pid)
        watch.blame_helper(step, f"did not end within {step['timeout']:g} s")
    elif exit_code:
        watch.blame_helper(step, f"exited with code {exit_code}")
    watch.saw_trouble = watch.saw_trouble or exit_code != 0
    result = _read_result(watch, step)
    facts: dict[str, object] = {"exit_code": exit_code, "timed_out": not finished, "result": result}
    # A helper's failure is a fault, and the step must not count as having ended before it.
    return facts if step["helper"] else {**facts, "ended": ended}


def _read_result(watch: Watch, step: Step) -> str | None:
    host = watch.hosts[step["host"]]
    if not step["result"] or (size := host.result_size(step["id"])) is None:
        return None
    if size > _LARGEST_RESULT:
        watch.fail(
            f"The result of {step['id']!r} is over {_LARGEST_RESULT // 10**6} MB. "
            "Make the step write a summary."
        )
    return host.read_result(step["id"])


def _wait(watch: Watch, step: Step) -> dict[str, object]:
    def nothing_can_crash() -> bool:
        return bool(watch.servers) and all(server.has_died for server in watch.servers)

    watch.wait_for(lambda: watch.is_ending or nothing_can_crash(), step["seconds"])
    return {}
