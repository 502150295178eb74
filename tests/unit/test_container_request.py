"""The request that Docker gets, held against NVIDIA's and vllm-ascend's instructions for `docker run`."""

import os
from pathlib import Path

import pytest
from docker.types import ContainerConfig, HostConfig

from harness import locations
from harness.environment.images import ImageCatalog
from harness.errors import SetupError
from harness.sandbox.devices import Device
from harness.sandbox.docker.containers import Host, container_request
from harness.sandbox.job import Job
from harness.scenario.versions import Target

API_VERSION = "1.41"


def on_the_wire(job, root=Path("/absent")):
    request = container_request("sha256:1", "/opt/python", job, [], Host("1000:1000", 2**33, root))
    del request["use_config_proxy"]
    host_config = HostConfig(API_VERSION, **request["host_config"])
    return ContainerConfig(API_VERSION, **{**request, "host_config": host_config})


def job(*devices, **keys):
    return Job(Path("/job"), Path("/tmp/t"), read_only=[Path("/model")], devices=devices, **keys)


def device(kind, name):
    return Device(kind, name, 0, "any", 1, 0)


def test_a_container_ends_with_its_client_and_has_no_network_or_device():
    config = on_the_wire(job())
    host = config["HostConfig"]

    assert (config["OpenStdin"], config["StdinOnce"], host["AutoRemove"]) == (True, True, True)
    assert (host["NetworkMode"], config["User"], config["Entrypoint"]) == (
        "none",
        "1000:1000",
        ["/opt/python"],
    )
    assert config["Env"] == ["NVIDIA_VISIBLE_DEVICES=void"]
    assert not {"Devices", "DeviceRequests", "Privileged"} & set(host)
    assert {mount["Target"]: mount["ReadOnly"] for mount in host["Mounts"]} == {
        "/model": True,
        "/job": False,
        "/tmp/t": False,
    }


def test_a_scenario_that_asks_gets_the_hosts_network():
    assert on_the_wire(job(network=True))["HostConfig"]["NetworkMode"] == "host"


def test_exactly_the_leased_gpus_are_requested():
    config = on_the_wire(job(device("cuda", "GPU-b"), device("cuda", "GPU-d")))

    assert config["HostConfig"]["DeviceRequests"] == [
        {
            "Driver": "nvidia",
            "Count": 0,
            "DeviceIDs": ["GPU-b", "GPU-d"],
            "Capabilities": [["gpu"]],
            "Options": {},
        }
    ]
    assert config["HostConfig"]["ShmSize"] == 2**33
    assert not config["Env"]


def test_only_a_cell_across_hosts_gets_the_rdma_devices(tmp_path):
    (tmp_path / "dev/infiniband/by-path").mkdir(parents=True)
    (tmp_path / "dev/infiniband/uverbs0").touch()
    gpu = device("cuda", "GPU-a")

    across = on_the_wire(job(gpu, network=True, among_hosts={"number": 0}), tmp_path)["HostConfig"]

    assert [node["PathOnHost"] for node in across["Devices"]] == ["/dev/infiniband/uverbs0"]
    assert across["Ulimits"] == [{"Name": "memlock", "Soft": -1, "Hard": -1}]
    assert "Devices" not in on_the_wire(job(gpu, network=True), tmp_path)["HostConfig"]


def test_exactly_the_leased_npus_are_passed_with_the_driver(tmp_path):
    driver = [
        "/usr/local/dcmi",
        "/usr/local/bin/npu-smi",
        "/usr/local/Ascend/driver/lib64",
        "/usr/local/Ascend/driver/version.info",
        "/etc/ascend_install.info",
    ]
    nodes = ["/dev/davinci4", "/dev/davinci7", "/dev/davinci_manager", "/dev/devmm_svm", "/dev/hisi_hdc"]
    for path in (tmp_path / name[1:] for name in (*driver, *nodes)):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()

    host = on_the_wire(job(device("ascend", "davinci4"), device("ascend", "davinci7")), tmp_path)[
        "HostConfig"
    ]

    assert host["Devices"] == [
        {"PathOnHost": node, "PathInContainer": node, "CgroupPermissions": "rwm"} for node in nodes
    ]
    assert [(mount["Source"], mount["Target"], mount["ReadOnly"]) for mount in host["Mounts"][3:]] == [
        (f"{tmp_path}{path}", path, True) for path in driver
    ]
    assert host["GroupAdd"] == [str(os.getegid())]


@pytest.fixture(scope="module")
def catalog():
    return ImageCatalog.load(locations.shipped_images())


@pytest.mark.parametrize(
    ("target", "kind", "model", "ending", "by_default"),
    [
        ("vllm==0.7.2", "cuda", "H100", "vllm/vllm-openai:v0.7.2", False),
        ("sglang==0.5.3", "cuda", "H100", "lmsysorg/sglang:v0.5.3", False),
        ("sglang==0.4.4", "cuda", "H100", "lmsysorg/sglang:v0.4.4-cu124", True),
        ("vllm==0.10.0 vllm-ascend==0.10.0rc1", "ascend", "910B2", "/vllm-ascend:v0.10.0rc1", True),
        ("vllm==0.10.0 vllm-ascend==0.10.0rc1", "ascend", None, "/vllm-ascend:v0.10.0rc1", True),
        ("vllm==0.10.0 vllm-ascend==0.10.0rc1", "ascend", "Ascend910", "/vllm-ascend:v0.10.0rc1-a3", True),
        ("vllm==0.10.0 vllm-ascend==0.10.0rc1", "ascend", "310P3", "/vllm-ascend:v0.10.0rc1-310p", True),
    ],
)
def test_official_images_follow_release_and_device(catalog, target, kind, model, ending, by_default):
    name, rule = catalog.official(Target.parse(target), kind, model)
    assert (name.endswith(ending), rule.default) == (True, by_default)


def test_an_emulated_cell_has_no_official_image(catalog):
    assert catalog.official(Target.parse("vllm==0.7.2"), "emulated", None) is None


@pytest.mark.parametrize(("plugin", "cann"), [("0.9.1rc1", "8.1"), ("0.9.1rc2", "8.2"), ("0.9.2rc1", "8.1")])
def test_the_base_has_the_plugins_cann(catalog, plugin, cann):
    base = catalog.base(Target.parse(f"vllm==0.9.1 vllm-ascend=={plugin}"), "ascend", "910B2", "3.10")
    assert base.endswith(f"cann:{cann}.rc1-910b-ubuntu22.04-py3.10")


def test_a_base_for_another_chip_is_not_guessed(catalog):
    with pytest.raises(SetupError, match="Pass --base-image"):
        catalog.base(Target.parse("vllm==0.9.1 vllm-ascend==0.9.1"), "ascend", "310P3", "3.11")
