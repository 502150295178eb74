"""Gated delta networks, the linear attention of Qwen3-Next and later."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ..kernels import refuse
from ..kernels.convolution import convolve
from ..kernels.gated_delta import delta_rule
from . import shaped
from .layers import like


@shaped(lambda a, b: (like(a[None], torch.float32), like(b[None])))
def fused_gdn_gating(
    A_log: Tensor, a: Tensor, b: Tensor, dt_bias: Tensor, beta: float, threshold: float
) -> tuple[Tensor, Tensor]:
    """The logarithm of each head's decay, and the size of its step."""
    rate = functional.softplus(a.float() + dt_bias.float(), beta, threshold)
    return -A_log.float().exp() * rate, b.float().sigmoid()


@shaped(lambda output: output)
def causal_conv1d(
    output: Tensor,
    x: Tensor,
    weight: Tensor,
    conv_state: Tensor,
    bias: Tensor | None,
    query_start_loc_opt: Tensor,
    cache_indices_opt: Tensor,
    initial_state_mode_opt: Tensor | None,
    num_accepted_tokens_opt: Tensor | None,
    activation_mode: int,
    pad_slot_id: int,
    run_mode: int,
) -> Tensor:
    """Tokens come before channels. With drafts, a state keeps them all, and resumes after those accepted."""
    refuse("npu_causal_conv1d_custom", this_shape=x.dim() != 2 or query_start_loc_opt is None)
    starts, kept = query_start_loc_opt.tolist(), len(weight) - 1
    for row, (start, end) in enumerate(zip(starts, starts[1:])):
        if start >= end or (slot := int(cache_indices_opt[row].flatten()[0])) == pad_slot_id:
            continue
        skipped = 0 if num_accepted_tokens_opt is None else int(num_accepted_tokens_opt[row]) - 1
        before = conv_state[slot, skipped : skipped + kept]
        is_new = not run_mode and (initial_state_mode_opt is None or not initial_state_mode_opt[row])
        inputs = torch.cat([torch.zeros_like(before) if is_new else before, x[start:end]])
        state = inputs[-kept:] if num_accepted_tokens_opt is None else inputs[1:]
        conv_state[slot, : len(state)] = state
        output[start:end] = convolve(inputs.T, weight.T, bias, bool(activation_mode)).T
    return output


@shaped(lambda value: like(value))
def recurrent_gated_delta_rule(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    state: Tensor,
    beta: Tensor,
    scale: float,
    actual_seq_lengths: Tensor,
    ssm_state_indices: Tensor,
    num_accepted_tokens: Tensor | None,
    g: Tensor,
) -> Tensor:
    """Each token has a slot for its state. The first of the lengths is where the first sequence starts."""
    out, bounds = torch.zeros_like(value), actual_seq_lengths.cumsum(0).tolist()
    query, key = (_for_each_head(x, value, dim=1) for x in (query, key))
    for row, (start, end) in enumerate(zip(bounds, bounds[1:])):
        if start < end:
            accepted = 1 if num_accepted_tokens is None else int(num_accepted_tokens[row])
            memory = state[ssm_state_indices[start + accepted - 1]].float()
        for at in range(start, end):
            inputs = query[at] * scale, key[at], value[at].float(), g[at].float().exp(), beta[at].float()
            memory, out[at] = delta_rule(memory, *inputs)
            state[ssm_state_indices[at]] = memory.to(state.dtype)
    return out


def _for_each_head(shared: Tensor, value: Tensor, dim: int) -> Tensor:
    return shared.float().repeat_interleave(value.shape[dim] // shared.shape[dim], dim=dim)


def _chunks(cu_seqlens: Sequence[int], size: int) -> Iterator[tuple[int, slice]]:
    """Each chunk's sequence and tokens."""
    for row, (start, end) in enumerate(zip(cu_seqlens, cu_seqlens[1:])):
        yield from ((row, slice(first, min(first + size, end))) for first in range(start, end, size))


def _states(
    k: Tensor, u: Tensor, initial_state: Tensor, chunk_indices: Sequence[int]
) -> tuple[Tensor, Tensor, Tensor]:
    shape = 1, u.shape[1], len(chunk_indices) // 2, k.shape[3], u.shape[3]
    return k.new_empty(shape), like(u), like(initial_state)


@shaped(_states)
def chunk_states(
    k: Tensor,
    w: Tensor,
    u: Tensor,
    g: Tensor,
    initial_state: Tensor,
    output_final_state: bool,
    chunk_size: int,
    cu_seqlens: Sequence[int],
    chunk_indices: Sequence[int],
) -> tuple[Tensor, Tensor, Tensor]:
    """The state before each chunk, what each token adds to it, and each sequence's last state.

    Inputs are [1, head, token, size]. `g` is the logarithm of the decay since the chunk's start.
    """
    refuse("chunk_gated_delta_rule_fwd_h", no_final_state=not output_final_state)
    keys, states = _for_each_head(k, u, dim=1)[0], initial_state.float().clone()
    before, added = [], torch.zeros_like(u[0], dtype=torch.float32)
    for row, tokens in _chunks(cu_seqlens, chunk_size):
        before.append(states[row].clone())
        added[:, tokens] = u[0, :, tokens].float() - w[0, :, tokens].float() @ states[row]
        decay = g[0, :, tokens, None].float()
        faded = added[:, tokens] * (decay[:, -1:] - decay).exp()
        states[row] = states[row] * decay[:, -1:].exp() + keys[:, tokens].mT @ faded
    return torch.stack(before, dim=1), added, states


@shaped(lambda v: like(v))
def chunk_outputs(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    h: Tensor,
    scale: float,
    g: Tensor,
    cu_seqlens: Sequence[int],
    chunk_indices: Sequence[int],
    chunk_size: int,
) -> Tensor:
    """A query reads the state before its chunk, and what the chunk has added up to its own token."""
    queries, keys = (_for_each_head(x, v, dim=1)[0] for x in (q, k))
    out = torch.zeros_like(v[0])
    for number, (_, tokens) in enumerate(_chunks(cu_seqlens, chunk_size)):
        decay = g[0, :, tokens, None].float()
        scores = (queries[:, tokens] @ keys[:, tokens].mT * (decay - decay.mT).exp()).tril()
        earlier = queries[:, tokens] @ h[0, :, number].float() * decay.exp()
        out[:, tokens] = scale * (earlier + scores @ v[0, :, tokens].float())
    return out
