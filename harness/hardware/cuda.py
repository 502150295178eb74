"""Find NVIDIA devices through NVML."""

from typing import Any

from harness.hardware.devices import Device, Inventory, visible_only


def discover() -> Inventory:
    import pynvml  # Only variants with real devices pay for the import.

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        return Inventory(remark=f"NVML says: {error}")
    try:
        count = pynvml.nvmlDeviceGetCount()
        return visible_only("cuda", [_device(pynvml, number) for number in range(count)])
    except pynvml.NVMLError as error:
        return Inventory(remark=f"NVML says: {error}")
    finally:
        pynvml.nvmlShutdown()


def _device(nvml: Any, number: int) -> Device:
    try:
        handle = nvml.nvmlDeviceGetHandleByIndex(number)
        uuid, model = nvml.nvmlDeviceGetUUID(handle), nvml.nvmlDeviceGetName(handle)
        memory = nvml.nvmlDeviceGetMemoryInfo(handle)
    except nvml.NVMLError as error:  # One that has fallen off the bus keeps its number.
        return Device("cuda", f"unreadable-{number}", number, "GPU", 0, 0, fault=str(error))
    is_split = _is_split(nvml, handle)
    fault = "it is split by MIG, and only whole devices are leased" if is_split else None
    return Device("cuda", uuid, number, model, memory.total, memory.used, fault, is_split)


def _is_split(nvml: Any, handle: object) -> bool:
    try:
        return bool(nvml.nvmlDeviceGetMigMode(handle)[0] == nvml.NVML_DEVICE_MIG_ENABLE)
    except nvml.NVMLError:  # Most devices do not have the feature.
        return False
