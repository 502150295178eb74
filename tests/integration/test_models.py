"""Models are fetched before the sandbox starts, and one that cannot be had is an error."""

from tests.support.hub import MODEL_FILES
from tests.support.scenarios import script_scenario, table

TOKEN = "hf_0123456789abcdefghij"


def listing(model, **more):
    return script_scenario("ls {{ model }}", table("variants.only", model=model, **more))


def test_the_revision_is_recorded_and_spare_weights_stay_on_the_hub(project):
    commit = project.hub.publish("org/model", {**MODEL_FILES, "pytorch_model.bin": "again"})
    cell = project.run_text(listing("org/model", models={"draft": "tiny:llama"})).cell
    assert cell.log().split() == sorted(MODEL_FILES)
    assert cell.result["models"]["model"] == {"source": "org/model", "revision": commit}
    assert cell.result["models"]["models.draft"]["revision"]


def test_a_model_that_cannot_be_had_is_an_error_before_any_install(project):
    project.hub.publish("org/gated", token=TOKEN)
    project.hub.publish("org/model")
    causes = {
        "org/gated": "HF_TOKEN",
        "org/missing": "no such model",
        "org/model@v9": "no such model or revision",
        "./nowhere": "does not exist",
    }
    for number, model in enumerate(causes):
        project.scenario(f"{number}-model", listing(model))
    outcome = project.run("scenarios")
    assert (outcome.verdicts, outcome.code) == (["error"] * 4, 3)
    for cell, cause in zip(outcome.cells, causes.values(), strict=True):
        assert cause in cell["reason"]
    assert project.environments == []
    project.variables["HF_TOKEN"] = TOKEN
    assert project.run("scenarios/0-model").cell.log().split() == sorted(MODEL_FILES)


def test_a_hub_out_of_reach_is_an_error(project):
    project.hub.close()
    cell = project.run_text(listing("org/model")).cell
    assert cell["verdict"] == "error"
    assert "the Hub cannot be reached" in cell["reason"]
