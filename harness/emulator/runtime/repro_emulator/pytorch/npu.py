"""The NPU as a device of PyTorch: how its tensors are made, and what it refuses."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from .. import journal
from ..vendor.ascend import backend
from . import device as core
from . import npu_graphs, operators

_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_aten = torch.ops.aten
# These touch no values, so the CPU's kernel serves for the device's own tensors.
_VIEWS = ("as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex", "is_set_to")
_RESIZING = ("resize_", "set_.source_Storage", "set_.source_Storage_storage_offset", "set_.source_Tensor")
# PyTorch checks the devices of these before the kernel, and names them. torch_npu checks the rest itself.
_CHECKED_FIRST = re.compile(
    r"(mm|bmm|addmm|baddbmm|dot|cat|index_select|gather|scatter|searchsorted|native_layer_norm|convolution)"
)


class Npu(core.Device):
    type, dispatch_key = "npu", "PrivateUse1"

    def recording(self) -> list[core.Work] | None:
        return npu_graphs.recording()

    def synchronize(self) -> None:
        if self.recording() is not None:
            with core.genuinely():
                torch.npu.current_stream().synchronize()

    def default_generator(self, index: int) -> Any:
        return default_generator(index)

    def allocation(self, address: int) -> tuple[int, int] | None:
        segment = backend.library.segment_of(address)
        return (segment[0], segment[1]) if segment else None

    def fault(self, detail: str, *, illegal_address: bool = False) -> NoReturn:
        if "negative" in detail:
            journal.lacks(f"what an NPU does with a negative index ({detail})")
        message = f"NPU function error: error code is 507035. The vector core execution is abnormal. {detail}"
        raise journal.genuine(RuntimeError(message))

    def refuse_mixing(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        names = [argument.name for argument in operator._schema.arguments]
        name = operator._schema.name.partition("::")[2]
        refuse_mixing(name, {**dict(zip(names, args)), **kwargs}, by_name=bool(_CHECKED_FIRST.match(name)))


def refuse_mixing(operator: str, arguments: Mapping[str, Any], *, by_name: bool = True) -> None:
    """Raise what torch_npu raises, unless all the tensors are on one NPU."""
    places = [
        (name, tensor.device) for name, value in arguments.items() for tensor in core.tensors_in([value])
    ]
    for name, place in places:
        if place != places[0][1] and (by_name or all(other.type == "npu" for _, other in places)):
            raise journal.genuine(
                RuntimeError(
                    f"Expected all tensors to be on the same device, but found at least two devices, "
                    f"{places[0][1]} and {place}! "
                    f"(when checking argument for argument {name} in method wrapper_NPU__{operator})"
                )
            )
    if any(place.type == "cpu" for _, place in places):
        raise journal.genuine(
            RuntimeError(
                "Expected all tensors to be on the same device. "
                "Expected NPU tensor, please check whether the input tensor device is correct."
            )
        )


@functools.cache
def default_generator(index: int) -> Any:
    return torch._C.Generator(torch.device("npu", index))


def install() -> None:
    torch.utils.rename_privateuse1_backend("npu")
    backend.register()
    operators.install(Npu())
    kernels: dict[str, Callable[..., Any]] = {
        "empty.memory_format": _empty,
        "empty_strided": _empty_strided,
        "set_": lambda tensor: tensor.set_(tensor.new_empty(0)),
        "record_stream": lambda tensor, stream: None,
        **{name: functools.partial(_overload(name).redispatch, _CPU) for name in _VIEWS},
        **{name: functools.partial(_resize, _overload(name)) for name in _RESIZING},
    }
    for name, kernel in kernels.items():
        _library.impl(name, entry(kernel), "PrivateUse1")
    for key in ("PrivateUse1", "AutogradPrivateUse1"):
        _library.impl("_has_compatible_shallow_copy_type", entry(_can_share_data), key)
    if not torch._C._dispatch_has_backend_fallback(torch._C.DispatchKey.AutogradPrivateUse1):
        _fallbacks.fallback(torch.library.fallthrough_kernel, "AutogradPrivateUse1")
    _fallbacks.fallback(lambda *args, **kwargs: journal.lacks("autocast on an NPU"), "AutocastPrivateUse1")


_library, _fallbacks = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")


def _overload(name: str) -> Any:
    base, _, overload = name.partition(".")
    return getattr(getattr(_aten, base), overload or "default")


def entry(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """`kernel` as the dispatcher calls it. What PyTorch's own checks raise stays the engine's."""

    def device_kernel(*args: Any, **kwargs: Any) -> Any:
        with core.on_host():
            try:
                return kernel(*args, **kwargs)
            except (RuntimeError, IndexError, ValueError) as error:
                if str(error).startswith("NPU out of memory"):
                    raise torch.OutOfMemoryError(str(error)) from None
                journal.genuine(error)
                raise
            except Exception as error:
                journal.blame_ourselves("an NPU operator for these arguments", error)
                raise

    return device_kernel


def _resize(operator: Any, tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """A storage grows on the current device."""
    before = backend.library.current_device()
    backend.library.select_device(tensor.device.index)
    try:
        return operator.redispatch(_CPU, tensor, *args, **kwargs)
    finally:
        backend.library.select_device(before)


def _can_share_data(tensor: Tensor, source: Tensor) -> bool:
    """Whether `tensor.data = source` is allowed."""
    return all(
        each.layout == torch.strided and each.device.type in ("cpu", "npu") for each in (tensor, source)
    )


class _Wrapper(Tensor):  # type: ignore[misc]
    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, *args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError


@functools.cache
def _seed(index: int, dtype: torch.dtype, inference: bool) -> Tensor:
    """PyTorch makes a tensor without a kernel only as a subclass. A view of that is a plain tensor."""
    wrapper = Tensor._make_wrapper_subclass(_Wrapper, (0,), dtype=dtype, device=torch.device("npu", index))
    return _as_strided(_CPU, wrapper, (0,), (1,))


_as_strided = _aten.as_strided.default.redispatch
_set_storage = _aten.set_.source_Storage_storage_offset.redispatch


def _empty_strided(
    size: Sequence[int],
    stride: Sequence[int],
    dtype: torch.dtype | None = None,
    layout: torch.layout | None = None,
    device: torch.device | None = None,
    pin_memory: bool | None = None,
) -> Tensor:
    """Unlike CUDA's, torch_npu's `zeros` takes `pin_memory`: vllm-ascend's drafters pass it."""
    if min(size, default=0) < 0:
        raise RuntimeError(f"Trying to create tensor with negative dimension {min(size)}: {list(size)}")
    if device is None or device.index is None:
        device = torch.device("npu", backend.library.current_device())
    dtype = dtype or torch.get_default_dtype()
    span = 0 if 0 in size else 1 + sum((length - 1) * step for length, step in zip(size, stride))
    storage = torch.UntypedStorage(span * dtype.itemsize, device=device)
    tensor = _as_strided(_CPU, _seed(device.index, dtype, torch.is_inference_mode_enabled()), (0,), (1,))
    return _set_storage(_CPU, tensor, storage, 0, size, stride)


def _empty(size: Sequence[int], memory_format: torch.memory_format | None = None, **options: Any) -> Tensor:
    if memory_format in (None, torch.contiguous_format):
        stride = [1] * len(size)
        for axis in range(len(size) - 1, 0, -1):
            stride[axis - 1] = stride[axis] * max(size[axis], 1)
    else:
        stride = torch.empty(size, device="meta", memory_format=memory_format).stride()
    return _empty_strided(size, stride, **options)
