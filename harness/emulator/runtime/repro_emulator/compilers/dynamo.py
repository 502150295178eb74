"""Dynamo runs as released. It must only keep out of the emulator's code, as it does out of a C++ kernel."""

from __future__ import annotations

from types import CodeType, ModuleType

from ..pytorch import device, operators


def patch(eval_frame: ModuleType) -> None:
    """These run between PyTorch's call and `on_host`, which turns Dynamo off."""
    pending = [
        function.__code__
        for function in (operators._entry, device.host_code, device.on_host.__enter__, device.on_host.__exit__, device.replay)
    ]
    while pending:
        eval_frame.skip_code(code := pending.pop())
        pending += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
