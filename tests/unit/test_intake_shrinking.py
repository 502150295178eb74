"""A model's own config, shrunk."""

import json

import pytest
from safetensors.numpy import load_file

from harness.environment.models import shrinking
from harness.environment.models.shrinking import shrink
from harness.environment.models.store import check_model
from harness.intake.drafting.draft import make_draft
from harness.intake.finding.findings import examine
from harness.intake.knowledge import load_knowledge
from harness.intake.lookups import Lookups
from harness.intake.reading import parse_report

DENSE = {
    "architectures": ["Qwen2ForCausalLM"],
    "model_type": "qwen2",
    "hidden_size": 3584,
    "intermediate_size": 18944,
    "num_attention_heads": 28,
    "num_key_value_heads": 4,
    "num_hidden_layers": 6,
    "layer_types": ["sliding"] * 5 + ["full"],
    "pad_token_id": 151643,
    "rope_theta": 1e6,
    "quantization_config": {"bits": 4},
}
EXPERTS = DENSE | {
    "architectures": ["NovelForCausalLM"],
    "model_type": "novel",
    "num_experts": 128,
    "auto_map": {"AutoConfig": "theirs.NovelConfig", "AutoModel": "theirs.NovelModel"},
}


def test_sizes_shrink_and_the_architecture_stays():
    tiny = shrink(DENSE)
    assert (tiny["hidden_size"], tiny["num_attention_heads"], tiny["num_key_value_heads"]) == (256, 2, 1)
    assert (tiny["layer_types"], tiny["rope_theta"]) == (["sliding", "full"], 1e6)
    assert tiny["pad_token_id"] < tiny["vocab_size"]
    assert "quantization_config" not in tiny


@pytest.mark.parametrize("config", [DENSE, EXPERTS])
def test_shrinking_twice_changes_nothing_more(config):
    assert shrink(shrink(config)) == shrink(config)


PLAIN = {key: value for key, value in DENSE.items() if key != "quantization_config"}


def test_a_known_architecture_gets_weights(tmp_path):
    shrinking.generate(shrink(DENSE), tmp_path)
    weights = load_file(tmp_path / "model.safetensors")
    assert weights["model.layers.1.self_attn.k_proj.weight"].shape == (128, 256)
    assert weights["model.layers.1.self_attn.k_proj.bias"].shape == (128,)


def test_a_models_own_code_is_replaced_by_an_empty_class(tmp_path):
    shrinking.generate(shrink(EXPERTS), tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    assert config["auto_map"] == {"AutoConfig": "configuration_tiny.NovelConfig"}
    assert "class NovelConfig(PretrainedConfig)" in (tmp_path / "configuration_tiny.py").read_text()


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ([], "no model_type"),
        (DENSE | {"model_type": 'x"\nimport os'}, "no model_type"),
        (DENSE | {"vision_config": {}}, "several parts"),
        (DENSE | {"num_attention_heads": 0}, "no num_attention_heads"),
    ],
)
def test_a_config_that_cannot_be_shrunk_is_refused_by_its_cause(tmp_path, config, cause):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match=cause):
        check_model("tiny:./config.json", tmp_path)


@pytest.mark.parametrize(
    ("config", "model", "dummy"),
    [(DENSE, "tiny:./config.json", False), (EXPERTS, "tiny:./config.json", True), ({}, "tiny:llama", False)],
)
def test_a_draft_uses_the_config_where_it_can(config, model, dummy):
    findings = examine(parse_report("vllm serve a/b"), load_knowledge())
    text = make_draft(findings, Lookups(config=config, has_transformers=False), load_knowledge()).files[
        "scenario.toml"
    ]
    assert (f'model = "{model}"' in text, "--load-format dummy" in text) == (True, dummy)
