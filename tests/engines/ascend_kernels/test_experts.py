"""Choosing experts, and each of the three ways to them and back."""

import math

import reference
import torch
import torch_npu
from npu_test import PLUGIN, NpuTest, has

CHOICES = torch.tensor([[3, 0], [0, 1], [1, 3]], dtype=torch.int32)


class Gating(NpuTest):
    def test_softmax(self):
        logits = [0.1, 2.0, -1.0, 0.7]
        chances = reference.softmax(logits)
        x = torch.tensor([logits])
        cases = [(torch_npu.npu_moe_gating_top_k_softmax(x, None, k=2), 1)]
        if has(PLUGIN, "moe_gating_top_k"):
            for renorm, total in ((0, 1), (1, chances[1] + chances[3])):
                cases.append((PLUGIN.moe_gating_top_k(x, 2, 1, 1, 0, renorm, 0, False, 1.0, 1e-20), total))
        for (weights, experts, _), total in cases:
            self.assertEqual(experts.tolist(), [[1, 3]])
            self.assert_close(weights, [[chances[1] / total, chances[3] / total]])

    def test_sigmoid_in_groups(self):
        chances = [0.9, 0.1, 0.6, 0.5]
        x = torch.tensor([[math.log(chance / (1 - chance)) for chance in chances]])
        for options, chosen in (
            ({"group_select_mode": 0}, [0, 1]),
            ({"group_select_mode": 1}, [2, 3]),
            ({"group_select_mode": 0, "bias": torch.tensor([0, 0, 0, 0.5])}, [3, 2]),
        ):
            weights, experts, _ = torch_npu.npu_moe_gating_top_k(
                x, 2, k_group=1, group_count=2, norm_type=1, routed_scaling_factor=3, **options
            )
            self.assertEqual(experts.tolist(), [chosen])
            self.assert_close(weights, [[3 * chances[e] / sum(chances[e] for e in chosen) for e in chosen]])


class ThereAndBack(NpuTest):
    def setUp(self):
        super().setUp()
        self.x, self.matrices, self.shares = torch.randn(3, 5), torch.randn(4, 5, 6), torch.rand(3, 2)

    def expected(self, active=range(4)):
        out = torch.zeros(3, 6)
        for token, experts in enumerate(CHOICES.tolist()):
            for expert, share in zip(experts, self.shares[token], strict=True):
                if expert in active:
                    out[token] += share * self.x[token] @ self.matrices[expert]
        return out

    def multiply(self, rows, groups, kind, first=0):
        options = {"split_item": 2, "group_type": 0, "group_list_type": kind, "group_list": groups}
        return torch_npu.npu_grouped_matmul(x=[rows], weight=[self.matrices[first:]], **options)[0]

    def test_by_row_index(self):
        numbers = torch.tensor([[0, 3], [1, 4], [2, 5]], dtype=torch.int32)
        rows, places, experts = torch_npu.npu_moe_init_routing(self.x, numbers, CHOICES, active_num=3)
        ends = torch_npu.npu_moe_compute_expert_tokens(experts, 4)
        self.assertEqual(ends.tolist(), [2, 4, 4, 6])
        out = torch_npu.npu_moe_finalize_routing(
            self.multiply(rows, ends, 0),
            skip1=None,
            skip2=None,
            bias=None,
            scales=self.shares,
            expanded_src_to_dst_row=places,
            export_for_source_row=CHOICES,
        )
        self.assert_close(out, self.expected())

    def test_for_a_range_of_experts(self):
        options = {"expert_num": 4, "expert_tokens_num_type": 1, "expert_tokens_num_flag": True}
        plugin = getattr(PLUGIN, "npu_moe_init_routing_custom", None)
        for route in filter(None, (torch_npu.npu_moe_init_routing_v2, plugin)):
            rows, places, counts, _ = route(
                self.x, CHOICES, quant_mode=-1, active_expert_range=[1, 4], **options
            )
            self.assertEqual((places.tolist(), counts.tolist()), ([2, -1, -1, 0, 1, 3], [2, 0, 2]))
            products = self.multiply(rows, counts, 1, first=1)
            out = torch_npu.npu_moe_token_unpermute(products, places.abs(), self.shares * (CHOICES > 0))
            self.assert_close(out, self.expected(active=range(1, 4)))

    def test_by_permutation(self):
        rows, places = torch_npu.npu_moe_token_permute(self.x, CHOICES, num_out_tokens=6)
        products = self.multiply(rows, torch.tensor([2, 2, 0, 2]), 1)
        self.assert_close(torch_npu.npu_moe_token_unpermute(products, places, self.shares), self.expected())
