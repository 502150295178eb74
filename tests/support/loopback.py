"""An HTTP server on a free loopback port, in a thread of the test's own process."""

import socket
import threading
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self


@dataclass
class Answer:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)


class LoopbackServer:
    """Subclasses give `answer`. `requests` lists the paths that were asked for."""

    def __init__(self) -> None:
        self.requests: list[str] = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.owner = self
        self._placeholder: socket.socket | None = None
        self.address = f"127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def answer(self, path: str, headers: Message) -> Answer:
        raise NotImplementedError

    def close(self) -> None:
        """From now on, connections are refused. The port stays ours, or another server could answer."""
        self._stop()
        self._placeholder = socket.socket()
        self._placeholder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # Past old connections.
        self._placeholder.bind(self._server.server_address)
        self._placeholder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)

    def _stop(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        if self._placeholder:
            self._placeholder.close()


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self) -> bytes:
        owner = self.server.owner
        owner.requests.append(self.path)
        answer = owner.answer(self.path, self.headers)
        self.send_response(answer.status)
        for name, value in {"Content-Length": str(len(answer.body)), **answer.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        return answer.body

    def do_GET(self) -> None:
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_: object) -> None:
        pass
