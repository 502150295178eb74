"""Paged attention, FlashAttention and xFormers, on two sequences of different lengths."""

import inspect
import sys
import unittest
from importlib.util import find_spec
from types import SimpleNamespace

import reference
import torch
from repro_emulator.extensions import attention_libraries
from repro_emulator.pytorch import device

ops, cache_ops = reference.Operators("_C"), reference.Operators("_C_cache_ops")
FLASH_ATTENTION = sys.modules.get("vllm.vllm_flash_attn.flash_attn_interface")
HAS_XFORMERS = find_spec("xformers") is not None
if HAS_XFORMERS:
    from xformers import ops as xformers
    from xformers.ops.fmha.attn_bias import BlockDiagonalCausalMask

HEADS, KEY_HEADS, SIZE, BLOCK_SIZE, SCALE = 4, 2, 8, 4, 0.3
LENGTHS = [6, 3]
STARTS = torch.tensor([0, 6, 9], dtype=torch.int32, device="cuda")
LAST_TOKENS = [5, 8]
TABLES = torch.tensor([[3, 1], [2, 0]], device="cuda")
SLOTS = torch.tensor([12, 13, 14, 15, 4, 5, 8, 9, 10], device="cuda")
SLOPES = [0.5, 0.25, 0.125, 1.0]


class AttentionTest(reference.KernelTest):
    def setUp(self):
        super().setUp()
        self.query = torch.randn(9, HEADS, SIZE).half()
        self.key, self.value = torch.randn(2, 9, KEY_HEADS, SIZE).half()

    def expected(self, **options):
        """The output and log-sum-exp of every token."""
        sequences = zip(*(x.split(LENGTHS) for x in (self.query, self.key, self.value)), strict=True)
        first, second = (reference.attention(*sequence, SCALE, **options) for sequence in sequences)
        return torch.tensor(first[0] + second[0]), torch.tensor(first[1] + second[1])

    def empty_cache(self, *shape):
        """Filled with NaN, so that reading past a sequence's end shows."""
        return torch.full((4, *shape), torch.nan, dtype=torch.float16)


class Paged(AttentionTest):
    def decode(self, kernel, scratch=(), slopes=None, **named):
        keys = self.empty_cache(KEY_HEADS, SIZE // 4, BLOCK_SIZE, 4)
        values = self.empty_cache(KEY_HEADS, SIZE, BLOCK_SIZE)
        cache_ops.reshape_and_cache(self.key, self.value, keys, values, SLOTS, "auto")
        query = self.query[LAST_TOKENS]
        out = torch.zeros_like(query)
        paging = (TABLES, torch.tensor(LENGTHS), BLOCK_SIZE, max(LENGTHS))
        kernel(out, *scratch, query, keys, values, KEY_HEADS, SCALE, *paging, slopes, "auto", **named)
        return out

    def test_both_versions(self):
        expected = self.expected()[0][LAST_TOKENS]
        self.assert_close(self.decode(ops.paged_attention_v1), expected)
        self.assert_close(self.decode(ops.paged_attention_v2, scratch=torch.zeros(3, 1)), expected)

    def test_alibi(self):
        out = self.decode(ops.paged_attention_v1, slopes=torch.tensor(SLOPES))
        self.assert_close(out, self.expected(slopes=SLOPES)[0][LAST_TOKENS])

    def test_block_sparsity_is_refused(self):
        with self.assert_lacks("sparsity"):
            self.decode(ops.paged_attention_v1, blocksparse_vert_stride=8)


class Flash(AttentionTest):
    """The Python functions that stand in where FlashAttention has no schemas."""

    version = 2
    library = SimpleNamespace(
        **{
            name: device.host_code(name, getattr(attention_libraries, name))
            for name in ("flash_attn_varlen_func", "flash_attn_with_kvcache")
        }
    )

    def packed(self, **options):
        return self.library.flash_attn_varlen_func(
            self.query,
            self.key,
            self.value,
            cu_seqlens_q=STARTS,
            cu_seqlens_k=STARTS,
            max_seqlen_q=6,
            max_seqlen_k=6,
            softmax_scale=SCALE,
            fa_version=self.version,
            **options,
        )

    def caches(self):
        keys, values = (self.empty_cache(BLOCK_SIZE, KEY_HEADS, SIZE) for _ in range(2))
        cache_ops.reshape_and_cache_flash(self.key, self.value, keys, values, SLOTS, "auto")
        return keys, values

    def test_options(self):
        for options, formula in (
            ({"causal": False}, {"causal": False}),
            ({"causal": True}, {}),
            ({"causal": True, "window_size": (2, 0)}, {"back": 2}),
            ({"causal": True, "softcap": 0.5}, {"softcap": 0.5}),
            ({"causal": True, "alibi_slopes": torch.tensor(SLOPES)}, {"slopes": SLOPES}),
        ):
            if "alibi_slopes" in options and self.version >= 3:
                continue
            with self.subTest(options=options):
                out, log_sums = self.packed(return_softmax_lse=True, **options)
                self.assert_close(out, self.expected(**formula)[0])
                self.assert_close(log_sums.T, self.expected(**formula)[1])

    def test_a_second_query_meets_the_values(self):
        if (
            self.version != 3
            or "q_v" not in inspect.signature(self.library.flash_attn_varlen_func).parameters
        ):
            self.skipTest("only FlashAttention 3 has latent attention")
        out = self.packed(causal=True, q_v=(second := torch.randn_like(self.query)))
        self.query, self.key = torch.cat([self.query, second], -1), torch.cat([self.key, self.value], -1)
        self.assert_close(out, self.expected()[0])

    def test_a_chunk_of_the_prompt_against_the_cache(self):
        tokens = [3, 4, 5, 7, 8]
        out = torch.zeros_like(self.query[tokens])
        self.library.flash_attn_varlen_func(
            self.query[tokens],
            *self.caches(),
            cu_seqlens_q=torch.tensor([0, 3, 5]),
            seqused_k=torch.tensor(LENGTHS),
            max_seqlen_q=3,
            max_seqlen_k=6,
            block_table=TABLES,
            softmax_scale=SCALE,
            fa_version=self.version,
            causal=True,
            out=out,
        )
        self.assert_close(out, self.expected()[0][tokens])

    def test_decode(self):
        if not hasattr(self.library, "flash_attn_with_kvcache"):
            self.skipTest("this release decodes with the other function")
        out = self.library.flash_attn_with_kvcache(
            self.query[LAST_TOKENS, None],
            *self.caches(),
            block_table=TABLES,
            cache_seqlens=torch.tensor(LENGTHS),
            softmax_scale=SCALE,
            fa_version=self.version,
            causal=True,
        )
        self.assert_close(out[:, 0], self.expected()[0][LAST_TOKENS])

    def test_nan_comes_through(self):
        self.key[0] = torch.nan
        out = self.packed(causal=True)
        self.assertTrue(out[:6].isnan().all())
        self.assertFalse(out[6:].isnan().any())

    def test_in_a_graph(self):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            out = self.packed(causal=True)
        self.value.normal_()
        graph.replay()
        self.assert_close(out, self.expected()[0])


@unittest.skipUnless(FLASH_ATTENTION, "this release has no FlashAttention of its own")
class Flash2(Flash):
    library = FLASH_ATTENTION


class Flash3(Flash2):
    version = 3

    def test_fp8_is_descaled(self):
        if "q_descale" not in self.library.flash_attn_varlen_func.__code__.co_varnames:
            self.skipTest("this release passes no scales")
        narrow = [(x / 2).to(torch.float8_e4m3fn) for x in (self.query, self.key, self.value)]
        self.query, self.key, self.value = (x.half() * 2 for x in narrow)
        expected, (self.query, self.key, self.value) = self.expected()[0], narrow
        scales = dict.fromkeys(("q_descale", "k_descale", "v_descale"), torch.full((2, KEY_HEADS), 2.0))
        self.assert_close(self.packed(causal=True, out=torch.zeros_like(expected).half(), **scales), expected)


@unittest.skipUnless(getattr(FLASH_ATTENTION, "FA4_AVAILABLE", False), "this release has no FlashAttention 4")
class Flash4(Flash3):
    version = 4

    def test_fp8_is_descaled(self):
        if "FP8 K/V only with" in inspect.getsource(self.library):
            self.skipTest("this release itself refuses fp8 for small heads")
        super().test_fp8_is_descaled()


@unittest.skipUnless(HAS_XFORMERS, "recent releases of vLLM do without it")
class XFormers(AttentionTest):
    def forward(self, mask):
        query = self.query.view(1, 9, KEY_HEADS, 2, SIZE)
        key, value = (x[None, :, :, None].expand_as(query) for x in (self.key, self.value))
        out = xformers.memory_efficient_attention_forward(query, key, value, attn_bias=mask, scale=SCALE)
        return out.view_as(self.query)

    def test_grouped_heads(self):
        self.assert_close(self.forward(BlockDiagonalCausalMask.from_seqlens(LENGTHS)), self.expected()[0])

    def test_sliding_window(self):
        mask = BlockDiagonalCausalMask.from_seqlens(LENGTHS).make_local_attention(3)
        self.assert_close(self.forward(mask), self.expected(back=2)[0])
