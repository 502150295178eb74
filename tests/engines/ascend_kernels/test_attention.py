"""The paged cache, and every kind of attention over two sequences of five and three tokens."""

import reference
import torch
import torch_npu
from npu_test import NpuTest, has, needs

BLOCKS = torch.tensor([[4, 1, 3], [2, 0, 0]], dtype=torch.int32)
SLOTS = torch.tensor([8, 9, 2, 3, 6, 4, 5, 0], dtype=torch.int32)
LENGTHS = torch.tensor([5, 3], dtype=torch.int32)
SEQUENCES = (slice(0, 5), slice(5, 8))
ENDS = [2, 3, 4, 7]  # The last three tokens of the first sequence, and the last of the second.
LAST = [4, 7]
SCALE = 0.3
TRIANGLE = torch.ones(8, 8).triu(1)
ADDED = (TRIANGLE * -10000).half()
HEADS = {"num_heads": 4, "num_kv_heads": 2, "scale_value": SCALE}


class TwoSequences(NpuTest):
    def setUp(self):
        super().setUp()
        self.query, (self.key, self.value) = torch.randn(8, 4, 6), torch.randn(2, 8, 2, 6)
        self.caches = torch.full((2, 5, 2, 2, 6), torch.nan)
        torch_npu._npu_reshape_and_cache(self.key, self.value, *self.caches, slot_indices=SLOTS)
        self.paged = {"key_cache": self.caches[0], "block_table": BLOCKS, "context_lens": LENGTHS, **HEADS}

    def expected(self, value=None, **options):
        """The output and the log-sum-exp of all eight tokens."""
        value = self.value if value is None else value
        parts = [
            reference.attention(self.query[s], self.key[s], value[s], SCALE, **options) for s in SEQUENCES
        ]
        return [torch.tensor(first + second) for first, second in zip(*parts, strict=True)]


class Cache(TwoSequences):
    def test_a_slot_is_block_and_offset_and_a_negative_one_is_padding(self):
        cache, expected = torch.zeros(2, 2, 2, 2, 6)
        torch_npu._npu_reshape_and_cache_siso(self.key[:2], cache, torch.tensor([-1, 2]))
        expected[1, 0] = self.key[1]
        self.assert_close(cache, expected)

    def test_load(self):
        key, value = torch.zeros(2, 4, 2, 6)
        lengths, starts = torch.tensor([3, 1]), torch.tensor([2, 0])
        torch_npu.atb.npu_paged_cache_load(
            *self.caches, BLOCKS, lengths, seq_starts=starts, key=key, value=value
        )
        self.assert_close(key, self.key[2:6])
        self.assert_close(value, self.value[2:6])

    @needs(torch_npu, "npu_scatter_pa_kv_cache")
    def test_scatter_then_gather(self):
        caches, (key, value) = torch.zeros_like(self.caches), torch.zeros(2, 8, 2, 6)
        scatter = torch_npu.npu_scatter_pa_kv_cache
        mode = {"cache_mode": "Norm"} if "cache_mode" in str(scatter.default._schema) else {}
        scatter(self.key, self.value, *caches, SLOTS, **mode)
        if has(torch_npu, "npu_gather_pa_kv_cache"):
            torch_npu.npu_gather_pa_kv_cache(*caches, BLOCKS, LENGTHS, key, value)
        else:
            torch_npu.atb.npu_paged_cache_load(*caches, BLOCKS, LENGTHS, key=key, value=value)
        self.assert_close(key, self.key)
        self.assert_close(value, self.value)


class Atb(TwoSequences):
    def prompts(self, mask):
        out = torch.zeros(8, 4, 6)
        torch_npu._npu_flash_attention(self.query, self.key, self.value, mask, LENGTHS, out=out, **HEADS)
        return out

    def test_whole_prompts(self):
        for mask in (ADDED, TRIANGLE.bfloat16()):
            self.assert_close(self.prompts(mask), self.expected()[0])

    def test_an_encoder_with_lengths_on_the_host(self):
        out = torch.zeros(8, 4, 6)
        torch_npu._npu_flash_attention_unpad(
            self.query, self.key, self.value, LENGTHS.cpu(), out=out, **HEADS
        )
        self.assert_close(out, self.expected(causal=False)[0])

    def test_a_wrong_mask_is_never_taken_for_the_causal_one(self):
        for mask in (ADDED.T, ADDED[:4, :4], ADDED * 0, TRIANGLE.half(), ADDED.bfloat16()):
            with self.assert_lacks("not_causal"):
                self.prompts(mask)

    def test_the_ends_of_prompts(self):
        for kernel, mask in (
            (torch_npu._npu_flash_attention_qlens, ADDED),
            (torch_npu._npu_paged_attention_splitfuse, ADDED[[2, 3, 4, 2]]),
        ):
            out, lengths = torch.zeros(4, 4, 6), torch.tensor([3, 1])
            kernel(
                self.query[ENDS],
                value_cache=self.caches[1],
                mask=mask,
                seq_len=lengths,
                out=out,
                **self.paged,
            )
            self.assert_close(out, self.expected()[0][ENDS])

    def test_one_token_each(self):
        out = torch.zeros(2, 4, 6)
        torch_npu._npu_paged_attention(self.query[LAST], value_cache=self.caches[1], out=out, **self.paged)
        self.assert_close(out, self.expected()[0][LAST])

    def test_a_graph_keeps_the_lengths_that_the_host_had(self):
        out, graph, query = torch.zeros(2, 4, 6), torch.npu.NPUGraph(), self.query[LAST]
        self.paged["context_lens"] = lengths = LENGTHS.cpu()
        with torch.npu.graph(graph):
            torch_npu._npu_paged_attention(query, value_cache=self.caches[1], out=out, **self.paged)
        lengths.fill_(1)
        graph.replay()
        self.assert_close(out, self.expected()[0][LAST])

    def test_latent(self):
        out = torch.zeros(2, 4, 4)
        torch_npu._npu_paged_attention_mla(self.query[LAST], mla_vheadsize=4, out=out, **self.paged)
        self.assert_close(out, self.expected(value=self.key[..., :4])[0][LAST])

    def test_a_ring_merges_new_tokens_with_their_context(self):
        queries, out, lse = [2, 3, 4, 5, 6, 7], torch.zeros(6, 4, 6), torch.zeros(4, 6)
        for keys, lengths, mask_type, calc_type in (
            (queries, [3, 3], "mask_type_triu", "calc_type_first_ring"),
            ([0, 1], [[3, 3], [2, 0]], "no_mask", "calc_type_default"),
        ):
            parts = (
                *self.query[queries].split(4, dim=-1),
                *self.key[keys].split(4, dim=-1),
                self.value[keys],
            )
            state = {"pre_out": out, "prev_lse": lse, "output": out, "softmax_lse": lse}
            kinds = {"mask_type": mask_type, "calc_type": calc_type}
            torch_npu.atb.npu_ring_mla(
                *parts, ADDED, torch.tensor(lengths), 4, 2, qk_scale=SCALE, **state, **kinds
            )
        self.assert_close(out, self.expected()[0][queries])
        self.assert_close(lse.T, self.expected()[1][queries])


class Fused(TwoSequences):
    def score(self, *tensors, **options):
        common = {"num_heads": 4, "num_key_value_heads": 2, "scale": SCALE, "input_layout": "TND"}
        return torch_npu.npu_fused_infer_attention_score(*tensors, **common | options)

    def test_packed_prompts(self):
        lengths = {"actual_seq_lengths": [5, 8], "actual_seq_lengths_kv": [5, 8], "softmax_lse_flag": True}
        mask = TRIANGLE.to(torch.int8)
        for options, formula in (
            ({}, {"causal": False}),
            ({"sparse_mode": 3, "atten_mask": mask}, {}),
            ({"sparse_mode": 4, "atten_mask": mask, "pre_tokens": 2, "next_tokens": 0}, {"back": 2}),
        ):
            out, lse = self.score(self.query, self.key, self.value, **lengths, **options)
            self.assert_close(out, self.expected(**formula)[0])
            self.assert_close(lse, self.expected(**formula)[1].unsqueeze(-1))

    def test_paged_chunks(self):
        paged = {"block_table": BLOCKS, "block_size": 2, "actual_seq_lengths_kv": [5, 3]}
        causal = {"sparse_mode": 3, "atten_mask": TRIANGLE.bool(), "actual_seq_lengths": [3, 4]}
        out, _ = self.score(self.query[ENDS], *self.caches.flatten(3), **paged, **causal)
        self.assert_close(out, self.expected()[0][ENDS])
        with self.assert_lacks("antiquant_scale"):
            self.score(self.query[ENDS], *self.caches.flatten(3), **paged, antiquant_scale=torch.ones(1))

    def test_lengths_that_do_not_add_up_are_the_callers_error(self):
        with self.assertRaisesRegex(RuntimeError, r"^call aclnn.*queryT\(8\) must be equal"):
            self.score(
                self.query, self.key, self.value, actual_seq_lengths=[5, 7], actual_seq_lengths_kv=[5, 8]
            )

    @needs(torch_npu, "_npu_fused_infer_attention_score_get_max_workspace")
    def test_a_graph_takes_the_lengths_of_its_update(self):
        out, graph, query = torch.zeros(2, 4, 6), torch.npu.NPUGraph(), self.query[LAST]

        def launch(lengths):
            options = {"num_heads": 4, "num_key_value_heads": 2, "scale": SCALE, "input_layout": "TND"}
            options |= {"block_table": BLOCKS, "block_size": 2, "actual_seq_lengths": [1, 2]}
            torch_npu.npu_fused_infer_attention_score.out(
                query, *self.caches.flatten(3), actual_seq_lengths_kv=lengths, out=[out, lse], **options
            )

        lse = torch.empty(1)
        with torch.npu.graph(graph):
            torch.npu.graph_task_group_begin(stream := torch.npu.current_stream())
            launch([1, 1])
            tasks = torch.npu.graph_task_group_end(stream)
        torch.npu.graph_task_update_begin(stream := torch.npu.current_stream(), tasks)
        launch([5, 3])
        torch.npu.graph_task_update_end(stream)
        self.assertFalse(out.any())
        graph.replay()
        self.assert_close(out, self.expected()[0][LAST])

    @needs(torch_npu, "npu_fused_infer_attention_score_v2")
    def test_one_token_each_with_its_rotary_part_apart(self):
        query, query_rope = self.query[LAST].unsqueeze(2).split(4, dim=-1)
        key, key_rope = self.caches[0].transpose(1, 2).split(4, dim=-1)
        expected = self.expected(value=self.key[..., :4])[0][LAST].unsqueeze(2)
        for layout, laid_out in (("BNSD", expected), ("BNSD_NBSD", expected.transpose(0, 1))):
            out, _ = torch_npu.npu_fused_infer_attention_score_v2(
                query,
                key,
                key,
                query_rope=query_rope,
                key_rope=key_rope,
                num_query_heads=4,
                num_key_value_heads=2,
                softmax_scale=SCALE,
                input_layout=layout,
                block_table=BLOCKS,
                block_size=2,
                actual_seq_kvlen=[5, 3],
            )
            self.assert_close(out, laid_out)

    @needs(torch_npu, "npu_attention_update")
    def test_update_merges_parts(self):
        query = self.query[4:5]
        parts = [
            reference.attention(query, self.key[s], self.value[s], SCALE) for s in (slice(2), slice(2, 5))
        ]
        outs, sums = ([torch.tensor(part[0]) for part in column] for column in zip(*parts, strict=True))
        self.assert_close(torch_npu.npu_attention_update(sums, outs, 0)[0], self.expected()[0][4])
