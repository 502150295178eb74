"""How work runs on an emulated device: on host tensors over the same memory, now or when a graph replays."""

from __future__ import annotations

import abc
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn, Protocol

import torch
from torch import Tensor

from .. import journal

Work = Callable[[], object]
# A kernel's parameter with this annotation may be on the host, as the real kernel's C++ reads it there.
HostTensor = Tensor

HOST, _META = torch.device("cpu"), torch.device("meta")
_FIRST_ADDRESS, _ADDRESSES = 1 << 12, 1 << 56
_set_frame_hook = torch._C._dynamo.eval_frame.set_eval_frame


class Recording(Protocol):
    def append(self, work: Work, /) -> None: ...


class Device(abc.ABC):
    """What differs between CUDA and Ascend."""

    type: str
    dispatch_key: str

    @abc.abstractmethod
    def recording(self) -> Recording | None:
        """The work of the graph that the current stream is capturing, if it is."""

    @abc.abstractmethod
    def synchronize(self) -> None:
        """The host waits for the current stream. During a capture, raise what the device raises."""

    @abc.abstractmethod
    def allocation(self, address: int) -> tuple[int, int] | None:
        """The start and end of the device's or pinned memory that holds `address`, if any does."""

    @abc.abstractmethod
    def default_generator(self, index: int) -> Any:
        """An object with `initial_seed`, `get_offset` and `set_offset`, or a host generator."""

    @abc.abstractmethod
    def fault(self, detail: str, *, illegal_address: bool = False) -> NoReturn:
        """Raise what the device raises when a kernel fails an assertion, or uses an illegal address."""

    @abc.abstractmethod
    def refuse_mixing(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """An aten operator was given tensors on several devices. Raise, unless the real device allows it."""


active: Device


def activate(device: Device) -> None:
    global active
    active = device


@contextmanager
def genuinely() -> Iterator[None]:
    """An error within it is one that a real device gives too."""
    try:
        yield
    except Exception as error:
        journal.genuine(error)
        raise


class on_host:
    """Keeps the caller's default device, its modes and Dynamo away from the emulator's own code."""

    def __enter__(self) -> None:
        self._hook = _set_frame_hook(None)
        self._modes = torch._C.DisableTorchFunction()
        self._modes.__enter__()

    def __exit__(self, *exception: object) -> None:
        self._modes.__exit__(None, None, None)
        _set_frame_hook(self._hook)


@functools.cache
def _all_memory(dtype: torch.dtype) -> tuple[Callable[..., Tensor], int]:
    """A view of one tensor that spans the address space is the quickest tensor to make."""
    storage = torch._C._construct_storage_from_data_pointer(_FIRST_ADDRESS, HOST, _ADDRESSES)
    with torch.inference_mode(False):
        memory = torch.empty(0, dtype=dtype, device=HOST).set_(storage)
    return memory.as_strided, memory.element_size()


def at_address(address: int, dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int]) -> Tensor:
    view, size = _all_memory(dtype)
    return view(shape, strides, (address - _FIRST_ADDRESS) // size if address else 0)


def alias(value: Any) -> Any:
    """Host tensors over device tensors' memory. As a graph does, each holds an address and no reference.

    An alias must not be resized or pickled: its storage is all of memory.
    """
    if isinstance(value, Tensor) and not value.is_cpu:
        host = at_address(value.data_ptr(), value.dtype, value.shape, value.stride())
        host = host.conj() if value.is_conj() else host
        return host._neg_view() if value.is_neg() else host
    if type(value) in (list, tuple):
        return type(value)(map(alias, value))
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(alias, value))
    return value


def on_meta(value: Any) -> Any:
    """The shapes of device tensors, with no values."""
    if isinstance(value, Tensor) and not value.is_cpu:
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device=_META)
    if type(value) in (list, tuple):
        return type(value)(map(on_meta, value))
    return _META if isinstance(value, torch.device) else value


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            found += tensors_in(value)
    return found


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(map_tensors(function, item) for item in value)
    return value


def allocate_like(model: Tensor, device: torch.device) -> Tensor:
    if model.is_contiguous():
        return torch.empty(model.shape, dtype=model.dtype, device=device)
    return torch.empty_like(model, device=device)


def upload(host: Tensor, device: torch.device) -> Tensor:
    made = allocate_like(host, device)
    alias(made).copy_(host)
    return made


def submit(work: Work) -> None:
    """Do `work` now, or add it to the graph that the current stream is capturing."""
    if (graph := active.recording()) is None:
        work()
    else:
        graph.append(work)


def replay(graph: Iterable[Work]) -> None:
    with on_host(), torch.inference_mode():
        for work in graph:
            work()


def record(graph: Recording, compute: Callable[[], Any], results: Sequence[Tensor | None]) -> None:
    """At each replay, what `compute` returns goes to the addresses of `results`. None takes nothing."""
    targets = alias(list(results))

    def work() -> None:
        for target, value in zip(targets, tensors_in([compute()])):
            if target is not None and value.numel():  # The CPU leaves out what only training needs.
                target.copy_(value)

    graph.append(work)


def launch(function: Callable[..., object], *args: Any, **kwargs: Any) -> None:
    """Submit a kernel that writes into its arguments."""
    submit(functools.partial(function, *alias(args), **{key: alias(value) for key, value in kwargs.items()}))


def host_code(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Stand in for `name` by a function of device tensors, which allocates its results and calls `launch`."""
    names = inspect.signature(function).parameters
    anywhere = {key for key, parameter in names.items() if "HostTensor" in str(parameter.annotation)}

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        with on_host(), journal.our_fault(f"{name} for these arguments"), torch.no_grad():
            journal.stand_in(name)
            _check_devices(
                name, [item for item in (*zip(names, args), *kwargs.items()) if item[0] not in anywhere]
            )
            return function(*args, **kwargs)

    return call


def kernel(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Stand in for `name` by a function of host tensors.

    If it returns tensors, a capture learns their shapes by running it on meta tensors.
    """
    returns_nothing = inspect.signature(function).return_annotation in (None, "None")

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        if returns_nothing:
            return launch(function, *args, **kwargs)
        graph, given = active.recording(), tensors_in([args, *kwargs.values()])
        device = next((tensor.device for tensor in given if not tensor.is_cpu), torch.device(active.type))

        def bound(convert: Callable[[Any], Any]) -> Any:
            return functools.partial(function, *convert(args), **{k: convert(v) for k, v in kwargs.items()})

        call = bound(alias if graph is None else on_meta)
        originals = dict(zip(map(id, tensors_in([call.args, *call.keywords.values()])), given))
        made: list[Tensor | None] = []

        def place(result: Tensor) -> Tensor:
            if id(result) in originals:
                made.append(None)
                return originals[id(result)]
            made.append(tensor := upload(result, device) if graph is None else allocate_like(result, device))
            return tensor

        results = map_tensors(place, call())
        if graph is not None:
            record(graph, bound(alias), made)
        return results

    return host_code(name, run)


def _check_devices(name: str, arguments: Sequence[tuple[str, Any]]) -> None:
    """A kernel reaches its own device's memory, and pinned memory."""
    first = None
    for key, value in arguments:
        for tensor in tensors_in([value]):
            if not tensor.numel() or (tensor.is_cpu and tensor.is_pinned()):
                continue
            first = first or tensor.device
            if tensor.is_cpu or tensor.device != first:
                active.fault(f"{name} was given `{key}` on {tensor.device}", illegal_address=True)
