"""A small server in the manner of OpenAI's API, for scenarios to start: `python server.py PORT [FAULT]`.

The fault `bug` is the one that `tests.support.scenarios.SYMPTOM` describes.
"""

import argparse
import contextlib
import itertools
import json
import os
import subprocess
import sys
import threading
import time
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FAULTS = {
    "none": "answers every request",
    "bug": "logs an AttributeError from create_chat_completion, and answers 500",
    "bug-then-hang": "logs that AttributeError, and never answers",
    "bug-at-start": "logs that AttributeError, and never listens",
    "other-message": "logs an AttributeError with another message, and answers 500",
    "other-function": "logs the same AttributeError from another function, and answers 500",
    "empty": "answers 200 with no content",
    "hang": "never answers",
    "die": "exits with code 1 on the first request",
    "quit": "answers, and then exits with code 0",
    "late-bug": "answers, and a moment later logs that AttributeError and exits",
    "late-death": "answers, and a moment later exits without a word",
    "slow-death": "answers, logs another error, and goes on answering for a while before it exits",
    "lost-worker": "answers, loses a child process, and goes on answering for a while before it exits",
    "handled": "logs that AttributeError, computes for a while, and then answers every request",
    "cut-stream": "hangs up in the middle of a stream",
    "endless": "streams for ever, as fast as it can",
    "trickle": "streams for ever, slowly",
    "long-stream": "streams 200,000 tokens, which is 11 MB",
    "gigabyte": "answers with a gigabyte",
    "not-json": "answers 200 with bytes that are not text",
    "every-fourth": "answers every fourth request with 500",
    "leak": "keeps 20 MB for each request, in a child process",
    "die-at-start": "exits with code 1 before it listens",
    "never-ready": "listens, and answers 503 to /health",
}
MESSAGE = "'Engine' object has no attribute 'config'"


def delta(text):
    return f"data: {json.dumps({'choices': [{'delta': {'content': text}}]})}\n\n".encode()


def trickle():
    streams.append(None)
    try:
        while True:
            yield delta("a")
            time.sleep(0.01)
    finally:
        streams.pop()


STREAM = "text/event-stream"
ODD_ANSWERS = {
    "endless": lambda: (STREAM, itertools.repeat(delta("a" * 100_000))),
    "trickle": lambda: (STREAM, trickle()),
    "long-stream": lambda: (STREAM, [delta("a" * 6) * 100] * 2000 + [b"data: [DONE]\n\n"]),
    "gigabyte": lambda: ("application/json", itertools.repeat(b" " * 10**6, 1000)),
    "not-json": lambda: ("application/json", [b"\xff\x00<html>"]),
}
streams = []
numbers = itertools.count(1)


def create_chat_completion(message):
    raise AttributeError(message)


def create_embedding(message):
    raise AttributeError(message)


def log_failure(fault):
    try:
        function = create_embedding if fault == "other-function" else create_chat_completion
        function("'Engine' object has no attribute 'tokenizer'" if fault == "other-message" else MESSAGE)
    except AttributeError:
        traceback.print_exc()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if self.path == "/metrics":
            page = f'# TYPE open gauge\nopen{{kind="stream"}} {len(streams)}\n'
            return self.send_pieces("text/plain; version=0.0.4", [page.encode()])
        return self.send(
            503 if options.fault == "never-ready" else 200, {"name": options.name, "path": self.path}
        )

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["Content-Length"])).decode()
        fault = options.fault
        if self.path == "/echo":
            return self.send(200, {"body": raw, "headers": dict(self.headers)})
        company.wait()
        if fault in ("bug", "bug-then-hang", "other-message", "other-function"):
            log_failure(fault)
        if fault in ("hang", "bug-then-hang"):
            threading.Event().wait()
        if fault == "die":
            os._exit(1)
        if fault in ("bug", "other-message", "other-function"):
            return self.send(500, {"error": "Internal Server Error"})
        if fault == "every-fourth" and next(numbers) % 4 == 0:
            return self.send(500, {"error": "Already borrowed"})
        if fault == "leak":
            script = "import time; kept = b'x' * 20_000_000; print(flush=True); time.sleep(3600)"
            subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE).stdout.readline()
        if fault in ODD_ANSWERS:
            return self.send_pieces(*ODD_ANSWERS[fault]())
        if json.loads(raw).get("stream"):
            return self.stream()
        self.send(200, {"choices": [{"message": {"content": "" if fault == "empty" else "Apple"}}]})
        if fault == "late-bug":
            threading.Timer(0.1, lambda: (log_failure(fault), os._exit(1))).start()
        if fault == "slow-death":
            log_failure("other-message")
        if fault == "lost-worker":
            worker.kill()
        if fault in ("late-death", "slow-death", "lost-worker"):
            threading.Timer(0.1 if fault == "late-death" else 1.2, os._exit, [1]).start()
        if fault == "quit":
            self.server.socket.close()
            os._exit(0)
        return None

    def send(self, status, data):
        body = json.dumps(data).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def stream(self):
        chunks = [delta("Ap"), delta("ple"), b"data: [DONE]\n\n"]
        is_cut = options.fault == "cut-stream"
        self.send_pieces(STREAM, chunks[:1] if is_cut else chunks, end=not is_cut)

    def send_pieces(self, kind, pieces, end=True):
        self.close_connection = True
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        with contextlib.suppress(OSError):
            for piece in itertools.chain(pieces, [b""] * end):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("port", type=int)
    parser.add_argument("fault", nargs="?", default="none", choices=FAULTS)
    parser.add_argument("--name", default="server", help="given in the answer to every GET")
    parser.add_argument("--meets", help="do not listen until the server of this name has started")
    parser.add_argument("--together", type=int, default=1, help="answer only when this many requests wait")
    options = parser.parse_args()
    company = threading.Barrier(options.together)
    print(f"{options.name} is starting", flush=True)
    if options.meets:
        os.mkdir(f"{options.name}.started")  # noqa: PTH102
        while not os.path.exists(f"{options.meets}.started"):  # noqa: PTH110
            time.sleep(0.01)
    if options.fault == "die-at-start":
        sys.exit("the weights cannot be loaded")
    if options.fault == "bug-at-start":
        log_failure("bug")
        threading.Event().wait()
    if options.fault == "handled":
        log_failure("bug")
        until = time.monotonic() + 2.5
        while time.monotonic() < until:
            pass
    worker = subprocess.Popen(["sleep", "3600"]) if options.fault == "lost-worker" else None
    Server(("127.0.0.1", options.port), Handler).serve_forever()
