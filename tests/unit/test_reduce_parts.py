"""What `repro reduce` offers to remove from a scenario, and what the scenario is without it."""

import json
import shutil
import tomllib

import pytest

from harness.judge.attempt import judge
from harness.judge.evidence import Evidence, Log, Response, StepRecord
from harness.loading import load_scenario
from harness.reduce.candidates import Candidates, starting_point
from harness.reduce.likeness import appearance, difference
from harness.reduce.parts import Inventory
from harness.run.cell import Cell
from harness.scenario.planning import Facts, make_plan
from harness.scenario.versions import Target
from tests.support import REPOSITORY
from tests.support.scenarios import SYMPTOM, chat, scenario_text, serve, step, success, table


class Apart:
    def __init__(self, folder, text, files=None, reached=None):
        for name, content in {"scenario.toml": text, **(files or {})}.items():
            (folder / name).write_text(content)
        self.folder, self.scenario = folder, load_scenario(folder)
        variant = [*self.scenario.variants][-1]
        self.inventory = Inventory(self.scenario, variant, reached or self.scenario.step_ids)
        self.candidates = Candidates(self.scenario, variant, self.inventory)
        self.parts = [part for group in self.inventory.groups for part in group.parts]

    def names(self, *kinds):
        return [part.name for part in self.parts if part.kind in kinds]

    def texts(self, *names, lowered=None):
        chosen = [p for p in self.parts if (p.lowered[1] == lowered if p.lowered else p.name in names)]
        candidate = self.candidates.without(chosen)
        assert candidate.has_comments
        (self.folder / "scenario.toml").write_text(candidate.texts["scenario.toml"])
        load_scenario(self.folder)
        return candidate.texts

    def without(self, *names, lowered=None):
        return tomllib.loads(self.texts(*names, lowered=lowered)["scenario.toml"])


def variant(**keys):
    return table("variants.v", **{"model": "tiny:llama", **keys})


def job(command, *parts, **keys):
    return scenario_text(*parts, step(id="job", run=command, **keys), SYMPTOM, success("job.exit_code == 0"))


@pytest.mark.parametrize(
    ("command", "found", "rest"),
    [
        ("e --a b --c=d -tp 2 --n -1", ["--a b", "--c=d", "-tp 2", "--n -1"], "e"),
        ("""e --a 1 2 3 --j '{"a": "--b"}' > log""", ["--a 1 2 3", """--j '{"a": "--b"}'"""], "e > log"),
        ("e \\\n  --a \\\n  b \\\n  --c\nf", ["--a b", "--c"], "e\nf"),
        ("python -u -m e --model {{ model }} --a", ["--a"], "python -u -m e --model {{ model }}"),
        ("e --a {{ model }} --b {{ port }}", ["--a", "--b"], "e {{ model }} {{ port }}"),
        ("e --port {{ port }} --a {{ device_flags('vllm') }}", ["--a"], None),
        ("e {{ model }} --tokenizer {{ model }}", ["--tokenizer {{ model }}"], "e {{ model }}"),
        ("e --a {{ {'k': {'l': 1}} | tojson }} --b", ["--a {{ {'k': {'l': 1}} | tojson }}", "--b"], "e"),
        ("A=1 B='x y' exec e", ["A=1", "B='x y'"], "exec e"),
        ("export A=1 B=2 && env C=3 e", ["A=1", "B=2", "C=3"], "env e"),
        ("set -e; mkdir -p x; e --a | tee -a log", ["--a"], "set -e; mkdir -p x; e | tee -a log"),
        ("bash -c 'A=1 e --a b'", ["A=1", "--a b"], "bash -c 'e'"),
        ("torchrun --nnodes 1 e.py --a", ["--nnodes 1", "--a"], "torchrun e.py"),
    ],
)
def test_flags_and_variables_of_a_command(tmp_path, command, found, rest):
    apart = Apart(tmp_path, job(command, variant()))
    assert apart.names("variable", "flag") == found
    assert apart.without(*found)["steps"][0]["run"] == (rest or command.replace(" --a", ""))


def test_flags_of_a_var_and_the_model_that_only_they_named(tmp_path):
    keys = variant(models={"draft": "tiny:llama"}, vars={"flags": "--a 1 --b", "size": 4})
    apart = Apart(tmp_path, job("e --c {{ flags }} --draft {{ models.draft }} --n {{ size }}", keys))
    assert apart.without("--a 1", "--c", "--draft {{ models.draft }}", "--n {{ size }}")["variants"]["v"] == {
        "model": "tiny:llama",
        "vars": {"flags": "--b"},
    }


def test_a_variable_goes_with_the_one_that_it_overrides_and_other_keys_stay(tmp_path):
    shared = table("environment", env={"A": "1"}, memory_gb=2), variant(environment={"env": {"A": "2"}})
    apart = Apart(tmp_path, job("e", *shared, env={"B": "1", "P": "{{ port }}"}))
    assert apart.names("variable") == ["A=2", "B=1"]
    data = apart.without("A=2", "B=1")
    assert (data["environment"], data["variants"]["v"]) == ({"memory_gb": 2}, {"model": "tiny:llama"})
    assert data["steps"][0]["env"] == {"P": "{{ port }}"}


def test_keyword_arguments_of_a_script(tmp_path):
    script = 'é = "é"; llm = variant.engine(LLM)("m", a=1, b=(2))\n'
    script += "SamplingParams(\n    c=[3],\n    d=4,\n)\nf(e=5)\n"
    keys = variant(vars={"arguments": {"x": 1}})
    text = job("python s.py", keys, env={"VARIANT": "{{ [model, arguments] | tojson }}"})
    apart = Apart(tmp_path, text, {"s.py": script})
    assert sorted(apart.names("flag", "variable")) == ["a=1", "b=(2)", "c=[3]", "d=4", "x=1"]
    texts = apart.texts("a=1", "b=(2)", "c=[3]", "x=1")
    assert texts["s.py"] == 'é = "é"; llm = variant.engine(LLM)("m")\nSamplingParams(\n    d=4,\n)\nf(e=5)\n'
    assert tomllib.loads(texts["scenario.toml"])["variants"]["v"]["vars"] == {"arguments": {}}


BODY = {
    "messages": [{"role": "system", "content": "a"}, {"role": "user", "content": "b"}],
    "o": {"p": 1, "q": 2},
}


@pytest.mark.parametrize("in_file", [False, True])
def test_fields_headers_and_numbers_of_a_request(tmp_path, in_file):
    keys = {"body": "b.json"} if in_file else {"json": BODY}
    request = step(id="chat", request="/", headers={"X": "1"}, count=40, concurrency=8, **keys)
    text = scenario_text(serve(), request, SYMPTOM, success("chat.failed == 0"))
    apart = Apart(tmp_path, text, {"b.json": json.dumps(BODY)})
    assert sorted(apart.names("field")) == ["messages", "messages[0]", "messages[1]", "o", "o.p", "o.q"]
    texts = apart.texts("messages[0]", "o.q", "X", lowered=3)
    written = tomllib.loads(texts["scenario.toml"])["steps"][1]
    assert (written["count"], written["concurrency"], "headers" in written) == (3, 3, False)
    body = json.loads(texts["b.json"]) if in_file else written["json"]
    assert body == {"messages": BODY["messages"][1:], "o": {"p": 1}}


def test_what_a_check_depends_on_is_held(tmp_path):
    request = chat(json={"stream": True, "logprobs": True, "top_k": 1})
    checks = success("chat.done and chat.events[0].choices[0].logprobs", "'idle' in server.log")
    apart = Apart(tmp_path, scenario_text(serve("--log-level debug"), request, SYMPTOM, checks))
    assert [part.name for part in apart.inventory.held] == ["--log-level debug", "stream", "logprobs"]
    assert apart.names("flag", "field") == ["top_k"]


def test_steps_go_with_their_checks_and_with_the_steps_that_need_them(tmp_path):
    steps = serve(), chat(), serve(id="other"), chat(id="asked"), step(stop="other"), chat(id="last")
    checks = success("asked.status == 200 and chat.text == 'a and b'", "other.alive or last.failed")
    apart = Apart(tmp_path, scenario_text(*steps, table("symptom", when=["last.status == 500"]), checks))
    assert apart.names("step") == ["chat", "other", "asked", "stop-5"]
    data = apart.without("other")
    assert [item["id"] for item in data["steps"]] == ["server", "chat", "last"]
    assert data["success"]["when"] == ["chat.text == 'a and b'"]
    with pytest.raises(ValueError, match="no answer"):
        apart.without("other", "chat")


def test_a_crash_at_start_needs_no_request_and_its_fields_are_not_offered(tmp_path):
    text = scenario_text(serve(), chat(), SYMPTOM, success("chat.status == 200"))
    apart = Apart(tmp_path, text, reached=["server"])
    assert apart.names("field") == []
    assert apart.without("chat")["success"]["when"] == ["server.ready and server.alive"]


def test_a_step_that_was_never_reached_is_tried_before_one_whose_place_it_could_take(tmp_path):
    text = scenario_text(serve(), chat(), chat(id="again"), SYMPTOM, success("chat.status == 200"))
    assert Apart(tmp_path, text, reached=["server", "chat"]).names("step") == ["again", "server", "chat"]


def test_parallel_sizes_follow_the_devices(tmp_path):
    keys = variant(hardware={"kind": "cuda", "count": 8, "emulated": True}, vars={"tp": 4})
    command = "e -tp {{ tp }} --data-parallel-size=2 --data-parallel-size-local 2"
    apart = Apart(tmp_path, job(command, keys, devices=[*range(8)]))
    half, one = apart.without(lowered=4), apart.without(lowered=1)
    assert (half["variants"]["v"]["vars"], half["steps"][0]["run"]) == ({"tp": 2}, command)
    assert (half["variants"]["v"]["hardware"]["count"], half["steps"][0]["devices"]) == (4, [0, 1, 2, 3])
    assert (one["variants"]["v"]["vars"], one["steps"][0]["run"]) == ({"tp": 1}, command.replace("2", "1"))


def test_a_comment_stays_or_goes_with_what_it_is_about(tmp_path):
    lines = [
        *('# top\nformat = 1\ntitle = "t"\n\n[[steps]]\nid = "server"\n', 'serve = "e --a" # beside\n\n'),
        '# about the wait\n[[steps]]\nid = "idle"\nwait = 1\n\n',
        '# about the chat\n[[steps]]\nid = "chat"\nrequest = "/"\n\n[steps.json]\n',
        "# about a\na.b = 1\na.c = 2\n",
        '# about d\nd = """\n[not.a.table]\n"""\n\n[success]\nwhen = ["chat.status == 200"]\n',
    ]
    written = Apart(tmp_path, "".join(lines)).texts("idle", "a", "--a")["scenario.toml"]
    assert written == "".join([lines[0], 'serve = "e" # beside\n\n', lines[3], lines[5]])


@pytest.mark.parametrize("number", ["000", "001", "024", "033", "046", "225", "229"])
def test_a_shipped_scenario_stays_valid_without_all_its_settings(tmp_path, number):
    (source,) = REPOSITORY.glob(f"scenarios/{number}-*")
    shutil.copytree(source, tmp_path, dirs_exist_ok=True)
    start, notes = starting_point(Cell(load_scenario(source), "emulated", Target()), is_other_target=False)
    apart = Apart(tmp_path, start.texts["scenario.toml"])
    data = apart.without(*apart.names("flag", "variable", "field"))
    assert [*data["variants"]] == ["emulated"]
    assert "left out" in notes[0]
    assert data.get("symptom") == tomllib.loads((source / "scenario.toml").read_text()).get("symptom")


def traceback(message):
    return (
        f'Traceback (most recent call last):\n  File "e.py", line 1, in f\n    g()\nValueError: {message}\n'
    )


REFUSED, RAISED = {"when": ["chat.status != 200"]}, {"exception": "ValueError"}


@pytest.mark.parametrize(
    ("symptom", "old", "new", "is_alike"),
    [
        (REFUSED, (400, "bad token 17 in req-a81f", ""), (400, "bad token 3 in req-77c0", ""), True),
        (REFUSED, (400, "bad token", ""), (400, "messages is required", ""), False),
        (REFUSED, (400, "bad token", ""), (404, "bad token", ""), False),
        (REFUSED, (400, '{"error": {"message": "bad stop token"}}', ""), (400, "", ""), False),
        ({"when": ["not chat.json.a"]}, (200, '{"a": 0}', ""), (200, '{"a": null}', ""), False),
        (RAISED, (500, "", traceback("block 4 is bad")), (500, "", traceback("block 9 is bad")), True),
        (RAISED, (500, "", traceback("block 4 is bad")), (500, "", traceback("no model is given")), False),
        (RAISED, (500, "", traceback("bad")), (200, "", traceback("bad")), False),
        (RAISED, (500, "", traceback("bad")), (422, "", traceback("bad")), False),
    ],
)
def test_reproduced_counts_only_if_it_looks_like_the_original(tmp_path, symptom, old, new, is_alike):
    text = scenario_text(serve(), chat(), table("symptom", **symptom), success("chat.status == 200"))
    scenario = Apart(tmp_path, text).scenario
    plan = make_plan(scenario, "default", Facts(installed=bool, source=str))

    def look(status, body, log):
        (tmp_path / "log").write_text(log)
        steps = {
            "server": StepRecord(started=0, ended=1, ready=True, alive=True),
            "chat": StepRecord(started=1, ended=2, responses=[Response(status=status, text=body)]),
        }
        evidence = Evidence(plan=plan, steps=steps, logs={"server": Log.whole(tmp_path / "log")})
        judgement = judge(scenario, evidence)
        assert judgement.verdict == "reproduced"
        return appearance(scenario, [0, 1], judgement, evidence)

    assert (difference(look(*old), look(*new), scenario.step_ids) is None) == is_alike


# Several hosts.

TWO_HOSTS = variant(hardware={"kind": "cuda", "count": 4, "hosts": 2, "emulated": True})


def pair(folder, flags, second_flags):
    env = {"GLOO_SOCKET_IFNAME": "{{ interfaces[0] }}", "SPARE": "1"}
    text = scenario_text(
        TWO_HOSTS,
        step(id="server", serve=f"e --port {{{{ port }}}} --spare {flags}", env=env),
        step(id="worker", serve=f"e {flags} {second_flags}", host=1, port=False),
        step(id="first", request="/a"),
        step(id="second", request="/b"),
        SYMPTOM,
        success("first.status == 200", "second.status == 200"),
    )
    return Apart(folder, text)


def test_only_what_the_hosts_can_do_without_is_offered(tmp_path):
    apart = pair(tmp_path, "--tp 8 --nnodes 2 --dist-init-addr {{ hosts[0] }}:5000", "--node-rank 1")
    assert apart.names("flag", "variable", "step") == ["first", "second", "SPARE=1", "--spare"]


@pytest.mark.parametrize(
    ("flags", "count", "lowered"),
    [
        ("--tp 8 --nnodes 2", 1, "--tp 2 --nnodes 2"),
        ("--tp 8 --nnodes 2", 2, "--tp 4 --nnodes 2"),
        ("-tp 4 -dp 2 -dpl 1", 1, "-tp 1 -dp 2 -dpl 1"),
        ("-tp 2 -dp 4 -dpl 2", 2, "-tp 1 -dp 4 -dpl 2"),
    ],
)
def test_a_size_is_fitted_to_the_devices_of_all_its_hosts(tmp_path, flags, count, lowered):
    made = pair(tmp_path, flags, "--headless").without(lowered=count)
    assert made["variants"]["v"]["hardware"] == {"kind": "cuda", "count": count, "hosts": 2, "emulated": True}
    assert all(lowered in each["serve"] for each in made["steps"][:2])


def test_each_data_parallel_rank_keeps_a_device(tmp_path):
    with pytest.raises(ValueError, match="rank would have no device"):
        pair(tmp_path, "-tp 2 -dp 4 -dpl 2", "--headless").without(lowered=1)


def test_each_host_counts_its_own_devices(tmp_path):
    text = scenario_text(
        TWO_HOSTS,
        step(id="prefill", serve="e --tp 2", devices=[0, 1]),
        step(id="decode", serve="e --tp 2", devices=[2, 3], host=1),
        SYMPTOM,
        success("decode.alive"),
    )
    made = Apart(tmp_path, text).without(lowered=1)
    assert [(each["serve"], each["devices"]) for each in made["steps"]] == [("e --tp 1", [0])] * 2
