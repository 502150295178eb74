"""Narrowing the tokens that may be sampled."""

from __future__ import annotations

import torch
from torch import Tensor

from . import shaped
from .layers import like


@shaped(lambda logits: like(logits))
def top_k_top_p(logits: Tensor, p: Tensor | None = None, k: Tensor | None = None) -> Tensor:
    """Keeps each row's best `k` and their ties, then the fewest of those whose probability reaches `p`."""
    rising, order = logits.float().sort(dim=-1, stable=True)
    if k is not None:
        least = rising.gather(1, (logits.shape[1] - k.long()).clamp(min=0).unsqueeze(1))
        rising = rising.masked_fill(rising < least, -torch.inf)
    if p is not None:
        unlikely = rising.softmax(dim=-1).cumsum(dim=-1) <= 1 - p.float().unsqueeze(1)
        unlikely[:, -1] = False
        rising = rising.masked_fill(unlikely, -torch.inf)
    return rising.scatter(1, order, rising).to(logits.dtype)
