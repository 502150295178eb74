"""A cell on several hosts. The first host's driver runs the steps, and the others do what it asks.

So there is one clock, one list of events and one folder of logs, and the judge need not know of hosts.
"""

from __future__ import annotations

import functools
import json
import math
import os
import time
from contextlib import suppress

from . import client, network
from .links import PATIENCE, open_links, take_connections
from .logs import LogsLost
from .privileges import open_as_step
from .processes import Stopped
from .watch import HostLost

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .events import Events
    from .host import Host
    from .links import Link
    from .processes import Processes
    from .watch import Watch

_NEWS = "news"
_A_STALL = 15  # Seconds. To the other hosts, a stalled one looks like an engine that hangs.
_PATIENCE_AT_THE_END = 5  # The harness may have ended the cell for a symptom that the silent host caused.
_LARGEST_BACKLOG = 8_000_000  # Bytes of log. Beyond it, a step that prints must wait for the first host.


class Crew:
    def __init__(self, facts: dict[str, Any], isolation: dict[str, Any], folder: str) -> None:
        """This needs the privileges that a confined driver then gives up."""
        self._facts = facts
        self.leads = facts["number"] == 0
        client.OWN_ADDRESSES.append(facts["addresses"][facts["number"]])
        self._wire = None
        if isolation["own_network"]:
            self._wire = network.plug_in(facts["number"], facts["addresses"], facts["interface"], folder)
        if isolation["own_mounts"]:
            network.keep_files_apart(folder, facts["others"])
        self._connections = take_connections(facts["socket"])

    def lead(self, watch: Watch) -> None:
        links = enumerate(self._join(watch.processes), 1)
        others: list[Any] = [
            _RemoteHost(number, link, watch.processes, watch.events) for number, link in links
        ]
        watch.hosts += others

        def catch_up() -> None:
            for other in others:
                other.catch_up()

        watch.catch_up = catch_up

    def follow(self, host: Host, processes: Processes) -> None:
        for link in self._join(processes):
            _answer(link, host, processes, self._facts["journal"])

    def _join(self, processes: Processes) -> list[Link]:
        for alias, path in self._facts["aliases"].items():
            os.makedirs(os.path.dirname(alias), exist_ok=True)
            os.symlink(path, alias)
        return open_links(self._facts["number"], self._connections, self._wire, processes.wake)


class _RemoteHost:
    """Has the methods of `Host`."""

    def __init__(self, number: int, link: Link, processes: Processes, events: Events) -> None:
        self._number = number
        self._link = link
        self._processes = processes
        self._events = events
        self._exit_codes: dict[str, int | None] = {}
        self._sound = events.now()
        """The last moment up to which all is known of the host."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return functools.partial(self._ask, name)

    def start(self, step_id: str) -> int:
        pid: int = self._ask("start", step_id)
        self._processes.logs.copy(f"{step_id}.log", b"")
        return pid

    def exit_code(self, pid: int) -> int | None:
        """It comes with the news, so that the log of a process known to be dead is whole."""
        return self._exit_codes.get(str(pid))

    def catch_up(self) -> None:
        asked = self._events.now()
        logs, self._exit_codes, journal = self._ask(_NEWS)
        for name, text in logs:
            self._processes.logs.copy(name, text.encode("latin-1"))
        for entry in journal:  # Its time is by another clock, and it knows only that host's logs.
            sizes = {**self._sound["logs"], **entry.get("logs", {})}
            self._events.journal({**entry, "time": self._sound["time"], "logs": sizes})
        self._sound = asked

    def _ask(self, name: str, *arguments: object) -> Any:
        asked = time.monotonic()
        self._link.send([name, arguments])
        self._await_answer(asked)
        if time.monotonic() > asked + _A_STALL:
            self._doubt(self._number)
        elif self._processes.longest_absence > _A_STALL:
            self._doubt(0)
        self._processes.longest_absence = 0
        outcome, value = self._link.messages.popleft()
        if outcome == "refused":
            raise OSError(value)
        if outcome == "failed":
            raise HostLost(f"On host {self._number}: {value}", self._sound)
        return value

    def _await_answer(self, asked: float) -> None:
        """The word to stop does not cut this short. It is heard again at the next pause."""
        while True:
            patience = PATIENCE
            try:
                self._processes.pause()
            except Stopped:
                patience = _PATIENCE_AT_THE_END
                time.sleep(0.005)
            if self._link.messages:
                return
            if self._link.is_broken or time.monotonic() > asked + patience:
                how = "its link closed" if self._link.is_broken else f"it was silent for {patience} s"
                raise HostLost(f"Host {self._number} was lost: {how}. Mend it, and run again.", self._sound)

    def _doubt(self, number: int) -> None:
        message = f"Host {number} stood still for over {_A_STALL} s. Check it, and run again."
        self._events.fault(message, self._sound, certain=False)


def _answer(link: Link, host: Host, processes: Processes, journal: str) -> None:
    """Do what the first host asks, until it is gone. `journal` is the emulator's file."""
    unsent: list[tuple[str, bytes]] = []
    processes.logs.unsent, position = unsent, 0

    def news() -> object:
        nonlocal position
        processes.pause(0)
        logs, entries = [(name, data.decode("latin-1")) for name, data in unsent], []
        unsent.clear()
        with suppress(OSError), open(journal, "rb", opener=open_as_step) as stream:
            stream.seek(position)
            for line in (line for line in stream if line.endswith(b"\n")):
                position += len(line)
                with suppress(ValueError):
                    entries.append(dict(json.loads(line)))
        return logs, processes.exit_codes, entries

    deadline, ended = math.inf, 0
    try:
        while not link.is_broken and time.monotonic() < deadline:
            processes.pause(drains=sum(len(data) for _, data in unsent) < _LARGEST_BACKLOG)
            if ended != (ended := sum(code is not None for code in processes.exit_codes.values())):
                link.ring()  # Or the step would seem to last until the first host's next tick.
            while link.messages:
                name, arguments = link.messages.popleft()
                try:
                    link.send(["done", (news if name == _NEWS else getattr(host, name))(*arguments)])
                except OSError as error:
                    link.send(["refused", str(error)])
                deadline = time.monotonic() + 2 * PATIENCE  # It may be waiting for a third host.
    except LogsLost as loss:
        link.send(["failed", str(loss)])
    except Stopped:
        pass
