"""How the first host's driver takes another host's silence."""

import collections
import math
from types import SimpleNamespace
from unittest.mock import Mock, call

import pytest

from harness.driver import crew
from harness.driver.processes import Stopped
from harness.driver.steps import run_steps
from harness.driver.watch import HostLost


def host_that_answers_after(seconds, monkeypatch, *, is_stopped=False, absence=0):
    clock, link = [0], Mock(messages=collections.deque(), is_broken=False)
    monkeypatch.setattr(crew, "time", SimpleNamespace(monotonic=lambda: clock[0], sleep=Mock()))

    def pause():
        clock[0] += 1
        if clock[0] >= seconds:
            link.messages.append(["done", [[], {}, []]])
        if is_stopped:
            raise Stopped

    events = Mock(now=lambda: {"time": clock[0], "logs": {}})
    return crew._RemoteHost(1, link, Mock(pause=pause, longest_absence=absence), events), events


@pytest.mark.parametrize(("seconds", "is_in_doubt"), [(2, False), (30, True)])
def test_a_stall_casts_doubt_on_all_since_the_last_answer(monkeypatch, seconds, is_in_doubt):
    host, events = host_that_answers_after(seconds, monkeypatch)
    host.catch_up()
    doubts = [(fault.args[1]["time"], fault.kwargs) for fault in events.fault.mock_calls]
    assert doubts == [(0, {"certain": False})] * is_in_doubt


def test_a_silent_host_is_lost_since_its_last_answer(monkeypatch):
    host, _ = host_that_answers_after(1000, monkeypatch)
    with pytest.raises(HostLost, match="silent for 60 s") as lost:
        host.catch_up()
    assert lost.value.since["time"] == 0


def test_a_stall_of_the_first_host_casts_doubt_once(monkeypatch):
    host, events = host_that_answers_after(1, monkeypatch, absence=30)
    host.catch_up()
    host.catch_up()
    (fault,) = events.fault.mock_calls
    assert fault.args[0].startswith("Host 0 stood still")
    assert (fault.args[1]["time"], fault.kwargs) == (0, {"certain": False})


def test_a_cell_that_is_stopped_early_still_hears_from_its_hosts(monkeypatch):
    host, events = host_that_answers_after(3, monkeypatch, is_stopped=True)
    host.catch_up()
    events.fault.assert_not_called()

    host, _ = host_that_answers_after(1000, monkeypatch, is_stopped=True)
    with pytest.raises(HostLost, match="silent for 5 s"):
        host.catch_up()


def test_a_host_that_is_silent_when_a_symptom_ends_the_cell_is_a_fault():
    since = {"time": 0, "logs": {}}
    watch = Mock(cutoff=math.inf, servers=[])
    watch.wait_for.side_effect = Stopped
    watch.catch_up.side_effect = HostLost("Host 1 was lost", since)

    run_steps(watch, [{"id": "wait", "kind": "wait", "seconds": 60}])

    assert watch.events.mock_calls[-2:] == [call.fault("Host 1 was lost", since=since), call.end()]
