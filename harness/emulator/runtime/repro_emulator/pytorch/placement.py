"""Puts into host memory every tensor that is asked for on the device."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.utils._device

from .. import journal

_HOST = torch.device("cpu")

_FACTORIES = (
    "arange", "as_tensor", "asarray", "empty", "empty_like", "empty_strided", "eye", "full", "full_like",
    "linspace", "logspace", "ones", "ones_like", "rand", "rand_like", "randint", "randint_like", "randn",
    "randn_like", "randperm", "scalar_tensor", "tensor", "tril_indices", "triu_indices", "zeros",
    "zeros_like",
)  # fmt: skip
_TENSOR_FACTORIES = ("new_empty", "new_full", "new_ones", "new_tensor", "new_zeros")


def install(device_type: str) -> None:
    """Redirect `device_type`, such as "cuda", to the host."""
    journal.stand_in(f"{device_type} memory (host memory)")

    def place(device: Any) -> Any:
        named = isinstance(device, (str, torch.device)) and str(device).partition(":")[0] == device_type
        return _HOST if named or type(device) is int else device

    # `with torch.device(...)` knows factories by identity, and must list them before they are wrapped.
    torch.utils._device._device_constructors()
    for owner, names in ((torch, _FACTORIES), (torch.Tensor, _TENSOR_FACTORIES)):
        for name in names:
            setattr(owner, name, _placed_factory(getattr(owner, name), place))
    _redirect_default_device(place)
    _redirect_transfers(device_type, place)
    _redirect_generators(place)


def _placed_factory(factory: Callable[..., Any], place: Callable[[Any], Any]) -> Callable[..., Any]:
    @functools.wraps(factory)
    def create(*args: Any, **kwargs: Any) -> Any:
        kwargs.pop("pin_memory", None)
        if "device" in kwargs:
            kwargs["device"] = place(kwargs["device"])
        return factory(*args, **kwargs)

    return create


def _redirect_default_device(place: Callable[[Any], Any]) -> None:
    context = torch.utils._device.DeviceContext
    initialise = context.__init__
    context.__init__ = lambda self, device: initialise(self, place(device))


def _redirect_transfers(device_type: str, place: Callable[[Any], Any]) -> None:
    convert = torch.Tensor.to

    @functools.wraps(convert)
    def to(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        if args:
            args = (place(args[0]), *args[1:])
        if "device" in kwargs:
            kwargs["device"] = place(kwargs["device"])
        # An asynchronous transfer crosses the bus, and its source is usually a buffer that is then reused.
        if kwargs.get("non_blocking"):
            kwargs["copy"] = True
        return convert(tensor, *args, **kwargs)

    def to_device(tensor: torch.Tensor, device: Any = None, non_blocking: bool = False) -> torch.Tensor:
        return to(tensor, _HOST, non_blocking=non_blocking)

    torch.Tensor.to = to
    setattr(torch.Tensor, device_type, to_device)
    setattr(torch.Tensor, f"is_{device_type}", property(lambda tensor: tensor.is_cpu))
    torch.Tensor.pin_memory = lambda tensor, device=None: tensor
    torch.Tensor.is_pinned = lambda tensor, device=None: True
    torch.Tensor.record_stream = lambda tensor, stream: None


def _redirect_generators(place: Callable[[Any], Any]) -> None:
    real = torch.Generator

    class HostGenerators(type):
        def __call__(cls, device: Any = "cpu") -> Any:
            return real(place(device))

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, real)

    torch.Generator = HostGenerators("Generator", (), {"__module__": "torch"})
