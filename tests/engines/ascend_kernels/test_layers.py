"""Normalisation, activations, products, rotary embedding and sampling."""

import math

import reference
import torch
import torch_npu

FREQUENCIES = [1.0, 0.1]
POSITIONS = torch.tensor([5, 0, 2])
ANGLES = torch.arange(8.0)[:, None] * torch.tensor(FREQUENCIES)
TABLE = torch.cat((ANGLES.cos(), ANGLES.sin()), dim=-1)
COS, SIN = (part[POSITIONS].repeat(1, 2).view(3, 1, 1, 4) for part in (ANGLES.cos(), ANGLES.sin()))


def rotated(rows, neox):
    return torch.tensor(reference.rotate(rows.flatten(1), POSITIONS, 4, FREQUENCIES, neox)).view(rows.shape)


class Layers(reference.KernelTest):
    def test_norms(self):
        x, residual, weight, bias = *torch.randn(2, 3, 8), *torch.randn(2, 8)
        out, reciprocal = torch_npu.npu_rms_norm(x, weight, 0.5)
        self.assert_close(out, reference.rms_norm(x, weight, 0.5))
        self.assert_close(out, x * reciprocal * weight)
        expected = torch.tensor(reference.rms_norm(x + residual, weight, 0.5))
        out, _, total = torch_npu.npu_add_rms_norm(x, residual, weight, 0.5)
        self.assert_close(out, expected)
        self.assert_close(total, x + residual)
        out, _, total = torch.ops._C_ascend.npu_add_rms_norm_bias(x, residual, weight, bias, 0.5)
        self.assert_close(out, expected + bias)
        self.assert_close(total, x + residual)

    def test_swiglu(self):
        x = torch.randn(3, 8).half()
        self.assert_close(torch_npu.npu_swiglu(x), reference.gated(reference.silu, x))

    def test_products(self):
        x, weight, total = torch.randn(2, 3), torch.randn(2, 4), torch.ones(3, 4)
        torch_npu._npu_matmul_add_fp32(x, weight, total)
        self.assert_close(total, 1 + torch.outer(x[0], weight[0]) + torch.outer(x[1], weight[1]))
        x, weight = torch.randn(2, 3, 4), torch.randn(2, 4, 5)
        out = torch_npu.npu_transpose_batchmatmul(x, weight, perm_y=(1, 0, 2))
        self.assert_close(out, torch.stack((x[0] @ weight[0], x[1] @ weight[1]), dim=1))

    def test_a_format_changes_no_value(self):
        x = torch.randn(3, 4)
        self.assert_close(torch_npu.npu_format_cast(x.clone(), 29), x)
        with self.assert_lacks("format 3"):
            torch_npu.npu_format_cast(x, 3)

    def test_top_k_then_top_p(self):
        logits = torch.tensor([[0.1, 0.4, 0.2, 0.3]] * 3).log()
        out = torch_npu.npu_top_k_top_p(logits, torch.tensor([1.0, 0.5, 0.5]), torch.tensor([3, 4, 2]))
        kept = [[token for token, logit in enumerate(row) if logit > -math.inf] for row in out.tolist()]
        self.assertEqual(kept, [[1, 2, 3], [1, 3], [1]])
        self.assert_close(out[out.isfinite()], logits[out.isfinite()])

    def test_an_unknown_operator_fails_by_name(self):
        for owner in (torch_npu, torch_npu.atb, torch.ops._C_ascend):
            with self.assert_lacks("npu_made_up"):
                owner.npu_made_up()


class Rotary(reference.KernelTest):
    def test_from_a_table(self):
        for neox in (True, False):
            query, key = torch.randn(3, 8), torch.randn(3, 4)
            expected = rotated(query, neox), rotated(key, neox)
            for namespace in (torch.ops._C, torch.ops._C_ascend):
                copies = namespace.rotary_embedding(POSITIONS, query, key, 4, TABLE, neox)
                self.assert_close(copies[0], expected[0].view(3, 2, 4))
                self.assert_close(copies[1], expected[1].view(3, 1, 4))
            torch_npu._npu_rotary_embedding(POSITIONS, query, key, 4, TABLE, neox)
            self.assert_close(query, expected[0])
            self.assert_close(key, expected[1])

    def test_halves_in_place(self):
        query, key = torch.randn(3, 1, 2, 4), torch.randn(3, 1, 1, 4)
        expected = rotated(query, neox=True), rotated(key, neox=True)
        torch_npu.npu_apply_rotary_pos_emb(query, key, COS, SIN)
        self.assert_close(query, expected[0])
        self.assert_close(key, expected[1])

    def test_neighbours(self):
        x = torch.randn(3, 2, 1, 4)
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
