"""The generated models' files."""

import json

import jinja2
import numpy
import pytest
from safetensors.numpy import load_file

from harness.environment.models import tiny


@pytest.fixture(scope="module", params=tiny.NAMES)
def folder(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / request.param
    tiny.generate(request.param, path)
    return path


def read(folder, name):
    return json.loads((folder / name).read_text())


def test_the_bytes_are_the_same_every_time(folder, tmp_path):
    tiny.generate(folder.name, tmp_path)
    again = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert again == {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_output_layer_is_its_own_and_covers_the_vocabulary(folder):
    config, weights = read(folder, "config.json"), load_file(folder / "model.safetensors")
    vocabulary = read(folder, "tokenizer.json")["model"]["vocab"]
    assert config["tie_word_embeddings"] is False
    assert config["vocab_size"] == len(vocabulary)
    assert weights["lm_head.weight"].shape == (len(vocabulary), config["hidden_size"])
    assert not numpy.array_equal(weights["lm_head.weight"], weights["model.embed_tokens.weight"])


def test_every_token_is_distinct_text(folder):
    tokens = [token for token, _ in read(folder, "tokenizer.json")["model"]["vocab"]]
    assert len(set(tokens)) == len(tokens)
    assert all(token == "\n" or (token and token.isascii() and token.isprintable()) for token in tokens)


def test_greedy_decoding_never_picks_a_special_token(folder):
    head = load_file(folder / "model.safetensors")["lm_head.weight"].astype(numpy.float32)
    special = {token["id"] for token in read(folder, "tokenizer.json")["added_tokens"]}
    states = numpy.random.default_rng(1).normal(size=(2000, head.shape[1]))
    assert read(folder, "config.json")["eos_token_id"] in special
    assert special.isdisjoint((states @ head.T).argmax(axis=1).tolist())


def test_the_chat_template(folder):
    template = jinja2.Template(read(folder, "tokenizer_config.json")["chat_template"])
    text = template.render(messages=[{"role": "user", "content": "hello"}], add_generation_prompt=True)
    assert text == "user: hello\nassistant:"


def test_deepseek_brings_the_code_that_its_config_names(tmp_path):
    tiny.generate("deepseek-v2", tmp_path)
    module, name = read(tmp_path, "config.json")["auto_map"]["AutoConfig"].split(".")
    assert f"class {name}(" in (tmp_path / f"{module}.py").read_text()


def test_an_unknown_name_lists_the_known_ones(tmp_path):
    with pytest.raises(ValueError, match="llama, deepseek-v2"):
        tiny.generate("lama", tmp_path / "model")
    assert not (tmp_path / "model").exists()
