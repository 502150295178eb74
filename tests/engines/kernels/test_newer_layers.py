"""Kernels that only some families of models use."""

import math

import reference
import torch

ops = reference.Operators("_C")


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


class Activations(reference.KernelTest):
    def check(self, name, formula, *arguments, pairs=None):
        x = torch.tensor([[-9.0, 0.5, 8.0, -3.0]])
        inputs = x[0].tolist() if pairs is None else [x[0, list(pair)].tolist() for pair in pairs]
        getattr(ops, name)(out := torch.zeros(1, len(inputs)), x, *arguments)
        self.assert_close(out, [[formula(item) if pairs is None else formula(*item) for item in inputs]])

    def test_quick_gelu(self):
        self.check("gelu_quick", lambda x: x * sigmoid(1.702 * x))

    def test_squared_relu(self):
        self.check("relu_squared", lambda x: max(x, 0) ** 2)

    def test_gate_last(self):
        self.check("mul_and_silu", lambda x, gate: x * reference.silu(gate), pairs=[(0, 2), (1, 3)])

    def test_clamped(self):
        def formula(gate, x):
            return reference.silu(min(gate, 2)) * max(-2, min(x, 2))

        self.check("silu_and_mul_with_clamp", formula, 2.0, pairs=[(0, 2), (1, 3)])

    def test_clamped_and_interleaved(self):
        def formula(gate, x):
            return min(gate, 2) * sigmoid(1.5 * min(gate, 2)) * (max(-2, min(x, 2)) + 1)

        self.check("swigluoai_and_mul", formula, 1.5, 2.0, pairs=[(0, 1), (2, 3)])


class Layers(reference.KernelTest):
    def test_a_share_of_the_embedding(self):
        weight, out = torch.arange(1.0, 6.0)[:, None], torch.ones(5, 1)
        ops.vocab_parallel_embedding(out, torch.tensor([3, 4, 5, 6, 21]), weight, 4, 6, 1, 20, 22)
        self.assertEqual(out.flatten().tolist(), [0, 1, 2, 0, 5])

    def test_a_latent_query_is_joined_as_its_key_is_stored(self):
        parts = [torch.tensor(values) for values in ([[[1.0, 2]]], [[[3.0]]], [[4.0, 5]], [[6.0]])]
        query, cache = torch.zeros(1, 1, 3), torch.zeros(2, 2, 3)
        ops.fused_kimi_k3_mla_decode_q_concat_kv_cache_insert(*parts, query, cache, torch.tensor([2]), 2)
        self.assertEqual((query.tolist(), cache[1, 0].tolist(), cache.sum()), ([[[1, 2, 3]]], [4, 5, 6], 15))

    def test_a_latent_key_is_joined_for_each_head(self):
        parts = [torch.tensor(values) for values in ([[[1.0], [2.0]]], [[6.0]], [[4.0, 5]])]
        query, key, cache = torch.zeros(1, 2, 2), torch.zeros(1, 2, 2), torch.zeros(2, 2, 3)
        ops.fused_kimi_k3_mla_key_concat_kv_cache_insert(query, *parts, key, cache, torch.tensor([2]), 2)
        self.assertEqual((key.tolist(), cache[1, 0].tolist()), ([[[1, 6], [2, 6]]], [4, 5, 6]))

    def test_the_product_of_a_router_is_not_rounded(self):
        try:
            from vllm.model_executor.kernels.linear.cute_dsl.ll_bf16 import ll_bf16_gemm
        except ImportError:
            self.skipTest("this release has no such kernel")
        tokens, weight = torch.tensor([[256.0, 1] + [0] * 6]).bfloat16(), torch.ones(2, 8).bfloat16()
        self.assertEqual(ll_bf16_gemm(tokens, weight).tolist(), [[257, 257]])

    def test_the_delta_rule_goes_on_from_the_last_accepted_token(self):
        state, out = torch.zeros(3, 1, 2, 2), torch.zeros(2, 1, 2)
        state[2, 0] = torch.tensor([[4.0, 0], [0, 8]])
        mixed = torch.tensor([[3.0, 0, 2, 0, 4, 6], [0, 1, 0, 5, 0, 0]])
        zeros = (
            torch.zeros(2, 1),
            torch.zeros(2, 1),
            torch.zeros(1),
            torch.zeros(1),
        )  # Decay and step are halves.
        batch = [torch.tensor(values, dtype=torch.int32) for values in ([[1, 2]], [0, 2], [2])]
        gate_and_weight = torch.ones(2, 1, 2), torch.tensor([1.0, 2])
        ops.fused_gdn_decode_post_conv_mtp(mixed, *zeros, *batch, state, *gate_and_weight, out, 1.0, 0.0)
        self.assert_close(state[1:, 0], [[[3, 0], [3, 4]], [[1.5, 0], [1.5, 1]]])
        self.assert_close(out[:, 0] / reference.silu(1), [[1, 2], [0, 2 * math.sqrt(2)]])

    def test_rotation_into_other_tensors(self):
        query, out, turn = torch.tensor([[[1.0, 2.0]]]), torch.zeros(1, 1, 2), torch.tensor([[0.0, 1.0]])
        ops.rotary_embedding_out(torch.tensor([0]), query, None, out, None, 2, turn, True)
        self.assertEqual((query.flatten().tolist(), out.flatten().tolist()), ([1, 2], [-2, 1]))

    def test_the_convolution_before_a_gated_delta_network(self):
        x, weight, states = torch.randn(2, 6), torch.randn(6, 4), torch.randn(2, 6, 3)
        a, b, rate, bias = torch.randn(2, 1), torch.randn(2, 1), torch.randn(1), torch.randn(1)
        history = torch.cat([states[1], x.T], dim=1)
        (q, k, v), (g, beta) = torch.zeros(3, 2, 1, 2), torch.zeros(2, 2, 1)
        batch = torch.tensor([0, 2]), torch.tensor([1]), torch.tensor([True])
        ops.gdn_prefill_conv(
            x, weight, states, *batch, a, b, rate, bias, q, k, v, g, beta, 1, 2, False, 2.0, 0
        )
        last = [reference.silu(float(history[at, 1:] @ weight[at])) for at in range(6)]
        self.assert_close(
            k[1, 0], [item / math.sqrt(last[2] ** 2 + last[3] ** 2 + 1e-6) for item in last[2:4]]
        )
        self.assert_close(v[1, 0], last[4:])
        self.assert_close(states[1], history[:, 2:])
        self.assert_close(g[1], [-math.exp(rate) * math.log1p(math.exp(a[1] + bias))])
        self.assert_close(beta[1], [2 * sigmoid(b[1])])
