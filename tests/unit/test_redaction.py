"""Masking tokens and credentials."""

import pytest

from harness.judge.attempt import judge
from harness.judge.evidence import load_evidence, save_evidence
from harness.redaction import Redactor
from tests.support.evidence import load_text, make_evidence, request, server, traceback_text
from tests.support.scenarios import chat_scenario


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


def test_json_data_is_masked_but_for_keys_and_the_paths_to_keep():
    redactor = Redactor.for_user(["https://me:secret@a.example"], {})
    data = {"secret": [1, None, {"id": "secret", "text": "a secret"}], "id": "secret"}
    masked = {"secret": [1, None, {"id": "secret", "text": "a ******"}], "id": "******"}
    assert redactor.value(data, keep=["secret.id"]) == masked


@pytest.mark.parametrize("password", ["server", "request", "status"])
def test_stored_evidence_keeps_its_verdict_when_a_password_is_one_of_our_words(tmp_path, password):
    scenario = load_text(tmp_path, chat_scenario())
    steps = {"server": server(), "chat": request(500, text=f"sent {password}")}
    evidence = make_evidence(scenario, steps, {"server": traceback_text()})
    save_evidence(evidence, tmp_path / "stored", Redactor((password.encode(),)))
    stored = load_evidence(tmp_path / "stored")
    assert stored.steps["chat"].responses[0].text == f"sent {'*' * len(password)}"
    assert judge(scenario, stored).verdict == "reproduced"
