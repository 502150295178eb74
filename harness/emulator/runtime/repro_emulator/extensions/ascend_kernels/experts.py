"""Mixtures of experts: choosing them, sorting tokens by expert, each expert's product, and the way back."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from ..kernels import moe, refuse
from . import shaped
from .attention import spans
from .layers import like

_SOFTMAX, _SIGMOID = 0, 1
_ENDS, _COUNTS = 0, 1


def _chosen(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    return x.new_empty((x.shape[0], k)), x.new_empty((x.shape[0], k), dtype=torch.int32)


def _for_each_choice(x: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
    """A token, and a place."""
    return x.new_empty((choices.numel(), x.shape[-1])), x.new_empty(choices.numel(), dtype=torch.int32)


@shaped(lambda x, k: (*_chosen(x, k), _chosen(x, k)[1]))
def gating_top_k_softmax(
    x: Tensor, finished: Tensor | None = None, k: int = 1
) -> tuple[Tensor, Tensor, Tensor]:
    refuse("npu_moe_gating_top_k_softmax", finished=finished is not None)
    weights, (experts, rows) = x.new_empty(len(x), k), torch.empty(2, len(x), k, dtype=torch.int32)
    moe.topk_softmax(weights, experts, rows, x)
    return weights, experts, rows


def _best(scores: Tensor, count: int) -> Tensor:
    return scores.argsort(dim=-1, descending=True, stable=True)[..., :count]


@shaped(lambda x, k: (*_chosen(x, k), like(x, torch.float32)))
def gating_top_k(
    x: Tensor,
    k: int,
    *,
    bias: Tensor | None = None,
    k_group: int = 1,
    group_count: int = 1,
    group_select_mode: int = 0,
    renorm: int = 0,
    norm_type: int = _SIGMOID,
    out_flag: bool = False,
    routed_scaling_factor: float = 1.0,
    eps: float = 1e-20,
) -> tuple[Tensor, Tensor, Tensor]:
    """The best experts within the best groups. A group scores as its best expert, or as its best two.

    The bias steers the choice alone. Sigmoids are always scaled to add up to one.
    """
    refuse("npu_moe_gating_top_k", norm_type=norm_type not in (_SOFTMAX, _SIGMOID))
    scores = x.float().sigmoid() if norm_type == _SIGMOID else x.float().softmax(dim=-1)
    groups = (scores if bias is None else scores + bias.float()).unflatten(-1, (group_count, -1))
    merit = groups.topk(2 if group_select_mode else 1).values.sum(dim=-1)
    dropped = torch.ones_like(merit, dtype=torch.bool).scatter(1, _best(merit, k_group), False)
    experts = _best(groups.masked_fill(dropped.unsqueeze(-1), -torch.inf).flatten(1), k)
    weights = scores.gather(1, experts)
    if renorm or norm_type == _SIGMOID:
        weights = weights / (weights.sum(dim=-1, keepdim=True) + eps)
    every_score = scores if out_flag else torch.full_like(scores, torch.nan)
    return (weights * routed_scaling_factor).to(x.dtype), experts.int(), every_score


def _routed(x: Tensor, expert_idx: Tensor, active_num: int) -> tuple[Tensor, ...]:
    tokens, places = _for_each_choice(x, expert_idx)
    return tokens[: active_num * expert_idx.shape[1]], places, like(places)


@shaped(_routed)
def init_routing(
    x: Tensor, row_idx: Tensor, expert_idx: Tensor, active_num: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The tokens in their experts' order, where each of `row_idx` went, and the sorted experts."""
    experts, order = expert_idx.flatten().sort(stable=True)
    rows = row_idx.flatten()[order].long()
    places = torch.empty_like(experts, dtype=torch.int32)
    places[rows] = torch.arange(len(rows), dtype=torch.int32)
    return x[rows % len(x)][: active_num * expert_idx.shape[1]], places, experts


@shaped(lambda sorted_expert_for_source_row, num_expert: sorted_expert_for_source_row.new_empty(num_expert))
def compute_expert_tokens(sorted_expert_for_source_row: Tensor, num_expert: int) -> Tensor:
    """Where each expert's tokens end."""
    sorted_experts = sorted_expert_for_source_row
    experts = torch.arange(num_expert, dtype=sorted_experts.dtype)
    return torch.searchsorted(sorted_experts, experts, right=True).to(sorted_experts.dtype)


def _routed_v2(
    x: Tensor, expert_idx: Tensor, expert_num: int, active_expert_range: Sequence[int]
) -> tuple[Tensor, ...]:
    first, end = active_expert_range or (0, expert_num)
    tokens, places = _for_each_choice(x, expert_idx)
    return tokens, places, x.new_empty(end - first, dtype=torch.int64), like(places, torch.float32)


@shaped(_routed_v2)
def init_routing_v2(
    x: Tensor,
    expert_idx: Tensor,
    *,
    active_num: int = -1,
    expert_num: int,
    expert_tokens_num_type: int,
    expert_tokens_num_flag: bool,
    quant_mode: int = -1,
    active_expert_range: Sequence[int] | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The tokens of the active experts in their order, where each choice went or -1, and their counts."""
    refuse(
        "npu_moe_init_routing_v2",
        quantisation=quant_mode != -1,
        active_num=0 < active_num < expert_idx.numel(),
        expert_tokens_num_type=expert_tokens_num_type != _COUNTS or not expert_tokens_num_flag,
    )
    first, end = active_expert_range or (0, expert_num)
    choices = expert_idx.flatten().long()
    active = (first <= choices) & (choices < end)
    order = choices.masked_fill(~active, end).argsort(stable=True)
    places = order.argsort().masked_fill(~active, -1).int()
    counts = torch.bincount(choices[active] - first, minlength=end - first)
    no_scales = torch.full((len(choices),), torch.nan, dtype=torch.float32)
    return x[order // expert_idx.shape[1]], places, counts, no_scales


@shaped(lambda x, weight: [x[0].new_empty((x[0].shape[0], weight[0].shape[-1]))])
def grouped_matmul(
    x: Sequence[Tensor],
    weight: Sequence[Tensor],
    *,
    group_list: Tensor,
    split_item: int = 0,
    group_type: int | None = None,
    group_list_type: int = _ENDS,
) -> list[Tensor]:
    """Multiplies each run of rows by its expert's matrix. Rows past the last run are zero."""
    refuse(
        "npu_grouped_matmul",
        separate_tensors=len(x) != 1 or len(weight) != 1 or split_item not in (2, 3),
        group_type=group_type != 0,
        group_list_type=group_list_type not in (_ENDS, _COUNTS),
        quantisation=not weight[0].is_floating_point(),
    )
    counts = group_list if group_list_type == _COUNTS else group_list.diff(prepend=group_list.new_zeros(1))
    out = x[0].new_zeros(len(x[0]), weight[0].shape[-1])
    for expert, span in enumerate(spans(counts.tolist())):
        out[span] = x[0][span].float() @ weight[0][expert].float()
    return [out]


@shaped(lambda tokens, indices: _for_each_choice(tokens, indices))
def token_permute(
    tokens: Tensor, indices: Tensor, num_out_tokens: int | None = None
) -> tuple[Tensor, Tensor]:
    """The tokens in their experts' order, and where each choice went."""
    refuse("npu_moe_token_permute", num_out_tokens=0 < (num_out_tokens or 0) < indices.numel())
    order = indices.flatten().argsort(stable=True)
    return tokens[order // (indices.shape[1] if indices.dim() > 1 else 1)], order.argsort().int()


def _unpermuted(permuted_tokens: Tensor, sorted_indices: Tensor, probs: Tensor | None) -> Tensor:
    return permuted_tokens.new_empty(
        ((sorted_indices if probs is None else probs).shape[0], permuted_tokens.shape[-1])
    )


@shaped(_unpermuted)
def token_unpermute(
    permuted_tokens: Tensor,
    sorted_indices: Tensor,
    probs: Tensor | None = None,
    restore_shape: object = None,
) -> Tensor:
    """Each token's weighted sum of its experts' rows. `restore_shape` is for a padded mode alone."""
    rows = permuted_tokens[sorted_indices.long()]
    if probs is None:
        return rows
    return (rows.float().unflatten(0, probs.shape) * probs.float().unsqueeze(-1)).sum(dim=1).to(rows.dtype)


@shaped(lambda expanded_permuted_rows, scales: _unpermuted(expanded_permuted_rows, scales, scales))
def finalize_routing(
    expanded_permuted_rows: Tensor,
    *,
    scales: Tensor,
    expanded_src_to_dst_row: Tensor,
    export_for_source_row: Tensor | None,
) -> Tensor:
    """Undoes `init_routing`, which lists every first choice before any second. The experts select a bias."""
    places = expanded_src_to_dst_row.view(scales.shape[1], -1).T.flatten()
    return token_unpermute(expanded_permuted_rows, places, scales)
