"""The short causal convolution of state-space layers. A sequence's state is its last inputs."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from . import refuse


def convolve(inputs: Tensor, weight: Tensor, bias: Tensor | None, silu: bool) -> Tensor:
    """`inputs` are [channel, token], and start with the tokens before the first output's own."""
    mixed = (inputs.float().unfold(1, weight.shape[1], 1) * weight.float()[:, None]).sum(dim=-1)
    mixed = mixed if bias is None else mixed + bias.float()[:, None]
    return functional.silu(mixed) if silu else mixed


def causal_conv1d_fwd(
    x: Tensor,
    weight: Tensor,
    bias_: Tensor | None,
    conv_states: Tensor | None,
    query_start_loc: Tensor | None,
    cache_indices: Tensor | None,
    has_initial_state: Tensor | None,
    silu_activation: bool,
    pad_slot_id: int,
) -> None:
    """In place. `x` is [sequence, channel, token], or with `query_start_loc` all sequences end to end."""
    starts, kept = [] if query_start_loc is None else query_start_loc.tolist(), weight.shape[1] - 1
    sequences = [x[:, start:end] for start, end in zip(starts, starts[1:])] if starts else x
    for row, tokens in enumerate(sequences):
        slot = row if cache_indices is None else int(cache_indices[row])
        if slot == pad_slot_id or not tokens.numel():
            continue
        before = tokens.new_zeros(len(tokens), kept)
        if conv_states is not None and has_initial_state is not None and has_initial_state[row]:
            before = conv_states[slot, :, :kept]
        inputs = torch.cat([before, tokens], dim=1)
        if conv_states is not None:
            conv_states[slot, :, :kept] = inputs[:, -kept:]
        tokens.copy_(convolve(inputs, weight, bias_, silu_activation))


def causal_conv1d_update(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias_: Tensor | None,
    silu_activation: bool,
    cache_seqlens_: Tensor | None,
    conv_state_indices: Tensor | None,
    pad_slot_id: int,
) -> None:
    """In place. A state may be longer than the convolution needs."""
    refuse("causal_conv1d_update", a_circular_state=cache_seqlens_ is not None)
    for row, tokens in enumerate(x):
        if (slot := row if conv_state_indices is None else int(conv_state_indices[row])) != pad_slot_id:
            inputs = torch.cat([conv_state[slot], tokens], dim=1)
            conv_state[slot] = inputs[:, tokens.shape[1] :]
            tokens.copy_(convolve(inputs, weight, bias_, silu_activation)[:, -tokens.shape[1] :])
