"""`repro reduce` keeps what ties a scenario's hosts together."""

import pytest

from tests.support.scenarios import SYMPTOM, scenario_text, step, success
from tests.unit.test_reduce_parts import Apart, variant

HARDWARE = variant(hardware={"kind": "cuda", "count": 4, "hosts": 2, "emulated": True})


def pair(folder, flags, second_flags):
    env = {"GLOO_SOCKET_IFNAME": "{{ interfaces[0] }}", "SPARE": "1"}
    text = scenario_text(
        HARDWARE,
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
        HARDWARE,
        step(id="prefill", serve="e --tp 2", devices=[0, 1]),
        step(id="decode", serve="e --tp 2", devices=[2, 3], host=1),
        SYMPTOM,
        success("decode.alive"),
    )
    made = Apart(tmp_path, text).without(lowered=1)
    assert [(each["serve"], each["devices"]) for each in made["steps"]] == [("e --tp 1", [0])] * 2
