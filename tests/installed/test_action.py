"""The steps of action.yml, which install a wheel, in a fresh repository."""

import os

from tests.support.github import GitHub
from tests.support.project import Project
from tests.support.repositories import BUG, HEALTHY, Repository, behaving, engine_files, engine_scenario

SCENARIOS = {"scenarios": "tests/repro  # at any depth\n"}


def test_the_action_guards_a_repository_by_night_and_in_pull_requests(tmp_path):
    upstream = Repository(tmp_path / "upstream")
    nested = {"tests/repro/serving/dp/y/scenario.toml": engine_scenario(), "venv.py": "raise SystemExit(1)"}
    upstream.commit("Start", engine_files() | nested)
    upstream.git("clone", "--quiet", upstream.folder, workspace := tmp_path / "workspace")
    with Project(tmp_path / "runner") as runner:
        runner.variables |= {"PYTHONPATH": None, "REPRO_CACHE": None}
        github = GitHub(tmp_path / "github", lambda step: runner.environ if step == "run" else {**os.environ})

        night = github.run(workspace, "schedule", SCENARIOS)
        assert (night.has_failed, "| y | ✓ passed |" in night.summary) == (False, True)

        upstream.commit("Bring the bug", behaving(BUG + "print('::error::not a command')\n"))
        upstream.git("-C", workspace, "pull", "--quiet")
        night = github.run(workspace, "schedule", SCENARIOS)
        assert (night.has_failed, "egression" in night.summary) == (True, True)
        assert "Building" in night.log and "Installing the requirements" not in night.log
        assert night.log.startswith("::stop-commands::")

        saved = set(github.caches)
        (workspace / "engine/core.py").write_text(HEALTHY)
        fix = github.run(workspace, "pull_request", SCENARIOS | {"mode": "verify"}, source="fork/engine")
        assert (fix.has_failed, "| y | reproduced | passed | Fixed |" in fix.summary) == (False, True)
        assert (set(github.caches), [*github.artifacts]) == (saved, ["repro-matrix-job"])
    assert upstream.git("-C", workspace, "status", "--short", "--ignored") == "M engine/core.py"
