"""The kernels that only DeepSeek-V4 uses."""

import math
import unittest
from importlib import import_module

import reference
import torch

ops, moe_ops, flash_mla = map(reference.Operators, ("_C", "_moe_C", "_flashmla_C"))


def numbers(values):
    return torch.tensor(values, dtype=torch.int32)


def of_vllm(name):
    try:
        return import_module(f"vllm.model_executor.kernels.mhc.{name}")
    except ImportError:
        raise unittest.SkipTest("this release has no hyper-connections") from None


class Routing(reference.KernelTest):
    def test_by_score_and_by_token(self):
        logits, weights, experts = torch.tensor([[0.0, 2, -1]]), torch.zeros(1, 2), numbers([[0, 0]])
        scores = [math.sqrt(math.log1p(math.exp(x))) for x in logits[0].tolist()]
        for table, chosen in (((None, None), [1, 0]), ((numbers([1]), numbers([[0, 1], [2, 0]])), [2, 0])):
            moe_ops.topk_softplus_sqrt(
                weights, experts, experts.clone(), logits, False, 2.0, None, *table, None
            )
            self.assertEqual(experts.tolist(), [chosen])
            self.assert_close(weights, [[2 * scores[expert] for expert in chosen]])


class SparseAttention(reference.KernelTest):
    def test_listed_keys_share_the_attention_with_a_sink(self):
        query, keys, sinks = torch.randn(1, 1, 8), torch.randn(4, 1, 8), torch.tensor([0.5])
        listed = numbers([[[3, -1, 1, 0]]])
        out, _, sums = flash_mla.sparse_prefill_fwd(query, keys, listed, 0.3, 8, sinks, numbers([3]), None)
        plain, ((total,),) = reference.attention(query, keys[[3, 1]], keys[[3, 1]], 0.3)
        self.assert_close(out, torch.tensor(plain) / (1 + math.exp(0.5 - total)))
        self.assert_close(sums, [[total]])

    def test_a_stored_key_comes_back_turned(self):
        query, key = torch.randn(1, 1, 512).bfloat16(), (torch.randint(-8, 8, (1, 512)) / 4).bfloat16()
        cache, quarter = torch.zeros(2, 4 * 584, dtype=torch.uint8), torch.tensor([[0.0] * 32 + [1.0] * 32])
        places = torch.tensor([6]), torch.tensor([0])
        out = ops.fused_deepseek_v4_qnorm_rope_kv_rope_quant_insert(
            query, key, cache, *places, quarter, 2, 0.0, 4
        )
        self.assert_close(out.float().square().mean(dim=2).half(), [[1, 0]])
        sources = cache.view(2, 4, 1, 584), numbers([[[6]]]), *[None] * 7
        read = flash_mla.sparse_decode_fwd(out[None], *sources, 512, 0.1)[0]
        turned = torch.stack([-key[0, 449::2], key[0, 448::2]], dim=1).flatten()
        self.assert_close(read[0, 0, 0], torch.cat([key[0, :448], turned]))


class HyperConnections(reference.KernelTest):
    """Against vLLM's own formulas in PyTorch. With few tokens, it takes a fused kernel."""

    def test_mixing_after_one_layer_and_before_the_next(self):
        kernels, formulas = of_vllm("tilelang"), of_vllm("torch")
        weights = torch.randn(24, 4 * 256) / 32, torch.rand(3), torch.randn(24), 1e-6, 1e-6, 1e-6, 2.0, 5
        for tokens in (2, 40):
            x, streams = torch.randn(tokens, 256).bfloat16(), torch.randn(tokens, 4, 256).bfloat16()
            mixes = torch.rand(tokens, 4, 1), torch.rand(tokens, 4, 4)
            after = formulas.mhc_post_torch(x, streams, *mixes)
            actual = kernels.mhc_fused_post_pre_tilelang(x, streams, *mixes, *weights)
            torch.testing.assert_close(
                actual, (after, *formulas.mhc_pre_torch(after, *weights)), atol=0.02, rtol=0.02
            )

    def test_joining_the_streams(self):
        streams, bases = torch.ones(1, 2, 8).bfloat16() * torch.tensor([[1], [-1]]), torch.tensor([1.0, -40])
        weights = torch.eye(16)[:2], torch.tensor([-1.0]), bases  # The first stream is read by half.
        self.assert_close(
            of_vllm("tilelang").hc_head_fused_kernel_tilelang(streams, *weights, 0.0, 0.0), [[0.5] * 8]
        )
