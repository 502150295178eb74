"""Commands and requests, in the layouts that reports have."""

import json
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.intake.finding.findings import examine
from harness.intake.finding.shell import read_words
from harness.intake.knowledge import load_knowledge
from harness.intake.marks import shown
from harness.intake.reading import parse_report

PLAIN = "vllm serve org/name --tensor-parallel-size 2 --enforce-eager --port 9000"
MODULE = "python -m vllm.entrypoints.openai.api_server --model org/name"


def find(text):
    return examine(parse_report(text), load_knowledge())


def commands(text):
    return [shown(str(command)) for command in find(text).commands]


@pytest.mark.parametrize(
    "text",
    [
        f"(env) root@box:/work# {PLAIN}",
        f"nohup /opt/env/bin/{PLAIN} > log.txt 2>&1 &",
        f"cd /work && {PLAIN} 2>&1 | tee log",
        f"{PLAIN}  # the port is free",
        f"I ran `{PLAIN}` on Monday.",
        f"I ran {PLAIN} and then it hung.",
        f"I ran {PLAIN}. Then it hung.",
        f"执行{PLAIN}\uff0c然后报错",
        f"<pre><code>{PLAIN}</code></pre>",
        f"> ```\n> {PLAIN}\n> ```",
        f"```{PLAIN}```",
        f'bash -c "{PLAIN}"',
        f"{PLAIN}\nThen I added --dtype half, to no avail.",
        f"{PLAIN}\nINFO 01-02 03:04:05 started",
        f"{PLAIN}\n\n{PLAIN}",
        f"# {PLAIN}",
        f"# export A=1\n# {MODULE}\n#B=2 {MODULE}\n{PLAIN}",
        "INFO non-default args: {'model_tag': 'org/name', 'tensor_parallel_size': 2, 'enforce_eager': True, "
        "'port': 9000}",
        PLAIN.replace(" --", " \\\n   --"),
        PLAIN.replace(" --", " \\  \n\n--"),
        PLAIN.replace(" --", "\\\n--"),
        PLAIN.replace(" --", " \\ --"),
        PLAIN.replace(" --", "\n--"),
        PLAIN.replace(" --port", " \\\n  # --dtype half \\\n  --port"),
        PLAIN.replace("-parallel", "-par\nallel"),
        PLAIN.replace("size 2", "size\n2"),
        PLAIN.replace("port 9", "port\n9"),
        "N=2\nMORE='--enforce-eager --port 9000'\nvllm serve ${M:-org/name} --tensor-parallel-size $N $MORE",
        f"docker run --rm -it --gpus all --entrypoint vllm img {PLAIN.removeprefix('vllm ')}",
        f"sudo docker run -d -p 1:9000 vllm/vllm-openai:latest {PLAIN.removeprefix('vllm serve ')}",
        f"docker run img /bin/bash -c 'pip install x && {PLAIN}'",
        f"docker exec -it box {PLAIN}",
        f"  command: {json.dumps(PLAIN.split())}",
        f"  image: x\n  command: [sh, -c]\n  args: [{json.dumps(PLAIN)}]",
        f"  command: {PLAIN}\n  broken: [yaml",
    ],
)
def test_one_command_in_many_layouts(text):
    assert commands(text) == [PLAIN]


@pytest.mark.parametrize(
    "text",
    [
        "When vllm serve starts, it hangs.",
        "The output of `python collect_env.py`",
        "python3 -m sglang.check_env",
        "vllm serve --help",
        "docker run -it vllm/vllm-openai:v0.9.1 bash",
        'File "/usr/lib/python3.11/runpy.py", line 1, in run',
    ],
)
def test_a_mention_is_no_command(text):
    assert commands(text) == []


def test_only_variables_that_hold_on_another_machine_are_kept():
    text = f"export A_B=1 LD_PRELOAD=x.so NCCL_SOCKET_IFNAME=eth0\nUNEXPORTED=1\nC=2 MY_TOKEN=abc {MODULE}"
    assert commands(text) == [f"A_B=1 C=2 {MODULE}"]


def test_what_a_shell_would_run_within_a_command_becomes_a_blank():
    assert commands(f"{MODULE} --seed $(touch x); touch y") == [f'{MODULE} --seed "${{COMMAND_OUTPUT}}"']


def test_an_unclosed_quote_is_counted():
    assert find(MODULE + """ --speculative-config '{"method": """).unread_commands == 1


@pytest.mark.parametrize("flags", ["--served-model-name a b --seed 1", "--enable-x False --seed 1"])
def test_a_plain_word_between_flags_is_a_value(flags):
    assert commands(f"{MODULE} {flags}") == [f"{MODULE} {flags}"]


def test_flags_beyond_what_seemed_the_end_are_counted():
    assert find(f"{MODULE} together with --enforce-eager").unread_commands == 1


def test_json_that_lost_its_quotes_stays_json():
    assert commands(MODULE + ' --config {"level":3}') == [MODULE + """ --config '{"level":3}'"""]


def test_a_script_may_be_typed_at_pythons_prompt():
    assert find(">>> from vllm import LLM\n>>> LLM(model='a/b',\n...     seed=-1)").script.arguments == {
        "model": "a/b",
        "seed": -1,
    }


def test_a_comment_does_not_override_the_reporter():
    issue = {"body": f"vllm 0.9.1\n{PLAIN}", "comments": [{"body": f"vLLM Version: 0.8.5\n{MODULE}"}]}
    assert commands(json.dumps(issue)) == [PLAIN]
    assert find(json.dumps(issue)).builds["vllm"].said == "0.9.1"


def test_a_page_that_says_commented_of_the_reporter_is_one_post():
    found = find("Menu\n[Bug]: Slow since vllm 0.6.0 #3\nsomeone commented on May 1\nvLLM Version: 0.9.1")
    assert (found.report.title, found.builds["vllm"].said) == ("Slow since vllm 0.6.0", "0.9.1")


BODY = {"model": "m", "prompt": "Hi", "max_tokens": 3}


@pytest.mark.parametrize(
    "text",
    [
        f"curl localhost:8000/v1/completions -d '{json.dumps(BODY, indent=2)}'",
        f"curl -X POST --url 'https://gate.example/llm/v1/completions' \\\n --data-raw '{json.dumps(BODY)}'",
        f"curl http://$HOST:$PORT/v1/completions --json {json.dumps(json.dumps(BODY))}",
        f"curl localhost/v1/completions -d @body.json\n\nbody.json:\n{json.dumps(BODY)}",
        f'The body: {json.dumps(BODY)}\nThe answer: {{"choices": [], "prompt": "Hi"}}',
        "import openai\nn = 3\nclient.completions.create(model='m', prompt='Hi', max_tokens=n, timeout=9)",
        f"import requests\nbody = {BODY}\nrequests.post(f'{{base}}/v1/completions', json=body)\nIt fails.",
    ],
)
def test_one_request_in_many_layouts(text):
    assert [(item.path, item.body, item.whole) for item in find(text).requests] == [
        ("/v1/completions", BODY, True)
    ]


def test_a_download_is_no_request():
    assert find("curl -O https://example.org/data/set.json").requests == []


def test_a_body_that_is_computed_is_not_taken_for_whole():
    (request,) = find("client.completions.create(model='m', prompt=load())").requests
    assert not request.whole


def test_a_script_that_lost_its_indentation_is_not_taken_for_whole():
    script = find("from vllm import LLM\nllm = LLM('a/b')\nfor _ in range(9):\nllm.generate('x')").script
    assert (script.model, script.code.whole) == ("a/b", False)


WORDS = st.text(st.sampled_from([*"ab1 '\"\\$`{}#;&|<>()\n=*", "é", "错"]), max_size=12)


@settings(max_examples=150)
@given(st.lists(WORDS, min_size=1, max_size=6))
def test_quoted_words_come_back_as_the_shell_reads_them(words):
    text = shlex.join(words)
    assert read_words(text, 0, {}) == (words, len(text))


@settings(max_examples=80)
@given(
    st.lists(st.tuples(st.sampled_from(["--seed", "--dtype", "--new-flag"]), WORDS), max_size=4),
    st.sampled_from([" ", "   ", " \\\n", " \\ \n    ", " \\\r\n\t", "\n  "]),
    st.sampled_from(["", "$ ", "Run this:\n```sh\n", "user@box:~$ "]),
    st.sampled_from(["", " &", "\n\nIt fails.", " > log 2>&1", "\n```"]),
)
def test_layout_does_not_change_a_commands_flags(flags, gap, before, after):
    flags = [(name, f"v{value}".replace("\n", "").replace("<", "") + "v") for name, value in flags]
    text = gap.join([MODULE, *(f"{name} {shlex.quote(value)}" for name, value in flags)])
    (command,) = find(before + text + after).commands
    assert [flag.words for flag in command.flags] == [("--model", "org/name"), *flags]
