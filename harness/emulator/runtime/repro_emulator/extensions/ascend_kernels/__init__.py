"""The compiled operators of torch_npu and vllm-ascend, written in plain PyTorch.

Parameters have the real operators' names, because the plugin passes most of them by keyword.
"""

from __future__ import annotations

from collections.abc import Mapping

from ..kernels import refuse


def refuse_options(kernel: str, options: Mapping[str, object]) -> None:
    """Fail for any of `options` that is set. Most are for quantisation, and None or 0 turns them off."""
    refuse(kernel, **{name: not _is_off(value) for name, value in options.items()})


def _is_off(value: object) -> bool:
    return value is None or (isinstance(value, int) and value == 0)
