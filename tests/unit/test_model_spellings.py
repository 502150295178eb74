"""A tiny model's name is understood, or refused with the nearest valid one."""

import base64
import io
import json
import wave
import zlib

import pytest

from harness.environment.models.families import family_of, known_types, type_by_name, type_of_class
from harness.environment.models.origins import find_origin
from harness.environment.models.schemes import swap_layers
from harness.environment.models.spelling import parse
from harness.environment.models.store import Model, check_model
from harness.progress import Progress
from harness.scenario import media

PLAIN = {"model_type": "qwen3", "hidden_size": 128, "num_attention_heads": 2, "num_hidden_layers": 2}


@pytest.mark.parametrize(
    ("source", "hint"),
    [
        ("tiny:qwen3-moe", "'qwen3_moe'"),
        ("tiny:Qwen3.5", "'qwen3_5'"),
        ("tiny:lama", "'llama'"),
        ("tiny:qwen3+AWQ", "'awq'"),
        ("tiny:qwen3+gtpq", "'gptq'"),
        ("tiny:qwen3+", "no suffix"),
        ("tiny:qwen3+awq+fp8", "both a quantisation"),
        ("tiny:qwen3+lora:rnak=4", "'rank'"),
        ("tiny:qwen3+lora:rank=0", "cannot have rank=0"),
        ("tiny:qwen3+fp8:scales=blocks", "'block'"),
        ("tiny:qwen3+tokenizer", "ORG/NAME+tokenizer"),
        ("tiny:a/b/c", "not a Hub id"),
        ("tiny:./absent.json+awq", "Put the model's config.json there"),
    ],
)
def test_a_slip_is_refused_with_what_was_meant(tmp_path, source, hint):
    with pytest.raises(ValueError) as refusal:
        check_model(source, tmp_path)
    assert hint in str(refusal.value)


def test_suffixes_have_defaults_and_any_order():
    spelling = parse("tiny:Org/Name@v1+lora:modules=q_proj,v_proj+gptq:bits=8")
    assert spelling == parse("tiny:Org/Name@v1+gptq:bits=8:group=128+lora:rank=8:modules=q_proj,v_proj")
    assert (spelling.base, spelling.quantisation.settings["bits"]) == ("Org/Name@v1", "8")
    assert parse("tiny:./a+b.json").base == parse("tiny:./a+b.json+awq").base == "./a+b.json"


@pytest.mark.parametrize(
    ("name", "model_type"),
    [
        ("Qwen/Qwen3-32B", "qwen3"),
        ("someone/Qwen3-235B-A22B-Instruct-2507-AWQ", "qwen3_moe"),
        ("Qwen/Qwen2.5-72B-Instruct", "qwen2"),
        ("Qwen/Qwen2.5-VL-72B-Instruct", "qwen2_5_vl"),
        ("Qwen/Qwen3-VL-235B-A22B-Thinking", "qwen3_vl_moe"),
        ("Qwen/Qwen3-Next-80B-A3B-Thinking", "qwen3_next"),
        ("Qwen/Qwen3.5-27B", "qwen3_5"),
        ("Qwen/Qwen3.5-397B-A17B", "qwen3_5_moe"),
        ("Qwen/QwQ-32B", "qwen2"),
        ("meta-llama/Llama-3.1-70B-Instruct", "llama"),
        ("meta-llama/Llama-4-Maverick-17B-128E-Instruct", "llama4"),
        ("deepseek-ai/DeepSeek-R1", "deepseek_v3"),
        ("deepseek-ai/DeepSeek-V3.1", "deepseek_v3"),
        ("deepseek-ai/DeepSeek-V3.2", "deepseek_v32"),
        ("deepseek-ai/DeepSeek-R1-Distill-Qwen-32B", "qwen2"),
        ("google/gemma-3-27b-it", "gemma3"),
        ("google/gemma-2-27b-it", "gemma2"),
        ("mistralai/Mixtral-8x22B-Instruct-v0.1", "mixtral"),
        ("mistralai/Mistral-7B-Instruct-v0.3", "mistral"),
        ("zai-org/GLM-4.6", "glm4_moe"),
        ("openai/gpt-oss-120b", "gpt_oss"),
        ("someone/my-finetune", None),
        ("BAAI/bge-unheard-of", None),
    ],
)
def test_a_name_tells_its_family(name, model_type):
    assert type_by_name(name) == model_type


def test_every_family_has_its_tokens_once():
    for model_type in ("qwen3_vl", "deepseek_v3", "gemma4", "glm4v", "llama4", "mistral3", "whisper"):
        family = family_of(model_type)
        assert model_type in known_types()
        assert not {*family.tags} & {*family.special, *family.roles.values()}


@pytest.mark.parametrize(
    ("more", "beside", "lost"),
    [
        ({"quantization_config": {"quant_method": "modelopt"}}, None, "quant_method 'modelopt'"),
        ({"quantization_config": {"quant_method": "awq"}}, None, "cannot be read"),
        ({"quantization_config": {"quant_method": "awq", "bits": 4, "version": "gemv"}}, None, "`version`"),
        ({"compression_config": {"format": "sparse"}}, None, "its `compression_config`"),
        ({"llm_config": {"quantization_config": {"bits": 3}}}, None, "its `llm_config.quantization_config`"),
        ({"torch_dtype": "float8_e4m3fn"}, None, "its `torch_dtype`"),
        ({}, "hf_quant_config.json", "the file hf_quant_config.json"),
        ({}, "quantize_config.json", "the file quantize_config.json"),
        ({}, "quant_model_description.json", "the file quant_model_description.json"),
    ],
)
def test_what_decides_an_engines_code_is_not_lost_unnoticed(tmp_path, more, beside, lost):
    (tmp_path / "config.json").write_text(json.dumps(PLAIN | more))
    if beside:
        (tmp_path / beside).write_text("{}")
    with pytest.raises(ValueError, match=lost):
        find_origin(parse("tiny:./config.json"), tmp_path, tmp_path, Progress())


def test_the_picture_and_the_sound_have_the_size_that_was_asked_for():
    png = base64.b64decode(media.picture(20, 3).removeprefix("data:image/png;base64,"))
    assert (int.from_bytes(png[16:20]), int.from_bytes(png[20:24])) == (20, 3)
    assert len(zlib.decompress(png[41:-16])) == 3 * (1 + 20 * 3)
    assert media.picture(seed=1) != media.picture()
    with wave.open(io.BytesIO(base64.b64decode(media.sound(0.5).partition(",")[2]))) as sound:
        assert sound.getnframes() / sound.getframerate() == 0.5


def test_a_class_tells_its_type():
    classes = ("DeepseekV3ForCausalLM", "Qwen2_5_VLForConditionalGeneration", "NovelForCausalLM", "")
    assert [*map(type_of_class, classes)] == ["deepseek_v3", "qwen2_5_vl", None, None]


def test_a_text_model_within_another_is_published_as_it_is_alone():
    alone, within = family_of("lfm2").published, family_of("lfm2_vl").published
    assert within["text_config"] | {"without": within["without"]} == alone


def test_an_ignored_mtp_layer_keeps_being_the_mtp_layer():
    config = {"ignore": [r"re:model\.layers\.46\..*", "model.layers.2.mlp", "model.layers.460.mlp"]}
    swapped = [r"re:model\.layers\.2\..*", "model.layers.46.mlp", "model.layers.460.mlp"]
    assert swap_layers(config, 46, 2) == {"ignore": swapped}


@pytest.mark.parametrize(
    ("facts", "failure", "hint"),
    [
        ({"is_unchecked": True}, "KeyError: 'x'", "Try the real model"),
        (
            {"has_default_config": True},
            "AttributeError: 'XConfig' object has no attribute 'y'",
            "tiny:ORG/NAME",
        ),
        ({}, "has model type `x` but Transformers does not recognize this architecture", "lacks the code"),
        ({}, "TypeError: Received a Fast for argument tokenizer, but a X was expected.", "lacks the class"),
        ({"has_default_config": True}, "AttributeError: 'Worker' object has no attribute 'y'", ""),
        ({}, "AttributeError: 'XConfig' object has no attribute 'y'", ""),
    ],
)
def test_a_failure_is_put_down_to_a_made_model_only_if_it_may_be_the_cause(facts, failure, hint, tmp_path):
    doubt = Model("tiny:x", tmp_path, None, tmp_path, **facts).doubt(failure)
    assert hint in doubt if hint else doubt is None
