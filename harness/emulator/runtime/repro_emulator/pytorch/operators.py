"""Gives each aten operator a device kernel that runs its CPU kernel over the same memory."""

from __future__ import annotations

import ctypes
import functools
import mmap
import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from .. import journal
from . import device as core
from . import host_kernels
from .device import HOST, alias, tensors_in

# These only allocate or make views, so the device's own code serves.
OWN = frozenset({
    "empty", "empty_strided", "resize_", "set_", "as_strided", "view", "_reshape_alias", "unfold",
    "view_as_real", "view_as_complex", "record_stream", "is_set_to", "is_pinned", "_pin_memory",
    "_efficientzerotensor", "_fused_sdp_choice",
})  # fmt: skip
# PyTorch has one kernel for all devices, which would call cuDNN.
_SHARED = ("convolution", "_convolution")
# A device takes these arguments from the host, and copies them itself.
_INDEXING = frozenset({"index", "_unsafe_index", "_index_put_impl_"})
# Any other operator takes a host tensor with no dimensions as a number.
_NO_HOST_NUMBERS = frozenset(
    {"index_select", "gather", "scatter", "scatter_", "take", "equal", "searchsorted", "_scaled_mm"}
)
# The CPU raises at once what a device's kernel asserts as it runs. The host checks the k of topk.
_ASSERTED = re.compile(
    r"index(?! k ).* out of (range|bounds)|Target .* out of bounds"
    r"|probability tensor contains|invalid multinomial",
    re.IGNORECASE,
)
# An operator that fails in these is our mistake, whatever a device would say of it.
_STAND_INS = "repro_emulator.extensions"
_CAPTURE_NEEDS_PINNING = torch.__version__ >= "2.14"  # 2.11 lets CUDA decide, which allows it.
# These fill an `out` of any shape that has the right size.
_RANGES = frozenset({"arange", "range", "linspace", "logspace"})
_LARGE = 1 << 20
_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = [ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int]

_registrations: dict[str, tuple[Any, Callable[..., Any]]] = {}


def install(device: core.Device) -> None:
    """Stand in for every operator that has a kernel of its own for CUDA or the CPU, but those in OWN."""
    core.activate(device)
    journal.stand_in(f"PyTorch's {device.type} kernels (its CPU kernels)")
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    with _overriding():
        _register("aten::copy_", entry("aten::copy_", lambda: _copy))
        for name in torch._C._dispatch_get_all_op_names():
            namespace, _, base = name.partition(".")[0].partition("::")
            if namespace != "aten" or base in OWN or base == "copy_":
                continue
            if base in _SHARED or has_kernel(name, "CUDA") or has_kernel(name, "CPU"):
                _register(name, entry(name, functools.partial(_Operator, name)))


@contextmanager
def native_kernel(operator: Any) -> Iterator[None]:
    """Within it, `operator` has the kernel that PyTorch came with."""
    name = operator.name()
    kernel = _registrations.pop(name)[1]
    try:
        yield
    finally:
        with _overriding():
            _register(name, kernel)


@contextmanager
def _overriding() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def _register(name: str, kernel: Callable[..., Any]) -> None:
    library = torch._C._dispatch_library("IMPL", "aten", "")
    library.impl(name, core.active.dispatch_key, kernel)
    _registrations[name] = library, kernel


def entry(name: str, make: Callable[[], Callable[..., Any]]) -> Callable[..., Any]:
    """Most operators are never called, so each is looked at only on its first call."""
    make = functools.cache(make)

    def device_kernel(*args: Any, **kwargs: Any) -> Any:
        with core.on_host():
            try:
                return make()(*args, **kwargs)
            except Exception as error:
                caller = sys._getframe().f_back
                if caller and caller.f_globals.get("__name__", "").startswith(_STAND_INS):
                    journal.disown(error)
                journal.blame_ourselves(f"{name} for these arguments", error)
                raise

    return device_kernel


def _copy(target: Tensor, source: Any, non_blocking: bool = False) -> Tensor:
    if not isinstance(source, Tensor):
        source = torch.tensor(source, dtype=target.dtype)
    if (target.is_cpu or source.is_cpu) and not non_blocking:
        core.active.synchronize()
    to, values = (tensor.detach() if tensor.is_cpu else alias(tensor) for tensor in (target, source))
    with core.genuinely():
        if (graph := core.active.recording()) is None:
            to.copy_(values)
        else:
            values.expand(to.shape)
            host = target if source.is_cuda else source
            if _CAPTURE_NEEDS_PINNING and core.active.type == "cuda" and host.is_cpu and not host.is_pinned():
                raise RuntimeError(
                    "Cannot copy between CPU and CUDA tensors during CUDA graph capture "
                    "unless the CPU tensor is pinned."
                )
            graph.append(functools.partial(to.copy_, values))
    return target


def _zero(tensor: Tensor) -> Tensor:
    """Engines zero gigabytes of cache. Pages that are given back read as zeros, and take no memory."""
    size, start = tensor.numel() * tensor.element_size(), tensor.data_ptr()
    if size < _LARGE or not tensor.is_contiguous():
        return tensor.zero_()
    head, tail = -start % mmap.PAGESIZE, (start + size) % mmap.PAGESIZE
    pages = start + head, size - head - tail
    # The first is for memory that processes share, and fails on any other.
    if _madvise(*pages, mmap.MADV_REMOVE) and _madvise(*pages, mmap.MADV_DONTNEED):
        return tensor.zero_()
    ctypes.memset(start, 0, head)
    ctypes.memset(start + size - tail, 0, tail)
    return tensor


def _fill(tensor: Tensor, value: Any) -> Tensor:
    return _zero(tensor) if str(value) in ("0", "0.0", "False") else tensor.fill_(value)


_ZEROING: Mapping[str, Callable[..., Any]] = {"aten::zero_": _zero, "aten::fill_.Scalar": _fill}


def _without_values(tensor: Tensor) -> Tensor:
    return torch.empty_like(tensor, device="meta")


class _Operator:
    def __init__(self, name: str) -> None:
        self.base, _, overload = name.removeprefix("aten::").partition(".")
        self.operator = operator = getattr(getattr(torch.ops.aten, self.base), overload or "default")
        arguments = operator._schema.arguments
        written = [item for item in arguments if item.alias_info and item.alias_info.is_write]
        self.outs = [item.name for item in written if item.kwarg_only and str(item.type) == "Tensor"]
        self.written = [
            index for index, item in enumerate(arguments) if item in written and not item.kwarg_only
        ]
        self.returns = len(operator._schema.returns)
        self.in_place = not self.outs and all(item.alias_info for item in operator._schema.returns)
        self.takes_numbers = torch._C._should_allow_numbers_as_tensors(self.base)
        self.tensors = [index for index, item in enumerate(arguments) if str(item.type) == "Tensor"]
        self.reads = any("Tensor" not in str(item.type) for item in operator._schema.returns)
        self.reads |= torch.Tag.dynamic_output_shape in operator.tags and self.base not in _INDEXING
        self.reads &= name not in host_kernels.WITH_NUMBERS
        self.is_random = any(item.name == "generator" for item in arguments) or self.base == "native_dropout"
        self.function = _ZEROING.get(name) or host_kernels.find(operator)
        self.shapes: dict[str, Any] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given = tensors_in((*args, *kwargs.values()) if kwargs else args)
        places = {tensor.device for tensor in given}
        if len(places) > 1:
            self.check_mixing(args, kwargs, given)
        places.discard(HOST)
        place = places.pop() if places else kwargs.get("device") or torch.device(core.active.type)
        if self.is_random and (all(tensor.is_cpu for tensor in given) if given else place == HOST):
            found = core.active.type  # Only the generator has brought the call here.
            raise journal.genuine(
                RuntimeError(f"Expected a 'cpu' device type for generator but found '{found}'")
            )
        if not self.takes_numbers:
            args = self.with_tensors_for_numbers(args, given)
        if (graph := core.active.recording()) is not None:
            return self.record(graph, args, kwargs, place)
        results = self.bind(args, kwargs, place)()
        if self.in_place:
            return args[0] if self.returns else None
        if not self.outs:
            return core.map_tensors(lambda result: core.upload(result, place), results)
        for out, result in zip(self.resized_outs(kwargs, results), tensors_in([results])):
            with core.genuinely():
                alias(out).copy_(result)
        return self.outs_of(kwargs)

    def check_mixing(self, args: Sequence[Any], kwargs: Mapping[str, Any], given: list[Tensor]) -> None:
        changed = tensors_in(
            [*(args[index] for index in self.written), *(kwargs[name] for name in self.outs)]
        )
        if self.base in _INDEXING:
            changed.append(args[0])
            given = tensors_in([args[0], *args[2:]]) + [
                index for index in tensors_in(args[1]) if not index.is_cpu
            ]
        if self.base not in _NO_HOST_NUMBERS:
            given = [tensor for tensor in given if tensor.dim() or not tensor.is_cpu]
        if len({tensor.device for tensor in (*given, *changed)}) > 1:
            with core.genuinely():
                core.active.refuse_mixing(self.operator, args, kwargs)

    def with_tensors_for_numbers(self, args: tuple[Any, ...], given: list[Tensor]) -> tuple[Any, ...]:
        """PyTorch wraps a number in a tensor for some operators, and unwraps it on the way to Python."""
        for index in self.tensors:
            if index < len(args) and isinstance(number := args[index], (int, float, complex)):
                wrapped = torch.tensor(number, dtype=torch.result_type(given[0], number))
                args = (*args[:index], wrapped, *args[index + 1 :])
        return args

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any], place: torch.device) -> Callable[[], Any]:
        """The computation, holding addresses only. `out` is computed apart, as the operator may resize it."""
        host_args = alias(args)
        host_kwargs = {key: alias(value) for key, value in kwargs.items()}
        if "device" in kwargs:
            host_kwargs["device"] = HOST
        outs = {
            name: (kwargs[name].shape if self.base in _RANGES else 0, kwargs[name].dtype)
            for name in self.outs
        }

        def compute() -> Any:
            for name, (shape, dtype) in outs.items():
                host_kwargs[name] = torch.empty(shape, dtype=dtype, device=HOST)
            try:
                if self.is_random:
                    return host_kernels.draw(self.function, place, host_args, host_kwargs)
                return self.function(*host_args, **host_kwargs)
            except (RuntimeError, IndexError, ValueError, TypeError) as error:
                if _ASSERTED.search(str(error)) or self.base == "_assert_async":
                    negative = self.base in _NO_HOST_NUMBERS and any(
                        not index.is_floating_point() and (index < 0).any()
                        for index in tensors_in(host_args[1:])
                    )
                    core.active.fault(f"{self.operator}: {error}{' (it is negative)' if negative else ''}")
                if not host_kernels.is_about_the_host(error):
                    journal.genuine(error)
                raise

        return compute

    def record(
        self, graph: core.Recording, args: Sequence[Any], kwargs: Mapping[str, Any], place: Any
    ) -> Any:
        if self.waits_for_the_device(args, kwargs):
            core.active.synchronize()
        if self.base not in _INDEXING:  # A host number becomes an argument of the launch, and never changes.
            args = core.map_tensors(lambda tensor: tensor.clone() if tensor.is_cpu else tensor, args)
        compute = self.bind(args, kwargs, place)
        if self.in_place:
            if len(tensors_in(args)) > 1:  # A device checks their shapes and types as it captures.
                self.result_shapes(args, kwargs, place)
            graph.append(compute)
            return args[0] if self.returns else None
        shapes = self.result_shapes(args, kwargs, place)
        if self.outs:
            core.record(graph, compute, self.resized_outs(kwargs, shapes))
            return self.outs_of(kwargs)
        results = core.map_tensors(lambda shape: core.allocate_like(shape, place), shapes)
        core.record(graph, compute, tensors_in([results]))
        return results

    def waits_for_the_device(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        if self.base in _INDEXING:
            indices = tensors_in(args[1])
            masks = [index for index in indices if index.dtype in (torch.bool, torch.uint8)]
            if len(indices) == len(masks) == 1 and self.in_place and args[2].is_cpu and args[2].numel() == 1:
                return False  # PyTorch makes this a masked fill.
            return bool(masks) or any(tensor.is_cpu for tensor in tensors_in(args))
        return self.reads and kwargs.get("output_size") is None

    def result_shapes(self, args: Sequence[Any], kwargs: Mapping[str, Any], place: torch.device) -> Any:
        """Meta kernels are slow, and a model's layers repeat."""
        key = repr(core.map_tensors(lambda t: (t.shape, t.stride(), t.dtype), [args, *kwargs.items()]))
        if key not in self.shapes:
            _import_dynamo()
            named = {name: core.on_meta(value) for name, value in kwargs.items() if name != "generator"}
            named |= {name: named[name].new_empty(0) for name in self.outs if self.base not in _RANGES}
            if "generator" in kwargs:
                named["generator"] = None
            try:
                self.shapes[key] = self.operator(*core.on_meta(args), **named)
            except Exception:
                # It has no meta kernel, or the arguments are wrong, which this says as a device does.
                spare = [*args]
                for index in self.written:
                    spare[index] = core.map_tensors(torch.clone, alias(args[index]))
                self.shapes[key] = core.map_tensors(_without_values, self.bind(spare, kwargs, place)())
        return self.shapes[key]

    def resized_outs(self, kwargs: Mapping[str, Any], results: Any) -> list[Tensor]:
        outs = [kwargs[name] for name in self.outs]
        for out, result in zip(outs, tensors_in([results])):
            if out.shape != result.shape:
                out.resize_(result.shape).as_strided_(result.shape, _without_values(result).stride())
        return outs

    def outs_of(self, kwargs: Mapping[str, Any]) -> Any:
        outs = tuple(kwargs[name] for name in self.outs)
        return outs[0] if self.returns == 1 else outs if self.returns else None


def _import_dynamo() -> None:
    """A meta kernel would import it, which fails within a kernel and spoils every later import.

    A new thread has none of the dispatcher's state.
    """
    if "torch._dynamo" not in sys.modules:
        thread = threading.Thread(target=import_module, args=["torch._dynamo"])
        thread.start()
        thread.join()
