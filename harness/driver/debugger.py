"""Stop a process of the cell in pdb, with the user at the other end of a socket.

The driver does not import this. With `--debug`, each Python process of the cell runs it as it starts.

Nothing is traced, so the engine keeps its speed and its compiler. A symptom is a traceback in a log, so its
exception is met when it is about to be printed. Its frames still have their variables then.
"""

from __future__ import annotations

import fcntl
import json
import os
import socket
import sys
import threading
import traceback
from contextlib import contextmanager, suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

VARIABLE = "REPRO_DEBUGGER"
"""The folder that has the host's socket."""
SOCKET = "debugger"
MARK = "debugged"
"""Locked by the process that talks to the host. It holds the id of one that has stopped."""
STARTUP_LINE = (
    f"import os; {VARIABLE!r} in os.environ and "
    "exec(compile(__import__('pathlib').Path(os.environ['REPRO_DEBUGGER_CODE']).read_bytes(), "
    "os.environ['REPRO_DEBUGGER_CODE'], 'exec'), {'__name__': 'repro_debugger'})\n"
)


def variables(folder: str) -> dict[str, str]:
    return {VARIABLE: folder, "REPRO_DEBUGGER_CODE": __file__}


class _Host:
    """To pdb, it is both standard input and standard output."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._unsent = ""
        self._stream: Any = None
        self._thread = threading.local()

    @property
    def is_busy(self) -> bool:
        return bool(getattr(self._thread, "is_busy", False))

    @contextmanager
    def call(self, *, stopping: bool) -> Iterator[None]:
        """One at a time, for all the processes and threads of the cell."""
        with open(f"{self._folder}/{MARK}", "a") as mark, socket.socket(socket.AF_UNIX) as connection:
            fcntl.flock(mark, fcntl.LOCK_EX)
            try:
                self._thread.is_busy = True
                mark.truncate(0)
                print(os.getpid() if stopping else "", file=mark, flush=True)
                connection.settimeout(None)
                connection.connect(f"{self._folder}/{SOCKET}")
                with connection.makefile("rw", encoding="ascii") as self._stream:
                    yield
            finally:
                self._thread.is_busy = False
                connection.close()  # First: the next caller has us stopped, and the harness waits for this.
                mark.truncate(0)
                fcntl.flock(mark, fcntl.LOCK_UN)  # A child that was forked meanwhile has the file too.

    def ask(self, **question: object) -> Any:
        print(json.dumps(question), file=self._stream, flush=True)
        return json.loads(self._stream.readline() or "null")

    def write(self, text: str) -> int:
        self._unsent += text
        return len(text)

    def flush(self) -> None:
        """What is written goes with the next request for a line."""

    def readline(self) -> str:
        text, self._unsent = self._unsent, ""
        return str(self.ask(prompt=text) or "")


def _debugger(host: _Host, why: str) -> Any:
    import pdb

    class Debugger(pdb.Pdb):
        def interaction(self, *arguments: Any) -> None:
            with host.call(stopping=True):
                super().interaction(*arguments)

        def do_quit(self, arg: str) -> Any:
            """Let the cell run to its end, with no further stop."""
            host.ask(leaving=True)
            self.clear_all_breaks()
            return self.do_continue(arg)

        do_q = do_exit = do_EOF = do_quit  # pdb's own would raise BdbQuit within the engine.

    command = " ".join(sys.argv)[:200]
    host.write(f"\nProcess {os.getpid()} ({command}), {threading.current_thread().name}, stopped at {why}\n")
    streams: Any = host
    return Debugger(stdin=streams, stdout=streams, nosigint=True, readrc=False)


def _offer(host: _Host, error: BaseException | None, seen: list[BaseException]) -> None:
    """Causes come first: the variables of the frame that began it all tell the most."""
    if error is None or host.is_busy or any(error is other for other in seen):
        return
    seen = [*seen, error]
    context = None if error.__suppress_context__ else error.__context__
    members = getattr(error, "exceptions", ()) if type(error).__name__.endswith("Group") else ()
    for cause in (error.__cause__ or context, *members):
        _offer(host, cause if isinstance(cause, BaseException) else None, seen)
    if error.__traceback__ is None or "_repro_has_stopped" in vars(error):
        return
    with suppress(OSError):  # The host has gone.
        with host.call(stopping=False):
            lines = traceback.format_exception(type(error), error, error.__traceback__, chain=False)
            is_wanted = host.ask(traceback="".join(lines))
        if is_wanted:
            vars(error)["_repro_has_stopped"] = True
            debugger = _debugger(host, lines[-1].strip()[:500])
            debugger.reset()
            debugger.interaction(None, error.__traceback__)


def _install(host: _Host) -> None:
    def stop_here(*_: object, **__: object) -> None:
        with suppress(OSError):
            if host.is_busy:
                return
            with host.call(stopping=False):
                is_wanted = host.ask(breakpoint=True)
            if is_wanted:
                debugger, frame = _debugger(host, "breakpoint()"), sys._getframe(1)
            else:
                return
        debugger.set_trace(frame)

    def watch(owner: Any, name: str, error_in: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        def watched(*arguments: Any, **options: Any) -> Any:
            _offer(host, error_in(*arguments, **options), [])
            return original(*arguments, **options)

        setattr(owner, name, watched)

    def being_formatted(
        _: object, exc_type: object, exc_value: object, *__: object, **more: object
    ) -> object:
        return exc_value if isinstance(exc_value, BaseException) and more.get("_seen") is None else None

    import pdb

    sys.breakpointhook = pdb.set_trace = stop_here
    watch(traceback.TracebackException, "__init__", being_formatted)
    watch(traceback, "extract_tb", lambda *_, **__: sys.exc_info()[1])
    for name in ("excepthook", "__excepthook__"):
        watch(sys, name, lambda kind, error, frames: error)
    watch(sys, "unraisablehook", lambda facts: facts.exc_value)
    watch(threading, "excepthook", lambda facts: facts.exc_value)


# In a virtual environment, Python reads the start-up file twice.
if __name__ == "repro_debugger" and sys.breakpointhook.__module__ != __name__:
    _install(_Host(os.environ[VARIABLE]))
