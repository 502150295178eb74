"""`repro night`and`--at latest`, over several nights of a toy engine."""

import datetime
import json
import signal

from harness.cli import nights
from harness.environment.resolver import today
from harness.night.record import read_records
from tests.support.devices import no_devices
from tests.support.project import Outcome, eventually
from tests.support.repositories import (
    BUG,
    CRASH,
    HEALTHY,
    Repository,
    behaving,
    engine_files,
    engine_scenario,
)
from tests.support.scenarios import script_scenario, table

DAY = datetime.timedelta(days=1)


def release(project, version, code=HEALTHY, day="2024-01-01", **more):
    project.index.publish(f"engine=={version}", str(day), files={"engine.py": code}, **more)


def bug(project, name="900-bug", *parts, **versions):
    text = engine_scenario(table("versions", **{"reported": "engine==1.0", **versions}), *parts)
    return project.scenario(name, text)


def night(project, *arguments):
    return project.repro("night", "scenarios", "--json", *arguments)


def cells(outcome, key="cells"):
    return [(cell["target"], cell["due"]) for cell in outcome.json[key]]


def go_back(project, days):
    """Make all that is stored so many days older."""
    for file in project.results.glob("cells/*/result.json"):
        result = json.loads(file.read_text())
        result["started"] = (datetime.datetime.fromisoformat(result["started"]) - days * DAY).isoformat()
        if result["as_of"]:
            result["as_of"] = result["lock"]["as_of"] = str(today() - days * DAY)
        file.write_text(json.dumps(result))
    for lock in project.cache.glob("locks/*.txt"):
        lock.unlink()


def test_latest_is_each_scenarios_own_engine_with_what_goes_with_it(project):
    for pin in ("engine==1.0", "engine==2.0", "engine==3.0", "plugin==1.0", "plugin==2.0", "plugin==3.0rc1"):
        project.index.publish(pin, "2024-03-01")
    for pin in ("helper==1", "helper==2", "needed==1", "needed==2", "tool==1"):
        project.index.publish(pin)
    project.index.publish("tool==2", requires=["needed>=2"])
    pairing = table("[pairings]", leader="plugin", follower="engine", same_number=True)
    (project.images / "pairings.toml").write_text(f"format = 1\n{pairing}")
    versions = {
        "1-engine": {"reported": "engine==1.0"},
        "2-plugin": {"reported": "engine==1.0 plugin==1.0"},
        "3-candidate": {"reported": "engine==3.0 plugin==3.0rc1"},
        "4-others": {"reported": "tool==1 helper==1 needed==1", "matrix": ["tool==2 helper==1 needed==1"]},
        "5-gone": {"reported": "engine==1.0", "applies": ["engine<2"]},
        "6-nothing": {},
    }
    for name, keys in versions.items():
        own_day = table("environment", as_of="2024-02-01")
        project.scenario(name, script_scenario("true", table("versions", **keys), own_day))

    outcome = project.run("scenarios", "--at", "latest")

    assert [(cell["target"], cell["verdict"]) for cell in outcome.cells] == [
        ("engine==3.0", "passed"),
        ("engine==2.0 plugin==2.0", "passed"),
        ("engine==3.0 plugin==3.0rc1", "passed"),
        ("helper==1 tool==2", "passed"),
        ("engine==3.0", "not-applicable"),
        ("", "passed"),
    ]
    assert outcome.cells[0].result["as_of"] == outcome.cells[0].result["started"][:10]


def test_nights_fill_the_matrix_and_bisect_what_a_new_release_brings_back(project):
    for version, code in {"1.0": BUG, "1.1": BUG, "1.2": HEALTHY, "1.3": HEALTHY, "1.4": HEALTHY}.items():
        release(project, version, code)
    folder = bug(project, affected=["engine<1.2"])

    plan = night(project, "--plan")
    assert [(cell["target"], cell["role"]) for cell in plan.json["cells"]] == [
        ("engine==1.4", "latest"),
        ("engine==1.0", "listed"),
        ("engine==1.2", "boundary"),
        ("engine==1.1", "boundary"),
        ("engine==1.3", "between"),
    ]
    assert not project.results.exists() and not project.environments

    first = night(project, "--max-cells", "2")
    assert (first.code, cells(first)) == (0, [("engine==1.4", "new-release"), ("engine==1.0", "never-run")])
    assert len(first.json["left_out"]) == 3 and "Beyond --max-cells: `engine==1.3`" in first.err

    second = night(project)
    assert [due for _, due in cells(second)] == ["never-run", "never-run", "nightly", "never-run"]
    assert (second.code, second.json["up_to_date"], second.json["news"]) == (0, 1, [])

    for version, code in {"1.5": HEALTHY, "1.6": BUG, "1.7": BUG}.items():
        release(project, version, code)
    third = night(project)
    (found,) = third.json["news"]
    assert (third.code, cells(third)) == (1, [(f"engine==1.{minor}", "new-release") for minor in (7, 6, 5)])
    assert found["also_on"] == ["engine==1.6"]
    assert (found["kind"], found["before_target"], found["confirmed"]) == ("regression", "engine==1.4", True)
    assert [(item["before"], item["after"]) for item in found["culprits"]] == [("engine==1.5", "engine==1.6")]
    assert "The night: 1 regression" in third.err and "**Culprit: `engine==1.6`**" in third.err

    fourth = night(project)
    assert (fourth.code, cells(fourth), fourth.json["news"]) == (0, [("engine==1.7", "nightly")], [])
    assert fourth.json["lasting"][0]["culprits"] == found["culprits"]
    assert len(list(project.results.glob("searches/*"))) == 1

    go_back(project, 8)
    assert cells(night(project, "--plan"))[:3] == [
        ("engine==1.7", "nightly"),
        ("engine==1.0", "old"),
        ("engine==1.2", "old"),
    ]
    (folder / "notes.txt").write_text("An edit.")
    assert ("engine==1.0", "changed") in cells(night(project, "--plan"))


def test_old_releases_that_differ_from_their_scenario_are_listed_and_fail_no_night(project):
    switch = project.root / "broken"
    fails_later = f"import os\nassert not os.path.exists('{switch}')\n{HEALTHY}"
    for minor, code in enumerate([HEALTHY, CRASH, BUG, fails_later, HEALTHY]):
        release(project, f"1.{minor}", code)
    bug(project)
    old = [("engine==1.2", "reproduced"), ("engine==1.1", "other-failure")]

    first = night(project, "--results", "first")

    assert (first.code, first.json["news"], first.json["lasting"]) == (0, [], [])
    assert [(item["target"], item["verdict"]) for item in first.json["unverified"]] == old
    assert "nothing new, 2 cells of old releases not as expected" in first.err
    assert "reproduced instead of passed on `engine==1.2`" in first.err
    assert not (project.folder / "first/searches").exists()
    site = project.repro("report", "first", "--format", "json").json
    assert (site["surprises"], site["news"], site["unverified"]) == (0, [], 2)
    assert 'id="unverified"' in (project.folder / "first/site/index.html").read_text()
    (project.folder / "none").mkdir()
    assert project.repro("diff", "none", "first").code == 0

    second = night(project, "--results", "second", "--history", "first")
    assert (second.code, second.json["lasting"], len(second.json["unverified"])) == (0, [], 2)
    assert project.repro("diff", "first", "second").code == 0  # The cells that were not due have not stopped.

    switch.touch()
    third = night(project, "--results", "third", "--history", "first", "--recheck-after", "0")
    assert (third.code, [item["target"] for item in third.json["news"]]) == (1, ["engine==1.3"])
    assert project.repro("report", "first", "third", "--format", "json").json["surprises"] == 1

    switch.unlink()
    bug(project, broken=["engine==1.1"], applies=["engine!=1.2"])
    last = night(project, "--results", "first")
    assert (last.code, last.json["unverified"]) == (0, [])
    site = project.repro("report", "first", "--format", "json").json
    assert (site["surprises"], site["unverified"], site["counts"]["not-applicable"]) == (0, 0, 1)


def test_a_new_failure_on_several_new_releases_counts_once_and_names_the_first(project):
    release(project, "1.0")
    bug(project)
    assert night(project).code == 0
    refuses = "raise SystemExit('unknown flag --old')"
    for minor, code in enumerate([BUG, HEALTHY, refuses, refuses], 1):
        release(project, f"1.{minor}", code)

    outcome = night(project, "--no-bisect")

    failure, passing = outcome.json["news"]
    assert (outcome.code, failure["target"], failure["also_on"]) == (1, "engine==1.4", ["engine==1.3"])
    assert failure["bisection"].startswith(
        "This reason first shows on engine==1.3, after passed on engine==1.2"
    )
    assert "The log ends: `unknown flag --old`" in outcome.err
    assert (passing["kind"], passing["target"]) == ("regression", "engine==1.1")  # It came out since.


def test_a_regression_on_the_same_release_is_put_down_to_its_dependency(project):
    project.index.publish("dep==1", files={"dep.py": HEALTHY})
    release(project, "1.0", "import dep\n", requires=["dep"])
    bug(project)
    assert night(project).code == 0
    go_back(project, 1)
    project.index.publish("dep==2", f"{today() - DAY}T23:59:59", files={"dep.py": BUG})  # After that night.

    outcome = night(project)

    (found,) = outcome.json["news"]
    assert (outcome.code, found["differences"]) == (1, ["dep 1 -> 2"])
    assert [culprit["after"] for culprit in found["culprits"]] == ["dep==2"]
    assert cells(outcome) == [("engine==1.0", "nightly")]


def test_a_regression_on_the_tip_is_bisected_by_a_later_night_and_named_for_its_release(project):
    release(project, "1.0")
    bug(project)
    repository = Repository(project.root / "engine")
    repository.commit("Begin", engine_files())
    repository.git("tag", "v1.0")
    culprit = repository.commit("Break <it> @all", behaving(BUG))
    tip = repository.commit("Go on")
    repo = "--repo", f"engine={repository.folder}"

    first = night(project, *repo, "--no-bisect")
    (found,) = first.json["news"]
    assert (first.code, found["role"], found["culprits"]) == (1, "tip", []) and tip in found["target"]
    attempts = json.loads((project.folder / found["path"] / "result.json").read_text())["attempts"]
    assert [attempt["verdict"] for attempt in attempts] == ["reproduced"] * 2

    second = night(project, *repo)
    assert (second.code, second.json["lasting"][0]["culprits"][0]["after"]) == (0, culprit)
    assert f"**Culprit: `{culprit[:12]}`** `Break <it> @all`" in second.err

    repository.git("tag", "v1.1")
    release(project, "1.1", BUG)
    (found,) = night(project, *repo, "--max-cells", "1").json["news"]
    assert [item["after"] for item in found["culprits"]] == ["engine==1.1", culprit]


def test_a_failure_that_does_not_repeat_is_not_bisected(project):
    mark = project.root / "mark"
    release(project, "1.0")
    release(
        project,
        "1.1",
        f"import os\nprint('healthy' if os.path.exists('{mark}') else 'BUG')\nopen('{mark}', 'w')",
    )
    bug(project)

    outcome = night(project)

    assert [(item["confirmed"], item["culprits"]) for item in outcome.json["news"]] == [(False, [])]
    assert "The night: 1 not confirmed" in outcome.err and not (project.results / "searches").exists()


def test_the_next_night_tells_the_news_of_one_that_was_stopped(project):
    waiting = project.root / "waiting"
    release(project, "1.0", f"import time\nopen('{waiting}', 'w')\ntime.sleep(9999)")
    release(project, "1.1", BUG)
    bug(project)
    process = project.start("night", "scenarios", "--no-bisect")
    eventually(waiting.exists)
    eventually(lambda: read_records([project.results])[0][0].news)  # As `kill -9` would leave it.
    process.send_signal(signal.SIGTERM)
    stopped = project.finish(process)
    assert stopped.code == 130 and "1 regression" in stopped.out and "did not finish" in stopped.out

    plan = night(project, "--plan")

    assert cells(plan) == [("engine==1.0", "never-run")]
    assert [(item["kind"], item["target"]) for item in plan.json["news"]] == [("regression", "engine==1.1")]


def test_the_budget_ends_a_cell_that_would_never_end(project):
    project.scenario("900-endless", script_scenario("sleep 9999"))

    outcome = night(project, "--budget", "1s")

    assert (outcome.code, outcome.json["status"], outcome.json["cells"]) == (3, "finished", [])
    assert len(outcome.json["left_out"]) == 1 and "No cell gave a verdict" in outcome.err


def test_a_runner_that_skips_all_is_told_each_night_and_so_is_one_that_stays_away(
    project, capsys, monkeypatch
):
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    no_devices(project)
    release(project, "1.0")
    variants = (
        table("variants.device", hardware={"kind": "cuda"}),
        table("variants.plain", hardware={"kind": "cpu"}),
    )
    bug(project, "900-bug", *variants)

    def publish(*runners):
        for name, *arguments in runners:
            outcome = night(project, "--results", f"tonight/{name}", "--history", "nights", *arguments)
            assert (outcome.code, outcome.json["skipped_all"]) == (
                (3, True) if name == "cuda" else (0, False)
            )
        nights.add(project.folder / "tonight", project.folder / "nights")
        capsys.readouterr()
        return Outcome(nights.tell_changes(project.folder / "nights"), *capsys.readouterr())

    both = publish(["hosted"], ["cuda", "--hardware", "cuda"])
    assert both.code == 3 and both.out.startswith("## The night: 1 runner skipped all its cells")
    assert "It needs 1" in both.out

    one = publish(["hosted"])
    assert one.code == 3 and "Nothing came from the runner `cuda`" in one.out
    assert "ran 1 cell (1 passed)" in one.out and "stopped running" not in one.out


def test_bad_input_is_refused_before_anything_is_stored(project):
    bug(project)
    outcome = night(project, "--repo", "engin=.")
    assert outcome.code == 2 and "Did you mean 'engine'?" in outcome.err and not project.results.exists()
