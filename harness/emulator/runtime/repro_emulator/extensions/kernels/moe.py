"""Routing for mixtures of experts. The experts' products are the engines' own Triton kernels."""

from __future__ import annotations

import torch
from torch import Tensor


def topk_softmax(
    topk_weights: Tensor,
    topk_indices: Tensor,
    token_expert_indices: Tensor,
    gating_output: Tensor,
    renormalize: bool = False,
    is_padding: Tensor | None = None,
) -> None:
    """A row that pads a graph's batch gets no expert, which is written -1."""
    tokens, choices = topk_weights.shape
    # A stable sort gives ties to the lower expert, as the real kernel does.
    ranked, order = gating_output.float().softmax(dim=-1).sort(dim=-1, descending=True, stable=True)
    best = ranked[:, :choices]
    topk_weights.copy_(best / best.sum(dim=-1, keepdim=True) if renormalize else best)
    topk_indices.copy_(order[:, :choices])
    token_expert_indices.copy_(torch.arange(tokens * choices).view(choices, tokens).T)
    if is_padding is not None:
        topk_weights[is_padding[:tokens].bool()], topk_indices[is_padding[:tokens].bool()] = 0.0, -1


def moe_align_block_size(
    topk_ids: Tensor,
    num_experts: int,
    block_size: int,
    sorted_token_ids: Tensor,
    expert_ids: Tensor,
    num_tokens_post_pad: Tensor,
) -> None:
    """Groups the choices by expert, and pads each group to whole blocks with an index past the end."""
    choices = topk_ids.flatten().tolist()
    groups: list[list[int]] = [[] for _ in range(num_experts)]
    for index, expert in enumerate(choices):
        if 0 <= expert < num_experts:
            groups[expert].append(index)
    order: list[int] = []
    owners: list[int] = []
    for expert, group in enumerate(groups):
        padded = group + [len(choices)] * (-len(group) % block_size)
        order += padded
        owners += [expert] * (len(padded) // block_size)
    sorted_token_ids[: len(order)] = torch.tensor(order)
    sorted_token_ids[len(order) :] = len(choices)
    expert_ids[: len(owners)] = torch.tensor(owners)
    num_tokens_post_pad.fill_(len(order))


def moe_sum(
    input: Tensor, out: Tensor, topk_ids: Tensor | None = None, expert_map: Tensor | None = None
) -> None:
    """Adds up each token's experts: [token, choice, size] to [token, size]. One numbered -1 is left out."""
    if topk_ids is not None:
        absent = topk_ids < 0 if expert_map is None else (topk_ids < 0) | (expert_map[topk_ids.long()] < 0)
        input = input.masked_fill(absent[..., None], 0.0)
    out.copy_(input.float().sum(dim=1))
