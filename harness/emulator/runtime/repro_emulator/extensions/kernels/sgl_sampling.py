"""FlashInfer's sampling, as sgl-kernel has taken it over.

Its early releases take rounds of uniform numbers after `probs`, for sampling by rejection. Their top-k and
top-p sampling then also says for which rows that succeeded. Their min-p sampling does not.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from . import sampling

__all__ = [
    "min_p_sampling_from_probs",
    "top_k_renorm_prob",
    "top_k_top_p_sampling_from_probs",
    "top_p_renorm_prob",
]

top_k_renorm_prob, top_p_renorm_prob = sampling.top_k_renorm_probs, sampling.top_p_renorm_probs


def _are_rounds(value: object) -> bool:
    return isinstance(value, Tensor) and value.dim() == 2


def min_p_sampling_from_probs(probs: Tensor, *args: Any, **options: Any) -> Tensor:
    return sampling.min_p_sampling_from_probs(probs, *args[_are_rounds(args[0]) :], **options)


def top_k_top_p_sampling_from_probs(probs: Tensor, *args: Any, **options: Any) -> Any:
    is_early = _are_rounds(args[0])
    tokens = sampling.top_k_top_p_sampling_from_probs(probs, *args[is_early:], **options)
    return (tokens, torch.ones_like(tokens, dtype=torch.bool)) if is_early else tokens
