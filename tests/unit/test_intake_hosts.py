"""Drafts of reports whose commands run on several machines, and of those that only seem to."""

import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.scenario.planning import own_network
from tests.support.drafts import CRASH, REQUEST, draft, gaps, scenario, steps

FIRST, SECOND = (host.address for host in own_network(2))
VLLM = "vllm serve meta-llama/Llama-3.1-8B"
SGLANG = "python -m sglang.launch_server --model meta-llama/Llama-3.1-8B"
PREFILL, DECODE = (f"{SGLANG} --disaggregation-mode {role}" for role in ("prefill", "decode"))
ROUTER = "python -m sglang_router.launch_router --port 8000"
DATA_PARALLEL = f"""vllm 0.11.0 and vllm-ascend 0.11.0rc0 on a 910B
export HCCL_BUFFSIZE=512
节点0:
nic_name="bond4"
local_ip="192.0.2.7"
export HCCL_IF_IP=$local_ip GLOO_SOCKET_IFNAME=$nic_name ONLY_HERE=1
{VLLM} --host 0.0.0.0 -dp 4 -dpl 2 -tp 4 --data-parallel-address $local_ip
节点1:
local_ip="192.0.2.8"
export HCCL_IF_IP=$local_ip GLOO_SOCKET_IFNAME=$nic_name
{VLLM} --headless -dp 4 -dpl 2 -tp 4 --data-parallel-start-rank 2 --data-parallel-address 192.0.2.7
"""


def whole(commands):
    release = "sglang 0.4.6" if "sglang" in commands else "vllm 0.11.2"
    return f"{release} on an A100\n{commands}{REQUEST}{CRASH}"


def hardware(text, variant="reported"):
    found = scenario(text).variants[variant].hardware
    return found.hosts, found.count


def servers(text, variant="reported"):
    return {name: step for name, step in steps(text, variant).items() if step.kind == "serve"}


def layout(text, variant="reported"):
    return " ".join(f"{name}@{step.host}" for name, step in servers(text, variant).items())


def test_each_host_has_its_own_command_address_and_variables():
    server, worker = servers(DATA_PARALLEL).values()
    assert (hardware(DATA_PARALLEL), layout(DATA_PARALLEL)) == ((2, 8), "server@0 worker@1")
    assert (server.listens, worker.listens) == (True, False)
    assert all(f"--data-parallel-address {FIRST}" in step.command for step in (server, worker))
    shared = {"HCCL_BUFFSIZE": "512", "GLOO_SOCKET_IFNAME": "eth0"}
    assert server.env == {**shared, "HCCL_IF_IP": FIRST, "ONLY_HERE": "1"}
    assert worker.env == {**shared, "HCCL_IF_IP": SECOND}
    text = scenario(DATA_PARALLEL).text
    assert "{{ interfaces[1] }}" in text and "192.0.2" not in text and "bond4" not in text


def test_the_emulated_ranks_are_spread_over_both_hosts():
    worker = servers(DATA_PARALLEL, "emulated")["worker"].command
    assert hardware(DATA_PARALLEL, "emulated") == (2, 2)
    assert all(flag in worker for flag in ("-dp 2", "--data-parallel-size-local 1", "-start-rank 1"))


def test_a_whole_report_has_no_gap_and_asks_the_first_rank():
    ranks = (f"{SGLANG} --tp 16 --nnodes 2 --node-rank {n} --dist-init-addr box:5000" for n in (1, 0))
    text = whole("\n".join(ranks))
    made = steps(text)
    assert (hardware(text), hardware(text, "emulated"), gaps(text)) == ((2, 8), (2, 1), "")
    assert f"--dist-init-addr {FIRST}:5000" in made["worker"].command
    assert (made["completion"].host, made["completion"].port) == (0, made["server"].port)


def test_a_command_with_an_open_rank_runs_on_every_host():
    text = whole(f"{VLLM} -tp 8 -pp 4 --nnodes 4 --node-rank $NODE_RANK --master-addr <head ip>")
    made = [*servers(text).values()]
    assert [f"--node-rank {step.host}" in step.command for step in made] == [True] * 4
    assert ["--headless" in step.command for step in made] == [False, True, True, True]
    assert (hardware(text), gaps(text)) == ((4, 8), "")
    assert (hardware(text, "emulated"), layout(text, "emulated")) == ((2, 2), "server@0 worker_1@1")
    assert "--nnodes 2" in servers(text, "emulated")["worker_1"].command
    assert "2 hosts for the report's 4" in " ".join(scenario(text).variants["emulated"].doubts)


@pytest.mark.parametrize(
    ("commands", "expected", "gap"),
    [
        (f"{SGLANG} --tp 4 --nnodes 2 --node-rank 1 --dist-init-addr a:1", (2, 2), "lacks the command"),
        (f"{SGLANG} --tp 4 --nnodes $N --node-rank $R --dist-init-addr a:1", (2, 2), "how many machines"),
        (f"{SGLANG} --tp 64 --nnodes 64 --node-rank $R --dist-init-addr a:1", (2, 32), "at most 16"),
        (f"{VLLM} -dp 8 -dpl 2 -tp 2", (4, 4), "where the first rank is"),
        (f"{VLLM} -dp 2 -dpl 0 -dpa box", (2, 2), "lacks the command"),
        (f"It fails on two nodes.\n{VLLM} -tp 4", (1, 4), "cannot tell what runs on each"),
        (f"{VLLM} -dp 4 -dpl 2 --data-parallel-backend ray", (2, 2), "how its Ray cluster was started"),
    ],
)
def test_what_the_report_leaves_open_is_a_gap(commands, expected, gap):
    assert hardware(whole(commands)) == expected
    assert gap in gaps(whole(commands), "reported")


@pytest.mark.parametrize(
    "commands",
    [
        f"{PREFILL} --host 192.0.2.1\n{DECODE} --host 192.0.2.2",
        f"{PREFILL} --host $PREFILL_IP\n{DECODE} --host $DECODE_IP",
        f"{PREFILL} --port 9\n{DECODE} --port 9",
        f"me@left:~$ {PREFILL}\n(env) [me@right src]# {DECODE}",
        f"# on node 1\n{PREFILL}\n# on node 2\n{DECODE}",
        f"{PREFILL} # machine A\n{DECODE} # machine B",
        f"**P节点**\n```\n{PREFILL}\n```\n**D节点**\n```\n{DECODE}\n```",
        f"{PREFILL}\n{DECODE}\npython proxy.py --prefiller-hosts 192.0.2.1 --decoder-hosts 192.0.2.2",
        f"P1节点\n{PREFILL}\nD1节点\n{DECODE}\nIn place of those:\n{SGLANG} --nnodes 2 --node-rank 0",
        f"I use two machines.\n{PREFILL}\n{DECODE}",
        f"Node 0:\ndocker run image {PREFILL}\nNode 1:\ndocker run image {DECODE}",
    ],
)
def test_a_pair_on_two_machines_gets_two_hosts(commands):
    assert (layout(whole(commands)), hardware(whole(commands))) == ("prefill@0 decode@1", (2, 1))


@pytest.mark.parametrize(
    "commands",
    [
        f"{PREFILL}\n{DECODE} --port 2",
        f"NUMA node0 CPU(s): 0-7\n{PREFILL}\nNUMA node1 CPU(s): 8-15\n{DECODE} --port 2",
        f"# prefill node\n{PREFILL}\n# decode node\n{DECODE} --port 2 --base-gpu-id 1",
        f"# prefill node\n{PREFILL} --host 192.0.2.1\n# decode node\n{DECODE} --port 2 --host 192.0.2.1",
        f"P node\n{PREFILL}\nD node\n{DECODE} --port 2\n"
        f"{ROUTER} --prefill http://localhost:30000 --decode http://127.0.0.1:2",
        f"root@0123456789ab:/# {PREFILL}\nroot@ba9876543210:/# {DECODE} --port 2",
        f"me@left:~$ {VLLM} --port 1\nme@right:~$ {VLLM} --port 2",
        f"{VLLM} -dp 2 -dpl 1 -dpa 127.0.0.1\n{VLLM} -dp 2 -dpl 1 -dpa 127.0.0.1 -dpr 1 --headless",
        f"{VLLM} -dp 2 --data-parallel-rank 0\n{VLLM} -dp 2 --data-parallel-rank 1 --port 2",
        f"ray start --head\nTo add another node, run\n  ray start --address='192.0.2.1:6379'\n{VLLM} -tp 2",
    ],
)
def test_servers_of_one_machine_stay_on_one_host(commands):
    assert hardware(whole(commands)) == hardware(whole(commands), "emulated") == (1, 2)


def test_a_router_and_a_request_find_servers_with_one_port_by_their_addresses():
    text = whole(
        f"{PREFILL} --host 192.0.2.1\n{DECODE} --host 192.0.2.2\n"
        f"{ROUTER} --prefill http://192.0.2.1:30000 --decode http://192.0.2.2:30000\n"
        "curl http://192.0.2.2:30000/get_server_info"
    )
    made = steps(text)
    prefill, decode = made["prefill"], made["decode"]
    assert f"http://{FIRST}:{prefill.port} --decode http://{SECOND}:{decode.port}" in made["router"].command
    assert "--host 0.0.0.0" in decode.command
    assert (made["request"].host, made["completion"].port, gaps(text)) == (1, made["router"].port, "")


def test_an_address_within_a_flag_is_replaced_or_else_is_a_gap():
    config = """--kv-transfer-config '{"kv_role": "kv_%s", "kv_ip": "192.0.2.1", "store": "192.0.2.19"}'"""
    text = whole(
        f"VLLM_HOST_IP=192.0.2.1 {VLLM} {config % 'producer'}\n"
        f"VLLM_HOST_IP=192.0.2.2 {VLLM} {config % 'consumer'}"
    )
    assert f'"kv_ip": "{FIRST}", "store": "192.0.2.19"' in " ".join(
        shlex.split(steps(text)["decode"].command)
    )
    assert "No host of the draft is known to be `192.0.2.19`" in gaps(text)


def test_a_ray_cluster_is_started_before_the_server():
    text = whole(
        "Head node:\nexport NCCL_SOCKET_IFNAME=ib0\nray start --head --port=6379\n"
        "Worker node:\nVLLM_HOST_IP=192.0.2.2 ray start --address=192.0.2.1:6379\n"
        f"{VLLM} -tp 4 -pp 2"
    )
    made = steps(text)
    address = f"{FIRST}:{made['ray_head'].port}"
    assert [*made][:4] == ["ray_head", "ray_worker_1", "ray_joined", "server"]
    assert (hardware(text), hardware(text, "emulated"), gaps(text)) == ((2, 4), (2, 2), "")
    assert f"--address {address}" in made["ray_worker_1"].command
    assert made["ray_worker_1"].env == {"VLLM_HOST_IP": SECOND}
    assert made["server"].env == {"NCCL_SOCKET_IFNAME": "eth0", "RAY_ADDRESS": address}


_VALUES = st.sampled_from(["0", "1", "2", "3", "40", "$X", "192.0.2.1", "localhost:5", "{{7*7}}", "''"])
_NAMES = "--nnodes --node-rank -dp -dpl -dpr -dpn -dpa -tp --host --port --dist-init-addr --headless"
_FLAGS = st.lists(st.tuples(st.sampled_from(_NAMES.split()), _VALUES).map(" ".join), max_size=5)
_STARTS = [
    VLLM,
    PREFILL,
    DECODE,
    f"# node 2\n{SGLANG}",
    f"{ROUTER} --decode http://a:1",
    "ray start --address a",
]


@settings(max_examples=30, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(_STARTS), _FLAGS), min_size=1, max_size=4))
def test_any_mix_of_ranks_gives_a_valid_scenario(commands):
    text = "\n".join(f"{start} {' '.join(flags)}" for start, flags in commands)
    assert draft(text).hosts == hardware(text)[0] <= 16
