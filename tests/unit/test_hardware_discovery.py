"""Finding devices, and matching variants to them. The samples follow the layouts of real npu-smi tables."""

import sys
from types import SimpleNamespace

import pytest

from harness.sandbox import devices
from harness.sandbox.devices import Device, Inventory, Machine, parse_table, visible_only
from harness.scenario.format import Hardware
from tests.support.devices import NPU_SMI_SAMPLES


def sample(name):
    return parse_table((NPU_SMI_SAMPLES / f"{name}.txt").read_text())


def gpu(number, model="A10", mebibytes=23028):
    return Device("cuda", f"GPU-{number}abc", number, model, mebibytes << 20, 0)


def machine(*devices):
    return Machine({"cuda": lambda: Inventory(devices)})


def test_sparse_910b_ids_name_the_nodes_and_cann_counts_from_zero():
    assert [
        (item.id, item.number, item.model, item.used >> 20, item.memory >> 20) for item in sample("910b")
    ] == [
        ("davinci1", 0, "910B2", 3400, 65536),
        ("davinci4", 1, "910B2", 3400, 65536),
        ("davinci5", 2, "910B2", 3400, 65536),
        ("davinci7", 3, "910B2", 60166, 65536),
    ]
    assert [item.trouble for item in sample("910b")] == [None] * 3 + [
        "910B2 number 3 has 63.1 GB of memory in use"
    ]


def test_each_chip_of_an_a3_is_a_device():
    assert [(item.id, item.fault) for item in sample("a3")] == [
        ("davinci0", None),
        ("davinci1", None),
        ("davinci2", None),
        ("davinci3", "Alarm"),
    ]


def test_a_310p_has_no_hbm_and_ids_that_are_not_nodes():
    assert [(item.id, item.memory >> 20) for item in sample("310p")] == [
        ("davinci0", 44280),
        ("davinci1", 43693),
        ("davinci2", 44280),
    ]


def test_a_table_whose_spaces_were_squeezed_reads_the_same():
    text = (NPU_SMI_SAMPLES / "a3.txt").read_text()
    assert parse_table("\n".join(" ".join(line.split()) for line in text.splitlines())) == sample("a3")


def test_an_error_message_lists_no_device():
    assert parse_table("dcmi module initialize failed. ret is -8005\n") == []


@pytest.mark.parametrize(
    ("value", "numbers"),
    [
        (None, [0, 1, 2]),
        ("", []),
        ("2, 0", [0, 2]),
        ("GPU-1a", [1]),
        ("GPU-", []),
        ("0,-1,1", [0]),
        ("7", []),
    ],
)
def test_the_visibility_variable_is_honoured(monkeypatch, value, numbers):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if value is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", value)
    assert [item.number for item in visible_only("cuda", [gpu(0), gpu(1), gpu(2)]).devices] == numbers


def test_a_lost_gpu_does_not_hide_the_others(monkeypatch):
    import pynvml

    def handle(number):
        if number == 0:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)
        return number

    answers = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: 3,
        "nvmlDeviceGetHandleByIndex": handle,
        "nvmlDeviceGetUUID": lambda number: f"GPU-{number}",
        "nvmlDeviceGetName": lambda _: "H100",
        "nvmlDeviceGetMemoryInfo": lambda _: SimpleNamespace(total=80 << 30, used=1 << 29),
        "nvmlDeviceGetMigMode": lambda number: [int(number == 2), 0],
        "nvmlDeviceGetCudaComputeCapability": lambda _: (9, 0),
        "nvmlSystemGetDriverVersion": lambda: "570.86.15",
        "nvmlSystemGetCudaDriverVersion": lambda: 12080,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(
            sys.modules["pynvml"], name, answer
        )  # Fails for a name that NVML's binding lacks.
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    inventory = devices.discover_cuda()

    lost, sound, split = inventory.devices
    assert (inventory.driver, inventory.cuda) == ("570.86.15", "12.8")
    assert "lost" in lost.fault
    assert sound == Device("cuda", "GPU-1", 1, "H100", 80 << 30, 1 << 29, capability="9.0")
    assert "MIG" in split.fault
    assert "H100 of 86 GB split by MIG" in machine(split).why_not_held(Hardware(kind="cuda"))


def test_a_card_holds_what_its_box_says():
    assert machine(gpu(0)).why_not_held(Hardware(kind="cuda", memory_gb=24)) is None


@pytest.mark.parametrize("needs", [{"count": 2}, {"memory_gb": 40}])
def test_what_is_missing_is_said(needs):
    hardware = Hardware(kind="cuda", **needs)
    assert (
        machine(gpu(0)).why_not_held(hardware)
        == f"It needs {hardware}, and this machine has 1 x A10 of 24 GB."
    )


def test_models_are_not_mixed_and_the_smallest_that_fits_is_taken():
    mixed = machine(gpu(0, "H100", 81559), gpu(1), gpu(2, "H100", 81559))
    assert [mixed.device_model(Hardware(kind="cuda", count=count)) for count in (1, 2, 3)] == [
        "A10",
        "H100",
        None,
    ]
