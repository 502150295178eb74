"""Attention over one sequence, on which every attention kernel here is built."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor


def gather(pages: Tensor, blocks: Tensor, length: int) -> Tensor:
    """A sequence's first `length` tokens, from a cache whose first two dimensions are block and offset."""
    needed = (length + pages.shape[1] - 1) // pages.shape[1]
    return pages.index_select(0, blocks[:needed].long()).flatten(0, 1)[:length]


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scale: float | None,
    *,
    causal: bool = False,
    window: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    also: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The output [token, head, size] and the log-sum-exp of the scores [head, token].

    Inputs are [token, head, size], and query heads share key heads in equal groups. The last query lines
    up with the last key. `window` bounds how far a query sees back and ahead; -1 is no bound. `also`
    says for each query which keys it sees in any case.
    """
    group = query.shape[1] // key.shape[1]
    key, value = (tensor.float().repeat_interleave(group, dim=1) for tensor in (key, value))
    scores = torch.einsum("qhd,khd->hqk", query.float(), key)
    scores *= query.shape[-1] ** -0.5 if scale is None else scale
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)

    behind = torch.arange(len(key) - len(query), len(key))[:, None] - torch.arange(len(key))
    if alibi_slopes is not None:
        scores -= alibi_slopes.float()[:, None, None] * behind.abs()
    back, ahead = window[0], 0 if causal else window[1]
    hidden = ((behind > back) & (back >= 0)) | ((behind < -ahead) & (ahead >= 0))
    scores.masked_fill_(hidden if also is None else hidden & ~also, -torch.inf)

    # A query that sees no key gives zeros, as in FlashAttention. Any other NaN must come through.
    blind = scores.isneginf().all(dim=-1, keepdim=True)
    weights = scores.softmax(dim=-1).masked_fill(blind, 0.0)
    return torch.einsum("hqk,khd->qhd", weights, value).to(query.dtype), scores.logsumexp(dim=-1)


def merge(lse: Sequence[Tensor], parts: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Attention over all keys, from that over parts of them and each part's log-sum-exp of the scores."""
    sums = torch.stack(tuple(lse)).float()
    merged = (sums.softmax(dim=0).unsqueeze(-1) * torch.stack(tuple(parts)).float()).sum(dim=0)
    return merged.to(parts[0].dtype), sums.logsumexp(dim=0)
