"""Activations, norms and rotary embedding, in both engines' calling conventions."""

import math
from itertools import product

import reference
import sgl_kernel
import torch

ops = reference.Operators("_C")

GATED = {
    "silu_and_mul": reference.silu,
    "gelu_and_mul": reference.gelu,
    "gelu_tanh_and_mul": reference.gelu_tanh,
}
TYPES = (torch.float32, torch.float16)


class Activations(reference.KernelTest):
    def test_gated(self):
        for (name, formula), dtype in product(GATED.items(), TYPES):
            with self.subTest(name=name, dtype=dtype):
                x = (torch.randn(3, 8) * 2).to(dtype)
                expected = reference.gated(formula, x)
                out, sgl_out = x.new_zeros(3, 4), x.new_zeros(3, 4)
                getattr(ops, name)(out, x)
                getattr(sgl_kernel, name)(x, sgl_out)
                for actual in (out, sgl_out, getattr(sgl_kernel, name)(x)):
                    self.assert_close(actual, expected)

    def test_plain(self):
        for name in ("gelu_new", "gelu_fast"):
            with self.subTest(name=name):
                x, out = torch.linspace(-4, 4, 9), torch.zeros(9)
                getattr(ops, name)(out, x)
                self.assert_close(out, [reference.gelu_tanh(value) for value in x.tolist()])


class Norms(reference.KernelTest):
    def test_rms_norm(self):
        # In float16 the squares of the larger input overflow, unless they are taken in 32 bits.
        for dtype, size in product(TYPES, (0.1, 500)):
            with self.subTest(dtype=dtype, size=size):
                x, weight = (torch.randn(3, 8) * size).to(dtype), torch.randn(8).to(dtype)
                out = torch.zeros_like(x)
                ops.rms_norm(out, x, weight, 0.01)
                self.assert_close(out, reference.rms_norm(x, weight, 0.01))
                self.assert_close(sgl_kernel.rmsnorm(x, weight, 0.01), reference.rms_norm(x, weight, 0.01))

    def test_gemma_stores_its_weights_less_one(self):
        x, residual, weight = torch.randn(3, 8), torch.randn(3, 8), torch.randn(8)
        self.assert_close(sgl_kernel.gemma_rmsnorm(x, weight, 0.01), reference.rms_norm(x, weight + 1, 0.01))
        total = x + residual
        sgl_kernel.gemma_fused_add_rmsnorm(x, residual, weight, 0.01)
        self.assert_close(residual, total)
        self.assert_close(x, reference.rms_norm(total, weight + 1, 0.01))

    def test_without_a_weight(self):
        if "Tensor? weight" not in str(getattr(reference.find("_C", "rms_norm"), "_schemas", "")):
            self.skipTest("this release needs one")
        x, out = torch.randn(3, 8), torch.zeros(3, 8)
        ops.rms_norm(out, x, None, 0.01)
        self.assert_close(out, reference.rms_norm(x, torch.ones(8), 0.01))

    def test_fused_add_updates_both_arguments(self):
        for kernel in (ops.fused_add_rms_norm, sgl_kernel.fused_add_rmsnorm):
            x, residual, weight = torch.randn(3, 8), torch.randn(3, 8), torch.randn(8)
            total = x + residual
            kernel(x, residual, weight, 0.01)
            self.assert_close(residual, total)
            self.assert_close(x, reference.rms_norm(total, weight, 0.01))


class Penalties(reference.KernelTest):
    def test_repetition(self):
        logits = torch.tensor([[2.0, -2.0, 3.0], [1.0, -1.0, -4.0]])
        in_prompt = torch.tensor([[True, False, False], [False, False, True]])
        in_output = torch.tensor([[True, True, False], [False, False, False]])
        ops.apply_repetition_penalties_(logits, in_prompt, in_output, torch.tensor([2.0, 1.5]))
        self.assert_close(logits, [[2 / 2, -2 * 2, 3], [1, -1, -4 * 1.5]])


class Steps(reference.KernelTest):
    def test_each_sequence_moves_on_by_one_token(self):
        tokens, positions, slots = torch.full((3, 3), 99).unbind()
        lengths = torch.tensor([3, 4, 1], dtype=torch.int32)
        tables = torch.tensor([[5, 6], [7, 2], [0, 0]], dtype=torch.int32)
        sampled = torch.tensor([[11], [12]])
        ops.advance_step_flashattn(3, 2, 4, tokens, sampled, positions, lengths, slots, tables)
        self.assertEqual(
            [item.tolist() for item in (tokens, positions, lengths, slots)],
            [[11, 12, 0], [3, 4, 0], [4, 5, 1], [5 * 4 + 3, 2 * 4, -1]],
        )


class Rotary(reference.KernelTest):
    def test_sgl_kernel_stores_the_turned_keys_and_the_values(self):
        query, key, value = torch.tensor([[[1.0, 2]], [[3, 4]], [[5, 6]]])
        cache, quarter_turn = torch.zeros(2, 2, 2), torch.tensor([[0.0, 1]])
        store = sgl_kernel.FusedSetKVBufferArg(value, *cache, None, None, torch.tensor([1]))
        turn = sgl_kernel.apply_rope_with_cos_sin_cache_inplace
        turn(torch.tensor([0]), query, key, 2, quarter_turn, fused_set_kv_buffer_arg=store)
        self.assertEqual(cache.tolist(), [[[0, 0], [-4, 3]], [[0, 0], [5, 6]]])

    def test_rotates_slices_of_a_fused_projection_in_place(self):
        kernels = (ops.rotary_embedding, sgl_kernel.apply_rope_with_cos_sin_cache_inplace)
        for kernel, neox, pairs in product(kernels, (True, False), (4, 2)):
            with self.subTest(neox=neox, pairs=pairs):
                frequencies = [0.7**pair for pair in range(pairs)]
                cache = torch.tensor(
                    [[f(p * w) for f in (math.cos, math.sin) for w in frequencies] for p in range(10)]
                )
                positions, fused = torch.tensor([7, 0, 3]), torch.randn(3, 32)
                before = fused.clone().split([16, 8, 8], dim=1)
                query, key, value = fused.split([16, 8, 8], dim=1)
                kernel(positions, query, key, 8, cache, neox)
                self.assert_close(query, reference.rotate(before[0], positions, 8, frequencies, neox))
                self.assert_close(key, reference.rotate(before[1], positions, 8, frequencies, neox))
                self.assert_close(value, before[2])


class Linear(reference.KernelTest):
    def test_half_precision(self):
        x, weight, bias = torch.randn(2, 8).half(), torch.randn(3, 8).half(), torch.randn(3).half()
        out = torch.nn.functional.linear(x, weight, bias)
        self.assertEqual(out.dtype, torch.float16)
        self.assert_close(out, x.double() @ weight.double().T + bias.double())
