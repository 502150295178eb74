"""SGLang's kernels for experts, fp8, state-space layers and attention."""

import types

import reference
import sgl_kernel
import sgl_kernel.flash_attn as flash_attn
import torch
from repro_emulator.extensions.sgl_kernel import fill_routing
from repro_emulator.extensions.sglang_jit import load_jit
from torch.nn import functional

FP8 = torch.float8_e4m3fn


def attention(query, key, value):
    """Of [token, head, size], with no mask. Gives the log-sum-exp too."""
    scores = torch.einsum("qhd,khd->qhk", query.double(), key.double()) / query.shape[-1] ** 0.5
    return torch.einsum("qhk,khd->qhd", scores.softmax(-1), value.double()), scores.logsumexp(-1)


class Experts(reference.KernelTest):
    def test_absent_experts_form_the_first_group_unless_they_are_skipped(self):
        choices, scratch = torch.tensor([[1, -1], [0, 1]]).int(), torch.zeros(4).int()
        calls = (
            lambda *out: sgl_kernel.moe_align_block_size(choices, 3, 2, *out, scratch, True),
            lambda *out: load_jit("moe_align_block_size").moe_align_block_size(
                choices, 3, 2, *out, scratch, True
            ),
            lambda *out: load_jit("moe_align_single_cta").moe_align_block_size(
                choices, 3, 2, *out, True, False, 32
            ),
        )
        for call in calls:
            call(*(out := [torch.zeros(size).int() for size in (8, 4, 2)]))
            self.assertEqual([x.tolist() for x in out], [[1, 4, 2, 4, 0, 3, 4, 4], [-1, 0, 1, -1], [6, 1]])
        sgl_kernel.moe_align_block_size(choices, 3, 2, *out, scratch, True, True)
        self.assertEqual([x.tolist() for x in out], [[2, 4, 0, 3, 4, 4, 4, 4], [0, 1, -1, -1], [4, 0]])

    def test_one_token(self):
        out = [torch.zeros(size).int() for size in (4, 2, 1)]
        load_jit("moe_align_single_token").run(torch.tensor([[5, 2]]).int(), *out, 2)
        self.assertEqual([x.tolist() for x in out], [[1, 2, 0, 2], [2, 5], [4]])

    def test_padding_has_no_experts(self):
        load_jit("dpsk_v4_mask_topk").run(experts := torch.ones(3, 2).int(), torch.tensor([1]))
        self.assertEqual(experts.tolist(), [[1, 1], [-1, -1], [-1, -1]])

    def test_routing_and_summing(self):
        weights, experts = torch.zeros(1, 2), torch.zeros(1, 2).int()
        sgl_kernel.topk_softmax(weights, experts, torch.tensor([[1.0, 6, 3]]).log(), True)
        self.assert_close(weights, [[2 / 3, 1 / 3]])
        self.assertEqual(experts.tolist(), [[1, 2]])
        for add in (sgl_kernel.moe_sum_reduce, load_jit("moe_topk_sum_256").run):
            add(torch.tensor([[[1.0, 2], [10, 20]]]), out := torch.zeros(1, 2), 0.5)
            self.assert_close(out, [[5.5, 11]])

    def test_routing_by_groups(self):
        weights, experts = torch.zeros(1, 2), torch.zeros(1, 2).int()
        scores, bias = torch.tensor([[0.9, 0.1, 0.2, 0.6]]).logit(), torch.tensor([0, 0, 0.5, 0])
        fill_routing(module := types.ModuleType("flashinfer.fused_moe"))
        module.fused_topk_deepseek(scores, bias, 2, 1, 2, 2.0, weights, experts, False)
        self.assertEqual(experts.tolist(), [[2, 3]])
        self.assert_close(weights, [[0.5, 1.5]])


class Scaled(reference.KernelTest):
    def test_each_token_has_its_scale(self):
        for quantise in (
            sgl_kernel.sgl_per_token_quant_fp8,
            load_jit("per_token_quant_fp8").per_token_quant_fp8,
        ):
            codes, scales = torch.zeros(2, 2, dtype=FP8), torch.zeros(2, 1)
            quantise(torch.tensor([[448.0, 2], [-3, 896]]), codes, scales)
            self.assertEqual((codes.float().tolist(), scales.tolist()), ([[448, 2], [-1.5, 448]], [[1], [2]]))

    def test_one_scale_is_given_or_found(self):
        for is_static, expected in (("true", [224, 2]), ("false", [448, 4])):
            codes = torch.zeros(2, dtype=FP8)
            quantise = load_jit("per_tensor_quant_fp8", is_static).per_tensor_quant_fp8
            quantise(torch.tensor([896.0, 8]), codes, torch.tensor([4.0]))
            self.assertEqual(codes.float().tolist(), expected)

    def test_groups_and_blocks_have_their_scales(self):
        values = torch.cat([torch.full((1, 128), 448.0), torch.full((1, 128), -896.0)], dim=1)
        codes, scales = torch.zeros(1, 256, dtype=FP8), torch.zeros(1, 2)
        sgl_kernel.sgl_per_token_group_quant_fp8(values, codes, scales, 128, 1e-10, -448.0, 448.0)
        self.assertEqual((codes.float()[0, ::128].tolist(), scales.tolist()), ([448, -448], [[1, 2]]))
        weight, blocks = torch.ones(256, 192).to(FP8), torch.tensor([[1.0, 3], [1, 1]])
        out = sgl_kernel.fp8_blockwise_scaled_mm(codes, weight, scales, blocks, torch.float32)
        self.assertEqual(out[0, 127:129].tolist(), [128 * (448 - 896), 128 * (3 * 448 - 896)])

    def test_a_batch_of_products_has_one_scale_for_each_side(self):
        a, b = torch.randint(-4, 5, (2, 3, 4)).float(), torch.randint(-4, 5, (2, 4, 2)).float()
        out = sgl_kernel.bmm_fp8(a.to(FP8), b.to(FP8), torch.tensor(2.0), torch.tensor(0.25), torch.float32)
        self.assert_close(out, a @ b / 2)

    def test_products(self):
        a, b, bias = torch.randint(-4, 5, (3, 4)), torch.randint(-4, 5, (4, 2)), torch.randn(2)
        rows, columns = torch.rand(3, 1), torch.rand(2)
        for multiply, kind in ((sgl_kernel.fp8_scaled_mm, FP8), (sgl_kernel.int8_scaled_mm, torch.int8)):
            out = multiply(a.to(kind), b.to(kind), rows, columns, torch.float32, bias)
            self.assert_close(out, (a * rows) @ (b * columns) + bias)


class Convolution(reference.KernelTest):
    def test_a_prompt_in_two_parts_and_then_one_token_equal_the_whole(self):
        tokens, weight, bias = torch.randn(3, 7), torch.randn(3, 4), torch.randn(3)
        whole = functional.conv1d(tokens.cpu(), weight.cpu()[:, None], bias.cpu(), padding=3, groups=3)
        for module in (sgl_kernel, load_jit("causal_conv1d")):
            x, states, slots = tokens.clone(), torch.ones(2, 3, 3), torch.tensor([-1, 1])
            for part, goes_on in ((x[:, :2], False), (x[:, 2:6], True)):
                starts, flags = torch.tensor([0, 0, part.shape[1]]), torch.tensor([goes_on] * 2)
                module.causal_conv1d_fwd(part, weight, bias, states, starts, slots, flags, True, -1)
            module.causal_conv1d_update(x[None, :, 6:], states, weight, bias, True, None, slots[1:], -1)
            self.assert_close(x, functional.silu(whole[:, :7]))
            self.assert_close(states, torch.stack([torch.ones(3, 3), tokens[:, 4:]]))


class Attention(reference.KernelTest):
    def test_joining_the_parts_of_latent_heads(self):
        plain, turned = torch.randn(2, 3, 4), torch.randn(2, 1, 2)
        expected = torch.cat([plain, turned.repeat(1, 3, 1)], dim=2)
        for join in (sgl_kernel.concat_mla_k, load_jit("concat_mla_k").concat_mla_k):
            join(out := torch.zeros(2, 3, 6), plain, turned)
            self.assert_close(out, expected)
        load_jit("concat_mla_absorb_q").concat_mla_absorb_q(plain, expected[..., 4:], out.zero_())
        self.assert_close(out, expected)

    def test_storing_latents(self):
        cache, (latent, turned) = torch.zeros(2, 2, 4), torch.randn(2, 2, 2)
        store = load_jit("set_mla_kv_buffer_8_8").set_mla_kv_buffer
        store(cache[:, 0], torch.tensor([0, 3]), latent, turned, 4, 0, 2, 4)
        self.assert_close(cache.view(4, 4), [[0] * 4] * 3 + [latent[1].tolist() + turned[1].tolist()])

    def test_merging_two_sets_of_keys(self):
        query, (key, value) = torch.randn(2, 2, 8), torch.randn(2, 5, 2, 8)
        halves = [
            x.float() for part in (slice(2), slice(2, 5)) for x in attention(query, key[part], value[part])
        ]
        for own, expected in zip(
            sgl_kernel.merge_state_v2(*halves), attention(query, key, value), strict=True
        ):
            self.assert_close(own, expected)

    def test_flash_attention(self):
        query, (key, value) = torch.randn(1, 2, 8).half(), torch.randn(2, 2, 2, 2, 8).half()
        keys, values = (torch.cat([x[1], x[0, :1]]) for x in (key, value))
        starts, table = torch.tensor([[0, 1], [0, 3]]).int(), torch.tensor([[1, 0]]).int()
        paged = {
            "page_table": table,
            "cache_seqlens": starts[1, 1:],
            "cu_seqlens_q": starts[0],
            "causal": True,
        }
        expected = attention(query, keys, values)[0]
        self.assert_close(flash_attn.flash_attn_with_kvcache(query, key, value, **paged), expected)
        self.assert_close(flash_attn.flash_attn_varlen_func(query, keys, values, *starts), expected)
        with self.assert_lacks("sinks"):
            flash_attn.flash_attn_with_kvcache(query, key, value, sinks=torch.zeros(2), **paged)


class Offloading(reference.KernelTest):
    def setUp(self):
        super().setUp()
        self.cache = torch.randn(2, 3, 4, 2)  # Keys and values, layers, tokens, size.
        self.rows, self.places = torch.tensor([2, 3]), torch.tensor([0, 1])

    def addresses(self, caches):
        return torch.tensor([[layer.data_ptr() for layer in part] for part in caches])

    def test_between_caches_of_one_layout(self):
        module, sources = load_jit("hicache", "8"), self.addresses(self.cache)
        for copy in (
            lambda out: module.launch_all(*self.addresses(out), self.places, *sources, self.rows, 8, 8),
            lambda out: [
                module.launch_all_mla(own, self.places, source, self.rows, 8, 8)
                for own, source in zip(self.addresses(out), sources, strict=True)
            ],
        ):
            copy(out := torch.zeros(2, 3, 2, 2))
            self.assert_close(out, self.cache[:, :, 2:])
        module.launch_one(*out[:, 0], self.places, *self.cache[:, 1], self.rows)
        module.launch_one_mla(out[0, 1], self.places, self.cache[0, 0], self.rows)
        self.assert_close(out[:, 0], self.cache[:, 1, 2:])
        self.assert_close(out[0, 1], self.cache[0, 0, 2:])

    def test_to_a_cache_whose_tokens_come_first(self):
        module, sources, staging = load_jit("hicache_staged"), self.addresses(self.cache), torch.zeros(1)
        out, places, pages = torch.zeros(3, 2, 3, 2, device="cpu"), self.places.cpu(), self.rows[:1]
        module.launch_all_lf_pf_staged(*out[:2], places, staging, staging, pages, *sources, 2)
        module.launch_all_mla_lf_pf_staged(out[2], places, staging, pages, sources[0], 2)
        self.assert_close(out, self.cache[[0, 1, 0], :, 2:].transpose(1, 2))
