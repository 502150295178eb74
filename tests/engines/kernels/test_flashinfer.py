"""FlashInfer's wrappers for a paged cache, on two sequences of different lengths."""

import math
import unittest
from importlib.util import find_spec
from types import SimpleNamespace

import reference
import torch

if find_spec("flashinfer"):
    import flashinfer

HEADS, KEY_HEADS, SIZE, PAGE, SCALE = 4, 2, 64, 4, 0.1
LENGTHS = [6, 3]
SLOTS = [12, 13, 14, 15, 4, 5, 8, 9, 10]


def numbers(*values):
    return torch.tensor(values, dtype=torch.int32)


@unittest.skipUnless(find_spec("flashinfer"), "this release has no FlashInfer")
class Paged(reference.KernelTest):
    def setUp(self):
        super().setUp()
        self.query = torch.randn(9, HEADS, SIZE).half()
        self.key, self.value = torch.randn(2, 9, KEY_HEADS, SIZE).half()
        slots = torch.zeros(2, 16, KEY_HEADS, SIZE).half()
        slots[0, SLOTS], slots[1, SLOTS] = self.key, self.value
        self.cache = slots.unflatten(1, (-1, PAGE)).transpose(0, 1).contiguous()
        self.workspace = torch.empty(2**27, dtype=torch.uint8)
        self.batch = numbers(0, 2, 3), numbers(3, 1, 2), numbers(2, 3), HEADS, KEY_HEADS, SIZE, PAGE

    def expected(self, scale=SCALE, **options):
        sequences = zip(*(x.split(LENGTHS) for x in (self.query, self.key, self.value)), strict=True)
        first, second = (reference.attention(*sequence, scale, **options) for sequence in sequences)
        return torch.tensor(first[0] + second[0]), torch.tensor(first[1] + second[1])

    def test_prefill_with_a_window_and_a_cap(self):
        wrapper = flashinfer.BatchPrefillWithPagedKVCacheWrapper(self.workspace, "NHD", backend="fa2")
        options = {"causal": True, "sm_scale": SCALE, "window_left": 2, "logits_soft_cap": 1.5}
        wrapper.plan(numbers(0, 6, 9), *self.batch, **options)
        out, log_sums = wrapper.run(self.query, self.cache, return_lse=True)
        expected, sums = self.expected(back=2, softcap=1.5)
        self.assert_close(out, expected)
        self.assert_close(log_sums, sums / math.log(2))

    def test_decode_with_heads_first_and_scales(self):
        wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(self.workspace, "HND")
        wrapper.plan(*self.batch, sm_scale=SCALE)
        out = wrapper.run(self.query[[5, 8]], self.cache.transpose(2, 3), k_scale=2.0, v_scale=0.5)
        self.assert_close(out, self.expected(2 * SCALE)[0][[5, 8]] / 2)

    def test_keys_that_are_not_cached(self):
        wrapper = flashinfer.BatchPrefillWithRaggedKVCacheWrapper(self.workspace, "NHD", backend="fa2")
        wrapper.plan(numbers(0, 6, 9), numbers(0, 6, 9), HEADS, KEY_HEADS, SIZE, causal=True, sm_scale=SCALE)
        out, log_sums = wrapper.run_return_lse(self.query, self.key, self.value)
        self.assert_close(out, self.expected()[0])
        self.assert_close(log_sums, self.expected()[1] / math.log(2))

    def test_two_parts_are_merged_by_their_powers_of_two(self):
        parts = torch.zeros(1, 1, 2), torch.ones(1, 1), torch.full((1, 1, 2), 5.0), torch.full((1, 1), 3.0)
        out, log_sums = flashinfer.cascade.merge_state(*parts)
        self.assert_close(out[0], [[4, 4]])
        self.assert_close(log_sums, [[math.log2(10)]])

    def test_a_query_sees_all_of_its_span(self):
        kind = getattr(flashinfer, "BatchPrefillWithCausalBidirectionalRangesWrapper", None)
        if kind is None:
            self.skipTest("this release has no spans")
        types = {"q_data_type": torch.float16, "kv_data_type": torch.float16}
        wrapper = kind(self.workspace, "NHD", head_dim_qk=SIZE, head_dim_vo=SIZE, **types)
        wrapper.plan(numbers(0, 6, 9), *self.batch, sm_scale=SCALE)
        out = wrapper.run(self.query, self.cache, numbers(*[[-1, -1]] * 6, *[[0, 2]] * 3))
        self.assert_close(out, torch.cat([self.expected()[0][:6], self.expected(causal=False)[0][6:]]))

    def test_rotation_within_the_kernel_is_a_lack(self):
        wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(self.workspace, "NHD")
        wrapper.plan(*self.batch, pos_encoding_mode="ROPE_LLAMA")
        with self.assert_lacks("with positions"):
            wrapper.run(self.query[[5, 8]], self.cache)


@unittest.skipUnless(find_spec("flashinfer"), "this release has no FlashInfer")
class Others(reference.KernelTest):
    def test_a_share_of_the_experts(self):
        x, gate, up, down = torch.randn(2, 8), *torch.randn(3, 64, 8) / 4
        tiles = torch.cat([up[:32], gate[:32], up[32:], gate[32:]])
        chosen, scales = numbers(0, 3, 1, 2).view(2, 2), torch.tensor([[0.3, 0.7], [0.5, 0.5]])
        out = flashinfer.cute_dsl_fused_moe_bf16(x, chosen, scales, tiles[None], down.T[None], 4, 2, 1, 3)
        (inner,) = reference.gated(reference.silu, x[:1] @ torch.cat([gate, up]).T)
        self.assert_close(out, torch.stack([0.7 * torch.tensor(inner) @ down, torch.zeros(8)]))

    def test_the_delta_rule_over_a_prompt(self):
        keys, values = torch.eye(2)[:, None], torch.tensor([[[4.0, 6]], [[0, 0]]])
        halves, state = torch.full((2, 1), 0.5), torch.tensor([[[[4.0, 0], [0, 8]]]])
        options = {
            "scale": 1.0,
            "initial_state": state,
            "cu_seqlens": numbers(0, 2),
            "output_final_state": True,
        }
        pool = options["state_checkpoints"] = torch.zeros(2, 1, 2, 2)
        options |= {"checkpoint_cu_starts": numbers(0), "checkpoint_state_indices": numbers(1, -1)}
        options["checkpoint_every_n_tokens"] = 1
        out, last = flashinfer.chunk_gated_delta_rule(keys, keys, values, halves, halves, **options)
        self.assert_close(out[:, 0], [[3, 3], [0, 1]])
        self.assert_close(last[0, 0], [[1.5, 0], [1.5, 1]])
        self.assert_close(pool[:, 0], [[[0, 0], [0, 0]], [[3, 0], [3, 4]]])

    def test_the_delta_rule_on_a_pool_of_states(self):
        keys, values = torch.eye(2)[:, None].repeat(2, 1, 1), torch.tensor([[[4.0, 6]], [[0, 0]]] * 2)
        halves, pool = torch.full((4, 1), 0.5), torch.ones(3, 1, 2, 2)
        pool[1, 0] = torch.tensor([[4.0, 0], [0, 8]])
        options = {"initial_state": pool, "output_state": pool, "output_final_state": True, "scale": 1.0}
        options |= {"state_indices": numbers(1, -1), "output_state_indices": numbers(0, -1)}
        out, _ = flashinfer.chunk_gated_delta_rule(
            keys, keys, values, halves, halves, cu_seqlens=numbers(0, 2, 4), **options
        )
        self.assert_close(out[:, 0], [[3, 3], [0, 1], [2, 3], [0, 0]])
        self.assert_close(pool[:, 0], [[[1.5, 0], [1.5, 1]], [[4, 0], [0, 8]], [[1, 1], [1, 1]]])

    def test_a_compiled_module_that_is_called_is_a_lack(self):
        with self.assert_lacks("compiled made_up"):
            flashinfer.jit.core.JitSpec.build_and_load(SimpleNamespace(name="made_up"))()

    def test_a_kernel_that_would_be_downloaded_is_a_lack(self):
        with self.assert_lacks("FlashInfer's kernel"):
            flashinfer.jit.cubin_loader.get_artifact("none/checksums.txt", "0")
