"""Routing for mixtures of experts. The experts' products are the engines' own Triton kernels."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from ...pytorch.device import launch
from . import refuse


def router_product(tokens: Tensor, weight: Tensor, dtype: torch.dtype) -> Tensor:
    return (tokens.float() @ weight.float().T).to(dtype)


def _choose(
    weights: Tensor,
    experts: Tensor,
    scores: Tensor,
    ranks: Tensor,
    renormalize: bool,
    factor: float,
    is_padding: Tensor | None,
    order: Tensor | None = None,
) -> None:
    """`ranks` choose the experts, and `scores` weigh them. A row that pads a graph's batch gets -1."""
    tokens, choices = weights.shape
    if order is None:  # A stable sort gives ties to the lower expert, as the real kernel does.
        order = ranks.sort(dim=-1, descending=True, stable=True).indices[:, :choices]
    best = scores.gather(1, order)
    weights.copy_(factor * (best / best.sum(dim=-1, keepdim=True).clamp(min=1e-20) if renormalize else best))
    experts.copy_(order)
    if is_padding is not None:
        weights[is_padding[:tokens].bool()], experts[is_padding[:tokens].bool()] = 0.0, -1


def _router(activation: Callable[[Tensor], Tensor]) -> Callable[..., None]:
    def route(
        topk_weights: Tensor,
        topk_indices: Tensor,
        token_expert_indices: Tensor,
        gating_output: Tensor,
        renormalize: bool = False,
        bias: Tensor | None = None,
        routed_scaling_factor: float = 1.0,
        is_padding: Tensor | None = None,
    ) -> None:
        scores = activation(gating_output.float())
        ranks = scores if bias is None else scores + bias
        _choose(topk_weights, topk_indices, scores, ranks, renormalize, routed_scaling_factor, is_padding)
        token_expert_indices.copy_(torch.arange(topk_weights.numel()).view(topk_weights.shape[::-1]).T)

    return route


topk_softmax = _router(lambda logits: logits.softmax(dim=-1))
topk_sigmoid = _router(lambda logits: logits.sigmoid())


def topk_softplus_sqrt(
    topk_weights: Tensor,
    topk_indices: Tensor,
    token_expert_indices: Tensor,
    gating_output: Tensor,
    renormalize: bool,
    routed_scaling_factor: float,
    bias: Tensor | None = None,
    input_ids: Tensor | None = None,
    tid2eid: Tensor | None = None,
    is_padding: Tensor | None = None,
) -> None:
    """With `tid2eid`, a token's id decides its experts, and the scores only weigh them."""
    scores = torch.nn.functional.softplus(gating_output.float()).sqrt()
    ranks = scores if bias is None else scores + bias
    listed = None if tid2eid is None or input_ids is None else tid2eid[input_ids[: len(scores)].long()].long()
    _choose(topk_weights, topk_indices, scores, ranks, renormalize, routed_scaling_factor, is_padding, listed)
    token_expert_indices.copy_(torch.arange(topk_weights.numel()).view(topk_weights.shape[::-1]).T)


def grouped_topk(
    scores: Tensor,
    n_group: int,
    topk_group: int,
    topk: int,
    renormalize: bool,
    routed_scaling_factor: float,
    bias: Tensor | None = None,
    scoring_func: int = 0,
    scores_with_bias: Tensor | None = None,
    is_padding: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Chooses among the experts of the best groups. A group counts by its two best experts."""

    def route(
        weights: Tensor, experts: Tensor, scores: Tensor, more: Tensor, is_padding: Tensor | None
    ) -> None:
        scores = scores.float().sigmoid() if scoring_func else scores.float()
        ranks = (more.float() if bias is None else scores + more).unflatten(1, (n_group, -1))
        groups = ranks.topk(min(2, ranks.shape[2])).values.sum(dim=-1)
        places = groups.sort(dim=-1, descending=True, stable=True).indices.argsort()
        ranks = ranks.masked_fill(places[..., None] >= topk_group, -torch.inf).flatten(1)
        _choose(weights, experts, scores, ranks, renormalize, routed_scaling_factor, is_padding)

    # Up to 0.11.0, the bias is added in Python and the weights have the type of the scores.
    weights = scores.new_empty(len(scores), topk, dtype=scores.dtype if bias is None else torch.float32)
    experts = scores.new_empty(len(scores), topk, dtype=torch.int32)
    launch(route, weights, experts, scores, scores_with_bias if bias is None else bias, is_padding)
    return weights, experts


def fused_topk_deepseek(
    scores: Tensor,
    bias: Tensor,
    n_group: int,
    topk_group: int,
    topk: int,
    routed_scaling_factor: float,
    topk_values: Tensor,
    topk_indices: Tensor,
    launch_with_pdl: bool = True,
) -> None:
    """FlashInfer's, which always takes the sigmoid and renormalises."""
    chosen = grouped_topk(
        scores, n_group, topk_group, topk, True, routed_scaling_factor, bias, scoring_func=1
    )
    for target, values in zip((topk_values, topk_indices), chosen):
        launch(Tensor.copy_, target, values)


def moe_fused_gate(
    input_tensor: Tensor,
    bias: Tensor,
    num_expert_group: int,
    topk_group: int,
    topk: int,
    num_fused_shared_experts: int = 0,
    routed_scaling_factor: float = 0,
    apply_routed_scaling_factor_on_output: bool = False,
) -> tuple[Tensor, Tensor]:
    """sgl-kernel's, which always takes the sigmoid and renormalises. A shared expert follows the others."""
    refuse("moe_fused_gate", several_shared_experts=num_fused_shared_experts > 1)
    factor = routed_scaling_factor if apply_routed_scaling_factor_on_output else 1.0
    routed = topk - num_fused_shared_experts
    weights, experts = grouped_topk(input_tensor, num_expert_group, topk_group, routed, True, factor, bias, 1)
    if num_fused_shared_experts:
        weights = torch.cat([weights, torch.full_like(weights[:, :1], factor / routed_scaling_factor)], dim=1)
        experts = torch.cat([experts, torch.full_like(experts[:, :1], input_tensor.shape[1])], dim=1)
    return weights, experts


def moe_align_block_size(
    topk_ids: Tensor,
    num_experts: int,
    block_size: int,
    sorted_token_ids: Tensor,
    expert_ids: Tensor,
    num_tokens_post_pad: Tensor,
    maybe_expert_map: Tensor | None = None,
    scatter_idx: Tensor | None = None,
) -> None:
    """Groups the choices by expert, and pads each group to whole blocks with an index past the end.

    The map has this device's number for each expert. `scatter_idx` gets each choice's index. -1 is none.
    """
    choices = topk_ids.flatten().tolist()
    if maybe_expert_map is not None:
        own = maybe_expert_map.tolist()
        choices = [own[expert] if 0 <= expert < num_experts else -1 for expert in choices]
    groups: list[list[int]] = [[] for _ in range(num_experts)]
    for index, expert in enumerate(choices):
        if 0 <= expert < num_experts:
            groups[expert].append(index)
    if scatter_idx is not None:
        kept = [index if 0 <= expert < num_experts else -1 for index, expert in enumerate(choices)]
        scatter_idx.view(-1)[:] = torch.tensor(kept)
    order: list[int] = []
    owners: list[int] = []
    for expert, group in enumerate(groups):
        padded = group + [len(choices)] * (-len(group) % block_size)
        order += padded
        owners += [expert] * (len(padded) // block_size)
    sorted_token_ids[: len(order)] = torch.tensor(order)
    sorted_token_ids[len(order) :] = len(choices)
    expert_ids[: len(owners)] = torch.tensor(owners)
    expert_ids[len(owners) :] = -1
    num_tokens_post_pad.fill_(len(order))


def align_with_absent(
    topk_ids: Tensor,
    buckets: int,
    block_size: int,
    sorted_token_ids: Tensor,
    expert_ids: Tensor,
    num_tokens_post_pad: Tensor,
    skips_absent: bool,
) -> None:
    """SGLang's way: choices of the expert -1 form the first group. A second count is that group's blocks."""
    shifted = (topk_ids + 1).masked_fill((topk_ids < 0) & skips_absent, -1)
    refuse("moe_align_block_size", an_unknown_expert=bool(((topk_ids < -1) | (shifted >= buckets)).any()))
    moe_align_block_size(shifted, buckets, block_size, sorted_token_ids, expert_ids, num_tokens_post_pad[:1])
    expert_ids.sub_(1).clamp_(min=-1)
    num_tokens_post_pad[1:] = -(int((shifted == 0).sum()) // -block_size)


def moe_sum(
    input: Tensor, out: Tensor, topk_ids: Tensor | None = None, expert_map: Tensor | None = None
) -> None:
    """Adds up each token's experts: [token, choice, size] to [token, size]. One numbered -1 is left out."""
    if topk_ids is not None:
        absent = topk_ids < 0 if expert_map is None else (topk_ids < 0) | (expert_map[topk_ids.long()] < 0)
        input = input.masked_fill(absent[..., None], 0.0)
    out.copy_(input.float().sum(dim=1))
