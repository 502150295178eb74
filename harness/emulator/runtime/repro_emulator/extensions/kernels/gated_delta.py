"""Parts of a gated delta network, the linear attention of Qwen3-Next and later."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from ...pytorch.device import launch
from . import refuse
from .convolution import convolve


def gdn_prefill_conv(
    x: Tensor,
    weight: Tensor,
    conv_states: Tensor,
    query_start_loc: Tensor,
    cache_indices: Tensor,
    has_initial_state: Tensor,
    a: Tensor,
    b: Tensor,
    A_log: Tensor,
    dt_bias: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    num_k_heads: int,
    head_dim: int,
    output_g_exp: bool,
    beta_scale: float,
    null_block_id: int,
) -> None:
    """A causal convolution and SiLU for each sequence, whose state is its last inputs. Then unit q and k."""
    starts, width = query_start_loc.tolist(), weight.shape[1]
    for row, (start, end) in enumerate(zip(starts, starts[1:])):
        if (slot := int(cache_indices[row])) == null_block_id or start == end:
            continue
        state = conv_states[slot, :, : width - 1]
        inputs = torch.cat(
            [state if has_initial_state[row] else torch.zeros_like(state), x[start:end].T], dim=1
        )
        state.copy_(inputs[:, 1 - width :])
        heads = convolve(inputs, weight, None, silu=True).T.unflatten(1, (-1, head_dim))
        unit = heads * (heads.square().sum(dim=-1, keepdim=True) + 1e-6).rsqrt()
        q[start:end], k[start:end] = unit[:, :num_k_heads], unit[:, num_k_heads : 2 * num_k_heads]
        v[start:end] = heads[:, 2 * num_k_heads :]
    decay = -A_log.exp() * functional.softplus(a.float() + dt_bias.float())
    g.copy_(decay.exp() if output_g_exp else decay)
    beta.copy_(b.float().sigmoid() * beta_scale)


def delta_rule(
    memory: Tensor, query: Tensor, key: Tensor, value: Tensor, decay: Tensor, step: Tensor
) -> tuple[Tensor, Tensor]:
    """One token. `memory` is [head, value, key], and moves towards giving the value for the key."""
    memory = memory * decay[:, None, None]
    missed = value.view(len(memory), -1, 1) - memory @ key[:, :, None]
    memory = memory + missed * step[:, None, None] * key[:, None]
    return memory, (memory @ query[:, :, None])[..., 0]


def chunk_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    *,
    initial_state: Tensor,
    cu_seqlens: Tensor,
    scale: float | None = None,
    output_final_state: bool = False,
    output: Tensor | None = None,
    state_checkpoints: Tensor | None = None,
    checkpoint_cu_starts: Tensor | None = None,
    checkpoint_every_n_tokens: int = 0,
    checkpoint_state_indices: Tensor | None = None,
    output_state: Tensor | None = None,
    state_indices: Tensor | None = None,
    output_state_indices: Tensor | None = None,
    use_cp: object = None,
    backend: str = "",
    **others: object,
) -> Tensor | tuple[Tensor, Tensor]:
    """FlashInfer's, for prompts. `use_cp` and `backend` choose among its kernels.

    With `state_indices`, the states are rows of a pool. Row -1 reads as zeros, and is not written.
    """

    def read(states: Tensor, pool: Tensor, rows: Tensor) -> None:
        for number, row in enumerate(rows.tolist()):
            states[number] = pool[row] if row >= 0 else 0

    def write(pool: Tensor, states: Tensor, rows: Tensor, bounds: Tensor) -> None:
        for state, row, length in zip(states, rows.tolist(), bounds.diff().tolist()):
            if row >= 0 and (length or output_state_indices is None):
                pool[row] = state

    def each(out: Tensor, states: Tensor, bounds: Tensor, saved: list[Tensor], *inputs: Tensor) -> None:
        queries, *rest = (x.float().repeat_interleave(out.shape[1] // x.shape[1], dim=1) for x in inputs)
        queries, starts = queries * (scale or q.shape[-1] ** -0.5), bounds.tolist()
        pool, firsts, rows = saved
        for row, (start, end) in enumerate(zip(starts, starts[1:])):
            for done, token in enumerate(range(start, end), start=1):
                states[row], out[token] = delta_rule(states[row], *(x[token] for x in (queries, *rest)))
                if checkpoint_every_n_tokens and done % checkpoint_every_n_tokens == 0:
                    number = int(firsts[row]) + done // checkpoint_every_n_tokens - 1
                    if (place := number if rows is None else int(rows[number])) >= 0:
                        pool[place] = states[row]

    used = {name: isinstance(value, Tensor) or bool(value) for name, value in others.items()}
    refuse("FlashInfer's delta rule", **used)
    out = v.new_empty(*g.shape, v.shape[-1]) if output is None else output
    states = initial_state.new_empty(len(cu_seqlens) - 1, *initial_state.shape[1:], dtype=torch.float32)
    if state_indices is None:
        launch(Tensor.copy_, states, initial_state)
    else:
        launch(read, states, initial_state, state_indices)
    saved = [state_checkpoints, checkpoint_cu_starts, checkpoint_state_indices]
    launch(each, out, states, cu_seqlens, saved, q, k, v, g, beta)
    if not output_final_state:
        return out
    if output_state is None:
        return out, states
    if state_indices is None:
        launch(Tensor.copy_, output_state, states)
    else:
        rows = state_indices if output_state_indices is None else output_state_indices
        launch(write, output_state, states, rows, cu_seqlens)
    return out, output_state


def fused_gdn_decode_post_conv_mtp(
    mixed_qkv: Tensor,
    a: Tensor,
    b: Tensor,
    A_log: Tensor,
    dt_bias: Tensor,
    state_indices: Tensor,
    cu_seqlens: Tensor,
    num_accepted_tokens: Tensor,
    state: Tensor,
    output_gate: Tensor,
    norm_weight: Tensor,
    out: Tensor,
    scale: float,
    norm_eps: float = 1e-5,
    output_gate_activation: str = "silu",
) -> None:
    """The delta rule over drafted tokens, then a gated norm. Each token has a slot for its state.

    A sequence goes on from the state of its last accepted token. Slot 0 is padding.
    """
    heads, value_size, key_size = state.shape[1:]
    width = (mixed_qkv.shape[1] - heads * value_size) // 2
    *pair, values = mixed_qkv.float().split([width, width, heads * value_size], dim=1)
    pair = [
        part.unflatten(1, (-1, key_size)).repeat_interleave(heads * key_size // width, dim=1) for part in pair
    ]
    queries, keys = (part * (part.square().sum(dim=-1, keepdim=True) + 1e-6).rsqrt() for part in pair)
    decay = (-A_log.float().exp() * functional.softplus(a.float() + dt_bias.float())).exp()
    gates = (torch.sigmoid if output_gate_activation == "sigmoid" else functional.silu)(output_gate.float())
    starts = cu_seqlens.tolist()
    for slots, accepted, start, end in zip(
        state_indices.tolist(), num_accepted_tokens.tolist(), starts, starts[1:]
    ):
        if not 0 < accepted <= len(slots) or slots[accepted - 1] <= 0:
            out[start:end] = 0
            continue
        memory = state[slots[accepted - 1]].float()
        for token, slot in zip(range(start, end), slots):
            step = b[token].float().sigmoid()
            memory, read = delta_rule(
                memory, queries[token] * scale, keys[token], values[token], decay[token], step
            )
            normed = (
                read * (read.square().mean(dim=-1, keepdim=True) + norm_eps).rsqrt() * norm_weight.float()
            )
            out[token] = normed * gates[token]
            if slot > 0:
                state[slot] = memory
