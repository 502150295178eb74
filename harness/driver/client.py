"""Send HTTP requests from threads, so that the driver can go on watching its processes."""

from __future__ import annotations

import errno
import socket
import threading
import time
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_LARGEST_ANSWER = 16_000_000
_LARGEST_TOTAL = 128_000_000  # Of all the answers of one step.
_START_KEPT = 2_000  # Of an answer that goes past either. The rest is read, and only counted.
_MOST_NOISE = 100_000  # Bytes of an answer that are no text. As evidence, each takes six.
_CONTROL_BYTES = bytes(range(9)) + bytes(range(14, 32))
_EXACT_ARRIVALS = 16
_ARRIVAL_STEP = 1.02  # Later pieces count as one while their times differ by less than this factor.
_URL_CHARACTERS = "/?&=%:@!$'()*+,;[]~"
_OUR_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS, errno.EADDRNOTAVAIL)
OWN_ADDRESSES = ["127.0.0.1", "::1"]
"""Where a server of this host may listen. `localhost` means IPv6 to some. One of several hosts has more."""


def connect(port: int, timeout: float | None, address: str | None = None) -> socket.socket:
    """Reach a server at `address`, or else on this host."""
    first, *others = [address] if address else OWN_ADDRESSES
    try:
        connection = socket.create_connection((first, port), timeout)
    except ConnectionRefusedError:
        for other in others:
            with suppress(OSError):
                connection = socket.create_connection((other, port), timeout)
                break
        else:
            raise
    if (
        connection.getsockname() == connection.getpeername()
    ):  # Linux can join a socket to itself on a free port.
        connection.close()
        raise ConnectionRefusedError("nothing listens on the port")
    return connection


def is_listening(port: int) -> bool:
    try:
        connect(port, timeout=1).close()
    except OSError:
        return False
    return True


class Exchange:
    """One request, and as much of its answer as has come."""

    def __init__(self) -> None:
        self.status: int | None = None
        self.content_type = ""
        self.body = bytearray()
        self.problem: str | None = None
        self.started: float | None = None
        self.ended: float | None = None
        self.connection: socket.socket | None = None
        self.dropped = 0
        self.arrivals: list[tuple[int, float]] = []
        self.left = False

    def hang_up(self) -> None:
        if connection := self.connection:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def leave(self) -> None:
        self.left = self.left or self.ended is None
        self.hang_up()

    def note_arrival(self) -> None:
        """Any piece may be the first with text: a stream can begin with a long run of empty events."""
        seconds = round(time.monotonic() - (self.started or 0), 6)
        if len(self.arrivals) > _EXACT_ARRIVALS and seconds < self.arrivals[-1][1] * _ARRIVAL_STEP:
            self.arrivals[-1] = len(self.body), self.arrivals[-1][1]
        else:
            self.arrivals.append((len(self.body), seconds))

    def record(self) -> dict[str, object]:
        ended, now = self.ended, time.monotonic()
        body = bytes(self.body)
        received = len(body) + self.dropped
        if (
            len(body) - len(body.decode(errors="ignore").encode().translate(None, _CONTROL_BYTES))
            > _MOST_NOISE
        ):
            body = body[:_START_KEPT]
        return {
            "status": self.status,
            "content_type": self.content_type,
            "text": body.decode(errors="replace"),
            "timed_out": ended is None,
            "problem": self.problem if ended and not self.left else None,
            "left": self.left,
            "dropped": received - len(body),
            "received": received,
            "arrivals": [*self.arrivals],
            "seconds": (ended or now) - (self.started or now),
        }


class Batch:
    """The same request, sent `count` times, `concurrency` at a time."""

    def __init__(
        self,
        port: int,
        path: str,
        on_done: Callable[[], None],
        body: bytes | None = None,
        headers: dict[str, str] | None = None,
        count: int = 1,
        concurrency: int = 1,
        leave_after: float | None = None,
        address: str | None = None,
    ) -> None:
        """With no `address`, the server is on this host."""
        self._address = address
        self._port, self._path, self._body, self._on_done = port, path, body, on_done
        self._leave_after = leave_after
        self._unsent = min(count, concurrency)
        given = {name.title(): value.encode() for name, value in (headers or {}).items()}
        self._headers = given if body is None else {"Content-Type": b"application/json", **given}
        self._exchanges = [Exchange() for _ in range(count)]
        self._waiting = self._exchanges[::-1]
        self._received = 0
        self._unfinished = count
        self._lock = threading.Lock()
        self.shortage: str | None = None
        """Set if a request failed on our side, so that its record says nothing about the server."""
        for _ in range(min(count, concurrency)):
            threading.Thread(target=self._work, daemon=True).start()

    @property
    def done(self) -> bool:
        return self._unfinished == 0

    @property
    def is_under_way(self) -> bool:
        """Whether the first requests have been sent."""
        return self._unsent <= 0

    def records(self) -> list[dict[str, object]]:
        """Send no more, and give what has come so far."""
        with self._lock:
            self._waiting.clear()
            return [exchange.record() for exchange in self._exchanges]

    def hang_up(self) -> None:
        with self._lock:
            self._waiting.clear()
        for exchange in self._exchanges:
            exchange.hang_up()

    def _work(self) -> None:
        import http.client  # noqa: F401 - its loading must not count as the first request's time.

        while exchange := self._next():
            exchange.started = time.monotonic()
            timer = threading.Timer(self._leave_after or 0, exchange.leave)
            try:
                if self._leave_after:
                    timer.start()
                self._send(exchange)
            except Exception as error:  # Whatever a broken server makes http.client raise is evidence.
                exchange.problem = f"{type(error).__name__}: {error}"[:300]
                no_thread = (
                    isinstance(error, RuntimeError) and bool(self._leave_after) and timer.ident is None
                )
                if (
                    no_thread
                    or isinstance(error, MemoryError)
                    or getattr(error, "errno", 0) in _OUR_SHORTAGES
                ):
                    self.shortage = str(error) or "no memory is left"
            exchange.ended, exchange.connection = time.monotonic(), None
            timer.cancel()
            with self._lock:
                self._unfinished -= 1
        self._on_done()

    def _next(self) -> Exchange | None:
        with self._lock:
            return self._waiting.pop() if self._waiting else None

    def _send(self, exchange: Exchange) -> None:
        import http.client
        from urllib.parse import quote

        try:
            connection = connect(self._port, self._leave_after, self._address)
        except socket.timeout as error:
            if error.errno:  # The kernel gave up, not we.
                raise
            exchange.left = True  # The server's queue is full, and there is nothing yet to hang up.
            return
        with connection:
            connection.settimeout(None)
            exchange.connection = connection
            if exchange.left:
                return
            client = http.client.HTTPConnection(self._address or "127.0.0.1", self._port)
            client.sock = (
                connection.dup()
            )  # The client closes its own early, and we may still have to hang up.
            try:
                method = "GET" if self._body is None else "POST"
                client.request(method, quote(self._path, safe=_URL_CHARACTERS), self._body, self._headers)
                with self._lock:
                    self._unsent -= 1
                with client.getresponse() as response:
                    exchange.status = response.status
                    exchange.content_type = response.getheader("Content-Type", "")
                    while chunk := response.read1(65536):
                        self._keep(exchange, chunk)
                    if response.length:
                        raise http.client.IncompleteRead(bytes(exchange.body), response.length)
            finally:
                client.close()

    def _keep(self, exchange: Exchange, chunk: bytes) -> None:
        with self._lock:
            size = len(exchange.body) + len(chunk)
            if exchange.dropped or size > _LARGEST_ANSWER or self._received + len(chunk) > _LARGEST_TOTAL:
                cut = max(0, len(exchange.body) - _START_KEPT)
                exchange.dropped += cut + len(chunk)
                self._received -= cut
                del exchange.body[_START_KEPT:]
                return
            self._received += len(chunk)
            exchange.body += chunk
        if not exchange.body.startswith(b"{"):
            exchange.note_arrival()
