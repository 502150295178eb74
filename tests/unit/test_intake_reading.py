"""However a report was saved, it reads the same, and without its secrets."""

import datetime
import json
import re

import pytest

from harness.errors import UsageError
from harness.intake.finding.findings import examine
from harness.intake.knowledge import load_knowledge
from harness.intake.reading import decode, parse_report, read_report
from tests.support import REPOSITORY

SAMPLES = sorted((REPOSITORY / "tests/data/reports").iterdir())


def curl_quotes(text):
    text = re.sub(r'"([^"\n]*)"', "\u201c\\1\u201d", text)
    return re.sub(r"'([^'\n]*)'", "\u2018\\1\u2019", text)


SAVED_AS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "non-breaking spaces": lambda text: text.replace(" ", "\u00a0").encode(),
    "trailing spaces": lambda text: text.replace("\n", "  \n").encode(),
    "typographic quotes": lambda text: curl_quotes(text).encode(),
    "long dashes": lambda text: re.sub(r" --(?=[a-z])", " \u2014", text).encode(),
}


@pytest.mark.parametrize("way", SAVED_AS)
@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_a_report_reads_the_same_however_it_was_saved(sample, way):
    text = sample.read_text()
    assert parse_report(decode(SAVED_AS[way](text), "report")) == parse_report(text)


@pytest.mark.parametrize(
    "rest", ["", "\nINFO 06-01 10:00:00 The server has started." * 99], ids=["short", "long"]
)
@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("启动 vllm 时报错", "gbk"),
        ("Größe für Köln", "cp1252"),
        ("起動時にエラーが発生します", "shift-jis"),
        ("エラー", "shift-jis"),
        ("\x1b[31mERROR\x1b[0m é\n" * 9, "utf-8"),
    ],
)
def test_an_encoding_is_recognised_by_a_few_words(text, encoding, rest):
    assert decode((text + rest).encode(encoding), "report") == text + rest


def test_a_character_cut_in_two_does_not_spoil_the_rest():
    assert decode("启动时报错 ".encode() + "错".encode()[:2], "report").startswith("启动时报错")


def test_typographic_quotes_within_a_prompt_are_kept():
    report = parse_report('{"prompt": "他说\u201c你好\u201d"}')
    assert examine(report, load_knowledge()).requests[0].body == {"prompt": "他说\u201c你好\u201d"}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b" \r\n", "is empty"),
        (b"%PDF-1.7", "is a PDF"),
        (bytes(range(8)) * 10, "is not text"),
        (b"x" * 10_000_001, "over 10 MB"),
        (b'{"title": "x"}', "has no body"),
        (b'[{"body": "x"}, {"body": "y"}]', "holds 2 issues"),
        (b'{"title": "x", "body": "one\\ntw', "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_report_is_refused_by_its_cause(tmp_path, data, cause):
    (tmp_path / "report").write_bytes(data)
    with pytest.raises(UsageError, match=cause):
        read_report(str(tmp_path / "report"))


@pytest.mark.parametrize(
    "around", ["{}", "[{}]", "```json\n{}\n```\n", "// saved\n{}", "$ gh issue view 5\n{}\n$"]
)
def test_the_json_of_gh_gives_title_address_day_and_comments(around):
    url = "https://github.com/some/engine/issues/5"
    issue = {"title": "[Bug]: It broke", "body": "a", "comments": [{"body": "b"}], "url": url}
    report = parse_report(around.format(json.dumps({**issue, "createdAt": "2025-03-04T05:06:07Z"})))
    assert (report.title, report.url, report.day) == ("It broke", url, datetime.date(2025, 3, 4))
    assert report.posts == ("[Bug]: It broke\n\na", "b")


@pytest.mark.parametrize(
    "line",
    [
        "use hf_SECRET0123456789abcdef here",
        "ghp_SECRET0123456789abcdefghij",
        "vllm serve m --api-key SECRET",
        "vllm serve m --api-key='a SECRET'",
        'args: ["--api-key", "SECRET"]',
        "- --hf-token\n- SECRET",
        "-H 'Authorization: Bearer SECRET'",
        "-H 'x-api-key: SECRET'",
        "export VLLM_API_KEY=SECRET",
        "os.environ['HF_TOKEN'] = 'SECRET'",
        "- name: HF_TOKEN\n  value: SECRET",
        'OpenAI(api_key="SECRET")',
        "{'api_key': ['SECRET']}",
        "https://me:SECRET@example.org/x",
        "https://example.org/x?token=SECRET",
        "--api-key SECRET-123\nrefused the key SECRET-123",
    ],
)
def test_a_secret_is_dropped(line):
    assert "SECRET" not in parse_report(line).text


@pytest.mark.parametrize(
    "line",
    [
        "--max-total-tokens 5 --tokenizer a/b",
        "eos_token='</s>' max_tokens=5",
        "hf_overrides=None, api_key=None",
    ],
)
def test_what_only_looks_like_a_secret_is_kept(line):
    assert parse_report(line).text == line
