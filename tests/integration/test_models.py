"""Models are fetched before the sandbox starts, and one that cannot be had is an error."""

import json
import subprocess
import sys

from harness.environment.models import families
from tests.support.hub import MODEL_FILES
from tests.support.scenarios import script_scenario, table

TOKEN = "hf_0123456789abcdefghij"
LLAMA = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
}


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


def test_a_configs_own_quantisation_is_kept(project):
    quantisation = {"quant_method": "awq", "bits": 3, "group_size": 128, "zero_point": True}
    config = json.dumps(LLAMA | {"quantization_config": quantisation})
    command = "grep -a -o 'q_proj.qweight' {{ model }}/model.safetensors | uniq; cat {{ model }}/config.json"
    text = script_scenario(command, table("variants.only", model="tiny:./config.json"))
    log = project.run_text(text, files={"config.json": config}).cell.log()
    assert "q_proj.qweight" in log and '"bits": 3' in log


def test_models_answer_to_their_hub_ids_within_the_cell(project):
    project.hub.publish("org/real")
    find = "cd ~/.cache/huggingface/hub/models--org--%s; ls snapshots/$(cat refs/main)/"
    variant = table("variants.only", model="org/real", hub={"org/adapter": "tiny:llama+lora"})
    cell = project.run_text(script_scenario(f"{find % 'real'}; {find % 'adapter'}", variant)).cell
    assert cell.log().split() == [*sorted(MODEL_FILES), "adapter_config.json", "adapter_model.safetensors"]


def test_a_name_that_the_hub_does_not_serve_falls_back_on_its_family_and_says_so(project):
    project.hub.publish("meta-llama/Llama-3.1-8B-AWQ", token=TOKEN)
    code = (
        "import pathlib, harness.environment.models.origins as origins, harness.progress as progress\n"
        "spelling = origins.Spelling('meta-llama/Llama-3.1-8B-AWQ')\n"
        "print(origins.find_origin(spelling, None, pathlib.Path('receipts'), progress.Progress()).notes)"
    )
    notes = subprocess.check_output([sys.executable, "-c", code], cwd=project.folder, env=project.environ)
    assert b"tiny:llama+awq stands in for meta-llama/Llama-3.1-8B-AWQ" in notes
    cell = project.run_text(listing("tiny:org/my-finetune")).cell
    assert (cell["verdict"], "tells no family" in cell["reason"]) == ("error", True)


def test_only_the_engines_own_flag_excuses_a_model_from_having_weights(project):
    config = json.dumps(LLAMA | {"model_type": "novel", "architectures": ["NovelForCausalLM"]})
    variant = table("variants.only", model="tiny:./config.json")
    commands = {"flag": "echo --load-format=dummy", "word": "echo 'dummy' key=dummy"}
    texts = {name: script_scenario(command, variant) for name, command in commands.items()}
    cells = project.run_each(texts, {"config.json": config})
    assert cells["flag"].result["notes"] == ["tiny:./config.json has no weights."]
    assert (cells["word"]["verdict"], "--load-format dummy" in cells["word"]["reason"]) == ("error", True)


def test_a_model_is_written_out_but_never_over_other_files(project):
    assert project.repro("model", "tiny:llama+eagle3", "--out", "head").code == 0
    assert json.loads((project.folder / "head/config.json").read_text())["draft_vocab_size"] == 192
    assert project.repro("model", "tiny:llama", "--out", "head").code == 2
    assert "'gptq'" in project.repro("model", "llama+gtpq", "--out", "other").err


def test_a_failure_is_not_the_engines_if_no_engine_is_known_to_run_the_model(project):
    unchecked = next(name for name in sorted(families.known_types()) if not families.is_checked(name))
    cases = {
        "1-checked": ("qwen3", "exit 1"),
        "2-unchecked": (unchecked, "exit 1"),
        "3-symptom": (unchecked, "echo BUG"),
        "4-healthy": (unchecked, "true"),
    }
    for name, (model_type, command) in cases.items():
        project.scenario(name, script_scenario(command, table("variants.only", model=f"tiny:{model_type}")))
    code = (
        "import harness, harness.environment.models.workshop as workshop\n"
        "workshop.Workshop.make = lambda self, blueprint, folder: folder.mkdir()  # It would need torch.\n"
        "print(*(result.verdict for result in harness.reproduce('scenarios')))"
    )
    verdicts = subprocess.check_output([sys.executable, "-c", code], cwd=project.folder, env=project.environ)
    assert verdicts.split() == [b"other-failure", b"error", b"reproduced", b"passed"]


def test_a_draft_fits_its_quantised_base(project):
    (project.folder / "config.json").write_text(json.dumps(LLAMA | {"torch_dtype": "bfloat16"}))
    configs = []
    for name in ("compressed-tensors", "draft"):
        written = project.repro("model", f"tiny:./config.json+{name}", "--out", name)
        assert "a context of at most 4,096 tokens" in " ".join(written.err.split())
        configs.append(json.loads((project.folder / name / "config.json").read_text()))
    assert configs[0].pop("quantization_config")["ignore"] == ["lm_head"]
    assert configs[0] == configs[1]
