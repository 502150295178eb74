"""Rendering a scenario's steps for one cell."""

import json

import pytest

from harness.errors import UsageError
from tests.support.evidence import load_text, plan_of
from tests.support.hosts import on_hosts
from tests.support.scenarios import chat, scenario_text, serve, step, success, table


@pytest.fixture
def planned(tmp_path):
    return lambda *parts, **packages: plan_of(
        load_text(tmp_path, scenario_text(*parts, success("true"))), **packages
    )


def test_defaults_are_those_of_the_format(planned):
    server, script, request = planned(serve(), step(run="true"), chat()).steps
    assert (server.timeout, script.timeout, request.timeout) == (1800, 1800, 300)
    assert (server.ready, request.count, request.concurrency) == ("/health", None, 1)


def test_only_double_braces_are_special_in_a_command(planned):
    command = "echo ${#HOME} {% x %} {# y #} '{\"a\": 1}'  \n"
    variant = table("variants.only", model="org/name", vars={"flags": "-x"})
    plan = planned(variant, step(run=command + "{{ model }} {{ flags }} {{ source('vllm') }}\n"))
    assert plan.steps[0].command == command + "/model -x /sources/vllm\n"


def test_a_value_that_is_one_expression_keeps_its_type(planned):
    variant = table("variants.only", vars={"n": 3})
    body = {"stop": "{{ none }}", "n": "{{ n }}", "text": "{{ n }} ", "list": ["{{ n > 1 }}"]}
    request = planned(variant, serve(), chat(json=body, count="{{ n * 2 }}")).steps[1]
    assert json.loads(request.payload) == {"stop": None, "n": 3, "text": "3 ", "list": [True]}
    assert request.count == 6


def test_each_server_has_its_own_port_and_requests_go_to_the_last(planned):
    plan = planned(
        step(id="a", serve="{{ port }} {{ ports.b }}"),
        step(id="b", serve="{{ port }}", port=8000),
        step(id="c", serve="{{ port }}", if_="false"),
        step(request="/", to="a"),
        step(request="/"),
        step(run="{{ port }}"),
    )
    a, b, to_a, to_last, script = plan.steps
    assert (a.command, b.command, script.command) == ("8001 8000", "8000", "8000")
    assert (to_a.port, to_last.port, plan.left_out) == (8001, 8000, ["c"])


def test_two_servers_share_a_port_only_as_alternatives(planned):
    def servers(second_if):
        old = step(id="old", serve="x", port=9000, if_="not installed('vllm>=1')")
        return old, step(id="new", serve="x", port=9000, if_=second_if)

    assert [item.id for item in planned(*servers("installed('vllm>=1')"), vllm="1.2").steps] == ["new"]
    with pytest.raises(UsageError, match="'old' has port 9000 too"):
        planned(*servers("true"), vllm="0.9")


@pytest.mark.parametrize("path", ["/etc/hostname", "../result.json"])
def test_a_result_file_lies_within_the_scratch_folder(planned, path):
    with pytest.raises(UsageError, match=r"steps\[0\].result: must be a file within"):
        planned(step(run="true", result=path))


def test_a_fault_in_one_variant_names_it(planned):
    variants = table("variants.large", vars={"flags": "-x"}), table("variants.small")
    with pytest.raises(UsageError, match=r"steps\[0\].run \(variant small\)"):
        planned(*variants, step(run="{{ flags }}"))


@pytest.mark.parametrize(
    ("steps", "complaint"),
    [
        ([serve(), step(stop="server"), chat()], r"steps\[2\].request: no server is running"),
        ([serve(), step(memory="sever")], "no server 'sever' is running here. Did you mean 'server'"),
        ([serve(), serve(id="b"), step(stop="b"), step(stop="b")], r"steps\[3\].stop: no server 'b'"),
        ([serve(), chat(leave_after=5, timeout=5)], "must be less than the step's timeout"),
        ([step(serve="{{ serve_command('vlm') }}")], "Did you mean 'vllm'"),
        ([step(serve="{{ serve_command('vllm') }}")], "the variant has no model"),
        ([table("variants.a", model="org/name", says="Hi"), serve()], 'Set model = "tiny:llama"'),
    ],
)
def test_steps_that_could_only_fail_are_refused(planned, steps, complaint):
    with pytest.raises(UsageError, match=complaint):
        planned(*steps)


def test_after_a_stop_requests_go_to_the_server_before(planned):
    first, _, _, request = planned(serve(), serve(id="second"), step(stop="second"), chat()).steps
    assert request.port == first.port


def test_a_host_that_runs_no_step_is_a_doubt(planned):
    steps = step(run="true", host=1), step(run="true", host=2, if_="false"), step(wait=1, host=2)
    assert planned(on_hosts(3), *steps).doubts == [
        "No step runs on host 2. Give a step `host = 2`, or lower `hosts`."
    ]
    assert not planned(on_hosts(2), steps[0]).doubts


@pytest.mark.parametrize(
    ("host", "advice"),
    [
        ("0.0.0.0", "An address belongs in the command"),
        ("1", "with no quotes"),
        ([0, 1], "a step for each host"),
        (-1, "a whole number from 0"),
        (2, "`hosts = 3`"),
    ],
)
def test_a_wrong_host_is_explained(planned, host, advice):
    with pytest.raises(UsageError, match=rf"steps\[0\]\.host: .*{advice}"):
        planned(on_hosts(2), step(run="true", host=host))


def test_a_check_cannot_read_a_host_that_no_variant_has(tmp_path):
    parts = on_hosts(2), step(id="script", run="true", host=1)
    load_text(tmp_path, scenario_text(*parts, success("hosts[1] in script.log", "'hosts[2]' in script.log")))
    with pytest.raises(UsageError, match=r"there is no hosts\[2\]"):
        load_text(tmp_path, scenario_text(*parts, success("hosts[2] in script.log")))
