"""A stand-in for GitHub, which runs the steps of action.yml as one job after another would."""

import json
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass

import yaml

from tests.support import REPOSITORY

OURS = "owner/engine"


@dataclass(frozen=True)
class Job:
    has_failed: bool
    log: str
    summary: str


class GitHub:
    def __init__(self, root, variables):
        """`variables` gives those of the runner, for a step's id."""
        self.root, self.variables = root, variables
        self.action = yaml.safe_load((REPOSITORY / "action.yml").read_text())
        self.caches, self.artifacts = {}, {}
        self._jobs = 0
        (root / "bin").mkdir(parents=True)
        (root / "bin/sudo").write_text("#!/bin/sh\n")
        (root / "bin/sudo").chmod(0o755)

    def run(self, workspace, event, inputs, *, source=OURS, runner="github-hosted"):
        self._jobs += 1
        temporary, summary, output = (self.root / name for name in ("temp", "summary", "output"))
        for name in ("cache", "nights", "results"):  # Only the tool's own libraries are kept, for speed.
            shutil.rmtree(temporary / "repro-matrix" / name, ignore_errors=True)
        is_request = event.startswith("pull_request")
        payload = {"pull_request": {"head": {"repo": {"full_name": source}}}} if is_request else {}
        (self.root / "event.json").write_text(json.dumps(payload))
        summary.write_text("")
        facts = defaultdict(str, {"runner.environment": runner, "runner.arch": "X64", "github.job": "job"})
        facts |= {"github.event_name": event, "github.run_id": str(self._jobs), "github.run_attempt": "1"}
        for name, about in self.action["inputs"].items():
            facts[f"inputs.{name}"] = inputs.get(name, about.get("default", ""))
        provided = {
            "GITHUB_ACTION_PATH": str(REPOSITORY),
            "GITHUB_BASE_REF": "main" * is_request,
            "GITHUB_EVENT_NAME": event,
            "GITHUB_EVENT_PATH": str(self.root / "event.json"),
            "GITHUB_OUTPUT": str(output),
            "GITHUB_REPOSITORY": OURS,
            "GITHUB_STEP_SUMMARY": str(summary),
            "RUNNER_ENVIRONMENT": runner,
            "RUNNER_TEMP": str(temporary),
        }
        log, has_failed = "", False
        for step in self.action["runs"]["steps"]:
            condition, own = step.get("if", "True"), f"steps.{step.get('id')}"
            facts[f"{own}.outcome"] = "skipped"
            if (has_failed and "cancelled()" not in condition) or not _evaluate(condition, facts):
                continue
            facts[f"{own}.outcome"] = "success"
            if "uses" in step:
                self._use(step["uses"].partition("@")[0], _expanded(step["with"], facts), facts, own)
                continue
            output.write_text("")
            env = self.variables(step.get("id")) | provided | _expanded(step.get("env", {}), facts)
            env["PATH"] = f"{self.root / 'bin'}:{env['PATH']}"
            command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
            done = subprocess.run(
                command, cwd=workspace, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
            )
            log, has_failed = log + done.stdout, has_failed or done.returncode != 0
            for name, _, value in (line.partition("=") for line in output.read_text().splitlines()):
                facts[f"{own}.outputs.{name}"] = value
        print(log)
        return Job(has_failed, log, summary.read_text())

    def _use(self, action, given, facts, own):
        if action == "actions/setup-python":
            facts[f"{own}.outputs.python-path"] = sys.executable
        elif action == "actions/cache/save":
            self.caches[given["key"]] = archive = self.root / f"{given['key']}.tar"
            subprocess.run(["tar", "--posix", "-cPf", archive, given["path"]], check=True)
        elif action == "actions/cache/restore":
            for key in [key for key in self.caches if key.startswith(given["restore-keys"])][-1:]:
                subprocess.run(["tar", "-xPf", self.caches[key]], check=True)
        else:
            assert action == "actions/upload-artifact"
            self.artifacts[given["name"]] = given["path"]


def _expanded(values, facts):
    return {
        key: re.sub(r"\$\{\{ (\S+) \}\}", lambda match: facts[match[1]], str(value))
        for key, value in values.items()
    }


def _evaluate(condition, facts):
    text = condition.replace("!cancelled()", "True").replace("&&", "and").replace("||", "or")
    return eval(re.sub(r"\b(?:github|runner|steps)\.[\w.-]+", lambda match: repr(facts[match[0]]), text))
