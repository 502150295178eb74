"""LoRA, gated delta networks, encoders, offloading and sleep mode."""

import torch
import torch_npu
from npu_test import PLUGIN, NpuTest, needs
from torch.nn import functional


def delta_rule(memory, q, k, v, g, beta):
    """Token by token, for one head, with `memory` as [key, value]. Gives the outputs and each memory."""
    outputs, memories = [], []
    for query, key, value, decay, step in zip(q, k, v, g.exp(), beta, strict=True):
        memory = decay * memory + step * torch.outer(key, value - key @ (decay * memory))
        outputs.append(query @ memory)
        memories.append(memory)
    return torch.stack(outputs), torch.stack(memories)


def tokens(count):
    q, k, v = torch.randn(3, count, 4)
    return q, functional.normalize(k, dim=1), v, -torch.rand(count), torch.rand(count)


class Features(NpuTest):
    @needs(PLUGIN, "sgmv_expand")
    def test_lora(self):
        x, down, up = torch.randn(4, 8), torch.randn(2, 1, 2, 8), torch.randn(2, 1, 3, 2)
        expected = torch.ones(4, 5)
        for row, adapter in ((0, 1), (1, 1), (3, 0)):
            expected[row, 1:4] += up[adapter, 0] @ down[adapter, 0] @ x[row] / 2
        for kind, choice in (("bgmv", [[1, 1, -1, 0]]), ("sgmv", [[1, -1, 0], [2, 1, 1]])):
            narrow, out = torch.zeros(4, 2), torch.ones(4, 5)
            getattr(PLUGIN, f"{kind}_shrink")(x, down, *torch.tensor(choice), narrow, 0.5)
            getattr(PLUGIN, f"{kind}_expand")(narrow, up, *torch.tensor(choice), out, 1, 3)
            self.assert_close(out, expected)

    @needs(PLUGIN, "npu_fused_gdn_gating")
    def test_gates(self):
        (rate, bias), (a, b) = torch.randn(2, 4), torch.randn(2, 3, 4)
        g, beta = PLUGIN.npu_fused_gdn_gating(rate, a, b, bias)
        self.assert_close(g[0], -rate.exp() * (a + bias).exp().log1p())
        self.assert_close(beta[0], 1 / (1 + (-b).exp()))

    @needs(PLUGIN, "npu_causal_conv1d_custom")
    def test_a_convolution_goes_on_from_the_accepted_drafts(self):
        x, weight, states = torch.randn(6, 2), torch.randn(3, 2), torch.ones(2, 3, 2)
        expected = sum(functional.pad(x, (0, 0, 2, 0))[at : at + 6] * weight[at] for at in range(3))

        def convolve(part, mode, accepted=None):
            starts, slots = torch.tensor([0, len(part)]), torch.tensor([1])
            given = weight, states, None, starts, slots, None, accepted and torch.tensor([accepted])
            return PLUGIN.npu_causal_conv1d_custom(torch.zeros_like(part), part, *given, 0, -1, mode)

        self.assert_close(convolve(x[:2], 0), expected[:2])
        self.assert_close(convolve(x[2:3], 1), expected[2:3])
        self.assert_close(convolve(torch.stack([x[3], x[0]]), 1, accepted=1)[0], expected[3])
        self.assert_close(convolve(x[4:], 1, accepted=1), expected[4:])

    @needs(PLUGIN, "npu_recurrent_gated_delta_rule")
    def test_the_delta_rule_keeps_a_state_for_each_draft(self):
        (q, k, v, g, beta), states = tokens(2), torch.randn(3, 1, 4, 4)
        outputs, memories = delta_rule(states[0, 0].T.clone(), q / 2, k, v, g, beta)
        lists = {"actual_seq_lengths": [0, 2], "ssm_state_indices": [2, 0], "num_accepted_tokens": [2]}
        named = {name: torch.tensor(values) for name, values in lists.items()}
        named |= {"beta": beta[:, None], "g": g[:, None], "scale": 0.5}
        out = PLUGIN.npu_recurrent_gated_delta_rule(q[:, None], k[:, None], v[:, None], states, **named)
        self.assert_close(out[:, 0], outputs)
        self.assert_close(states[[2, 0], 0].mT, memories)

    @needs(PLUGIN, "chunk_fwd_o")
    def test_the_delta_rule_in_chunks(self):
        (q, k, v, g, beta), first = tokens(5), torch.randn(1, 1, 4, 4)
        outputs, memories = delta_rule(first[0, 0], q / 2, k, v, g, beta)
        sums, w, u = [], [], []
        for part in (slice(3), slice(3, 5)):  # What the plugin's Triton kernels prepare.
            sums.append(total := g[part].cumsum(0))
            step = beta[part, None]
            mixing = (step * k[part] @ k[part].T * (total[:, None] - total).exp()).tril(-1)
            inverse = (torch.eye(len(total)) + mixing).cpu().inverse().npu()
            w.append(inverse @ (step * k[part] * total.exp()[:, None]))
            u.append(inverse @ (step * v[part]))
        q, k, w, u, g = (x[None, None] for x in (q, k, *map(torch.cat, (w, u, sums))))
        named = {"g": g, "cu_seqlens": [0, 5], "chunk_indices": [0, 0, 0, 1], "chunk_size": 3}
        states, added, last = PLUGIN.chunk_gated_delta_rule_fwd_h(
            k, w, u, initial_state=first, output_final_state=True, **named
        )
        self.assert_close(last[0, 0], memories[-1])
        self.assert_close(PLUGIN.chunk_fwd_o(q, k, added, states, 0.5, **named)[0, 0], outputs)

    @needs(torch_npu, "npu_fusion_attention")
    def test_an_encoder_sees_all_of_its_own_sequence(self):
        q, k, v = torch.randn(3, 6, 1, 4)
        ends = {"actual_seq_qlen": [2, 5, 0], "actual_seq_kvlen": [2, 5, 0]}
        out = torch_npu.npu_fusion_attention(q, k, v, 1, "TND", scale=0.5, **ends)[0]
        for part in (slice(2), slice(2, 5)):
            self.assert_close(out[part, 0], (q[part, 0] @ k[part, 0].T / 2).softmax(1) @ v[part, 0])

    @needs(torch_npu, "npu_fusion_attention")
    def test_a_decoder_that_pools_sees_nothing_ahead(self):
        q, k, v = torch.randn(3, 3, 1, 4)
        ahead = torch.ones(8, 8, dtype=torch.bool).triu(1)
        options = {"actual_seq_qlen": [3], "actual_seq_kvlen": [3], "atten_mask": ahead, "sparse_mode": 3}
        out = torch_npu.npu_fusion_attention(q, k, v, 1, "TND", scale=0.5, **options)[0]
        scores = (q[:, 0] @ k[:, 0].T / 2).masked_fill(ahead[:3, :3], -torch.inf)
        self.assert_close(out[:, 0], scores.softmax(1) @ v[:, 0])

    @needs(torch_npu, "npu_mrope")
    def test_each_section_of_a_head_turns_by_its_own_position(self):
        angles = torch.arange(8.0)[:, None] * torch.tensor([1.0, 0.5, 0.2, 0.1])
        table, x = torch.cat((angles.cos(), angles.sin()), dim=1), torch.tensor([[1.0] * 4 + [0.0] * 4])
        positions = torch.tensor([[3], [5], [7]])
        turned = torch.tensor([3.0, 2.5, 1.0, 0.7])
        for out in torch_npu.npu_mrope(positions, x, x, table, 8, mrope_section=[1, 2, 1]):
            self.assert_close(out[0], torch.cat((turned.cos(), turned.sin())))

    @needs(PLUGIN, "npu_copy_and_expand_eagle_inputs")
    def test_a_drafters_inputs(self):
        # Two requests, of which the first has had its last token rejected.
        lists = [10, 11, 12, 20], [5, 6, 7, 0], [13, 21], [0, 3, 4], [1, 3]
        given = [torch.tensor(values).int() for values in lists]
        tokens, positions, *_, new, _ = PLUGIN.npu_copy_and_expand_eagle_inputs(*given, -1, 99, 2, False, 8)
        self.assertEqual(tokens.tolist(), [10, 11, 13, 99, -1, 20, 21, 99])
        self.assertEqual((positions.tolist(), new.tolist()), ([5, 6, 7, 8, 0, 0, 1, 2], [2, 3, 6, 7]))

    @needs(PLUGIN, "swap_blocks")
    def test_blocks_go_to_the_host_by_number(self):
        blocks, host = torch.arange(6).view(3, 2), torch.zeros(2, 2, device="cpu").long()
        PLUGIN.swap_blocks(blocks, host, torch.tensor([[2, 1]], device="cpu"))
        self.assertEqual(host.tolist(), [[0, 0], [4, 5]])

    @needs(PLUGIN, "swap_blocks_batch")
    def test_blocks_go_to_the_host(self):
        blocks, host = torch.arange(4).int(), torch.zeros(2, device="cpu").int()
        lists = torch.tensor([[blocks.data_ptr() + 8], [host.data_ptr()], [8]], device="cpu")
        PLUGIN.swap_blocks_batch(*lists, 1)
        self.assertEqual(host.tolist(), [2, 3])

    def test_a_sleeping_block_loses_its_contents_and_frees_its_memory(self):
        from vllm_ascend import vllm_ascend_C as extension

        handles = []
        extension.init_module(handles.append, None)
        allocator = torch.npu.memory.NPUPluggableAllocator(None, "my_malloc", "my_free")
        with torch.npu.memory.use_mem_pool(torch.npu.memory.MemPool(allocator._allocator)):
            weights = torch.empty(2**20).fill_(1)
        other, free = torch.ones(2), torch.npu.mem_get_info()[0]
        self.assertEqual([handle[1:3] for handle in handles], [(2**22, weights.data_ptr())])
        extension.python_unmap_and_release(*handles[0])
        self.assertEqual(torch.npu.mem_get_info()[0], free + 2**22)
        extension.python_create_and_map(*handles[0])
        self.assertEqual(torch.npu.mem_get_info()[0], free)
        self.assertEqual((weights.max().item(), other.tolist()), (0, [1, 1]))
