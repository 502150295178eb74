"""vLLM V0 prepares the next decode step on the device, for multi-step scheduling and for draft models."""

from __future__ import annotations

import torch
from torch import Tensor


def advance_step(
    num_seqs: int,
    num_queries: int,
    block_size: int,
    input_tokens: Tensor,
    sampled_token_ids: Tensor,
    input_positions: Tensor,
    seq_lens: Tensor,
    slot_mapping: Tensor,
    block_tables: Tensor,
) -> None:
    """The rows from `num_queries` on are a graph's padding."""
    positions = seq_lens[:num_queries].long().clone()
    blocks = block_tables[torch.arange(num_queries), positions // block_size].long()
    for target, values, padding in (
        (input_tokens, sampled_token_ids.flatten()[:num_queries], 0),
        (input_positions, positions, 0),
        (slot_mapping, blocks * block_size + positions % block_size, -1),
    ):
        target[:num_queries] = values
        target[num_queries:num_seqs] = padding
    seq_lens[:num_queries] += 1
