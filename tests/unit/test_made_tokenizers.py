"""A made model's tokenizer, as the tokenizers library reads it."""

import json

import pytest
from tokenizers import Tokenizer

from harness.environment.models.families import family_of
from harness.environment.models.vocabulary import Vocabulary
from harness.scenario.says import parse_says


def loaded(vocabulary):
    return Tokenizer.from_str(json.dumps(vocabulary.tokenizer))


def test_any_text_comes_back_and_the_familys_tags_are_single_tokens():
    tokenizer = loaded(Vocabulary.of_family(family_of("qwen3")))
    text = "<think> the river, Café 河\n</think>"
    tokens = tokenizer.encode(f"{text}<|im_end|>")
    assert tokens.tokens[:3] == ["<think>", "Ġthe", "Ġriver"]
    assert tokenizer.decode(tokens.ids) == text
    assert tokenizer.get_vocab_size() % 64 == 0


@pytest.mark.parametrize(
    ("model_type", "text"),
    [
        (
            "qwen3",
            '<think>\nthe the the\n</think>\n\n<tool_call>\n{"name": "a", "b": {"name": "a"}}\n</tool_call>',
        ),
        ("deepseek_v3", "<｜tool▁calls▁begin｜>function<｜tool▁sep｜>Café 河"),  # noqa: RUF001
        ("mistral", "a a a a a a a"),
    ],
)
def test_what_is_said_has_tokens_that_no_prompt_ends_in(model_type, text):
    vocabulary = Vocabulary.of_family(family_of(model_type))
    said = vocabulary.add_said(parse_says(text))
    tokenizer = loaded(vocabulary)
    assert tokenizer.decode(said, skip_special_tokens=False) == text
    assert set(said) & set(tokenizer.encode(text).ids) == {
        at for tag, at in vocabulary.added.items() if tag in text
    }


@pytest.mark.parametrize(("model_type", "takes_parts"), [("qwen2_5_vl", True), ("qwen3", False)])
def test_only_a_multimodal_template_has_the_loop_by_which_vllm_passes_parts(model_type, takes_parts):
    template = Vocabulary.of_family(family_of(model_type)).settings["chat_template"]
    assert ("{% for part in message.content %}" in template) == takes_parts
