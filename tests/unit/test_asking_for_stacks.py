"""A server that our request for its stack may have ended must not count as one that crashed."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from harness.driver import watch


@pytest.mark.parametrize(
    ("listens", "seconds_later", "exit_code", "is_ours"),
    [
        (True, 0.5, 0, True),
        (True, 0.5, -11, True),
        (True, 0.5, 139, True),
        (True, 0.5, 1, False),
        (True, 5, 0, False),
        (False, 0.5, 0, False),
    ],
)
def test_a_death_soon_after_the_request_is_a_fault(monkeypatch, listens, seconds_later, exit_code, is_ours):
    clock, events = Mock(return_value=100), Mock()
    monkeypatch.setattr(watch, "time", SimpleNamespace(monotonic=clock))
    host = Mock(exit_code=lambda _: exit_code, stacks=lambda: [{"pid": 2}] * listens, running=list)
    step = {"id": "server", "helper": False, "may_fail": False}
    watching = watch.Watch(Mock(), events, [host])
    watching.servers.append(SimpleNamespace(pid=2, host=host, step=step, has_died=False))

    watching.note_hang(step)
    clock.return_value += seconds_later
    watching.note_deaths()

    assert events.fault.called == is_ours
