"""Which devices a process sees, through its variable and through NVML."""

import ctypes
from types import SimpleNamespace

import pytest

from harness.emulator.runtime.repro_emulator.cuda import nvml
from harness.emulator.runtime.repro_emulator.device import VisibleDevices
from harness.emulator.runtime.repro_emulator.journal import EmulatorLacks


@pytest.fixture(autouse=True)
def three_devices(monkeypatch):
    monkeypatch.setenv("REPRO_EMULATOR_DEVICES", "3")
    monkeypatch.delenv("REPRO_EMULATOR_JOURNAL", raising=False)


@pytest.mark.parametrize(
    ("listed", "count"), [(None, 3), ("", 0), ("2", 1), ("0, 2", 2), ("1,7,0", 1), ("-1", 0)]
)
def test_visible_devices(monkeypatch, listed, count):
    devices = VisibleDevices("TOY_VISIBLE_DEVICES")
    if listed is not None:
        monkeypatch.setenv("TOY_VISIBLE_DEVICES", listed)
    assert (devices.count(), devices.available()) == (count, count > 0)


@pytest.mark.parametrize(("device", "current"), [(2, 2), ("cuda:0", 0), ("cuda", 1), (-1, 1)])
def test_selecting_a_device(device, current):
    devices = VisibleDevices("TOY_VISIBLE_DEVICES")
    devices.select(1)
    devices.select(device)
    assert devices.current() == current


def test_selecting_a_hidden_device_fails_as_on_real_hardware(monkeypatch):
    monkeypatch.setenv("TOY_VISIBLE_DEVICES", "2")
    with pytest.raises(RuntimeError, match="invalid device ordinal") as caught:
        VisibleDevices("TOY_VISIBLE_DEVICES").select("cuda:1")
    assert not isinstance(caught.value, EmulatorLacks)


def test_only_nvml_is_intercepted():
    class Loader:
        def __init__(self, name):
            self.name = name

    nvml.patch_ctypes(SimpleNamespace(CDLL=Loader))
    assert isinstance(Loader("libnvidia-ml.so.1"), nvml.Library)
    assert Loader("libm.so.6").name == "libm.so.6"


def test_nvml_counts_and_tells_apart_the_devices():
    library, count, names = nvml.Library(), ctypes.c_uint(), set()
    assert library.nvmlDeviceGetCount_v2(ctypes.byref(count)) == 0
    for index in range(count.value):
        handle, name = ctypes.c_void_p(), ctypes.create_string_buffer(96)
        assert library.nvmlDeviceGetHandleByIndex_v2(ctypes.c_uint(index), ctypes.byref(handle)) == 0
        library.nvmlDeviceGetUUID(handle, name, 96)
        names.add(name.value)
    assert len(names) == 3
    assert library.nvmlDeviceGetHandleByIndex_v2(3, ctypes.byref(ctypes.c_void_p())) != 0


def test_an_unknown_nvml_function_is_a_lack():
    with pytest.raises(EmulatorLacks, match="nvmlDeviceGetFanSpeed"):
        nvml.Library().nvmlDeviceGetFanSpeed(None)
