"""What a recipe keeps reaches only the next run of the same passing cell."""

import pytest

from tests.support.scenarios import scenario_text, step, success, table

RECIPE = '[[recipes]]\nwhy = "A test."\nwhen = ["engine"]\nkeeps = ["notes/*.json"]\n'
WRITE = "ls ~/notes; mkdir -p ~/notes; echo 1 > ~/notes/kept.json; echo 1 > ~/notes/other.txt"


def scenario(command=WRITE, *parts, **versions):
    return scenario_text(
        *parts,
        table("versions", reported="engine==1", **versions),
        step(id="script", run=command),
        table("symptom", log="^BUG"),
        success("script.exit_code == 0"),
    )


@pytest.fixture(scope="module")
def project(module_project):
    module_project.index.publish("engine==1")
    module_project.recipes(RECIPE)
    return module_project


def test_only_the_kept_files_reach_only_the_same_cell(project):
    texts = {
        "same": scenario(),
        "edited": scenario(),
        "intermittent": scenario(WRITE, "attempts = 2"),
        "affected": scenario(f"{WRITE}; echo BUG", affected=["*"]),
    }
    project.run_each(texts)
    cells = project.run_each(texts | {"edited": scenario(f"{WRITE}; true")})

    assert [name for name, cell in cells.items() if "kept.json" in cell.log()] == ["same"]
    assert "other.txt" not in cells["same"].log()


def test_a_failure_after_a_warm_start_counts_and_is_confirmed_without_it(project):
    texts = {"second-start": scenario(f"test -e ~/notes/kept.json && echo BUG; {WRITE}")}

    runs = [project.run_each(texts)["second-start"] for _ in range(3)]

    attempts = [[attempt["verdict"] for attempt in cell.result["attempts"]] for cell in runs]
    assert attempts == [["passed"], ["reproduced", "passed"], ["passed"]]
    assert "kept.json from an earlier pass" in runs[1].result["notes"][0]
