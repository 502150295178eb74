"""xFormers' forward pass. The mask is the one that xFormers' own bias classes describe."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from . import refuse


def forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Any = None,
    p: float = 0.0,
    scale: float | None = None,
    *,
    op: object = None,
) -> Tensor:
    """Inputs are [batch, token, head, size], or [batch, token, group, head, size]."""
    refuse("xFormers attention", dropout=p != 0)
    q, k, v = (x.float().flatten(2, -2).transpose(1, 2) for x in (query, key, value))
    scores = q @ k.transpose(-1, -2) * (query.shape[-1] ** -0.5 if scale is None else scale)
    if attn_bias is not None:
        if hasattr(attn_bias, "materialize"):
            attn_bias = attn_bias.materialize(scores.shape[-2:], dtype=torch.float32, device="cpu")
        scores += attn_bias.flatten(1, 2) if attn_bias.dim() == 5 else attn_bias
    output = (scores.softmax(dim=-1) @ v).transpose(1, 2)
    return output.reshape(*query.shape[:-1], value.shape[-1]).to(query.dtype).contiguous()
