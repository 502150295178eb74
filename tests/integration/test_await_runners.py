"""The nightly's wait for its runners, against a stand-in for GitHub's list of jobs."""

import json
import subprocess
import sys

import pytest

from tests.support import REPOSITORY
from tests.support.loopback import Answer, LoopbackServer
from tests.support.project import PATIENCE


class Jobs(LoopbackServer):
    """Tells of one job, whose state moves on with each request and stays at the last. None is a failure."""

    def __init__(self, states):
        self._states = list(states)
        super().__init__()

    def answer(self, path, headers):
        state = self._states.pop(0) if len(self._states) > 1 else self._states[0]
        if state is None or not path.startswith("/repos/team/matrix/actions/runs/7/jobs"):
            return Answer(502)
        status, _, conclusion = state.partition(" ")
        jobs = [
            {"name": "cells on cuda", "status": status, "conclusion": conclusion or None},
            {"name": "publish", "status": "in_progress", "conclusion": None},
        ]
        return Answer(200, json.dumps({"jobs": jobs}).encode())


@pytest.mark.parametrize(
    ("states", "arguments", "said"),
    [
        (["queued", "in_progress", None, "completed success"], [], ""),
        (["in_progress", "completed failure"], ["--queued=0"], "ended in failure"),
        (["queued"], ["--queued=0"], "found no runner"),
        (["in_progress"], ["--running=0"], "was still running"),
        ([None], ["--queued=0"], "did not say"),
    ],
)
def test_the_wait_ends_and_says_what_is_missing(states, arguments, said):
    with Jobs(states) as jobs:
        variables = {
            "GITHUB_API_URL": f"http://{jobs.address}",
            "GITHUB_REPOSITORY": "team/matrix",
            "GITHUB_RUN_ID": "7",
            "GITHUB_TOKEN": "none",
        }
        command = [sys.executable, REPOSITORY / ".github/await_runners.py", "--every=0", *arguments]
        printed = subprocess.check_output(command, env=variables, text=True, timeout=PATIENCE)
    assert said in printed
    assert bool(printed) == bool(said)
