"""Nothing survives a cell, however it ends."""

import os
import signal
import uuid
from contextlib import suppress

import pytest

from tests.support.machine import processes_with, require_namespaces
from tests.support.project import eventually
from tests.support.scenarios import script_scenario

# Leaves its parent, group and session, ignores polite signals, and then says so.
DAEMON = """
import os, signal, sys, time
if os.fork():
    while not os.path.exists(sys.argv[1]):
        time.sleep(0.01)
    sys.exit()
os.setsid()
if os.fork():
    sys.exit()
for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
    signal.signal(number, signal.SIG_IGN)
open(sys.argv[1], "w").close()
time.sleep(3600)
"""


@pytest.fixture(params=["namespaces", "no namespaces"])
def mark(request, project):
    """A file that the daemon makes. Its name is in the command line of every process of the cell."""
    if request.param == "namespaces":
        require_namespaces()
    else:
        project.refuse_namespaces()
    path = project.root / uuid.uuid4().hex
    yield path
    for pid in processes_with(path.name):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def start_cell(project, mark, then):
    text = script_scenario(f"python daemon.py {mark}; {then}")
    process = project.start("run", "--json", project.scenario("daemon", text, {"daemon.py": DAEMON}))
    eventually(lambda: mark.exists() or process.poll() is not None)
    assert mark.exists(), project.finish(process)
    return process


def test_the_end_of_a_cell_leaves_no_process_or_folder(project, mark):
    assert project.finish(start_cell(project, mark, "true")).verdicts == ["passed"]
    assert processes_with(mark.name) == []
    assert list((project.cache / "work").iterdir()) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_an_interrupted_run_exits_130_and_leaves_no_process_or_result(project, mark, number):
    process = start_cell(project, mark, "sleep 3600")
    assert processes_with(mark.name)
    os.killpg(process.pid, number)
    outcome = project.finish(process)
    assert (outcome.code, outcome.cells) == (130, [])
    assert "Traceback" not in outcome.err
    assert processes_with(mark.name) == []
    assert list((project.results / "cells").iterdir()) == []


def test_kill_9_leaves_no_process_and_the_next_run_clears_the_folders(project, mark):
    process = start_cell(project, mark, "sleep 3600")
    assert processes_with(mark.name)
    os.killpg(process.pid, signal.SIGKILL)
    project.finish(process)
    eventually(lambda: not processes_with(mark.name))
    assert list(project.results.glob("cells/*/result.json")) == []
    cell = project.run_text(script_scenario("true")).cell
    assert list((project.results / "cells").iterdir()) == [cell.folder]
    assert list((project.cache / "work").iterdir()) == []
