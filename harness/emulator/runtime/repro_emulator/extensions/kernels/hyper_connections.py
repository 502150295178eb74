"""Hyper-connections, as in DeepSeek-V4: several residual streams, mixed before and after each layer.

The streams are [token, stream, size]. Their projection comes in parts that add up, with its sum of squares.
"""

from __future__ import annotations

import torch
from torch import Tensor

from .norm import rms_norm


def project(a: Tensor, b: Tensor, d: Tensor, sqr_sum: Tensor, num_splits: int | None = None) -> None:
    """The first part has it all."""
    d.zero_().view(-1, len(a), len(b))[0] = a.float() @ b.T
    sqr_sum.zero_().view(-1, len(a))[0] = a.float().square().sum(dim=1)


def mix_before(
    gemm_out_mul: Tensor,
    gemm_out_sqrsum: Tensor,
    hc_scale: Tensor,
    hc_base: Tensor,
    residual: Tensor,
    post_mix: Tensor,
    comb_mix: Tensor,
    layer_input: Tensor,
    rms_eps: float,
    hc_pre_eps: float,
    hc_sinkhorn_eps: float,
    hc_post_mult_value: float,
    sinkhorn_repeat: int,
    *,
    residual_out: Tensor | None = None,
    norm_weight: Tensor | None = None,
    norm_eps: float = 1e-6,
) -> None:
    """Writes the layer's input, and the weights for `mix_after`. `residual_out` repeats a single stream."""
    count = post_mix.shape[1]
    size = (gemm_out_sqrsum.sum(dim=0) / residual.shape[1:].numel() + rms_eps).sqrt()
    widths = [count, count, count * count]
    parts = zip(
        (gemm_out_mul.sum(dim=0) / size[:, None]).split(widths, dim=1), hc_scale, hc_base.split(widths)
    )
    reads, writes, exchanges = (part * scale + base for part, scale, base in parts)
    post_mix.copy_(writes.sigmoid() * hc_post_mult_value)
    # Sinkhorn's iteration makes columns and rows add up to one in turns.
    matrix = exchanges.unflatten(1, (count, count)).softmax(dim=2) + hc_sinkhorn_eps
    for turn in range(2 * sinkhorn_repeat - 1):
        matrix = matrix / (matrix.sum(dim=1 + turn % 2, keepdim=True) + hc_sinkhorn_eps)
    comb_mix.copy_(matrix.flatten(1))
    streams = residual if residual_out is None else residual_out.copy_(residual[:, None])
    layer_input.copy_(torch.einsum("ts,tsh->th", reads.sigmoid() + hc_pre_eps, streams.float()))
    if norm_weight is not None:
        rms_norm(layer_input, layer_input, norm_weight, norm_eps)


def mix_after(
    comb_mix: Tensor,
    residual: Tensor,
    post_mix: Tensor,
    layer_input: Tensor,
    out: Tensor,
    hc_mult: int,
    hidden_size: int,
) -> None:
    out.copy_(comb_mix.mT @ residual.float() + post_mix[:, :, None] * layer_input[:, None].float())


def mix_after_and_project(
    comb_mix: Tensor,
    residual_in: Tensor,
    post_mix: Tensor,
    x_in: Tensor,
    weight_t: Tensor,
    hc_mult: int,
    hidden_size: int,
    hc_mult3: int,
) -> tuple[Tensor, Tensor, Tensor]:
    mix_after(
        comb_mix, residual_in, post_mix, x_in, streams := torch.empty_like(residual_in), hc_mult, hidden_size
    )
    projection, squares = weight_t.new_empty(1, len(x_in), hc_mult3), weight_t.new_empty(1, len(x_in))
    project(streams.flatten(1), weight_t.flatten(1), projection, squares)
    return projection, squares, streams


def join_streams(
    residual: Tensor,
    fn: Tensor,
    hc_scale: Tensor,
    hc_base: Tensor,
    out: Tensor,
    hidden_size: int,
    rms_eps: float,
    hc_eps: float,
    hc_mult: int,
) -> None:
    flat = residual.float().flatten(1)
    rms_norm(normed := torch.empty_like(flat), flat, None, rms_eps)
    reads = (normed @ fn.T * hc_scale + hc_base).sigmoid() + hc_eps
    out.copy_(torch.einsum("ts,tsh->th", reads, residual.float()))
