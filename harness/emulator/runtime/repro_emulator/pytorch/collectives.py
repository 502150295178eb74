"""torch.distributed's device backend, carried by gloo."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from .. import journal

_COLLECTIVES = (
    "all_gather",
    "all_reduce",
    "all_to_all",
    "all_to_all_single",
    "broadcast",
    "gather",
    "reduce",
    "reduce_scatter",
    "scatter",
)
# NCCL takes any shapes of the right size for these; gloo only one that splits along the first dimension.
_FLAT_COLLECTIVES = ("all_gather_into_tensor", "reduce_scatter_tensor")


def install(backend: str) -> None:
    """Give a gloo group to whoever asks for `backend`, such as "nccl"."""
    for name in ("init_process_group", "new_group"):
        setattr(dist, name, _over_gloo(getattr(dist, name), backend))
    for name in (*_COLLECTIVES, *_FLAT_COLLECTIVES):
        setattr(dist, name, _on_writable_tensors(getattr(dist, name), flat=name in _FLAT_COLLECTIVES))


def _over_gloo(create: Callable[..., Any], backend: str) -> Callable[..., Any]:
    signature = inspect.signature(create)

    @functools.wraps(create)
    def create_group(*args: Any, **kwargs: Any) -> Any:
        call = signature.bind(*args, **kwargs)
        if backend in str(call.arguments.get("backend")):
            journal.stand_in(f"{backend.upper()} (gloo)")
            call.arguments["backend"] = "gloo"
            for device_only in ("pg_options", "device_id"):
                call.arguments.pop(device_only, None)
        return create(*call.args, **call.kwargs)

    return create_group


def _on_writable_tensors(collective: Callable[..., Any], flat: bool) -> Callable[..., Any]:
    def adapt(value: Any) -> Any:
        if isinstance(value, list):
            return [adapt(item) for item in value]
        if not isinstance(value, torch.Tensor):
            return value
        return writable(value.view(-1) if flat and value.is_contiguous() else value)

    @functools.wraps(collective)
    def run(*args: Any, **kwargs: Any) -> Any:
        try:
            return collective(*map(adapt, args), **{name: adapt(value) for name, value in kwargs.items()})
        except RuntimeError as error:
            # Other errors, such as a peer that has died, happen on real devices too.
            if "support" in str(error):
                journal.lacks(f"{collective.__name__} over gloo ({error})")
            raise

    return run


def writable(tensor: torch.Tensor) -> torch.Tensor:
    """The same memory, as a tensor that gloo's threads may write to: one made in inference mode is not."""
    with torch.inference_mode(False):
        alias = torch.empty(0, dtype=tensor.dtype)
        return alias.set_(tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())
