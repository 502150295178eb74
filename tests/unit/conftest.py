"""A unit test starts no process and opens no connection. One that has to belongs in tests/integration."""

import os
import socket
import subprocess

import pytest

_FORBIDDEN = (
    (subprocess.Popen, "_execute_child", "start a process"),
    *((os, name, "start a process") for name in ("fork", "posix_spawn", "posix_spawnp", "system")),
    *((socket.socket, name, "open a connection") for name in ("connect", "connect_ex")),
    (socket, "getaddrinfo", "look up a host"),
)


@pytest.fixture(autouse=True)
def _no_processes_or_network(monkeypatch):
    for owner, name, action in _FORBIDDEN:
        # pytest.fail raises a BaseException, which the code under test does not swallow.
        monkeypatch.setattr(owner, name, lambda *_, _action=action, **__: pytest.fail(f"Tried to {_action}."))
