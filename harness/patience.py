"""Keep judging bounded in time, and open to interruption.

An ordinary regular expression may take hours on a long line. A signal stops it in the main thread alone, and
meanwhile no other thread runs. So other threads have their patterns matched by a process that can be ended.
"""

import marshal
import math
import re
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar

SECONDS_FOR_A_PATTERN = 10  # Of CPU time, so that a busy machine changes nothing.

# The timer's signal ends it, even if we have been killed meanwhile.
_MATCHER = """
import marshal, re, signal, sys
signal.signal(signal.SIGVTALRM, signal.SIG_DFL)
while size := sys.stdin.buffer.readline():
    pattern, flags, method, text, start, seconds = marshal.loads(sys.stdin.buffer.read(int(size)))
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    found = getattr(re.compile(pattern, flags), method)(text, start)
    print(*found.span() if found else (), flush=True)
"""
# A leading `.*` never decides whether there is a match, and makes the search quadratic.
_IDLE_START = re.compile(r"^(\(\?[aimsu]+\))?\.\*\??(?![+{])")


class OutOfPatience(Exception):
    """Judging was given up. The message says what to change."""


class _Patience:
    def __init__(self, seconds: float, check: Callable[[], None]) -> None:
        self._seconds = seconds
        self._deadline = time.monotonic() + seconds
        self._check = check
        self._matcher: subprocess.Popen[bytes] | None = None

    def tick(self) -> None:
        self._check()
        if time.monotonic() > self._deadline:
            raise OutOfPatience(
                f"Judging took over {self._seconds:.0f} s. Simplify the checks, or ask for less."
            )

    def ask(self, question: bytes) -> bytes:
        self._matcher = matcher = self._matcher or subprocess.Popen(
            [sys.executable, "-I", "-S", "-W", "ignore", "-c", _MATCHER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert matcher.stdin and matcher.stdout
        self.tick()
        with suppress(BrokenPipeError):
            matcher.stdin.writelines([b"%d\n" % len(question), question])
            matcher.stdin.flush()
        answer = select.poll()
        answer.register(matcher.stdout, select.POLLIN)
        while not answer.poll(100):
            self.tick()
        if line := matcher.stdout.readline():
            return line
        raise TimeoutError

    def close(self) -> None:
        if self._matcher:
            with suppress(BrokenPipeError), self._matcher:
                self._matcher.kill()


_current: ContextVar[_Patience | None] = ContextVar("patience", default=None)


@contextmanager
def patience(seconds: float = math.inf, check: Callable[[], None] | None = None) -> Iterator[None]:
    """Within it, `tick` and `find` raise OutOfPatience after `seconds`, and whatever `check` raises."""
    outer = _current.get()
    token = _current.set(inner := _Patience(seconds, check or (outer.tick if outer else lambda: None)))
    try:
        yield
    finally:
        _current.reset(token)
        inner.close()


def tick() -> None:
    """Every long loop of the judge calls this."""
    if current := _current.get():
        current.tick()


def find(
    pattern: re.Pattern[str], text: str, start: int = 0, *, anchored: bool = False
) -> tuple[int, ...] | None:
    """Where the first match begins and ends."""
    source, method = pattern.pattern, "match" if anchored else "search"
    source = source if anchored else _IDLE_START.sub(r"\1", source)
    current = _current.get()
    try:
        if current and threading.current_thread() is not threading.main_thread():
            question = source, pattern.flags, method, str(text), start, SECONDS_FOR_A_PATTERN
            return tuple(map(int, current.ask(marshal.dumps(question)).split())) or None
        with _cpu_timer(SECONDS_FOR_A_PATTERN) if current else nullcontext():
            found = getattr(re.compile(source, pattern.flags), method)(text, start)
        return found.span() if found else None
    except TimeoutError:
        raise OutOfPatience(
            f"The pattern {pattern.pattern!r} was given up after {SECONDS_FOR_A_PATTERN} s. Make it simpler: "
            "begin with plain text, write `.{0,200}` for `.*`, and put no repeat within another."
        ) from None


@contextmanager
def _cpu_timer(seconds: float) -> Iterator[None]:
    def ring(*_: object) -> None:
        raise TimeoutError

    before = signal.signal(signal.SIGVTALRM, ring)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
