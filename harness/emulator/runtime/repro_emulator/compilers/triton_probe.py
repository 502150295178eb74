"""A kernel with a known answer. Triton 3.1 under numpy 2, for one, silently stores nothing."""

from typing import Any

import torch
import triton
import triton.language as tl


def _double(source: Any, target: Any) -> None:
    offsets = tl.arange(0, 4)
    tl.store(target + offsets, tl.load(source + offsets) * 2)


def passes() -> bool:
    source = torch.tensor([1.0, 2.0, 3.0, 4.0], dtype=torch.float32)
    target = torch.zeros_like(source)
    triton.jit(_double)[(1,)](source, target)
    return bool(torch.equal(target, source * 2))
