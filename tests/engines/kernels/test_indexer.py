"""The indexer of DeepSeek's sparse attention."""

import reference
import torch

ops, cache_ops, deep_gemm = map(reference.Operators, ("_C", "_C_cache_ops", "deep_gemm"))
FP8, SIZE = torch.float8_e4m3fn, 128


def numbers(values):
    return torch.tensor(values, dtype=torch.int32)


class Scores(reference.KernelTest):
    def setUp(self):
        super().setUp()
        self.keys = torch.randn(5, SIZE).bfloat16()
        self.cache, self.table = torch.zeros(3, 4, SIZE + 4, dtype=torch.uint8), numbers([[2, 0]])
        slots = torch.tensor([8, 9, 10, 11, 0])
        cache_ops.indexer_k_quant_and_cache(self.keys, self.cache, slots, SIZE, "ue8m0")
        self.stored, self.scales = torch.zeros(5, SIZE).to(FP8), torch.zeros(5, 1)
        targets = self.stored, self.scales.view(torch.uint8)
        cache_ops.cp_gather_indexer_k_quant_cache(self.cache, *targets, self.table, numbers([0, 5]))
        self.query, self.weights = (torch.randn(1, 2, SIZE) / 8).to(FP8), torch.tensor([[0.5, -2.0]])

    def expected(self):
        heads = list(zip(self.weights[0].tolist(), self.query[0].float().tolist(), strict=True))
        return [
            sum(weight * max(0, sum(a * b for a, b in zip(head, key, strict=True))) for weight, head in heads)
            for key in (self.stored.float() * self.scales).tolist()
        ]

    def test_keys_come_back_with_scales_that_are_powers_of_two(self):
        self.assert_close(self.scales.log2(), self.scales.log2().round())
        torch.testing.assert_close(self.stored.float() * self.scales, self.keys.float(), rtol=0.07, atol=1e-3)
        self.assertTrue(
            self.cache[2].flatten()[4 * SIZE :].equal(self.scales[:4].view(torch.uint8).flatten())
        )

    def test_a_range_of_keys(self):
        keys, limits = (self.stored, self.scales[:, 0]), (numbers([1]), numbers([4]))
        scores = deep_gemm.fp8_fp4_mqa_logits(self.query, None, *keys, self.weights, *limits, 5)
        self.assert_close(scores[0, :3], self.expected()[1:4])

    def test_paged_keys(self):
        plan = deep_gemm.get_paged_mqa_logits_metadata(lengths := numbers([[5]]), 4, 132)
        inputs = self.query[None], None, self.cache[:, :, None], self.weights, lengths, self.table
        self.assert_close(deep_gemm.fp8_fp4_paged_mqa_logits(*inputs, plan, 8)[0, :5], self.expected())


class Choice(reference.KernelTest):
    def setUp(self):
        super().setUp()
        self.logits, self.out = torch.tensor([[1.0, 5, 2, 4, 9]] * 2), numbers([[7, 7]] * 2)

    def test_places_count_from_the_start_of_a_row(self):
        ops.top_k_per_row_prefill(self.logits, numbers([1, 2]), numbers([4, 3]), self.out, 2, 5, 1, 2)
        self.assertEqual(self.out.tolist(), [[0, 2], [0, -1]])

    def test_an_earlier_query_sees_one_key_less(self):
        ops.top_k_per_row_decode(self.logits, 2, numbers([5]), self.out, 2, 5, 1, 2)
        self.assertEqual(self.out.tolist(), [[1, 3], [1, 4]])

    def test_prefixes(self):
        for name in ("persistent_topk", "cooperative_topk"):
            getattr(ops, name)(self.logits, numbers([1, 3]), self.out.fill_(7), torch.empty(8), 2, 5)
            self.assertEqual(self.out.tolist(), [[0, -1], [1, 2]])
