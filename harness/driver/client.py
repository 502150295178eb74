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
_URL_CHARACTERS = "/?&=%:@!$'()*+,;[]~"
_OUR_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS, errno.EADDRNOTAVAIL)


class _TooLarge(Exception):
    """An answer is more than we keep."""


def connect(port: int, timeout: float | None) -> socket.socket:
    """Reach a server on either loopback address: `localhost` means IPv6 to some."""
    try:
        connection = socket.create_connection(("127.0.0.1", port), timeout)
    except ConnectionRefusedError as refused:
        try:
            connection = socket.create_connection(("::1", port), timeout)
        except OSError:
            raise refused from None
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

    def record(self) -> dict[str, object]:
        ended, now = self.ended, time.monotonic()
        return {
            "status": self.status,
            "content_type": self.content_type,
            "text": bytes(self.body).decode(errors="replace"),
            "timed_out": ended is None,
            "problem": self.problem if ended else None,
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
    ) -> None:
        self._port, self._path, self._body, self._on_done = port, path, body, on_done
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

    def close(self) -> list[dict[str, object]]:
        """Give what has come so far, and hang up on the rest."""
        with self._lock:
            self._waiting.clear()
        records = [exchange.record() for exchange in self._exchanges]
        for exchange in self._exchanges:
            if connection := exchange.connection:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
        return records

    def _work(self) -> None:
        while exchange := self._next():
            exchange.started = time.monotonic()
            try:
                self._send(exchange)
            except Exception as error:  # Whatever a broken server makes http.client raise is evidence.
                exchange.problem = f"{type(error).__name__}: {error}"[:300]
                if (
                    isinstance(error, (_TooLarge, MemoryError))
                    or getattr(error, "errno", 0) in _OUR_SHORTAGES
                ):
                    self.shortage = str(error) or "no memory is left"
            exchange.ended, exchange.connection = time.monotonic(), None
            with self._lock:
                self._unfinished -= 1
        self._on_done()

    def _next(self) -> Exchange | None:
        with self._lock:
            return self._waiting.pop() if self._waiting else None

    def _send(self, exchange: Exchange) -> None:
        import http.client
        from urllib.parse import quote

        with connect(self._port, timeout=None) as connection:
            exchange.connection = connection
            client = http.client.HTTPConnection("127.0.0.1", self._port)
            client.sock = (
                connection.dup()
            )  # The client closes its own early, and we may still have to hang up.
            try:
                method = "GET" if self._body is None else "POST"
                client.request(method, quote(self._path, safe=_URL_CHARACTERS), self._body, self._headers)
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
            if len(exchange.body) + len(chunk) > _LARGEST_ANSWER:
                raise _TooLarge(f"an answer is over {_LARGEST_ANSWER // 10**6} MB")
            if self._received + len(chunk) > _LARGEST_TOTAL:
                raise _TooLarge(f"the answers come to over {_LARGEST_TOTAL // 10**6} MB")
            self._received += len(chunk)
        exchange.body += chunk
