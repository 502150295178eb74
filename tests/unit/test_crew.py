"""How the first host's driver takes another host's silence."""

import collections
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from harness.driver import crew
from harness.driver.watch import HostLost


def host_that_answers_after(seconds, monkeypatch):
    clock, link = [0], Mock(messages=collections.deque(), is_broken=False)
    monkeypatch.setattr(crew, "time", SimpleNamespace(monotonic=lambda: clock[0]))

    def pause():
        clock[0] += 1
        if clock[0] >= seconds:
            link.messages.append(["done", [[], {}, []]])

    events = Mock(now=lambda: {"time": clock[0], "logs": {}})
    return crew._RemoteHost(1, link, Mock(pause=pause), events), events


@pytest.mark.parametrize(("seconds", "is_in_doubt"), [(2, False), (30, True)])
def test_a_stall_casts_doubt_on_all_since_the_last_answer(monkeypatch, seconds, is_in_doubt):
    host, events = host_that_answers_after(seconds, monkeypatch)
    host.catch_up()
    doubts = [(call.args[1]["time"], call.kwargs) for call in events.fault.mock_calls]
    assert doubts == [(0, {"certain": False})] * is_in_doubt


def test_a_silent_host_is_lost_since_its_last_answer(monkeypatch):
    host, _ = host_that_answers_after(1000, monkeypatch)
    with pytest.raises(HostLost, match="silent for 60 s") as lost:
        host.catch_up()
    assert lost.value.since["time"] == 0
