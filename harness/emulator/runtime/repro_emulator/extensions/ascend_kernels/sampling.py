"""Sampling, and the inputs of a drafter."""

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


def _expanded(
    target_token_ids: Tensor,
    next_token_ids: Tensor,
    num_padding_slots_per_request: int,
    total_draft_tokens: int,
) -> tuple[Tensor, ...]:
    sizes = (*[total_draft_tokens] * 4, next_token_ids.shape[0] * num_padding_slots_per_request)
    kinds = torch.int32, torch.int32, torch.int8, torch.int8, torch.int32, torch.int32
    return tuple(
        target_token_ids.new_empty(size, dtype=kind)
        for size, kind in zip((*sizes, target_token_ids.shape[0]), kinds)
    )


@shaped(_expanded)
def expand_draft_inputs(
    target_token_ids: Tensor,
    target_positions: Tensor,
    next_token_ids: Tensor,
    query_start_loc: Tensor,
    query_end_loc: Tensor,
    padding_token_id: int,
    parallel_drafting_token_id: int,
    num_padding_slots_per_request: int,
    shift_input_ids: bool,
    total_draft_tokens: int,
) -> tuple[Tensor, ...]:
    """A drafter's input has each request's accepted tokens, its next token, any masks, and then padding.

    The results are tokens, positions, which are padding, which are masks, where the new tokens are, and
    where each of the target's hidden states goes.
    """
    added = num_padding_slots_per_request
    results = [x.zero_() for x in _expanded(target_token_ids, next_token_ids, added, total_draft_tokens)]
    tokens, positions, is_padding, is_mask, new_places, state_places = results
    starts = query_start_loc.tolist()
    for row, (start, end, last) in enumerate(zip(starts, starts[1:], query_end_loc.tolist())):
        places = start + shift_input_ids + torch.arange(max(0, last + 1 - start - shift_input_ids))
        accepted = target_token_ids[places.clamp(max=len(target_token_ids) - 1)]
        accepted = accepted * (start + shift_input_ids < len(target_token_ids))
        first = start + row * (added - shift_input_ids)
        new = first + len(accepted)
        padding = slice(new + added, new + added + max(0, end - last - 1))
        is_padding[first : padding.stop] = is_mask[first : padding.stop] = positions[padding] = 0
        tokens[first:new], tokens[new] = accepted, next_token_ids[row]
        tokens[new + 1 : new + added], is_mask[new + 1 : new + added] = parallel_drafting_token_id, 1
        tokens[padding], is_padding[padding] = padding_token_id, 1
        positions[first : new + added] = target_positions[start] + torch.arange(new + added - first)
        new_places.view(-1, added)[row] = torch.arange(new, new + added)
        if shift_input_ids:
            state_places[start:end] = first + torch.arange(end - start)
    return tuple(results)
