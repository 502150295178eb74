"""Sends each request to the prefill server for one token, then whole to the decode server."""

from __future__ import annotations

import argparse
import json
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HOST = "127.0.0.1"


def post(port: int, path: str, request: dict[str, object]) -> tuple[int, bytes]:
    """A server's status and body. A server that has died is its own failure, not the proxy's."""
    try:
        with closing(HTTPConnection(HOST, port)) as connection:
            connection.request("POST", path, json.dumps(request), {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, response.read()
    except (OSError, HTTPException) as error:
        return HTTPStatus.BAD_GATEWAY, json.dumps({"error": f"port {port}: {error}"}).encode()


class Proxy(BaseHTTPRequestHandler):
    prefill_port: int
    decode_port: int

    def do_GET(self) -> None:
        self.answer(HTTPStatus.OK if self.path == "/health" else HTTPStatus.NOT_FOUND, b"{}")

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, body = post(self.prefill_port, self.path, {**request, "max_tokens": 1})
        if status == HTTPStatus.OK:
            status, body = post(self.decode_port, self.path, request)
        self.answer(status, body)

    def answer(self, status: int, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--port", "--prefill", "--decode"):
        parser.add_argument(name, type=int, required=True, metavar="PORT")
    arguments = parser.parse_args()
    Proxy.prefill_port, Proxy.decode_port = arguments.prefill, arguments.decode
    ThreadingHTTPServer((HOST, arguments.port), Proxy).serve_forever()


if __name__ == "__main__":
    main()
