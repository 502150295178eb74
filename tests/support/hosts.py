"""Scenarios of several hosts, and finding their processes from outside."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tests.support.scenarios import scenario_text, step, success, table

SHARE = "exec python -m http.server {{ port }}"
FETCH = (
    'python -c "import sys, urllib.request as web; '
    "web.urlretrieve('http://%s/%s' % tuple(sys.argv[1:]), sys.argv[2])\""
)


def on_hosts(hosts: int, **hardware: object) -> str:
    return table("variants.default", hardware={"hosts": hosts} | hardware)


def two_hosts(*parts: str) -> str:
    return scenario_text(on_hosts(2), *parts)


def lasting(mark: str, hosts: int = 2, **hardware: object) -> str:
    """It runs until it is ended. Host 0 prints the symptom once it no longer reaches host 1."""
    peer = "python -c \"import socket; socket.create_connection(('{{ hosts[1] }}', {{ ports.b }}), 20)\""
    return scenario_text(
        on_hosts(hosts, **hardware),
        step(id="b", host=1, serve=SHARE, ready=False),
        step(wait=0),  # Or `a` would start before `b` listens.
        step(id="a", port=False, serve=f"while {peer}; do sleep 0.2; done; echo BUG; sleep 3600"),
        *(step(host=host, port=False, serve="exec sleep 3600", env={"MARK": mark}) for host in (0, 1)),
        step(wait=3600),
        table("symptom", log="^BUG"),
        success("a.alive"),
    )


@dataclass(frozen=True)
class Marked:
    pid: int
    driver: int


def processes_marked(mark: str) -> dict[int, Marked]:
    """The process of `lasting` that has the mark, by host."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            entries = (process / "environ").read_bytes().decode(errors="replace").split("\0")
            variables = dict(entry.partition("=")[::2] for entry in entries)
            if variables.get("MARK") == mark:
                parent = int((process / "stat").read_text().rpartition(")")[2].split()[1])
                found[int(variables["REPRO_HOST"])] = Marked(int(process.name), parent)
    return found
