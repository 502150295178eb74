"""torch.distributed's device backend, carried by gloo."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from .. import journal


def install(backend: str) -> None:
    """Give a gloo group to whoever asks for `backend`, such as "nccl"."""
    for name in ("init_process_group", "new_group"):
        setattr(dist, name, _over_gloo(getattr(dist, name), backend))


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


def writable_copy(tensor: torch.Tensor) -> torch.Tensor:
    """A copy that gloo's own threads may write to, which a tensor made in inference mode is not."""
    with torch.inference_mode(False):
        return tensor.detach().clone(memory_format=torch.contiguous_format)
