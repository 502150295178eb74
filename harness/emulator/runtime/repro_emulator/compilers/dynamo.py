"""Dynamo runs as released. It must only keep out of the emulator's code, as it does out of a C++ kernel."""

from __future__ import annotations

from collections.abc import Iterable
from types import CodeType, ModuleType
from typing import Any

from ..extensions import schemas
from ..pytorch import device, operators

# These run between PyTorch's call and `on_host`, which turns Dynamo off.
_ENTRIES = (
    operators.entry,
    schemas.by_name,
    device.host_code,
    device.replay,
    device.on_host.__enter__,
    device.on_host.__exit__,
)


def patch(eval_frame: ModuleType, entries: Iterable[Any] = _ENTRIES) -> None:
    pending = [function.__code__ for function in entries]
    while pending:
        eval_frame.skip_code(code := pending.pop())
        pending += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
