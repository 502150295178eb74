"""Streams and events. Work on the host is done when its call returns, so nothing is ever waited for."""

from __future__ import annotations

import itertools
import time
from contextlib import nullcontext
from typing import Any

import torch


class Event:
    def __init__(self, *args: object, **options: object) -> None:
        self._recorded = 0.0

    def record(self, stream: object = None) -> None:
        self._recorded = time.perf_counter()

    def elapsed_time(self, end: Event) -> float:
        return (end._recorded - self._recorded) * 1000

    def query(self) -> bool:
        return True

    def wait(self, stream: object = None) -> None:
        pass

    def synchronize(self) -> None:
        pass


class Stream:
    _handles = itertools.count()  # The default stream is made first, and has 0 as a real one does.

    def __init__(self, device: object = None, priority: int = 0) -> None:
        self.cuda_stream = self.npu_stream = next(self._handles)
        self.device = device
        self.priority = priority

    @classmethod
    def priority_range(cls) -> tuple[int, int]:
        return 0, -5

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def query(self) -> bool:
        return True

    def wait_event(self, event: Event) -> None:
        pass

    def wait_stream(self, stream: Stream) -> None:
        pass

    def synchronize(self) -> None:
        pass


def members() -> dict[str, Any]:
    """The stream classes and functions of torch.cuda and torch.npu, by name."""
    stream: type = Stream
    event: type = Event
    bases = getattr(torch, "_streambase", None)
    if bases is not None:
        # Up to torch 2.5, importing dynamo asserts these base classes.
        stream = type("Stream", (Stream, bases._StreamBase), {"__eq__": object.__eq__, "__hash__": id})
        event = type("Event", (Event, bases._EventBase), {})
    default = stream()
    return {
        "Stream": stream,
        "Event": event,
        "current_stream": lambda device=None: default,
        "default_stream": lambda device=None: default,
        "set_stream": lambda stream: None,
        "stream": lambda stream: nullcontext(),
        "synchronize": lambda device=None: None,
        "is_current_stream_capturing": lambda: False,
    }
