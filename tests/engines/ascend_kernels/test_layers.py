"""Normalisation, activations, products, rotary embedding and sampling."""

import math

import reference
import torch
import torch_npu
from npu_test import PLUGIN, NpuTest, has

FREQUENCIES = [1.0, 0.1]
POSITIONS = torch.tensor([5, 0, 2])
ANGLES = torch.arange(8.0)[:, None] * torch.tensor(FREQUENCIES)
TABLE = torch.cat((ANGLES.cos(), ANGLES.sin()), dim=-1)
COS, SIN = (part[POSITIONS].repeat(1, 2).view(3, 1, 1, 4) for part in (ANGLES.cos(), ANGLES.sin()))


def rotated(rows, neox):
    return torch.tensor(reference.rotate(rows.flatten(1), POSITIONS, 4, FREQUENCIES, neox)).view(rows.shape)


class Layers(NpuTest):
    def test_norms(self):
        x, residual, weight, bias = *torch.randn(2, 3, 8), *torch.randn(2, 8)
        out, reciprocal = torch_npu.npu_rms_norm(x, weight, 0.5)
        self.assert_close(out, reference.rms_norm(x, weight, 0.5))
        self.assert_close(out, x * reciprocal * weight)
        expected = torch.tensor(reference.rms_norm(x + residual, weight, 0.5))
        out, _, total = torch_npu.npu_add_rms_norm(x, residual, weight, 0.5)
        self.assert_close(out, expected)
        self.assert_close(total, x + residual)
        if has(PLUGIN, "npu_add_rms_norm_bias"):
            self.assert_close(
                PLUGIN.npu_add_rms_norm_bias(x, residual, weight, bias, 0.5)[0], expected + bias
            )
        for owner in (torch_npu, PLUGIN):
            if has(owner, "npu_gemma_rms_norm"):
                self.assert_close(owner.npu_gemma_rms_norm(x + residual, weight - 1, 0.5)[0], expected)

    def test_fast_gelu(self):
        expected = [reference.silu(1.702 * x) / 1.702 for x in (-1, 0.5)]
        self.assert_close(torch_npu.npu_fast_gelu(torch.tensor([-1, 0.5])), expected)

    def test_scatter_and_prefetch(self):
        x = torch.zeros(2, 2, 1)
        torch_npu.npu_scatter_nd_update_(x, torch.tensor([[1, 0]]), torch.tensor([[7.0]]))
        torch_npu.npu_prefetch(x, None, 8)
        self.assertEqual(x.flatten().tolist(), [0, 0, 7, 0])

    def test_a_share_of_the_vocabulary(self):
        rows, elsewhere = PLUGIN.get_masked_input_and_mask(torch.tensor([3, 4, 7, 8, 11]), 4, 8, 2, 10, 12)
        self.assertEqual(
            (rows.tolist(), elsewhere.tolist()), ([0, 0, 3, 0, 7], [True, False, False, True, False])
        )

    def test_swiglu(self):
        x = torch.randn(3, 8).half()
        self.assert_close(torch_npu.npu_swiglu(x), reference.gated(reference.silu, x))

    def test_products(self):
        x, weight, total = torch.randn(2, 3), torch.randn(2, 4), torch.ones(3, 4)
        torch_npu._npu_matmul_add_fp32(x, weight, total)
        self.assert_close(total, 1 + torch.outer(x[0], weight[0]) + torch.outer(x[1], weight[1]))
        x, weight = torch.randn(2, 3, 4), torch.randn(2, 4, 5)
        expected = torch.stack((x[0] @ weight[0], x[1] @ weight[1]), dim=1)
        if has(torch_npu, "npu_transpose_batchmatmul"):
            self.assert_close(torch_npu.npu_transpose_batchmatmul(x, weight, perm_y=(1, 0, 2)), expected)
        if has(PLUGIN, "batch_matmul_transpose"):
            PLUGIN.batch_matmul_transpose(x.transpose(0, 1), weight, out := torch.empty(3, 2, 5))
            self.assert_close(out, expected)

    def test_a_format_changes_no_value(self):
        x = torch.randn(3, 4)
        self.assert_close(tiled := torch_npu.npu_format_cast(x, 29), x)
        self.assertEqual((torch_npu.get_npu_format(x), torch_npu.get_npu_format(tiled)), (2, 29))
        with self.assert_lacks("format 3"):
            torch_npu.npu_format_cast(x, 3)

    def test_top_k_then_top_p(self):
        logits = torch.tensor([[0.1, 0.4, 0.2, 0.3]] * 3).log()
        out = torch_npu.npu_top_k_top_p(logits, torch.tensor([1.0, 0.5, 0.5]), torch.tensor([3, 4, 2]))
        kept = [[token for token, logit in enumerate(row) if logit > -math.inf] for row in out.tolist()]
        self.assertEqual(kept, [[1, 2, 3], [1, 3], [1]])
        self.assert_close(out[out.isfinite()], logits[out.isfinite()])

    def test_an_operator_with_no_kernel_fails_by_name(self):
        for owner in (torch_npu, torch_npu.atb, torch.ops.npu):
            with self.assert_lacks("npu_made_up"):
                owner.npu_made_up()
        with self.assert_lacks("npu_convert_weight_to_int4pack"):
            torch_npu.npu_convert_weight_to_int4pack(torch.ones(8, 8, dtype=torch.int32))

    def test_the_plugin_has_only_its_own_operators(self):
        self.assertFalse(hasattr(PLUGIN, "npu_made_up"))
        self.assertNotEqual(hasattr(PLUGIN, "rotary_embedding"), hasattr(PLUGIN, "moe_gating_top_k"))

    def test_a_call_that_breaks_the_schema_is_the_callers_error(self):
        with self.assertRaisesRegex(RuntimeError, "npu::npu_swiglu.*expected at most 2"):
            torch_npu.npu_swiglu(torch.ones(2), -1, 3)


class Quantisation(NpuTest):
    def test_by_fixed_scales(self):
        x, scales, offsets = torch.tensor([[1.0, -90.0]]), torch.tensor([4.0, 2.0]), torch.tensor([1.0, 0.0])
        for divide, expected in ((True, [[1, -45]]), (False, [[5, -128]])):
            self.assertEqual(
                torch_npu.npu_quantize(x, scales, offsets, torch.qint8, -1, divide).tolist(), expected
            )

    def test_by_token(self):
        out, scales = torch_npu.npu_dynamic_quant(torch.tensor([[254.0, -20.0], [0.0, 0.0]]))
        self.assertEqual((out.tolist(), scales.tolist()), ([[127, -10], [0, 0]], [2, 0]))

    def test_after_a_norm(self):
        x, ones = torch.tensor([[1.5, -1.5]]), torch.ones(2)
        out, _, total = torch_npu.npu_add_rms_norm_quant(x, x, 10 * ones, ones / 2, ones)
        self.assertEqual((out.tolist(), total.tolist()), ([[21, -19]], [[3, -3]]))

    def test_product(self):
        x, weight = torch.tensor([[1, 2]], dtype=torch.int8), torch.tensor([[3], [100]], dtype=torch.int8)
        scale, bias = torch.tensor([0.5]), torch.tensor([1], dtype=torch.int32)
        for scales in (scale, scale.view(torch.int32).long()):
            out = torch_npu.npu_quant_matmul(
                x, weight, scales, bias=bias, pertoken_scale=torch.tensor([3.0]), output_dtype=torch.float16
            )
            self.assertEqual((out.tolist(), out.dtype), ([[306]], torch.float16))


class Rotary(NpuTest):
    def test_from_a_table(self):
        for neox in (True, False):
            query, key = torch.randn(3, 8), torch.randn(3, 4)
            expected = rotated(query, neox), rotated(key, neox)
            if has(PLUGIN, "rotary_embedding"):
                copies = PLUGIN.rotary_embedding(POSITIONS, query, key, 4, TABLE, neox)
                self.assert_close(copies[0], expected[0].view(3, 2, 4))
                self.assert_close(copies[1], expected[1].view(3, 1, 4))
            torch_npu._npu_rotary_embedding(POSITIONS, query, key, 4, TABLE, neox)
            self.assert_close(query, expected[0])
            self.assert_close(key, expected[1])

    def test_halves_in_place(self):
        query, key = torch.randn(3, 1, 2, 4), torch.randn(3, 1, 1, 4)
        expected = rotated(query, neox=True), rotated(key, neox=True)
        self.assert_close(torch_npu.npu_rotary_mul(query, COS, SIN), expected[0])
        torch_npu.npu_apply_rotary_pos_emb(query, key, COS, SIN)
        self.assert_close(query, expected[0])
        self.assert_close(key, expected[1])

    def test_neighbours(self):
        x = torch.randn(3, 2, 1, 4)
        tables = (table[..., [0, 0, 1, 1]] for table in (COS, SIN))
        self.assert_close(torch_npu.npu_rotary_mul(x, *tables, "interleave"), rotated(x, neox=False))
        self.assert_close(
            torch_npu.npu_interleave_rope(x, COS, SIN), rotated(x, neox=False)[..., [0, 2, 1, 3]]
        )

    def test_latent_and_rotary_parts_reach_their_caches(self):
        kv, weight, slots = torch.randn(3, 1, 1, 10), torch.randn(6), torch.tensor([3, 0, 2])
        caches = torch.zeros(2, 2, 1, 4), torch.zeros(2, 2, 1, 6)
        results = torch_npu.npu_kv_rmsnorm_rope_cache(
            kv, weight, COS, SIN, slots, *caches, epsilon=0.5, cache_mode="PA", is_output_kv=True
        )
        rotary = rotated(kv[:, 0, 0, 6:], neox=False)[:, [0, 2, 1, 3]]
        latent = reference.rms_norm(kv[:, 0, 0, :6], weight, 0.5)
        for cache, stored, expected in zip(results[:2], results[2:], (rotary, latent), strict=True):
            self.assert_close(cache.view(4, -1)[slots], expected)
            self.assert_close(stored.view(3, -1), expected)
