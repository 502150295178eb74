"""`repro bisect` over releases, commits and days."""

import json
import signal

import pytest

from tests.support.project import eventually
from tests.support.repositories import (
    BUG,
    CRASH,
    HEALTHY,
    Repository,
    behaving,
    engine_files,
    engine_scenario,
)
from tests.support.scenarios import table

REPORTED = table("versions", reported="engine==1")


def bisect(project, *arguments):
    return project.repro("bisect", "900", "--json", *arguments)


def answer(outcome):
    return outcome.code, *(outcome.json[key] for key in ("status", "before", "after", "candidates"))


def publish(project, *behaviours):
    for number, code in enumerate(behaviours, 1):
        project.index.publish(f"engine=={number}", files={"engine.py": code})
    project.scenario("900-test", engine_scenario(REPORTED))


def test_a_release_is_found_confirmed_and_stored_and_a_second_search_runs_nothing(project):
    publish(project, HEALTHY, HEALTHY, CRASH, HEALTHY, BUG, BUG)
    project.index.publish("engine==4.5", yanked=True)
    first = bisect(project, "--good", "engine==1", "--bad", "engine==6")
    assert answer(first) == (0, "found", "engine==4", "engine==5", ["engine==5"])
    assert 0.95 <= first.json["confidence"] < 1
    assert "Left: " in first.err
    for text in (
        "4 passed",
        "4 reproduced",
        "not tried: 4.5",
        "repro bisect 900 --good engine==1 --bad engine==6",
    ):
        assert text in first.json["summary"]
    (stored,) = (json.loads(path.read_bytes()) for path in project.results.glob("searches/*"))
    assert len(stored["probes"]) == first.json["runs"] == len(list(project.results.glob("cells/*")))

    again = bisect(project)
    assert (answer(again), again.json["runs"]) == (answer(first), 0)
    on_a_device = bisect(project, "--good", "engine==1", "--bad", "engine==6", "--hardware", "cuda")
    assert (on_a_device.code, on_a_device.json["reused"]) == (3, 0)


def test_a_fix_behind_skipped_releases_is_a_range_and_a_second_boundary_is_warned_of(project):
    publish(project, HEALTHY, BUG, CRASH, HEALTHY)
    project.run("900", "--at", "engine==1", "--at", "engine==2", "--at", "engine==4")
    outcome = bisect(project, "--bad", "2.0", "--good", "engine==latest")
    assert answer(outcome) == (3, "range", "engine==2", "engine==4", ["engine==3", "engine==4"])
    assert (outcome.json["looks_for"], outcome.json["reused"]) == ("fix", 3)
    assert "more than one boundary" in outcome.err


def test_ends_that_are_not_as_claimed_end_the_search(project):
    publish(project, BUG, HEALTHY, CRASH)
    swapped = bisect(project, "--good", "engine==1", "--bad", "engine==2")
    assert answer(swapped)[:4] == (3, "inconclusive", None, None)
    assert swapped.json["runs"] == 2 and "Swap --good and --bad" in swapped.json["reason"]
    crashing = bisect(project, "--good", "engine==2", "--bad", "engine==3")
    assert "The bad end, engine==3, is not as claimed" in crashing.json["reason"]


def test_a_follower_moves_with_its_leader_unless_it_is_held(project):
    publish(project, HEALTHY, HEALTHY, BUG)
    for number in "123":
        project.index.publish(f"plugin=={number}")
    pairing = table("[pairings]", leader="plugin", follower="engine", same_number=True, releases={"2": "3"})
    (project.images / "pairings.toml").write_text(f"format = 1\n{pairing}")
    ends = "--good", "plugin==1", "--bad", "plugin==3"
    paired = bisect(project, *ends)
    assert answer(paired)[:4] == (0, "found", "plugin==1", "plugin==2")
    assert "Also changed with it:** engine 1 to 3" in paired.json["summary"]
    assert "engine moved with it" in paired.json["summary"]
    held = bisect(project, *ends, "--at", "engine==1", "--max-runs", "2")
    assert (held.json["status"], held.json["runs"]) == ("inconclusive", 2)
    assert "| `plugin==3` | 2 passed |" in held.json["summary"]


def test_an_undeclared_intermittent_bug_is_noticed_and_an_interrupted_search_goes_on(project):
    count, gate = project.root / "count", project.root / "gate"
    every_other = f"f = open({str(count)!r}, 'a'); print('BUG' if f.tell() % 2 else 'healthy'); f.write('.')"
    waiting = f"import time\nf = open({str(gate)!r}, 'a')\nwhile not f.seek(0, 2): time.sleep(0.02)\n"
    publish(project, HEALTHY, waiting + HEALTHY, every_other, every_other)
    ends = "--good", "engine==1", "--bad", "engine==4"
    process = project.start("bisect", "900", "--json", *ends)
    eventually(lambda: gate.exists() or process.poll() is not None)
    process.send_signal(signal.SIGINT)
    stopped = project.finish(process)
    assert (stopped.code, stopped.json["status"]) == (130, "inconclusive")
    assert "the bug is intermittent" in stopped.err
    gate.write_text("open")
    resumed = bisect(project, *ends)
    assert answer(resumed)[:4] == (0, "found", "engine==2", "engine==3")
    assert resumed.json["reused"] == stopped.json["runs"] > 0
    assert 0.3 < resumed.json["rate"] < 0.7


def test_days_are_narrowed_to_the_package_and_its_release(project):
    project.index.publish("engine==1", requires=["alpha", "dep", "zeta"], files={"engine.py": "import dep"})
    for pin in ("alpha==1", "zeta==1"):
        project.index.publish(pin)
    project.index.publish("dep==1", files={"dep.py": HEALTHY})
    project.index.publish("alpha==2", "2024-03-03", requires=["zeta>=2"])
    project.index.publish("zeta==2", "2024-03-03")
    for version, code in {"2": HEALTHY, "3": BUG, "4": BUG}.items():
        project.index.publish(f"dep=={version}", "2024-03-03", files={"dep.py": code})
    project.index.publish("other==1")
    project.scenario("900-test", engine_scenario(REPORTED))
    outcome = bisect(project, "--at", "other==1", "--good", "2024-03-01", "--bad", "2024-03-04")
    assert answer(outcome) == (0, "found", "dep==2", "dep==3", ["dep==3"])
    assert "between 2024-03-02 and 2024-03-03" in outcome.json["summary"]


def test_a_merge_is_found_among_unbuildable_commits_and_an_unrelated_crash(project, tmp_path):
    repository = Repository(tmp_path / "engine")
    good = repository.commit("Start", engine_files())
    repository.commit("Break the build", {"unbuildable": ""})
    repository.commit("Crash", {"unbuildable": None} | behaving(CRASH))
    repository.commit("Crash still")
    repository.commit("Mend the crash", behaving(HEALTHY))
    repository.git("switch", "--quiet", "--create", "side")
    side = repository.commit("Bring the bug", behaving(BUG))
    repository.git("switch", "--quiet", "main")
    before = repository.commit("Something else")
    merge = repository.merge("side", "Make it faster (#42)")
    repository.write(behaving(CRASH))
    untouched = repository.fingerprint()
    project.scenario("900-test", engine_scenario(REPORTED))
    outcome = bisect(project, "--repo", repository.folder, "--good", good[:8], "--bad", "main")
    assert answer(outcome) == (0, "found", before, merge, [merge])
    assert "`Make it faster (#42)`, by Ada" in outcome.json["summary"]
    assert "Pull request:** #42" in outcome.json["summary"]
    assert "other-failure, so it is skipped" in outcome.err and side not in outcome.err
    assert repository.fingerprint() == untouched

    hidden = repository.commit("Mend it, and break the build", behaving(HEALTHY) | {"unbuildable": ""})
    mended = repository.commit("Mend the build", {"unbuildable": None})
    outcome = bisect(project, "--repo", repository.folder, "--good", "main", "--bad", merge)
    assert answer(outcome) == (3, "range", merge, mended, [hidden, mended])


def test_an_older_end_on_a_merged_branch_never_blames_the_merge_alone(project, tmp_path):
    repository = Repository(tmp_path / "engine")
    repository.commit("Start", engine_files())
    repository.git("switch", "--quiet", "--create", "side")
    good = repository.commit("On the side")
    repository.git("switch", "--quiet", "main")
    culprit = repository.commit("Bring the bug", behaving(BUG))
    merge = repository.merge("side", "Merge pull request #7 from side")
    project.scenario("900-test", engine_scenario())
    outcome = bisect(project, "--repo", repository.folder, "--good", "side", "--bad", "main")
    assert answer(outcome) == (3, "range", good, merge, [culprit, merge])


@pytest.fixture(scope="module")
def refusing(module_project):
    publish(module_project, HEALTHY, BUG)
    module_project.index.publish("other==2")
    repository = Repository(module_project.folder / "engine")
    repository.commit("Start", engine_files())
    repository.git("switch", "--quiet", "--create", "side")
    repository.commit("On the side")
    repository.git("switch", "--quiet", "main")
    repository.commit("On main")
    return module_project


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--repo engine --good nowhere --bad main", "no revision 'nowhere'"),
        ("--repo engine --good ^main~1 --bad main", "no revision '^main~1'"),
        ("--repo engine --good HEAD --bad main", "are the same"),
        ("--repo engine --good side --bad main", "unrelated branches"),
        ("--repo scenarios --good side --bad main", "not a git repository"),
        ("--good engine==1 --bad engine==3", "no release 3"),
        ("--good engine==1 --bad engine==1.0", "are the same"),
        ("--good engine==1 --bad 2024-01-01", "different kinds"),
        ("", "No stored results"),
    ],
)
def test_bad_input_is_refused_before_anything_is_built(refusing, arguments, message):
    outcome = bisect(refusing, *arguments.split())
    assert (outcome.code, outcome.out, refusing.environments) == (2, "", [])
    assert message in outcome.err
    assert not (refusing.cache / "wheels").exists()


def test_one_stored_failure_does_not_hide_the_boundary_for_good(project):
    once = f"import os\nif not os.path.exists({str(project.root / 'mended')!r}): {CRASH}{HEALTHY}"
    publish(project, HEALTHY, once, BUG)
    assert bisect(project, "--good", "engine==1", "--bad", "engine==3").json["status"] == "range"
    (project.root / "mended").touch()
    outcome = bisect(project, "--good", "engine==1", "--bad", "engine==3")
    assert answer(outcome) == (0, "found", "engine==2", "engine==3", ["engine==3"])


def test_a_repositorys_url_can_name_the_packages_folder(project):
    repository = Repository(project.root / "engine")
    repository.commit("Start", {f"py/{name}": text for name, text in engine_files().items()})
    culprit = repository.commit("Bring the bug", {"py/engine/core.py": BUG})
    project.scenario("900-test", engine_scenario())
    url = f"{repository.folder.as_uri()}#subdirectory=py"
    outcome = bisect(project, "--repo", url, "--good", "main~1", "--bad", "main")
    assert (outcome.json["status"], outcome.json["after"]) == ("found", culprit)
    assert url in outcome.json["summary"]
