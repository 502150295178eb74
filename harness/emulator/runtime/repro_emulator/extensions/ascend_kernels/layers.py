"""Normalisation, activations, dense products and embeddings."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from ..kernels import activation, norm, refuse
from . import shaped


def like(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return tensor.new_empty(tensor.shape, dtype=dtype)


def _normalised(input: Tensor) -> tuple[Tensor, Tensor]:
    return like(input), input.new_empty((*input.shape[:-1], 1), dtype=torch.float32)


@shaped(_normalised)
def rms_norm(input: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    """The normalised rows, and the reciprocal of each one's root mean square."""
    refuse("npu_rms_norm", a_weight_of_several_dimensions=gamma.dim() != 1)
    norm.rms_norm(out := like(input), input, gamma, epsilon)
    return out, (input.float().square().mean(dim=-1, keepdim=True) + epsilon).rsqrt()


@shaped(_normalised)
def gemma_rms_norm(input: Tensor, gamma: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    return rms_norm(input, 1 + gamma.float(), epsilon)


@shaped(lambda x: _normalised(x))
def plugin_gemma_rms_norm(x: Tensor, gamma: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    return gemma_rms_norm(x, gamma, epsilon)


@shaped(lambda x1: (*_normalised(x1), like(x1)))
def add_rms_norm(
    x1: Tensor, x2: Tensor, gamma: Tensor, beta: Tensor | None = None, epsilon: float = 1e-6
) -> tuple[Tensor, Tensor, Tensor]:
    out, reciprocal = rms_norm(total := x1 + x2, gamma, epsilon)
    return out if beta is None else out + beta, reciprocal, total


def _halved(input: Tensor) -> Tensor:
    return input.new_empty((*input.shape[:-1], input.shape[-1] // 2))


@shaped(_halved)
def swiglu(input: Tensor, dim: int) -> Tensor:
    refuse("npu_swiglu", dim=dim not in (-1, input.dim() - 1))
    activation.silu_and_mul(out := _halved(input), input)
    return out


@shaped(lambda input: like(input))
def fast_gelu(input: Tensor) -> Tensor:
    return input.float() * (1.702 * input.float()).sigmoid()


def matmul_add_fp32(x: Tensor, weight: Tensor, C: Tensor) -> None:
    """Adds a weight's gradient to `C`. The worker calls it once, to warm the kernel library up."""
    C += x.float().T @ weight.float()


Order = Sequence[int]


def _product_shape(input: Tensor, weight: Tensor, perm_x1: Order, perm_x2: Order) -> Tensor:
    batches, rows, _ = input.permute(perm_x1 or (0, 1, 2)).shape
    return input.new_empty((rows, batches, weight.permute(perm_x2 or (0, 1, 2)).shape[2]))


@shaped(_product_shape)
def transpose_batchmatmul(
    input: Tensor, weight: Tensor, perm_x1: Order, perm_x2: Order, perm_y: Order
) -> Tensor:
    refuse("npu_transpose_batchmatmul", perm_y=tuple(perm_y or (1, 0, 2)) != (1, 0, 2))
    left, right = input.permute(perm_x1 or (0, 1, 2)), weight.permute(perm_x2 or (0, 1, 2))
    return torch.bmm(left.float(), right.float()).transpose(0, 1)


def batch_matmul_transpose(tensor_a: Tensor, tensor_b: Tensor, tensor_c: Tensor) -> None:
    tensor_c.copy_(torch.einsum("mbk,bkn->mbn", tensor_a.float(), tensor_b.float()))


def prefetch(input: Tensor, dependency: Tensor | None, max_size: int, offset: int) -> None:
    """Warms the device's cache, which changes no value."""


@shaped(lambda input: input)
def scatter_nd_update(input: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    refuse("npu_scatter_nd_update_", negative_indices=bool((indices < 0).any()))
    return input.index_put_(indices.long().unbind(-1), updates)


@shaped(lambda input: (like(input), like(input, torch.bool)))
def masked_input_and_mask(
    input: Tensor,
    org_vocab_start_index: int,
    org_vocab_end_index: int,
    num_org_vocab_padding: int,
    added_vocab_start_index: int,
    added_vocab_end_index: int,
) -> tuple[Tensor, Tensor]:
    """Each token's row in this rank's share of the embedding, and whether another rank has it."""
    original = (org_vocab_start_index <= input) & (input < org_vocab_end_index)
    added = (added_vocab_start_index <= input) & (input < added_vocab_end_index)
    first_added = org_vocab_end_index - org_vocab_start_index + num_org_vocab_padding
    rows = torch.where(added, input - added_vocab_start_index + first_added, input - org_vocab_start_index)
    return rows * (original | added), ~(original | added)
