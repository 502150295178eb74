"""A broken scenario gets one message with the file, the key and the nearest valid value."""

import codecs

import pytest

from harness.errors import UsageError
from harness.loading import load_scenario
from tests.support.evidence import load_text
from tests.support.scenarios import SYMPTOM, chat, scenario_text, serve, step, success, table

GOOD = scenario_text(
    table("versions", reported="vllm==0.4.1", affected=["vllm<0.4.2"]),
    table("environment", python="3.11", add=["ray"], as_of="2024-04-24"),
    table("variants.small", hardware={"kind": "cuda", "count": 2}, model="tiny:llama", vars={"flags": "-x"}),
    serve("{{ flags }}"),
    chat(),
    SYMPTOM,
    success("chat.status == 200"),
)
SERVER, CHAT = 'id = "server"', 'id = "chat"'


@pytest.mark.parametrize(
    ("old", "new", "key", "hint"),
    [
        ("format = 1", "format = 2\nnovel = 1", "format", "reads format 1, not 2"),
        ("format = 1", 'format = "1"', "format", "must be a whole number"),
        ("format = 1", "", "format", "required"),
        ("exec python", "exec\u00a0python", "steps[0].serve", "holds a non-breaking space"),
        ('"-x"', '"-x \u201cy\u201d"', "variants.small.vars.flags", "holds a typographic quote"),
        ("'Engine'", "\u2018Engine\u2019", "symptom.message", "or write \\u2018 if it is meant"),
        ("title", "titel", "titel", "Did you mean 'title'?"),
        ("[[steps]]", "[[step]]", "step", "Did you mean 'steps'?"),
        ("affected", "afected", "versions.afected", "Did you mean 'affected'?"),
        ('["vllm<0.4.2"]', '"vllm<0.4.2"', "versions.affected", "must be a list"),
        ("vllm<0.4.2", "vlm<0.4.2", "versions.affected", "Did you mean 'vllm'?"),
        ("vllm<0.4.2", "<0.4.2", "versions.affected[0]", "not a range"),
        ("vllm==0.4.1", "vllm>=0.4.1", "versions.reported", "name==version"),
        ('"3.11"', "3.10", "environment.python", "text in quotes"),
        ('"ray"', '"ray @ https://example.org/ray.whl"', "environment.add[0]", "by URL"),
        ("2024-04-24", "24/04/2024", "environment.as_of", "YYYY-MM-DD"),
        ('"cuda"', '"cdua"', "variants.small.hardware.kind", "Did you mean 'cuda'?"),
        ('"count"', '"cont"', "variants.small.hardware.cont", "Did you mean 'count'?"),
        ('"count" = 2', '"count" = "2"', "variants.small.hardware.count", "a whole number"),
        ('"cuda"', '"cpu", emulated = true', "variants.small.hardware", "a CPU is not emulated"),
        ('"cuda"', '"cuda", profile = "h100"', "variants.small.hardware", "only an emulated device has"),
        ('"cuda"', '"cuda", emulated = true, profile = "H100"', "variants.small.hardware", "h100"),
        ('"cuda"', '"ascend", emulated = true, profile = "h100"', "variants.small.hardware", 'kind "cuda"'),
        ("tiny:llama", "tiny:lama", "variants.small.model", "Did you mean 'llama'?"),
        ("tiny:llama", "https://example.org/m", "variants.small.model", "not a Hub id"),
        ('"flags" =', '"port" = 1, "flags" =', "variants.small.vars.port", "have this name already"),
        ("serve =", "server =", "steps[0]", "Did you mean 'serve'?"),
        (SERVER, f'{SERVER}\nrun = "x"', "steps[0]", "Make them two steps"),
        (SERVER, 'id = "my-server"', "steps[0].id", "cannot be used in expressions"),
        (SERVER, CHAT, "steps[1].id", "an earlier step"),
        ("{{ flags }}", "{{ flag }}", "steps[0].serve", "Did you mean 'flags'?"),
        (SERVER, f'{SERVER}\nif = "flag"', "steps[0].if", "Did you mean 'flags'?"),
        (SERVER, f"{SERVER}\ndevices = [2]", "steps[0].devices", "from 0 to 1"),
        (SERVER, f"{SERVER}\nport = 70000", "steps[0].port", "from 1 to 65535"),
        (SERVER, f"{SERVER}\ntimeout = 0", "steps[0].timeout", "more than 0"),
        (SERVER, f'{SERVER}\ntimeout = "30s"', "steps[0].timeout", "must be a number"),
        (SERVER, f"{SERVER}\nready = true", "steps[0].ready", "must be a path"),
        (SERVER, f'{SERVER}\nif = "false"', "steps[1].request", "no server is running"),
        ('"/v1', '"http://localhost/v1', "steps[1].request", "leave out host and port"),
        (CHAT, f'{CHAT}\nto = "sever"', "steps[1].to", "Did you mean 'server'?"),
        (CHAT, f"{CHAT}\nconcurrency = 2", "steps[1]", "without `count`"),
        (CHAT, f'{CHAT}\nbody = "b.json"', "steps[1]", "both `json` and `body`"),
        ('json = { "model" = "m" }', 'body = "b.json"', "steps[1].body", "there is no file 'b.json'"),
        (CHAT, f'{CHAT}\nheaders = {{ a = "x\\ny" }}', "steps[1].headers.a", "not a valid HTTP header"),
        ("exception =", "exeption =", "symptom.exeption", "Did you mean 'exception'?"),
        ("[symptom]", '[symptom]\nlog = "("', "symptom.log", "not a regular expression"),
        ("[symptom]", '[symptom]\nlog = "failed|"', "symptom.log", "matches an empty log"),
        ('["chat.status == 200"]', "[]", "success.when", "must not be empty"),
        ("chat.status", "caht.status", "success.when[0]", "Did you mean 'chat'?"),
        ("chat.status", "chat.staus", "success.when[0]", "Did you mean 'status'?"),
        ("chat.status == 200", "{{ chat.done }}", "success.when[0]", "Leave out the {{ }}"),
        (CHAT, f"{CHAT}\ncount = 2", "success.when[0]", "responses"),
    ],
)
def test_the_message_names_file_key_and_next_step(tmp_path, old, new, key, hint):
    assert old in GOOD
    with pytest.raises(UsageError) as caught:
        load_text(tmp_path, GOOD.replace(old, new))
    assert str(caught.value).startswith(f"{tmp_path / 'scenario.toml'}: {key}: ")
    assert hint in str(caught.value)


def checking(tmp_path, condition):
    steps = serve(), chat(), chat(id="load", count=2), step(id="script", run="true")
    variant = table("variants.small", vars={"least": {"rate": 1}})
    return load_text(tmp_path, scenario_text(variant, *steps, success(condition)))


@pytest.mark.parametrize(
    ("condition", "hint"),
    [
        ("load.latency.p75 < 1", "unknown field 'p75'"),
        ("load.responses[-1].contnet", "did you mean 'content'"),
        ("load.responses.content", "a list has no field 'content'"),
        ("load.responses[1:] | map(attribute='faild') | list == []", "did you mean 'failed'"),
        ("load.responses | selectattr('done') | rejectattr('stauts', 'eq', 200)", "did you mean 'status'"),
        ("load.responses | map(attribute='tool_calls.0.function') | list", "unknown field 'function'"),
        ("(load.responses | map(attribute='tool_calls') | first)[0].nmae", "did you mean 'name'"),
        ("'a'.startswith((chat.samples | max(attribute='value'))['lables'].a)", "did you mean 'labels'"),
        ("chat.text.choices is undefined", "unknown field 'choices'"),
        ("ports.sever", "did you mean 'server'"),
        ("vars.lest", "did you mean 'least'"),
        ("script.json.rate > 1", "no 'json' without `result`"),
    ],
)
def test_an_unknown_field_is_found_at_any_depth(tmp_path, condition, hint):
    with pytest.raises(UsageError, match=rf"success.when\[0\]: .*{hint}"):
        checking(tmp_path, condition)


@pytest.mark.parametrize(
    "condition",
    [
        "chat.json.a.b[0].c and chat.events[0].a and chat.metrics.a and chat.samples[0].labels.a",
        "load.responses | map(attribute='json.a.0.b') | selectattr('c') | sum(attribute='d')",
        "chat.content[0].upper() and chat.text[:2].strip() and load.latency['p' ~ 50] > vars.least.rate",
        "(chat.tool_calls | map(attribute='name', default={'a': 1}) | first).a",
        "load.latency | items | selectattr('1', 'gt', 0) | map('first') | list",
    ],
)
def test_what_the_engine_sends_may_have_any_field(tmp_path, condition):
    assert checking(tmp_path, condition)


def test_a_check_cannot_read_a_var_that_one_variant_lacks(tmp_path):
    def with_check(condition):
        variants = table("variants.large", vars={"least": 9}), table("variants.small")
        bench = step(id="bench", run="true", result="out")
        return load_text(tmp_path, scenario_text(*variants, bench, success(condition)))

    with pytest.raises(UsageError, match=r"success.when\[0\]: the variant 'small' has no 'least'"):
        with_check("bench.json.rate > least")
    assert with_check("bench.json.rate > least | default(1)")
    assert with_check("least is undefined or bench.json.rate > least")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"title = \n", "not valid TOML.*line 1"),
        ("title = \u201cA\u201d".encode(), "typographic quotes"),
        ('title = "中文"'.encode("gbk"), "Save the file as UTF-8"),
        (b"```toml\nformat = 1\n```", "Remove the ``` lines"),
        (b"x = " + b"[" * 5000, "nested too deeply"),
        (b"#" * 1_000_001, "over 1 MB"),
    ],
    ids=["syntax", "quotes", "encoding", "fence", "nesting", "size"],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, data, message):
    (tmp_path / "scenario.toml").write_bytes(data)
    with pytest.raises(UsageError, match=message):
        load_scenario(tmp_path)


@pytest.mark.parametrize(
    "data",
    [
        codecs.BOM_UTF8 + GOOD.encode(),
        GOOD.encode("utf-16"),
        *(GOOD.replace("\n", end).encode() for end in ("\r\n", "\r")),
    ],
    ids=["byte order mark", "UTF-16", "CRLF", "CR"],
)
def test_a_file_means_the_same_however_an_editor_saved_it(tmp_path, data):
    expected = load_text(tmp_path, GOOD)
    (tmp_path / "scenario.toml").write_bytes(data)
    assert load_scenario(tmp_path) == expected
