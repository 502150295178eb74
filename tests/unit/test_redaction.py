"""Masking tokens and credentials."""

import pytest

from harness.redaction import Redactor


@pytest.mark.parametrize(
    ("variables", "secret"),
    [
        ({"HF_TOKEN": "hf_abcdefgh\n"}, "hf_abcdefgh"),
        ({"UV_INDEX_MINE_PASSWORD": "p@ss/word"}, "p%40ss%2Fword"),
        ({"PIP_INDEX_URL": "https://me:p%40ss%2Fword@a.example/"}, "p@ss/word"),
        ({"PIP_INDEX_URL": "https://me:p@ssword@a.example/"}, "p@ssword"),
        ({"PIP_EXTRA_INDEX_URL": "https://a.example https://0123456789abcdef@b.example"}, "0123456789abcdef"),
        ({"https_proxy": "http://me:密码密码@proxy.example"}, "密码密码"),
    ],
)
def test_a_secret_is_masked_in_every_spelling_and_offsets_stay(variables, secret):
    masked = Redactor.for_user(environ=variables).text(f"sent {secret}.")
    assert masked == f"sent {'*' * len(secret.encode())}."


def test_credentials_in_any_url_are_masked_known_or_not():
    text = "see https://me:p@ss@a.example/x@y and http://b.example, me@c.example"
    assert Redactor().text(text) == "see https://*******@a.example/x@y and http://b.example, me@c.example"


def test_short_passwords_and_user_names_leave_ordinary_text_alone():
    variables = {"PIP_INDEX_URL": "https://me:on@a.example", "DOCKER_HOST": "ssh://ascend@b.example"}
    assert Redactor.for_user(environ=variables).text("vllm-ascend on 2 devices") == "vllm-ascend on 2 devices"


def test_json_data_is_masked_throughout():
    redactor = Redactor.for_user(["https://me:hunter22@a.example"], {})
    assert redactor.value({"hunter22": [1, None, {"a": "xhunter22"}]}) == {
        "********": [1, None, {"a": "x********"}]
    }
