"""Leasing devices. Locks are per open file, so two Leases in one process meet as two processes would."""

from contextlib import ExitStack
from dataclasses import replace

import pytest

from harness.errors import SetupError
from harness.progress import Progress
from harness.sandbox.devices import Device, Inventory, Machine
from harness.sandbox.leases import Leases
from harness.scenario.format import Hardware
from harness.timing import Clock


class Host(Clock, Progress):
    """Three GPUs, and a clock that passes only in sleeps. `meanwhile` runs during each."""

    def __init__(self, folder):
        self.time, self.warnings, self.meanwhile = 0.0, [], lambda: None
        self.gpus = [Device("cuda", f"GPU-{number}", number, "A10", 24 << 30, 0) for number in range(3)]
        self.leases = Leases(Machine({"cuda": lambda: Inventory(tuple(self.gpus))}), self, self, folder)

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.time += seconds
        self.meanwhile()

    def warn(self, text):
        self.warnings.append(text)

    def lease(self, count):
        return self.leases.devices(Hardware(kind="cuda", count=count))

    def change(self, number, **facts):
        self.gpus[number] = replace(self.gpus[number], **facts)


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def numbers(devices):
    return [device.number for device in devices]


def test_no_device_is_leased_twice(host):
    with host.lease(2) as first, host.lease(1) as second:
        assert (numbers(first), numbers(second)) == ([0, 1], [2])
    with host.lease(3) as again:
        assert numbers(again) == [0, 1, 2]


def test_a_cell_waits_as_long_as_it_takes_and_holds_nothing_meanwhile(host):
    other, free_meanwhile = ExitStack(), []
    other.enter_context(host.lease(2))

    def meanwhile():
        free_meanwhile.append(not host.leases._is_leased("GPU-2"))
        if host.time > 600:
            other.close()

    host.meanwhile = meanwhile
    with host.lease(2) as devices:
        assert numbers(devices) == [0, 1]
    assert host.time > 600
    assert all(free_meanwhile)


def test_the_lease_lasts_until_the_memory_is_free_again(host):
    with host.lease(1):
        host.change(0, used=20 << 30)
        host.meanwhile = lambda: host.time >= 5 and host.change(0, used=0)
    assert (host.time, host.warnings) == (5, [])


def test_a_device_that_stays_dirty_is_reported_and_not_leased_out(host):
    with host.lease(1):
        host.change(0, used=20 << 30)
    assert "A10 number 0 has 21.5 GB of memory in use" in host.warnings[0]
    with host.lease(2) as devices:
        assert numbers(devices) == [1, 2]
    with pytest.raises(SetupError, match=r"only 2 can be used: A10 number 0 has 21\.5 GB"), host.lease(3):
        pass


def test_a_device_that_breaks_or_vanishes_during_a_cell_is_named(host):
    with host.lease(3) as devices:
        host.change(0, fault="ECC")
        del host.gpus[2]
        assert host.leases.faults(devices) == [
            "A10 number 0 is unhealthy (ECC)",
            "A10 number 2 is unhealthy (it no longer answers)",
        ]


def test_memory_is_not_oversubscribed(host, monkeypatch):
    monkeypatch.setattr("harness.sandbox.leases.usable_memory", lambda: 10e9)
    other = ExitStack()
    other.enter_context(host.leases.memory(6))
    host.meanwhile = other.close
    with host.leases.memory(3):
        assert host.time == 0
    with host.leases.memory(50):
        assert host.time > 0


def test_an_a3_is_leased_in_whole_and_sound_cards(tmp_path):
    chips = [Device("ascend", f"davinci{n}", n, "Ascend910", 64 << 30, 0, card=n // 2) for n in range(1, 10)]
    chips[1] = replace(chips[1], fault="Alarm")
    machine, host = Machine({"ascend": lambda: Inventory(tuple(chips))}), Host(tmp_path)
    leases = Leases(machine, host, host, tmp_path)

    with (
        leases.devices(Hardware(kind="ascend")) as one,
        leases.devices(Hardware(kind="ascend", count=3)) as three,
    ):
        assert (numbers(one), numbers(three)) == ([4, 5], [6, 7, 8, 9])
    assert machine.leased_count(Hardware(kind="ascend", count=3)) == 4
    assert "only as whole cards" in machine.why_not_held(Hardware(kind="ascend", count=9))
