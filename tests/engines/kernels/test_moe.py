"""Routing for mixtures of experts."""

import reference
import sgl_kernel
import torch

ops = reference.Operators("_moe_C")


class Routing(reference.KernelTest):
    def test_topk_softmax(self):
        logits = [[0.1, 2.0, -1.0, 0.7], [1.0, 0.0, 1.0, 1.0]]
        weights = torch.zeros(2, 2)
        experts, rows = torch.zeros(2, 2, 2, dtype=torch.int32)
        ops.topk_softmax(weights, experts, rows, torch.tensor(logits))
        first, second = map(reference.softmax, logits)
        self.assertEqual(experts.tolist(), [[1, 3], [0, 2]])
        self.assert_close(weights, [[first[1], first[3]], [second[0], second[2]]])
        self.assertEqual(rows.tolist(), [[0, 2], [1, 3]])

    def test_renormalised_weights_add_up_to_one(self):
        if "renormalize" not in str(getattr(reference.find("_moe_C", "topk_softmax"), "_schemas", "")):
            self.skipTest("this release renormalises in Python")
        weights, (experts, rows) = torch.zeros(1, 2), torch.zeros(2, 1, 2, dtype=torch.int32)
        ops.topk_softmax(weights, experts, rows, torch.tensor([[0.1, 2.0, -1.0, 0.7]]), True)
        self.assert_close(weights, [reference.softmax([2.0, 0.7])])

    def test_padding_has_no_experts_and_adds_nothing(self):
        if "is_padding" not in str(getattr(reference.find("_moe_C", "topk_softmax"), "_schemas", "")):
            self.skipTest("this release routes padding too")
        weights, (experts, rows) = torch.zeros(2, 1), torch.zeros(2, 2, 1, dtype=torch.int32)
        ops.topk_softmax(weights, experts, rows, torch.eye(2).flip(0), is_padding=torch.tensor([False, True]))
        self.assertEqual(experts.tolist(), [[1], [-1]])
        ops.moe_sum(torch.tensor([[[3.0]], [[torch.nan]]]), weights, experts)
        self.assertEqual(weights.tolist(), [[3], [0]])

    def test_a_bias_chooses_experts_but_does_not_weigh_them(self):
        weights, (experts, rows) = torch.zeros(1, 1), torch.zeros(2, 1, 1, dtype=torch.int32)
        ops.topk_sigmoid(weights, experts, rows, torch.tensor([[2.0, 0.0]]), False, torch.tensor([0.0, 1.0]))
        self.assertEqual((experts.item(), weights.item()), (1, 0.5))

    def test_experts_come_from_the_best_group(self):
        if "Tensor bias" not in str(getattr(reference.find("_moe_C", "grouped_topk"), "_schemas", "")):
            self.skipTest("this release has no such kernel, or adds the bias in Python")
        scores, bias = torch.tensor([[0.9, 0.1, 0.2, 0.6]]), torch.tensor([0.0, 0.0, 0.5, 0.0])
        weights, experts = ops.grouped_topk(scores, 2, 1, 2, True, 2.0, bias, 0)
        self.assertEqual(experts.tolist(), [[2, 3]])
        self.assert_close(weights, [[0.5, 1.5]])

    def test_sglang_scales_the_chosen_experts_only_if_asked(self):
        scores, bias = torch.tensor([[0.9, 0.1, 0.2, 0.6]]).logit(), torch.tensor([0.0, 0.0, 0.5, 0.0])
        for scales, wanted in ((False, [[0.25, 0.75]]), (True, [[0.5, 1.5]])):
            weights, experts = sgl_kernel.moe_fused_gate(scores, bias, 2, 1, 2, 0, 2.0, scales)
            self.assertEqual(experts.tolist(), [[2, 3]])
            self.assert_close(weights, wanted)
        weights, experts = sgl_kernel.moe_fused_gate(scores, bias, 2, 1, 3, 1, 2.0, False)
        self.assertEqual(experts.tolist(), [[2, 3, 4]])
        self.assert_close(weights, [[0.25, 0.75, 0.5]])

    def test_align_block_size(self):
        name, choices = "moe_align_block_size", torch.tensor([[3, 0], [0, 1], [0, 3]])
        for kernel, scratch in (
            ((ops if reference.find("_moe_C", name) else reference.Operators("_C")).moe_align_block_size, ()),
            (sgl_kernel.moe_align_block_size, torch.zeros(2, 5)),
        ):
            order, owners, total = (torch.full((size,), -1, dtype=torch.int32) for size in (10, 5, 1))
            kernel(choices, 4, 2, order, owners, total, *scratch)
            self.assertEqual(order.tolist(), [1, 2, 4, 6, 3, 6, 0, 5, 6, 6])
            self.assertEqual(owners.tolist()[:4], [0, 0, 1, 3])
            self.assertEqual(total.item(), 8)

    def test_only_this_devices_experts_are_aligned(self):
        operator = reference.find("_moe_C", "moe_align_block_size")
        if not operator or "maybe_expert_map" not in str(operator.default._schema):
            self.skipTest("this release takes no map")
        out = [torch.zeros(size, dtype=torch.int32) for size in (6, 3, 1)]
        ops.moe_align_block_size(torch.tensor([[3, 0], [2, 3]]), 4, 2, *out, torch.tensor([-1, -1, 0, 1]))
        self.assertEqual([x.tolist() for x in out], [[2, 4, 0, 3, 4, 4], [0, 1, -1], [4]])

    def test_sum(self):
        x, out = torch.randn(2, 3, 4), torch.ones(2, 4)
        ops.moe_sum(x, out)
        self.assert_close(out, x[:, 0] + x[:, 1] + x[:, 2])
