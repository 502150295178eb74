"""The product outside its checkout. These tests use the real index, and the last builds an engine."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import uv

from tests.support import REPOSITORY
from tests.support.scenarios import script_scenario


@dataclass
class Installation:
    program: Path

    def run(self, folder, *arguments, **variables):
        environ = {
            name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "REPRO_IMAGES")
        }
        done = subprocess.run(
            [self.program, *arguments], cwd=folder, env=environ | variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done


def install(folder, what):
    subprocess.run([uv.find_uv_bin(), "venv", "--quiet", "--python", sys.executable, folder], check=True)
    subprocess.run([uv.find_uv_bin(), "pip", "install", "--quiet", "--python", folder, what], check=True)
    return Installation(folder / "bin/repro")


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([uv.find_uv_bin(), "build", "--quiet", "--out-dir", folder, REPOSITORY], check=True)
    return install(folder / "venv", *folder.glob("*.whl"))


@pytest.fixture(scope="module")
def from_git(tmp_path_factory):
    return install(tmp_path_factory.mktemp("git") / "venv", f"git+{REPOSITORY.as_uri()}")


@pytest.mark.parametrize("origin", ["from_wheel", "from_git"])
def test_shipped_and_local_scenarios_are_found_and_reported(request, origin, tmp_path):
    repro = request.getfixturevalue(origin)
    (tmp_path / "scenarios/900-mine").mkdir(parents=True)
    (tmp_path / "scenarios/900-mine/scenario.toml").write_text(script_scenario("true"))
    offline = {"UV_DEFAULT_INDEX": "http://127.0.0.1:1/simple", "REPRO_CACHE": str(tmp_path / "cache")}

    listed = json.loads(repro.run(tmp_path, "list", "--json").stdout)["scenarios"]
    checked = repro.run(tmp_path, "check", "004", **offline)
    repro.run(tmp_path, "run", "900", **offline)
    repro.run(tmp_path, "report", "--out=site")

    shipped = {folder.name for folder in (REPOSITORY / "scenarios").iterdir()}
    assert {scenario["id"] for scenario in listed} == {*shipped, "900-mine"}
    assert not any(Path(scenario["path"]).is_relative_to(REPOSITORY) for scenario in listed)
    assert checked.stderr == ""  # The shipped locks vouch for the releases, so the index was not needed.
    assert repro.run(tmp_path, "docs", "emulator").stdout.startswith("# ")
    assert "900-mine" in (tmp_path / "site/index.html").read_text()


@pytest.mark.parametrize(
    ("line", "offer"), [("repro bis", "bisect"), ("repro run 004", "004-ascend-pd-example")]
)
def test_the_shell_completes_commands_and_scenarios(from_wheel, tmp_path, line, offer):
    asking = {"_REPRO_COMPLETE": "complete_bash", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
    assert from_wheel.run(tmp_path, **asking).stdout.split() == [offer]


def test_a_shipped_scenario_reproduces_in_an_empty_folder(from_wheel, tmp_path):
    done = from_wheel.run(tmp_path, "run", "004", "--variant=emulated", "--json")

    assert [cell["verdict"] for cell in json.loads(done.stdout)["cells"]] == ["reproduced"]
    assert "Resolving" not in done.stderr
