"""However a report shows its command and its error, the draft has them."""

import ast
import json
import re

import pytest

from harness.tracebacks.scanner import find_tracebacks
from tests.support.drafts import CRASH, REQUEST, SERVER, draft, gaps, scenario, steps

CALL = "LLM(model='facebook/opt-125m', tensor_parallel_size=2)"
ASK = "llm.generate(['Hi'])"


@pytest.mark.parametrize(
    "code",
    [
        f"llm = {CALL}\n{ASK}",
        f"def go():\n    llm = {CALL}\n    {ASK}",
        f"class A:\n    def __init__(self, x):\n        self.llm = {CALL}\n"
        f"    def ask(self):\n        self.{ASK}",
        f">>> llm = {CALL}\nINFO loading\n>>> {ASK}",
        f"In [1]: llm = {CALL}\n\nIn [2]: {ASK}\nOut[2]: []",
        f"import mylib\nllm = {CALL}\n{ASK}",
        f"llm = sgl.Engine(model_path='facebook/opt-125m', tp_size=2)\n{ASK}",
    ],
)
def test_a_part_of_a_script_becomes_a_whole_one(code):
    made = draft(f"A title\nvllm 0.9.1, sglang 0.4.6\n```\n{code}\n```")
    script = made.files["script.py"]
    ast.parse(script)
    assert re.search(r"^(from vllm import .*LLM|import sglang as sgl)", script, re.MULTILINE)
    assert "variant.engine(" in script and "generate(['Hi'])" in script and "mylib" not in script
    assert "def go" not in script or "\n    go()" in script
    assert (made.model, made.device_count) == ("facebook/opt-125m", 2)


@pytest.mark.parametrize(
    "text",
    [
        "M=a/b\nexport TP=2\ncd /work && vllm serve $M -tp $TP",
        'It starts with "vllm serve a/b -tp 2") as ever.\nThe log says "no".',
        "This works:\n```\nvllm serve c/d\n```\nThis does not work:\n```\nvllm serve a/b -tp 2\n```",
        "services:\n  x:\n    image: mine\n   entrypoint: python3 -m sglang.launch_server\n"
        "    command: --model-path a/b --tp 2",
        "python -m sglang.launch_server --model a/b --dist-init-addr [FIRST NODE HERE] --tp 2",
    ],
)
def test_the_command_that_fails_is_the_one_that_runs(text):
    made = draft(f"A title\n{text}")
    assert (made.model, made.device_count) == ("a/b", 2)
    assert made.engine == ("sglang" if "sglang" in text else "vllm")
    assert "NODE" not in steps(f"A title\n{text}")["server"].command


def test_sglang_is_the_engine_though_it_fails_within_vllm():
    assert draft(f"A title\npython -m sglang.launch_server --model a/b{CRASH}").engine == "sglang"


def test_a_size_with_no_value_is_demanded_by_the_reported_variant_alone():
    text = f"{SERVER} --tensor-parallel-size $TP{REQUEST}{CRASH}"
    assert "TP" in steps(text)["reported_needs"].command
    emulated = steps(text, "emulated")
    assert "--tensor-parallel-size 2" in emulated["server"].command
    assert not any("TP" in getattr(step, "command", "") for step in emulated.values())


def test_a_version_within_an_images_tag():
    assert str(draft("A title\ndocker run corp/x_vllm_0.9.1_y vllm serve a/b").target) == "vllm==0.9.1"


def test_a_logs_first_line_is_no_title():
    assert "INFO" not in draft(f"INFO 01-02 03:04:05 [a.py:1] Starting up{CRASH}").title


LAST = "ValueError: the table has no such row"
WHOLE = f"""\
Traceback (most recent call last):
  File "/env/vllm/engine.py", line 3, in step
    return pick(name)
  File "/env/vllm/table.py", line 7, in pick
    check(name)
{LAST}"""
IPYTHON = f"""\
{"-" * 75}
ValueError                                Traceback (most recent call last)
Cell In[2], line 1
----> 1 llm.step()

File /env/vllm/table.py:7, in Table.pick(self, name)
      6     name = name.strip()
----> 7     check(name)

{LAST}"""


@pytest.mark.parametrize(
    "pasted",
    [
        WHOLE.replace("\n", "^M\n"),
        WHOLE.replace("\n", " "),
        WHOLE.replace("\n", "\\n"),
        IPYTHON,
        WHOLE.partition("\n")[2],
        WHOLE.partition("\n")[2].removesuffix(LAST),
    ],
)
def test_a_damaged_traceback_gives_a_symptom_that_holds_for_the_whole_one(pasted):
    symptom = scenario(f"{SERVER}\n```\n{pasted}\n```").document.symptom
    assert symptom.function == "pick"
    assert find_tracebacks(WHOLE)[0].matches(symptom.exception, symptom.message, symptom.function)
    assert symptom.log is None or symptom.log.search(WHOLE)
    assert symptom.message or not symptom.log.search(WHOLE.replace("check(name)", "other(name)"))


def test_a_bare_assert_is_told_from_the_others_of_its_function():
    pasted = WHOLE.replace("check(name)", "assert name in rows").replace(LAST, "AssertionError")
    symptom = scenario(f"{SERVER}\n{pasted}").document.symptom
    assert (symptom.exception, symptom.function) == ("AssertionError", "pick")
    assert symptom.log.search(pasted) and not symptom.log.search(pasted.replace("name in", "key in"))


@pytest.mark.parametrize(
    ("told", "checks", "log"),
    [
        (
            'I get HTTP 400: {"object": "error", "message": "The grammar has no start rule"}',
            ["completion.status == 400", "'The grammar has no start rule' in completion.text"],
            None,
        ),
        ("The request hangs for ever.", ["completion.timed_out"], None),
        ("Then the server crashes.", ["not server.alive"], "x"),
        ("The log ends in\nFatal Python error: Aborted", ["not server.alive"], "Fatal Python error: Aborted"),
        (
            "I get this warning each time:\nWARNING 01-02 03:04:05 [a.py:1] The slow path is being taken",
            [],
            "The slow path is being taken",
        ),
    ],
)
def test_a_report_with_no_traceback_has_the_symptom_that_it_describes(told, checks, log):
    text = f"{SERVER}{REQUEST}\n{told}"
    symptom = scenario(text).document.symptom
    assert all(check in " ".join(item.source for item in symptom.when) for check in checks)
    assert symptom.log.search(log) if log else symptom.log is None
    assert gaps(text) == ""


@pytest.mark.parametrize("told", ["It does not hang, but the text is poor.", "It takes 500 ms."])
def test_prose_that_describes_no_failure_gives_no_symptom(told):
    assert "symptom" in draft(f"{SERVER}{REQUEST}\n{told}").missing


BY_THE_WAY = "ERROR 01-02 03:04:05 [a.py:1] This card cannot use the fast kernel"
WARNED = "WARNING 01-02 03:04:05 [a.py:1] Going on after ImportError: the fast kernel is not installed"
CLIENT = (
    'Traceback (most recent call last):\n  File "c.py", line 9, in <module>\n    ask()\n'
    '  File "c.py", line 3, in ask\n    parse()\nValueError: the answer has no choices in it'
)


def symptom_of(title, told):
    return draft(f"[Bug]: {title}\n{SERVER}{REQUEST}\n{told}").layout.symptom


@pytest.mark.parametrize(
    ("title", "told", "check"),
    [
        ("It hangs", f"{BY_THE_WAY}\nINFO: Application startup complete.", "completion.timed_out"),
        ("It hangs", WARNED, "completion.timed_out"),
        ("It hangs at startup", "INFO 01-02 03:04:05 [a.py:1] Joining the other ranks", "not server.ready"),
        ("Wrong status", "It should return 400. It gives 500 Internal Server Error.", "status == 500"),
        ("HTTP 400", '{"message": "list index out of range", "code": 400}', "'list index out of range' in"),
        ("HTTP 500", '{"message": "ValueError: the schema has no root", "code": 500}', "has no root' in"),
        ("A stream", 'data: {"error": {"message": "the parser is lost", "code": 400}}', "completion.failed"),
        ("A client", f"{CLIENT}\nThe server answers with 500.", "completion.status == 500"),
        ("The server dies silently", "", "'Traceback' not in server.log"),
    ],
)
def test_the_symptom_is_what_the_report_is_about(title, told, check):
    assert check in " ".join(symptom_of(title, told)["when"])


@pytest.mark.parametrize(
    ("title", "told"),
    [
        ("The output is garbage", BY_THE_WAY),
        ("The output is garbage", WARNED),
        (
            "Odd text",
            "There are no errors or warnings.\nWARNING 01-02 03:04:05 [a.py:1] The slow path is taken",
        ),
        ("Odd text", "The server never crashed. It does not stall or hang, even with 500 input words."),
        ("It fails at startup", "[2025-01-02 03:04:05] Received sigquit from a child process."),
        ("It is accepted", "I expect HTTP 400, but there is an answer."),
    ],
)
def test_what_an_engine_without_the_bug_shows_too_is_no_symptom(title, told):
    assert symptom_of(title, told) == {}


def test_the_servers_traceback_goes_before_its_clients():
    assert symptom_of("It fails", f"{CLIENT}\n\nThe server:{CRASH}")["function"] == "pick"


@pytest.mark.parametrize(
    "told",
    [
        f"export VLLM_A=1 VLLM_B=2\nunset VLLM_B\n```\nllm = {CALL}\n{ASK}\n```",
        f"```\nVLLM_A=1 python - <<EOF\nllm = {CALL}\n{ASK}\nEOF\n```",
        'Environment="VLLM_A=1"\nExecStart=/opt/bin/vllm serve facebook/opt-125m',
    ],
)
def test_variables_reach_what_is_started_after_them(told):
    env = next(iter(steps(f"A title\nvllm 0.9.1\n{told}").values())).env
    assert (env["VLLM_A"], env.get("VLLM_B")) == ("1", None)


def test_a_crash_at_start_up_needs_no_request():
    assert gaps(SERVER + CRASH.replace("pick", "load_model")) == ""
    assert "request" in gaps(SERVER + CRASH)


@pytest.mark.parametrize(
    ("told", "fields"),
    [
        (CRASH.replace("pick", "completion_stream_generator"), {"stream": True}),
        (CRASH.replace("pick", "gather_logprobs"), {"logprobs": 2}),
        (
            f"\nINFO params: SamplingParams(n=3, top_p=1.0, top_k=-1, seed=7, stop=[]){CRASH}",
            {"n": 3, "seed": 7},
        ),
    ],
)
def test_a_missing_request_is_guessed_from_the_servers_side(told, fields):
    body = json.loads(steps(SERVER + told)["completion_2"].payload)
    assert body.items() >= fields.items() and not {"top_p", "top_k"} & body.keys()
    assert "request" in gaps(SERVER + told)
    assert "completion_2" not in steps(SERVER + CRASH)


def test_a_request_keeps_its_shape_where_a_script_computes_a_part():
    part = "{'type': 'image_url', 'image_url': {'url': f'data:image/png;base64,{read()}'}}"
    call = f"client.chat.completions.create(messages=[{{'role': 'user', 'content': [{part}]}}])"
    text = f"{SERVER}\n```\n{call}\n```"
    (message,) = json.loads(steps(text)["chat"].payload)["messages"]
    assert message["content"][0]["image_url"]["url"].startswith("data:image/")
    assert "Part of the body" in gaps(text)


def test_a_variable_that_names_a_path_is_kept_or_is_a_gap():
    text = "VLLM_TORCH_PROFILER_DIR=/home/u/p VLLM_LOGGING_CONFIG_PATH=/etc/l.json vllm serve a/b"
    assert steps(text)["server"].env["VLLM_TORCH_PROFILER_DIR"] == "vllm_torch_profiler_dir"
    assert "VLLM_LOGGING_CONFIG_PATH" in gaps(text)


def test_what_a_benchmark_says_of_any_dead_server_is_no_symptom():
    text = f"{SERVER}\nvllm bench serve --port 8000{CRASH.replace('vllm/a.py', 'vllm/benchmarks/serve.py')}"
    assert [check.source for check in scenario(text).document.symptom.when] == ["server.alive"]
    unanswered = text.replace("KeyError: 'lost_weight'", "ValueError: Initial test run failed - Please look")
    assert "symptom" in draft(unanswered).missing


@pytest.mark.parametrize("told", [f"It hangs.{REQUEST}", "```\nAvg prompt: 1\nWorker died unexpectedly\n```"])
def test_a_script_that_never_starts_its_engine_does_not_show_a_later_hang_or_death(told):
    symptom = scenario(f"A title\nvllm 0.9.1\n```\nllm = {CALL}\n{ASK}\n```\n{told}").document.symptom
    assert symptom.when[0].source == "'variant: the engine started' in script.log"
    assert "symptom" in draft(f"A title\nvllm 0.9.1\npython examples/demo.py\n{told}").missing


def test_a_crash_with_no_words_is_no_symptom_for_a_script():
    text = f"A title\nvllm 0.9.1\n```\nllm = {CALL}\n{ASK}\n```\nThen the engine crashes.{REQUEST}"
    assert "symptom" in draft(text).missing
