"""Top-k, top-p and min-p sampling, with FlashInfer's arguments. These run on device tensors as they are."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from . import refuse

__all__ = [
    "min_p_sampling_from_probs",
    "top_k_renorm_probs",
    "top_k_sampling_from_probs",
    "top_k_top_p_sampling_from_logits",
    "top_k_top_p_sampling_from_probs",
    "top_p_renorm_probs",
    "top_p_sampling_from_probs",
]


def _by_row(value: Tensor | float) -> Tensor | float:
    return value[:, None] if isinstance(value, Tensor) else value


def _keep_best(probs: Tensor, ranked: Tensor, dropped: Tensor) -> Tensor:
    """Whatever ties with a token that is kept is kept too."""
    least = ranked.masked_fill(dropped, torch.inf).amin(dim=-1, keepdim=True)
    kept = probs.masked_fill(probs < least.minimum(ranked[:, :1]), 0.0)
    return kept / kept.sum(dim=-1, keepdim=True)


def top_k_renorm_probs(probs: Tensor, top_k: Tensor | int) -> Tensor:
    ranks = torch.arange(probs.shape[-1], device=probs.device).expand_as(probs)
    return _keep_best(probs, probs.sort(dim=-1, descending=True).values, ranks >= _by_row(top_k))


def top_p_renorm_probs(probs: Tensor, top_p: Tensor | float) -> Tensor:
    ranked = probs.sort(dim=-1, descending=True).values
    return _keep_best(probs, ranked, ranked.cumsum(dim=-1) - ranked >= _by_row(top_p))


def _sample(probs: Tensor, generator: torch.Generator | None) -> Tensor:
    """The winner of a race of exponentials. Unlike `multinomial`, it takes the NaNs of a warm-up."""
    return (probs / torch.empty_like(probs).exponential_(generator=generator)).argmax(dim=-1).int()


# `deterministic` chooses the order of the real kernel's sums.
def top_k_sampling_from_probs(
    probs: Tensor,
    top_k: Tensor | int,
    *,
    deterministic: bool = True,
    generator: torch.Generator | None = None,
) -> Tensor:
    return _sample(top_k_renorm_probs(probs, top_k), generator)


def top_p_sampling_from_probs(
    probs: Tensor,
    top_p: Tensor | float,
    *,
    deterministic: bool = True,
    generator: torch.Generator | None = None,
) -> Tensor:
    return _sample(top_p_renorm_probs(probs, top_p), generator)


def min_p_sampling_from_probs(
    probs: Tensor,
    min_p: Tensor | float,
    *,
    deterministic: bool = True,
    generator: torch.Generator | None = None,
) -> Tensor:
    return _sample(
        probs.masked_fill(probs < probs.amax(dim=-1, keepdim=True) * _by_row(min_p), 0.0), generator
    )


def top_k_top_p_sampling_from_probs(
    probs: Tensor,
    top_k: Tensor | int,
    top_p: Tensor | float,
    *,
    filter_apply_order: str = "top_k_first",
    deterministic: bool = True,
    check_nan: bool = False,
    generator: torch.Generator | None = None,
) -> Tensor:
    refuse("top-k and top-p sampling", check_nan=check_nan)
    best = top_k_renorm_probs(probs, top_k)
    if filter_apply_order == "joint":
        return _sample(best * (top_p_renorm_probs(probs, top_p) > 0), generator)
    return top_p_sampling_from_probs(best, top_p, generator=generator)


def top_k_top_p_sampling_from_logits(
    logits: Tensor, top_k: Tensor | int, top_p: Tensor | float, **options: Any
) -> Tensor:
    return top_k_top_p_sampling_from_probs(logits.float().softmax(dim=-1), top_k, top_p, **options)
