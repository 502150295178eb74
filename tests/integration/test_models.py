"""Models are fetched before the sandbox starts, and one that cannot be had is an error."""

import json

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


def test_a_hub_models_files_lie_within_its_folder_and_a_cut_one_is_fetched_again(project):
    project.hub.publish("org/model", {**MODEL_FILES, "1_Pooling/config.json": '{"mean": true}'})
    command = "find {{ model }} -type l; cat {{ model }}/1_Pooling/config.json"
    text = script_scenario(command, table("variants.only", model="org/model"))
    assert project.run_text(text).cell.log() == '{"mean": true}'
    (pooling,) = (project.root / "hf").rglob("1_Pooling/config.json")
    pooling.resolve().write_text("{")
    project.scenario("901-by-path", text.replace("org/model", str(pooling.parents[1])))
    assert [cell.log() for cell in project.run("scenarios").cells] == ['{"mean": true}'] * 2


def test_a_config_that_would_lose_its_quantisation_is_an_error(project):
    sizes = {"hidden_size": 128, "num_attention_heads": 2, "num_hidden_layers": 2}
    config = json.dumps({"model_type": "llama", **sizes, "quantization_config": {"bits": 3}})
    cell = project.run_text(listing("tiny:./config.json"), files={"config.json": config}).cell
    assert cell["verdict"] == "error"
    assert "would lose its `quantization_config`" in cell["reason"]
