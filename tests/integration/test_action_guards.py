"""What `repro action` refuses. tests/installed runs the whole of action.yml."""

import json

import pytest
import yaml

from tests.support import REPOSITORY
from tests.support.repositories import Repository, engine_files, engine_scenario


@pytest.mark.parametrize(
    ("event", "runner", "source", "scenarios", "message"),
    [
        ("pull_request_target", "github-hosted", {"full_name": "fork/engine"}, "repro", "your secrets"),
        ("pull_request", "self-hosted", {"full_name": "fork/engine"}, "repro", "self-hosted"),
        ("pull_request", "self-hosted", None, "repro", "self-hosted"),
        ("pull_request", "self-hosted", {"full_name": "owner/engine"}, "repro", "fetch-depth: 0"),
        ("pull_request", "github-hosted", {"full_name": "fork/engine"}, " ", "is empty"),
    ],
)
def test_it_refuses_with_the_next_step_in_the_summary(project, event, runner, source, scenarios, message):
    repository = Repository(project.root / "engine")
    repository.commit(
        "Start", engine_files(states_version=False) | {"repro/y/scenario.toml": engine_scenario()}
    )
    repository.git("tag", "v1.0")
    repository.commit("Go on")
    repository.git("clone", "--quiet", "--depth=1", repository.folder.as_uri(), project.folder)
    (payload := project.root / "event.json").write_text(
        json.dumps({"pull_request": {"head": {"repo": source}}})
    )
    project.variables |= {
        "GITHUB_EVENT_NAME": event,
        "GITHUB_EVENT_PATH": str(payload),
        "GITHUB_REPOSITORY": "owner/engine",
        "GITHUB_STEP_SUMMARY": str(summary := project.root / "summary"),
        "RUNNER_ENVIRONMENT": runner,
        "INPUT_SCENARIOS": scenarios,
    }
    assert (project.repro("action").code, project.environments) == (2, [])
    assert message in summary.read_text()


def test_no_script_of_the_action_has_text_pasted_into_it():
    scripts = [
        step.get("run", "")
        for step in yaml.safe_load((REPOSITORY / "action.yml").read_text())["runs"]["steps"]
    ]
    assert any(scripts) and not [script for script in scripts if "${{" in script]
