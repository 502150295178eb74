"""Scenarios that compare a number with a baseline. The engine reports its cost, so no clock is involved."""

import pytest

from tests.support.scenarios import scenario_text, step, success, table

REPORT = """python -c 'import engine; print({"cost": engine.COST})' | tr "'" '"' > out"""


def slow(**keys):
    return scenario_text(
        table("versions", reported="engine==3", affected=["engine>=3"]),
        step(id="bench", run=REPORT, result="out"),
        table("slowdown", **{"measure": "bench.json.cost", "baseline": "engine==1", **keys}),
        success("bench.json.cost is defined"),
    )


@pytest.fixture
def project(project):
    for number, cost in enumerate(("100", "104", "150", "150", "1 / 0", "0"), 1):
        project.index.publish(f"engine=={number}", files={"engine.py": f"COST = {cost}"})
    return project


def test_a_slowdown_is_measured_against_its_baseline_and_bisect_follows_it(project):
    project.scenario("900-test", slow())

    slower, same = (project.run("900", f"--at=engine=={number}").cell for number in (3, 2))

    assert (slower["verdict"], same["verdict"]) == ("reproduced", "passed")
    comparison = slower.result["attempts"][0]["comparison"]
    assert (comparison["values"], comparison["baseline_values"]) == ([150] * 5, [100] * 5)
    assert "engine==1 " in (slower.folder / "baseline-lock.txt").read_text()
    assert "150" in slower.evidence["steps"]["bench"]["result"]
    assert "slowdown.ratio" in (project.results / "site/scenarios/900-test.html").read_text()
    found = project.repro("bisect", "900", "--json", "--good=engine==1", "--bad=engine==4").json
    assert (found["status"], found["before"], found["after"]) == ("found", "engine==2", "engine==3")


@pytest.mark.parametrize(
    ("target", "baseline", "verdict", "reason"),
    [
        (5, 1, "other-failure", "bench.json.cost is missing"),
        (1, 5, "error", "The baseline engine==5 failed"),
        (6, 1, "error", "bench.json.cost is 0, not a number above 0"),
        (1, 9, "error", "The baseline engine==9 cannot be set up"),
    ],
)
def test_a_run_that_fails_is_never_measured(project, target, baseline, verdict, reason):
    cell = project.run_text(slow(baseline=f"engine=={baseline}"), f"--at=engine=={target}").cell
    assert (cell["verdict"], reason in cell["reason"]) == (verdict, True)


def test_mistakes_are_found_before_anything_runs(project):
    mistakes = {
        "slowdown.measure: the step 'bench' has no 'jsn'": slow(measure="bench.jsn.cost"),
        "must stay the same": slow(baseline="engine==latest"),
        "has both [symptom] and [slowdown]": slow() + table("symptom", log="BUG"),
        "no release 9": slow(baseline="engine==9"),
    }
    folders = [project.scenario(f"s{number}", text) for number, text in enumerate(mistakes.values())]

    outcome = project.repro("check", *folders)

    assert (outcome.code, outcome.out) == (2, "")
    assert [words for words in mistakes if words not in " ".join(outcome.err.split())] == []
