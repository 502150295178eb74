"""Reproduce a bug: start its servers, send its requests, and look for its symptom in the logs.

The steps are at the end of this file. Exit code: 1 if the symptom shows in a log, 2 if a step
fails without it, and otherwise 0.
"""

from __future__ import annotations

import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path

LOGS: dict[str, list[str]] = {}
PROCESSES: list[subprocess.Popen[bytes]] = []
SERVERS: dict[str, subprocess.Popen[bytes]] = {}
STARTING: list[tuple[str, int, str | None, float]] = []
BACKGROUND: list[threading.Thread] = []
FAILURES: dict[str, str] = {}
LONGEST_ANSWER = 20_000
LONGEST_MESSAGE = 20  # In lines.
FRAME = re.compile(r'File ".*", line \d+, in (\S+)')
OTHER_OUTPUT = re.compile(r'File "|\b(?:Traceback|DEBUG|INFO|WARNING|ERROR|\w*Error:)|\d\d:\d\d:\d\d')
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class StepsEnded(Exception):
    pass


def start(name: str, command: str, env: dict[str, str]) -> subprocess.Popen[bytes]:
    def follow() -> None:
        for line in process.stdout or ():
            lines.append(re.sub(r"\x1b\[[0-9;]*m", "", line.decode(errors="replace").rstrip()))
            print(f"{name} | {lines[-1]}", flush=True)

    print(f"== {name}: {command}", flush=True)
    process = subprocess.Popen(
        command,
        shell=True,
        env={**os.environ, **env},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    PROCESSES.append(process)
    lines = LOGS[name] = []
    threading.Thread(target=follow, daemon=True).start()
    return process


def fetch(
    port: int, path: str, data: bytes | None, headers: dict[str, str], timeout: float
) -> tuple[int | None, str]:
    url = f"http://127.0.0.1:{port}{urllib.parse.quote(path, safe='/?&=%:,')}"
    deadline, text = time.monotonic() + timeout, b""
    try:
        with OPENER.open(urllib.request.Request(url, data, headers), timeout=timeout) as answer:
            while piece := answer.read1(65536):
                text += piece[: LONGEST_ANSWER - len(text)]
                if time.monotonic() > deadline:
                    raise TimeoutError("timed out")
            return answer.status, text.decode(errors="replace")
    except urllib.error.HTTPError as answer:
        return answer.code, answer.read().decode(errors="replace")
    except (OSError, HTTPException) as error:
        return None, f"{error!r}\n{text.decode(errors='replace')}".strip()


def answers(port: int, ready: str | None) -> bool:
    if ready is not None:
        return 200 <= (fetch(port, ready, None, {}, 30)[0] or 0) < 300
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def serve(
    name: str, command: str, *, port: int, ready: str | None, timeout: float, env: dict[str, str]
) -> None:
    """Start a server. Neighbouring servers start together, and the next step waits for them all."""
    SERVERS[name] = start(name, command, env)
    STARTING.append((name, port, ready, time.monotonic() + timeout))


def await_servers() -> None:
    group = [SERVERS[name] for name, *_ in STARTING]
    while STARTING:
        name, port, ready, deadline = STARTING.pop(0)
        while not answers(port, ready):
            if time.monotonic() > deadline or any(server.poll() is not None for server in group):
                FAILURES[name] = "was never ready"
                raise StepsEnded
            time.sleep(0.5)


def run(name: str, command: str, *, timeout: float, env: dict[str, str], result: str | None = None) -> None:
    await_servers()
    try:
        if code := start(name, command, env).wait(timeout):
            FAILURES[name] = f"exited with code {code}"
    except subprocess.TimeoutExpired:
        FAILURES[name] = f"did not end within {timeout:g} s"
    if result and Path(result).is_file():
        print(f"{name} | {result}: {Path(result).read_text(errors='replace')}")


def request(
    name: str,
    path: str,
    *,
    port: int,
    timeout: float,
    payload: object = ...,
    body: str | None = None,
    headers: dict[str, str] | None = None,
    count: int = 1,
    concurrency: int = 1,
    background: bool = False,
    leave_after: float | None = None,
) -> None:
    def send() -> None:
        with ThreadPoolExecutor(concurrency) as pool:
            patience = leave_after or timeout
            for status, text in pool.map(lambda _: fetch(port, path, data, sent, patience), range(count)):
                print(f"{name} | {status or 'no answer'}: {text[:LONGEST_ANSWER]}", flush=True)
                if (status is None and not leave_after) or (status or 0) >= 500:
                    FAILURES[name] = f"got {status or 'no answer'}"

    await_servers()
    data = Path(body).read_bytes() if body else None if payload is ... else json.dumps(payload).encode()
    sent = {"Content-Type": "application/json", **(headers or {})}
    print(f"== {name}: {'GET' if data is None else 'POST'} {path}", flush=True)
    BACKGROUND.append(threading.Thread(target=send, daemon=True))
    BACKGROUND[-1].start()
    BACKGROUND[-1].join(0.2 if background else None)


def session_of(server: subprocess.Popen[bytes]) -> list[Path]:
    """Its running processes, as their folders in /proc."""
    found = []
    for file in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, _, _, session = file.read_bytes().rpartition(b")")[2].split()[:4]
            found += [file.parent] if state != b"Z" and int(session) == server.pid else []
    return found


def memory(name: str, server: str) -> None:
    await_servers()
    sizes = []
    for process in session_of(SERVERS[server]):
        with suppress(OSError):
            sizes += re.findall(
                r"(?:Pss_Anon|Pss_Shmem|SwapPss): *(\d+)", (process / "smaps_rollup").read_text()
            )
    print(f"== {name}: {server} holds {sum(map(int, sizes)) * 1024 / 1e6:.1f} MB", flush=True)


def stop(name: str, *, timeout: float) -> None:
    await_servers()
    server, deadline = SERVERS.pop(name), time.monotonic() + timeout
    if server.poll() is not None:
        FAILURES[name] = "has died"
    LOGS[name] = list(LOGS[name])  # What it prints from now on is no symptom.
    with suppress(ProcessLookupError):
        os.killpg(server.pid, signal.SIGTERM)
    while left := session_of(server):
        time.sleep(0.1)
        for process in left if time.monotonic() > deadline else ():
            with suppress(ProcessLookupError):
                os.kill(int(process.name), signal.SIGKILL)


def wait(seconds: float) -> None:
    await_servers()
    time.sleep(seconds)


def continuation(prefix: str, lines: list[str]) -> Iterator[str]:
    """A message's further lines. They have its log prefix, and end where anything else is logged."""
    for line in lines:
        if not line.startswith(prefix) or OTHER_OUTPUT.search(line, len(prefix)):
            return
        yield line[len(prefix) :]


def shows(lines: list[str], exception: str | None, message: str | None, function: str | None) -> bool:
    """Whether a traceback's last line fits, with the function among the frames since the last such line."""
    name = (exception or "").rpartition(".")[2]
    ending = re.compile(rf"\b(\w*(?:Error|Exception|Exit|Interrupt)|{name or 'Error'})(?::(.*)|$)")
    frames: list[str] = []
    for number, line in enumerate(lines):
        if frame := FRAME.search(line):
            frames.append(frame[1])
        elif frames and not re.search(r"\braise [\w.]+$", line) and (end := ending.search(line)):
            prefix = re.sub(r"[\w.]*$", "", line[: end.start()])
            text = "\n".join(
                [end[2] or "", *continuation(prefix, lines[number + 1 : number + LONGEST_MESSAGE])]
            )
            if name in ("", end[1]) and (message or "") in text and function in (None, *frames):
                return True
            frames = []
    return False


def main(
    steps: Callable[[], None],
    *,
    traceback: tuple[str | None, str | None, str | None] | None,
    pattern: str | None,
    also: list[str],
    helpers: list[str],
    may_fail: list[str],
) -> None:
    try:
        with suppress(StepsEnded):
            steps()
            await_servers()
            for thread in BACKGROUND:
                thread.join()
        time.sleep(1)  # A traceback can follow the failed answer that it explains.
        logs = [list(lines) for name, lines in LOGS.items() if name not in helpers]
        FAILURES.update({name: "has died" for name, server in SERVERS.items() if server.poll() is not None})
    finally:
        for process in PROCESSES:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    seen = [any(shows(lines, *traceback) for lines in logs)] if traceback else []
    seen += [any(re.search(pattern, "\n".join(lines), re.MULTILINE) for lines in logs)] if pattern else []
    failures = [f"{name} {how}" for name, how in FAILURES.items() if name not in may_fail]
    if seen and all(seen):
        code, outcome = 1, f"The symptom shows in the logs{', if what follows holds too' * bool(also)}."
    elif failures:
        code, outcome = (
            2,
            f"{'The symptom does not show in the logs, but ' * bool(seen)}{' and '.join(failures)}.",
        )
    else:
        code, outcome = (
            0,
            f"Every step succeeded{', and the symptom does not show in the logs' * bool(seen)}.",
        )
    print(
        f"== {outcome}",
        *(f"== Judge from the output above whether: {text}" for text in also),
        sep="\n",
        flush=True,
    )
    sys.exit(code)
