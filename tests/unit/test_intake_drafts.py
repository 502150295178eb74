"""Drafts: valid whatever the report says, and with the report's text as data only."""

import ast
import json
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.errors import UsageError
from harness.intake.drafting.draft import save_draft
from tests.support import REPOSITORY
from tests.support.drafts import CRASH, REQUEST, SERVER, draft, gaps, scenario, steps

SAMPLES = {path.name: path.read_text() for path in (REPOSITORY / "tests/data/reports").iterdir()}


@pytest.mark.parametrize(
    ("name", "target", "model", "devices", "ids", "function"),
    [
        ("markdown.md", "vllm==0.9.1", "Qwen/Qwen2.5-7B-Instruct", "2 CUDA", "server chat", "gather_scores"),
        ("compose.md", "vllm==0.8.5", "Qwen/Qwen3-Embedding-0.6B", "1 CUDA", "server embedding", None),
        ("script.txt", "vllm==0.7.2", "HuggingFaceTB/SmolLM2-135M-Instruct", "1 CUDA", "script", "draw"),
        (
            "copied-page.txt",
            "sglang==0.4.6.post2",
            "mistralai/Mistral-7B-Instruct-v0.3",
            "4 CUDA",
            "server generate",
            "longest_stop",
        ),
        (
            "docker-ascend.md",
            "vllm==0.9.2 vllm-ascend==0.9.2rc1",
            "Qwen/Qwen3-30B-A3B",
            "2 Ascend",
            "server completion",
            "place_experts",
        ),
        (
            "kubernetes.md",
            "sglang==0.4.6.post2",
            "meta-llama/Llama-3.1-8B-Instruct",
            "5 CUDA",
            "reported_needs prefill decode",
            None,
        ),
    ],
)
def test_a_sample_gives_its_scenario(name, target, model, devices, ids, function):
    made = scenario(SAMPLES[name])
    assert str(made.document.versions.reported) == target
    assert made.variants["reported"].model == model
    assert str(made.variants["reported"].hardware).startswith(devices)
    assert made.variants["emulated"].hardware.emulated
    assert " ".join(made.step_ids).startswith(ids)
    assert made.document.symptom.function == function
    assert not any(secret in made.text for secret in ("hf_abc", "s3cr3t", "0123456789abc", "REDACTED"))


def test_the_emulated_variant_keeps_the_reporters_flags_model_and_card():
    text = f"{SERVER} -tp 8 --max-model-len=9000 --enable-lora -q awq --kv-cache-dtype fp8 --host 10.0.0.1"
    reported, emulated = (steps(text, name)["server"].command for name in ("reported", "emulated"))
    kept = (
        "--max-model-len=9000",
        "--enable-lora",
        "-q awq",
        "--kv-cache-dtype fp8",
        "name meta-llama/Llama",
    )
    assert all(flag in reported and flag in emulated for flag in kept)
    assert "-tp 8" in reported and "-tp 2" in emulated and "10.0.0.1" not in reported
    variant = scenario(text.replace("A100", "H100")).variants["emulated"]
    assert (variant.model, variant.hardware.profile) == ("tiny:meta-llama/Llama-3.1-8B+awq", "h100")


def test_a_size_that_the_error_names_is_not_capped():
    text = f"{SERVER} --max-num-seqs 300"
    named = text + CRASH.replace("'lost_weight'", "max_num_seqs exceeds the slots")
    assert "--max-num-seqs 16" in steps(text + CRASH, "emulated")["server"].command
    assert "--max-num-seqs 300" in steps(named, "emulated")["server"].command


def test_the_plugin_brings_the_vllm_that_it_is_paired_with():
    assert "vllm==0.8.5.post1" in str(draft("vllm-ascend 0.8.5rc1 on a 910B\nvllm serve a/b").target)


@pytest.mark.parametrize(
    ("server", "feature"),
    [
        (SERVER, "-O3"),
        (
            "sglang 0.4.6\npython -m sglang.launch_server --model meta-llama/Llama-3.1-8B",
            "--enable-torch-compile",
        ),
    ],
)
def test_the_emulated_variant_keeps_graphs_compilation_and_bfloat16(server, feature):
    made = steps(f"{server} --dtype bfloat16 {feature}{REQUEST}{CRASH}", "emulated")
    command = made["server"].command
    assert "--dtype bfloat16" in command and feature in command
    assert "--enforce-eager" not in command and "--disable" not in command
    assert list(made) == list(steps(server + REQUEST + CRASH, "emulated")), "They leave nothing unfinished."


def test_a_benchmark_does_not_wait_for_other_machines():
    text = "python -m sglang.bench_one_batch --model a/b --tp 16 --nnodes 2 --node-rank $R"
    assert steps(text)["benchmark"].command.strip().endswith("--model /m --tp 16")
    assert "several machines" in gaps(text)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("$((NODES*8))", "16"),
        ('"$(( (${NODES} + 1) * $NODES / 4 ))"', "1"),
        ("$((NODES * GPUS))", None),
        ("$((1/0))", None),
    ],
)
def test_arithmetic_is_worked_out_if_its_variables_are_known(expression, value):
    command = steps(f"NODES=2\n{SERVER} --seed {expression} --enable-lora")["server"].command
    expected = value or '"${ARITHMETIC_RESULT}"'
    assert f"--seed {expected}" in command and "--enable-lora" in command


@pytest.mark.parametrize(
    ("flags", "variant", "later"),
    [
        ("--dp 8 --enable-dp-attention", "reported", "--attn-dp-size 8"),
        ("--dp 8 --enable-dp-attention", "emulated", "--attn-dp-size 2"),
        ("--dp-size 2 --enable-dp-attention", "emulated", "--attn-dp-size 2"),
        ("--dp 8", "reported", "--dp 8"),
    ],
)
def test_attention_replicas_are_spelled_for_a_later_sglang(flags, variant, later):
    command = steps(f"sglang 0.4.6\npython -m sglang.launch_server --model a/b {flags}", variant)[
        "server"
    ].command
    assert later in command and "--enable-dp-attention" not in command


def test_a_whole_report_can_pass_in_both_variants():
    assert [gaps(SERVER + REQUEST + CRASH, name) for name in ("reported", "emulated")] == ["", ""]


@pytest.mark.parametrize(
    ("text", "variants"),
    [
        (SERVER + CRASH, ["reported", "emulated"]),
        (SERVER + REQUEST, ["reported", "emulated"]),
        (SERVER + "\npython proxy.py" + REQUEST + CRASH, ["reported", "emulated"]),
        (SERVER + "\nvllm serve a/b --seed 1" + REQUEST + CRASH, ["reported", "emulated"]),
        (SERVER.replace("0.9.1", "") + REQUEST + CRASH, ["reported", "emulated"]),
        ("vllm 0.9.1\npython examples/a.py" + CRASH, ["reported", "emulated"]),
        (SERVER + " --quantization aqlm" + REQUEST + CRASH, ["emulated"]),
        (SERVER.replace("meta-llama/Llama-3.1-8B", "a/b") + REQUEST + CRASH, ["emulated"]),
    ],
    ids=["request", "symptom", "proxy", "alternative", "version", "success", "quantised", "architecture"],
)
def test_a_gap_that_could_hide_the_bug_keeps_a_variant_from_passing(text, variants):
    assert [name for name in ("reported", "emulated") if gaps(text, name)] == variants


def test_files_and_variables_that_the_report_lacks_are_checked_first():
    text = f"{SERVER} --chat-template /home/u/t.jinja --seed $SEED --speculative-model a/b"
    made = steps(text)
    assert "SEED" not in steps(text, "emulated")["server"].command and "--seed" in gaps(text)
    assert made["reported_needs"].helper
    assert made["reported_needs"].command == 'ls -d t.jinja && : "${SEED:?is not set}"'
    assert '--chat-template t.jinja --seed "${SEED}"' in made["server"].command
    assert "--speculative-model /d" in made["server"].command


def test_a_script_of_the_engine_comes_from_its_source():
    text = "vllm 0.9.1\npython demo.py" + CRASH.replace("vllm/a.py", "vllm/examples/offline/demo.py")
    assert steps(text)["script"].command == "python /vllm/examples/offline/demo.py"


def test_a_router_and_a_benchmark_find_their_servers():
    text = """
        python -m sglang.launch_server --model a/b --port 1001
        python -m sglang.launch_server --model a/b --port 1002
        python -m sglang_router.launch_router --worker-urls http://10.0.0.1:1001 http://box:1002 --port 1003
        python -m sglang.bench_serving --port 1003
    """
    made = steps(text)
    assert "http://127.0.0.1:8000 http://127.0.0.1:8001 --port 8002" in made["router"].command
    assert "--port 8002" in made["benchmark"].command
    assert [made[name].devices for name in ("server_1", "server_2", "router")] == [[0], [1], []]


def test_a_script_changes_only_around_the_engines_calls():
    code = draft(SAMPLES["script.txt"]).files["script.py"]
    assert 'variant.engine(LLM)(NAME, max_model_len=8192, quantization="fp8")  # größer' in code
    assert ast.unparse(ast.parse(code).body[-2].iter).startswith("variant.answer(llm.generate(")
    given = json.loads(steps(SAMPLES["script.txt"], "emulated")["script"].env["VARIANT"])
    assert (given["model"], given["drop"]) == ("/m", [])
    assert "enforce_eager" not in given["set"]


def test_nothing_is_overwritten(tmp_path):
    first = save_draft(draft(SERVER), tmp_path)
    (first / "scenario.toml").write_text("mine")
    assert save_draft(draft(SERVER), tmp_path) != first
    with pytest.raises(UsageError, match="a scenario already"):
        save_draft(draft(SERVER), first)
    assert (first / "scenario.toml").read_text() == "mine"


AWKWARD = [
    "{{",
    "}}",
    "{",
    "{{ 7*7 }}",
    "{%",
    '"',
    '"""',
    "'",
    "\\",
    " --",
    " ",
    "$(x)",
    "$Y",
    "#",
    "é",
    "\t",
]
TEXT = st.lists(st.sampled_from(AWKWARD), max_size=8).map("".join)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=60)
@given(TEXT, JSON)
def test_a_reports_words_arrive_unchanged(word, value):
    body = {"model": "meta-llama/Llama-3.1-8B", "prompt": value}
    text = f"{SERVER} --chat-template-x {shlex.quote(f'a{word}z')} --dtype x\n{json.dumps(body)}"
    made = steps(text)
    assert shlex.split(made["server"].command)[4] == f"a{word}z"
    assert json.loads(made["completion"].payload or draft(text).files["completion.json"]) == body


LINES = sorted({line for text in SAMPLES.values() for line in text.split("\n")})
PIECES = [
    *AWKWARD,
    "\n",
    "\0",
    "\ue002x\ue003",
    "\\ue002",
    "\\ud800",
    "0",
    "-1",
    "9" * 30,
    "²",
    "../",
    "=",
    "<x>",
]
EDITS = st.tuples(st.floats(0, 1), st.integers(0, 12), st.sampled_from(PIECES) | st.sampled_from(LINES))


@settings(max_examples=80)
@given(st.sampled_from(sorted(SAMPLES)), st.lists(EDITS, max_size=25))
def test_a_draft_is_valid_whatever_the_report_says(name, edits):
    text = SAMPLES[name]
    for place, length, piece in edits:
        start = int(place * len(text))
        text = text[:start] + piece + text[start + length :]
    assert list(scenario(f"A title\n{text}").variants) == ["reported", "emulated"]


@pytest.mark.parametrize(
    "text", ["Hello.", "{}", "```", "vllm", "python x.py", "sglang serve a/b --tp 99999"]
)
def test_a_report_with_next_to_nothing_still_gives_a_draft_that_cannot_pass(text):
    assert gaps(text)


PARTS = [
    *("\nvllm serve", "\nvllm bench serve", "\npython x.py", "\npython -m sglang_router.launch_router"),
    *("--model", "--port", "-tp", "--tokenizer", "--served-model-name", "--disaggregation-mode", "decode"),
    *("0", "2", "70000", "a/b", "/a/b", "'{{'", '"$X{"', "''", "http://a:2/", "CUDA_VISIBLE_DEVICES=0,1"),
    *("\nLLM('a', dtype='1x', tp_size=True)\n", f"\nLLM(model='\\ud800', seed=0x{'f' * 4000})\n"),
    *('{"prompt": 1e999, "model": [1]}', "\nValueError: {{ a }} \"b' \\ and so on\n"),
]


@settings(max_examples=80)
@given(st.lists(st.sampled_from(PARTS), min_size=3, max_size=20))
def test_a_draft_is_valid_whatever_its_commands_are(parts):
    assert scenario(f"A title\n{' '.join(parts)}").document.title == "A title"


@pytest.mark.parametrize("variant", ["reported", "emulated"])
@pytest.mark.parametrize(
    ("version", "folder", "value"), [("0.7.3", "v1", "1"), ("0.7.3", "engine", None), ("0.9.1", "v1", None)]
)
def test_a_traceback_of_the_v1_engine_turns_it_on_where_it_is_not_the_default(
    variant, version, folder, value
):
    text = SERVER.replace("0.9.1", version) + CRASH.replace("vllm/a.py", f"vllm/{folder}/a.py")
    assert steps(text, variant)["server"].env.get("VLLM_USE_V1") == value
