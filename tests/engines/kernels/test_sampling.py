"""FlashInfer's sampling functions, and xgrammar's mask."""

import reference
import torch
from repro_emulator.extensions.kernels import sampling, sgl_sampling
from xgrammar.kernels.apply_token_bitmask_inplace_cuda import apply_token_bitmask_inplace_cuda

PROBS = [0.1, 0.4, 0.2, 0.3]


class Sampling(reference.KernelTest):
    def test_top_k_keeps_the_best_of_each_row(self):
        kept = sampling.top_k_renorm_probs(torch.tensor([PROBS] * 2), torch.tensor([1, 2]))
        self.assert_close(kept, [[0, 1, 0, 0], [0, 4 / 7, 0, 3 / 7]])

    def test_top_p_keeps_the_fewest_that_reach_it(self):
        kept = sampling.top_p_renorm_probs(torch.tensor([PROBS] * 3), torch.tensor([0.0, 0.5, 1.0]))
        self.assert_close(kept, [[0, 1, 0, 0], [0, 4 / 7, 0, 3 / 7], PROBS])

    def test_a_bitmask_leaves_the_tokens_whose_bits_are_set(self):
        logits, bitmask = torch.zeros(2, 34), torch.tensor([[0, 0], [5 - 2**31, 2]], dtype=torch.int32)
        apply_token_bitmask_inplace_cuda(logits, bitmask, [1])
        self.assertTrue(logits[0].isfinite().all())
        self.assertEqual(logits[1].isfinite().nonzero().flatten().tolist(), [0, 2, 31, 33])

    def test_tokens_are_drawn_by_their_share(self):
        probs = torch.tensor([PROBS] * 4000)
        for tokens in (
            sampling.top_k_sampling_from_probs(probs, 2),
            sampling.top_p_sampling_from_probs(probs, 0.5),
            sampling.min_p_sampling_from_probs(probs, 0.6),
            sampling.top_k_top_p_sampling_from_probs(probs, 3, 0.7),
            sampling.top_k_top_p_sampling_from_probs(probs, 2, 0.5, filter_apply_order="joint"),
            sgl_sampling.top_k_top_p_sampling_from_probs(probs, 3, 0.7),
            sgl_sampling.top_k_top_p_sampling_from_probs(probs, torch.rand(32, 4000), 3, 0.7)[0],
            sgl_sampling.min_p_sampling_from_probs(probs, torch.rand(32, 4000), 0.6),
            sampling.top_k_top_p_sampling_from_logits(probs.log(), 2, 1.0),
        ):
            self.assertEqual(tokens.unique().tolist(), [1, 3])
            self.assertAlmostEqual((tokens == 1).float().mean().item(), 4 / 7, delta=0.03)
