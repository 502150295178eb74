"""Penalties on logits before sampling."""

from __future__ import annotations

import torch
from torch import Tensor


def apply_repetition_penalties(
    logits: Tensor, prompt_mask: Tensor, output_mask: Tensor, repetition_penalties: Tensor
) -> None:
    """Moves the logit of each token that its row has seen away from being chosen, in place."""
    values, factors = logits.float(), repetition_penalties.float()[:, None]
    penalised = torch.where(values > 0, values / factors, values * factors)
    logits.copy_(torch.where(prompt_mask | output_mask, penalised, values))
