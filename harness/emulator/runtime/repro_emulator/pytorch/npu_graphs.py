"""The NPU's streams, events and ACL graphs.

Work runs as it is submitted, with one exception. A graph may wait for an ExternalEvent, which the host
records after it has updated the graph's tasks. The rest of the graph waits until then, and so does all later
work on that stream.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable
from typing import Any

import torch

from .. import journal
from ..missing import checked, missing
from ..vendor.ascend import backend
from . import device as core
from .device import Work

_numbers = itertools.count(1)
# Captures have positive numbers, and queues that wait have negative ones.
_recordings: dict[int, list[Work]] = {}
_graphs_in_pool: Counter[int] = Counter()


def recording() -> list[Work] | None:
    return _recordings.get(backend.library.current_recording()) if _recordings else None


def index_of(device: Any) -> int:
    """The index that an argument names, or else the current device's."""
    if isinstance(device, str):
        device = torch.device(device)
    if isinstance(device, torch.device):
        if device.type != "npu":
            raise ValueError(f"Expected a npu device, but got: {device}")
        device = device.index
    return int(backend.library.current_device() if device is None or device < 0 else device)


class _Partial:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return missing(f"torch.npu.{type(self).__name__}.{name}")


@checked
class Stream(torch.Stream, _Partial):  # type: ignore[misc]
    def __new__(cls, device: Any = None, priority: int = 0, **identity: int) -> Any:
        if identity:
            return super().__new__(cls, **identity)
        return super().__new__(cls, device=torch.device("npu", index_of(device)))

    @property
    def npu_stream(self) -> int:
        return int(1 + self.device_index * backend.STREAMS + self.stream_id)

    def wait_event(self, event: Any) -> None:
        event.wait(self)

    def wait_stream(self, stream: Any) -> None:
        self.wait_event(stream.record_event())

    def record_event(self, event: Any = None) -> Any:
        event = Event() if event is None else event
        event.record(self)
        return event

    def __eq__(self, other: object) -> bool:
        return isinstance(other, torch.Stream) and bool(super().__eq__(other))

    def __hash__(self) -> int:
        return self.npu_stream


def stream_at(index: int, number: int) -> Any:
    return Stream(stream_id=number, device_index=index, device_type=backend.DEVICE_TYPE)


def stream_with(handle: int) -> Any:
    """The stream whose `npu_stream` is `handle`."""
    return stream_at(*divmod(handle - 1, backend.STREAMS))


def current_stream(device: Any = None) -> Any:
    index = index_of(device)
    return stream_at(index, backend.library.current_stream(index))


def default_stream(device: Any = None) -> Any:
    return stream_at(index_of(device), 0)


def set_stream(stream: Any) -> None:
    if stream is not None:
        backend.library.select_device(stream.device_index)
        backend.library.select_stream(stream.device_index, stream.stream_id)


@checked
class StreamContext:
    def __init__(self, stream: Any) -> None:
        self.stream = stream

    def __enter__(self) -> None:
        if self.stream is not None:
            self._before = current_stream(self.stream.device), current_stream()
            set_stream(self.stream)

    def __exit__(self, *exception: object) -> None:
        for stream in self._before if self.stream is not None else ():
            set_stream(stream)


@checked
class Event(torch.Event, _Partial):  # type: ignore[misc]
    def __new__(cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> Any:
        if interprocess:
            journal.lacks("NPU events that are shared between processes")
        return super().__new__(cls, device="npu", enable_timing=enable_timing)

    def record(self, stream: Any = None) -> None:
        super().record(stream or current_stream())

    def wait(self, stream: Any = None) -> None:
        super().wait(stream or current_stream())


def _route(stream: Any) -> Any:
    return backend.routes[stream.device_index][stream.stream_id]


def _begin(stream: Any, number: int, work: list[Work], pool: int = 0) -> None:
    _recordings[number] = work
    _route(stream).recording, _route(stream).pool = number, pool


def _end(number: int) -> list[Work]:
    """Every stream that had joined the recording runs its work again."""
    for route in itertools.chain.from_iterable(backend.routes[: len(backend.visible_devices())]):
        if route.recording == number:
            route.recording = route.pool = 0
    return _recordings.pop(number)


def submit(stream: Any, work: Iterable[Work]) -> None:
    if number := _route(stream).recording:
        _recordings[number] += work
    elif rest := _run(list(work)):
        _begin(stream, -next(_numbers), rest)


def _run(work: list[Work]) -> list[Work]:
    """Run up to the first wait for an event that is not recorded, and return the rest."""
    done = 0

    def ready() -> Iterable[Work]:
        nonlocal done
        for step in work:
            if isinstance(step, _Wait) and not step.event.is_recorded:
                return
            done += 1
            yield step

    core.replay(ready())
    return work[done:]


def _resume() -> None:
    for number in [number for number in _recordings if number < 0]:
        # A queue that runs may record an event too. It is empty meanwhile, so that it does not run twice.
        if work := _recordings.get(number):
            _recordings[number] = []
            try:
                _recordings[number] = _run(work)
            finally:
                if not _recordings[number]:
                    _end(number)


class _Wait:
    def __init__(self, event: ExternalEvent) -> None:
        self.event = event

    def __call__(self) -> None:
        pass


@checked
class ExternalEvent(_Partial):
    """An event that a graph and the host share. It stays recorded until it is reset."""

    def __init__(self) -> None:
        self.is_recorded = False

    def record(self, stream: Any = None) -> None:
        submit(stream or current_stream(), [self._set])

    def wait(self, stream: Any = None) -> None:
        submit(stream or current_stream(), [_Wait(self)])

    def reset(self, stream: Any = None) -> None:
        submit(stream or current_stream(), [lambda: setattr(self, "is_recorded", False)])

    def _set(self) -> None:
        self.is_recorded = True
        _resume()


def graph_pool_handle() -> tuple[int, int]:
    return 0, next(_numbers)


def is_current_stream_capturing() -> bool:
    return bool(backend.library.current_recording() > 0)


def empty_cache() -> None:
    for pool in (0, *(pool for pool, graphs in _graphs_in_pool.items() if not graphs)):
        backend.library.empty_cache(pool)
        del _graphs_in_pool[pool]


@checked
class NPUGraph(_Partial):
    def __init__(self) -> None:
        self._work: list[Work] | None = None
        self._pool = 0

    def capture_begin(self, pool: tuple[int, int] | None = None, capture_error_mode: str = "global") -> None:
        self._stream = current_stream()
        if self._pool:
            raise RuntimeError("This NPUGraph instance already owns a captured graph.")
        if self._stream.stream_id == 0:
            raise RuntimeError("NPU graphs must be captured on a non-default stream.")
        self._stream.synchronize()
        journal.stand_in("ACL graphs (capture)")
        self._pool, self._number = (pool or graph_pool_handle())[1], next(_numbers)
        _graphs_in_pool[self._pool] += 1
        _begin(self._stream, self._number, [], self._pool)

    def capture_end(self) -> None:
        if not self._pool or current_stream() != self._stream:
            raise RuntimeError("Capture must end on the same stream it began on.")
        self._work = _end(self._number)

    def replay(self) -> None:
        if self._work is None:
            raise RuntimeError("Called NPUGraph::replay without a preceding successful capture.")
        journal.stand_in("ACL graphs (replay)")
        submit(current_stream(), self._work)

    def pool(self) -> tuple[int, int]:
        if self._work is None:
            raise RuntimeError("Called NPUGraph::pool() without a preceding successful capture.")
        return 0, self._pool

    def reset(self) -> None:
        self.__del__()
        self._work, self._pool = None, 0

    def __del__(self, graphs_in_pool: Counter[int] = _graphs_in_pool) -> None:
        if getattr(self, "_pool", 0):
            graphs_in_pool[self._pool] -= 1


@checked
class graph:
    default_capture_stream = None

    def __init__(
        self,
        npu_graph: NPUGraph,
        pool: tuple[int, int] | None = None,
        stream: Any = None,
        auto_dispatch_capture: bool = False,
        capture_error_mode: str = "global",
    ) -> None:
        if auto_dispatch_capture:
            journal.lacks("ACL graphs with auto_dispatch_capture")
        graph.default_capture_stream = graph.default_capture_stream or Stream()
        self.npu_graph, self.pool = npu_graph, pool
        self.stream_ctx = StreamContext(stream or graph.default_capture_stream)

    def __enter__(self) -> None:
        torch.npu.synchronize()
        torch.npu.empty_cache()
        self.stream_ctx.__enter__()
        self.npu_graph.capture_begin(self.pool)

    def __exit__(self, *exception: object) -> None:
        self.npu_graph.capture_end()
        self.stream_ctx.__exit__(*exception)


class TaskGroup:
    """A run of a graph's work that the host may replace."""

    def __init__(self) -> None:
        self.work: list[Work] = []

    def __call__(self) -> None:
        for step in self.work:
            step()


_group_starts: dict[Any, int] = {}
_updates: dict[Any, TaskGroup] = {}


def _captured(stream: Any) -> list[Work]:
    if _route(stream).recording <= 0:
        raise RuntimeError("NPU function error: a task group needs a stream that is capturing.")
    return _recordings[_route(stream).recording]


def graph_task_group_begin(stream: Any) -> None:
    _group_starts[stream] = len(_captured(stream))


def graph_task_group_end(stream: Any) -> TaskGroup:
    work, start, group = _captured(stream), _group_starts.pop(stream), TaskGroup()
    group.work, work[start:] = work[start:], [group]
    return group


def graph_task_update_begin(stream: Any, handle: TaskGroup) -> None:
    if _route(stream).recording:
        journal.lacks("updating a graph's tasks on a stream that is capturing or waiting")
    _updates[stream] = handle
    _begin(stream, next(_numbers), [])


def graph_task_update_end(stream: Any) -> None:
    group, work = _updates.pop(stream), _end(_route(stream).recording)
    if len(work) != len(group.work):
        journal.lacks("an update that has more or fewer operators than its task group")
    group.work = work
