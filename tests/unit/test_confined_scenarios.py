"""What a confined scenario may not ask for, and what confinement leaves as it was."""

from pathlib import Path

import pytest

from harness import locations
from harness.environment.recipes import Recipes
from harness.environment.request import LockRequest
from harness.errors import UsageError
from harness.judge.verdicts import Judgement
from harness.loading import load_scenario
from harness.run.confinement import blame_confinement
from harness.sandbox.job import Job
from harness.sandbox.view import describe_view
from harness.scenario.format import Environment, Symptom
from harness.scenario.versions import Target
from tests.support.scenarios import script_scenario, table


def load(folder, *parts, **environment):
    (folder / "scenario.toml").write_text(
        script_scenario("true", table("environment", **environment), *parts)
    )
    return load_scenario(folder)


@pytest.mark.parametrize(
    ("key", "parts", "environment"),
    [
        ("environment.network", [], {"network": True}),
        ("environment.network", [table("variants.a.environment", network=True, confined=False)], {}),
        ("versions", [table("versions", matrix=["engine @ git+https://example.org/engine@main"])], {}),
        ("versions", [table("versions", reported="engine @ ./checkout")], {}),
        ("environment.add", [], {"add": ["numpy; os_name == 'a\\n-e .'"]}),
    ],
)
def test_what_would_reach_past_the_confinement_is_refused(tmp_path, key, parts, environment):
    load(tmp_path, *parts, **environment)
    with pytest.raises(UsageError, match=f": {key}: "):
        load(tmp_path, *parts, **environment, confined=True)


def test_plain_requirements_are_taken(tmp_path):
    added = ["numpy >=1.2, <2", "a[b,c]==1.*", "d; python_version < '3.12' and (os_name == 'posix')"]
    assert len(load(tmp_path, add=added, confined=True).environment("default").add) == 3


@pytest.mark.parametrize(
    ("target", "vouched"),
    [("vllm==0.9.1 vllm-ascend==0.9.1rc1", None), ("other==1.0 sglang==0.4.4", ("sglang",))],
)
def test_a_lock_keeps_its_name(target, vouched):
    recipes = Recipes.load(locations.shipped_images())
    plain, confined = (
        LockRequest.make(Target.parse(target), "emulated", Environment(confined=value), recipes)
        for value in (False, True)
    )
    assert plain.file_name == confined.file_name
    assert (plain.vouched, confined.vouched and confined.vouched.target.names) == (None, vouched)


@pytest.mark.parametrize(
    ("verdict", "said", "message", "wanted"),
    [
        ("reproduced", "[Errno 30] Read-only file system: '/x'", None, "error"),
        ("reproduced", "[Errno 30] Read-only file system: '/x'", "Read-only file", "reproduced"),
        ("reproduced", "No such file or directory: 'TMP'", None, "error"),
        ("reproduced", "No such file or directory: 'TMP/absent'", None, "reproduced"),
        ("other-failure", "No such file or directory: 'TMP/absent'", None, "error"),
        ("other-failure", "No such file or directory: '/usr/bin/absent'", None, "other-failure"),
        ("other-failure", "No such file or directory: 'TMP/model/absent'", None, "other-failure"),
        ("other-failure", "/v1/models not found", None, "other-failure"),
    ],
)
def test_the_engine_is_not_blamed_for_the_confinement(tmp_path, verdict, said, message, wanted):
    judgement = Judgement(verdict=verdict, reason=said.replace("TMP", str(tmp_path)))
    (model := tmp_path / "model").mkdir()
    assert blame_confinement(judgement, Symptom(message=message), [model]).verdict == wanted


def test_a_folder_is_seen_through_its_links_and_without_its_neighbours(tmp_path):
    (tmp_path / "real/model").mkdir(parents=True)
    (tmp_path / "link").symlink_to("real")
    (folder := tmp_path / "job").mkdir()
    hidden = [Path("/usr/share/doc"), Path("/usr/bin")]
    job = Job(folder, folder / "scratch", read_only=[tmp_path / "link/model"], confined=True, hidden=hidden)

    kinds = {path: kind for path, kind, _ in describe_view(job)["entries"]}

    assert (kinds[tmp_path / "link"], kinds[tmp_path / "real/model"]) == ("link", "read")
    assert tmp_path / "real" not in kinds
    assert (kinds[hidden[0]], kinds.get(hidden[1], "read")) == ("empty", "read")
