"""The steps that start, measure and stop servers, and the last look at them."""

from __future__ import annotations

import signal
import time

from .servers import Server
from .watch import StepsEnded

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .watch import Step, Watch

GRACE = 0.5  # After the last action, for a crash that gives no sign before it comes.
GRACE_FOR_THE_DYING = 3.0  # After a sign of one. Engines take a while to shut down.
_LAST_PROBE = 50.0  # A healthy server may be busy, or the host may be.
_LAST_PROBE_AFTER_TROUBLE = 10.0
_LAST_PROBE_AFTER_DEATH = 0.3
_LAST_PROBE_RETRIES = 0.6
_SETTLING = 0.8  # A traceback can follow the failed answer that it explains.
_SETTLING_AFTER_DEATH = 0.4
_QUIET = 0.2
_KILL_PATIENCE = 60  # A process in a device call may take a while to notice SIGKILL.


def serve(watch: Watch, steps: list[Step]) -> None:
    if watch.is_ending:
        raise StepsEnded
    for step in steps:
        # Its answers would pass for our server's.
        if step["listens"] and watch.hosts[step["host"]].is_listening(step["port"]):
            watch.fail(
                f"Port {step['port']}, for {step['id']!r}, is taken already. Free it, or choose another."
            )
    group, started = [], watch.now()
    for step in steps:
        watch.events.step(step["id"], started=time.monotonic(), ready=False)
        group.append(Server(step, watch.hosts[step["host"]], watch.start(step)))
    watch.servers += group
    while waiting := [server for server in group if not server.was_ready]:
        watch.pause(0.02)
        now = time.monotonic()
        for server in waiting:
            if not server.has_died and server.answers():
                server.was_ready, server.ready_at, watch.last_action = True, now, now
                server.members = server.host.members(server.pid)
                watch.events.step(server.step["id"], ready=True, ended=now)
        waiting = [server for server in waiting if not server.was_ready]
        late = [server for server in waiting if watch.now() > started + server.step["timeout"]]
        if late or (waiting and watch.is_ending) or any(server.has_died for server in waiting):
            _give_up(watch, waiting, late)


def _give_up(watch: Watch, waiting: list[Server], late: list[Server]) -> None:
    watch.saw_trouble = True
    for server in waiting:
        watch.events.step(server.step["id"], timed_out=server in late, ended=time.monotonic())
    for server in late:
        watch.note_hang(server.step)
        watch.blame_helper(server.step, f"was not ready within {server.step['timeout']:g} s")
    raise StepsEnded


def measure_memory(watch: Watch, step: Step) -> dict[str, object]:
    server = _named(watch, step)
    sizes = server.host.memory(server.pid)
    watch.pause(0)
    if server.has_died:  # What is left of it would pass for a server that has freed its memory.
        return {}
    if not sizes:
        watch.fail(f"This kernel does not tell the memory of {step['server']!r}. Run on Linux 4.5 or newer.")
    return {"memory": sum(sizes), "processes": len(sizes)}


def stop(watch: Watch, step: Step) -> dict[str, object]:
    """The server's evidence ends here, as that of the others does at teardown."""
    server = _named(watch, step)
    look_at(watch, [server])
    watch.servers.remove(server)
    server.host.mute(step["server"])
    watch.events.step(step["id"], started=time.monotonic())
    watch.events.step(step["server"], stopped=time.monotonic())
    members = server.host.members(server.pid)

    def is_gone(number: int = 0) -> bool:
        """Children that lose their parent leave the tree, so each is remembered."""
        members[:] = server.host.running(sorted({*members, *server.host.members(server.pid)}), number)
        return not members

    server.host.terminate(server.pid)
    in_time = watch.wait_for(is_gone, step["timeout"])
    if not in_time and not watch.wait_for(lambda: is_gone(signal.SIGKILL), _KILL_PATIENCE):
        watch.fail(f"The server {step['server']!r} cannot be killed. Check the device's driver.")
    return {"timed_out": not in_time}


def _named(watch: Watch, step: Step) -> Server:
    return next(server for server in watch.servers if server.step["id"] == step["server"])


def look_at(watch: Watch, servers: list[Server]) -> None:
    """Find out which of them still answer, and let the logs catch up with any failure."""
    _give_grace(watch, servers)
    started = watch.now()
    silent = [server for server in servers if server.was_ready]
    while silent := [server for server in silent if not server.has_died and not server.answers()]:
        if watch.is_ending:
            patience = _LAST_PROBE_AFTER_DEATH
        else:
            busy = [server.step["timeout"] for server in silent if server.is_probing]
            most = _LAST_PROBE_AFTER_TROUBLE if watch.saw_trouble else _LAST_PROBE
            patience = min(most, max([_LAST_PROBE_RETRIES, *busy]))
        if watch.now() > started + patience:
            break
        watch.pause(0.02)
    for server in silent if not watch.is_ending else ():
        watch.note_hang(server.step)
        watch.blame_helper(server.step, "no longer answers")
    if watch.saw_trouble or silent:
        _settle(watch)
    watch.pause(0)
    for server in servers:
        alive = server.was_ready and not server.has_died and server not in silent
        watch.events.step(server.step["id"], alive=alive)


def _give_grace(watch: Watch, servers: list[Server]) -> None:
    """A server that has answered may still die of it. Time that `wait` steps took counts."""
    latest = time.monotonic() + GRACE + GRACE_FOR_THE_DYING
    while not watch.is_ending and watch.has_processes():
        ends = [watch.last_action + GRACE]
        for server in (server for server in servers if not server.has_died):
            last_words = watch.processes.logs.last_words.get(f"{server.step['id']}.log", 0)
            if last_words > server.ready_at:
                ends.append(last_words + GRACE_FOR_THE_DYING)
            if server.host.running(server.members) != server.members:
                ends.append(watch.last_action + GRACE_FOR_THE_DYING)
        if (left := min(max(ends), latest) - time.monotonic()) <= 0:
            return
        watch.pause(left)


def _settle(watch: Watch) -> None:
    started = changed = time.monotonic()
    sizes = dict(watch.processes.logs.sizes)
    while watch.has_processes():
        now = time.monotonic()
        if now > changed + _QUIET or now > started + (
            _SETTLING_AFTER_DEATH if watch.is_ending else _SETTLING
        ):
            return
        watch.rest()
        if sizes != (sizes := dict(watch.processes.logs.sizes)):
            changed = time.monotonic()
