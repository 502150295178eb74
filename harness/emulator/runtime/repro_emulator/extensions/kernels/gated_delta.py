"""What prepares the inputs of a gated delta network, the linear attention of Qwen3-Next and later."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional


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
        mixed = functional.silu((inputs.float().unfold(1, width, 1) * weight.float()[:, None]).sum(dim=-1))
        heads = mixed.T.unflatten(1, (-1, head_dim))
        unit = heads * (heads.square().sum(dim=-1, keepdim=True) + 1e-6).rsqrt()
        q[start:end], k[start:end] = unit[:, :num_k_heads], unit[:, num_k_heads : 2 * num_k_heads]
        v[start:end] = heads[:, 2 * num_k_heads :]
    decay = -A_log.exp() * functional.softplus(a.float() + dt_bias.float())
    g.copy_(decay.exp() if output_g_exp else decay)
    beta.copy_(b.float().sigmoid() * beta_scale)
