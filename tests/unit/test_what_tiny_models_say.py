"""The texts that scenarios expect of tiny models follow from the models' files, with no engine involved."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer

from harness.environment.models import fixed_text, tiny
from harness.environment.models.tiny import END_ID
from harness.loading import load_scenario
from harness.scenario.says import parse_says
from tests.support import REPOSITORY
from tests.support.llama import Llama

SMOKE = sorted(REPOSITORY.glob("scenarios/*-smoke"))


def said(folder, pieces, prompt="user: hello\nassistant:"):
    fixed_text.generate(pieces, folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokens, lead = Llama(folder).greedy(tokenizer.encode(prompt).ids, len(pieces) + 1)
    assert tokens[-1] == END_ID and lead > 25
    return tokenizer, tokens[:-1]


@pytest.mark.parametrize("folder", SMOKE, ids=lambda folder: folder.name)
@pytest.mark.parametrize("step_id", ["completion", "chat"])
def test_a_smoke_scenario_expects_the_greedy_text(folder, step_id, tmp_path):
    document = load_scenario(folder).document
    body = next(step.payload for step in document.steps if step.id == step_id)
    tiny.generate("llama", tmp_path)
    tokenizer = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    prompt = tokenizer.encode(body.get("prompt") or f"user: {body['messages'][0]['content']}\nassistant:").ids

    tokens, lead = Llama(tmp_path).greedy(prompt, body["max_tokens"])

    wanted = f"{step_id}.content == '{tokenizer.decode(tokens)}'"
    assert any(check.source.startswith(wanted) for check in document.success.when)
    assert lead > 0.08, "16-bit rounding could change the text"
    assert Llama(tmp_path, rotate=False).greedy(prompt, body["max_tokens"])[0] != tokens


def test_each_engine_has_a_smoke_scenario():
    assert len(SMOKE) == 3


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.text(
        st.characters(max_codepoint=0x1FFFF, codec="utf-8", exclude_characters="<["), min_size=1, max_size=30
    )
)
def test_a_model_says_any_text_and_then_ends(tmp_path_factory, text):
    tokenizer, tokens = said(tmp_path_factory.mktemp("model"), parse_says(text))
    assert tokenizer.decode(tokens) == text


def test_tags_are_tokens_of_their_own_name_even_if_the_prompt_has_them(tmp_path):
    text = '<tool_call>\n{"a": "a a", "b": {"a": 1}}\n</tool_call>'
    tokenizer, tokens = said(tmp_path, parse_says(text), "Answer within <tool_call></tool_call>:")
    assert tokenizer.decode(tokens) == text
    assert [tokens[0], tokens[-1]] == [tokenizer.token_to_id(tag) for tag in ("<tool_call>", "</tool_call>")]


def test_a_list_gives_the_tokens_and_may_hold_raw_bytes(tmp_path):
    tokenizer, tokens = said(tmp_path, parse_says(["ab", "<0xC3>", "<0xA9>", "ab", "<0x80>"]))
    assert tokenizer.decode(tokens) == "ab\u00e9ab\ufffd"


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        ("", "None may be empty"),
        (["a", ""], "None may be empty"),
        (3, "must be a text"),
        ("a " * 1001, "Shorten it"),
        ("<think>a<think>", "twice"),
        ("a</s>", "the tokenizer's own"),
        ("\U000f0001", "private-use"),
    ],
)
def test_what_cannot_be_said_is_refused(value, complaint):
    with pytest.raises(ValueError, match=complaint):
        parse_says(value)


def test_the_feature_scenarios_expect_the_greedy_texts(tmp_path):
    tiny.generate("llama", tmp_path)
    tokenizer = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    texts = [file.read_text() for file in REPOSITORY.glob("scenarios/[234]*/scenario.toml")]
    prompts = {
        "Tell me why the fish will come over the river at night": 12,
        "Tell me why the man will come over the moon at night. " * 15: 8,
    }
    answers = [Llama(tmp_path).greedy(tokenizer.encode(text).ids, count) for text, count in prompts.items()]

    expected = {text for file in texts for text in re.findall(r"(?:content|text|trim) == '(.*?)'", file)}

    assert expected == {tokenizer.decode(tokens) for tokens, _ in answers}
    assert min(lead for _, lead in answers) > 0.08, "16-bit rounding could change the text"
