"""SGLang's trees of drafts, on one that is worked out by hand: the root has 1 and 2, and 2 has 3."""

import reference
import sgl_kernel
import torch
from repro_emulator.extensions.sglang_jit import load_jit

SEES = [[1, 0, 0, 0], [1, 1, 0, 0], [1, 0, 1, 0], [1, 0, 1, 1]]
LINKS = [[[0, 1, 2, 3], [4, 5, 6, 7]], [[1, -1, 3, -1]] * 2, [[-1, 2, -1, -1]] * 2]
TOKENS = [[9, 1, 2, 3]] * 2


def results():
    return torch.full((8,), -1).int(), torch.full((2, 3), -1).int(), torch.zeros(2).int()


class DraftTrees(reference.KernelTest):
    def each_binding(self, module, name, other_name=None):
        return getattr(load_jit(module), name), getattr(sgl_kernel, other_name or name)

    def test_building(self):
        # Candidates 0 and 1 follow the root, 2 and 3 follow 0, and 4 and 5 follow 1.
        given = torch.tensor([[-1, 0, 1]] * 2), torch.tensor([[0, 1, 5]] * 2), torch.tensor([1, 2])
        for mode, build in enumerate(self.each_binding("speculative_tree", "build_tree_kernel_efficient")):
            mask, positions, links = torch.ones(44).bool(), torch.zeros(8).long(), torch.full((3, 2, 4), -1)
            build(*given, mask, positions, *links, 2, 2, 4, mode)
            rows = [[1] * context * (1 - mode) + row for context in (1, 2) for row in SEES]
            expected = [bit for row in rows for bit in row]
            self.assertEqual(mask.tolist()[: len(expected)], expected)
            self.assertEqual(positions.tolist(), [1, 2, 2, 3, 2, 3, 3, 4])
            self.assertEqual(links.tolist(), LINKS)

    def test_links_from_a_mask(self):
        for link in self.each_binding("speculative_tree", "reconstruct_indices_from_tree_mask"):
            positions, links = torch.zeros(8).long(), torch.zeros(3, 2, 4).long()
            link(torch.tensor([SEES] * 2).bool().flatten(), torch.tensor([1, 2]), positions, *links, 2, 4)
            self.assertEqual(positions.tolist(), [1, 2, 2, 3, 2, 3, 3, 4])
            self.assertEqual(links.tolist(), LINKS)

    def test_greedy_verification(self):
        for verify in self.each_binding("speculative_tree", "verify_tree_greedy"):
            predicts, accepted, counts = results()
            wanted = torch.tensor([[2, 0, 3, 7], [5, 0, 3, 7]])
            verify(predicts, accepted, counts, torch.tensor(TOKENS), *torch.tensor(LINKS), wanted)
            self.assertEqual(predicts.tolist(), [2, -1, 3, 7, 5, -1, -1, -1])
            self.assertEqual((accepted.tolist(), counts.tolist()), ([[0, 2, 3], [4, -1, -1]], [2, 0]))

    def test_sampled_verification(self):
        names = "speculative_sampling", "sample", "tree_speculative_sampling_target_only"
        for verify in self.each_binding(*names):
            predicts, accepted, counts = results()
            shares = torch.tensor([0.1, 0.3, 0.4, 0.2]).repeat(2, 4, 1)
            # 0.5 passes token 1's share and is within token 2's. 0.9 is beyond both, which leaves 0 and 3.
            coins = torch.tensor([[0.5, 0, 0.1, 0], [0.9, 0, 0, 0]]), torch.tensor([0.35, 0.35])
            tree = torch.tensor(TOKENS), *torch.tensor(LINKS)
            verify(predicts, accepted, counts, *tree, *coins, shares, torch.zeros_like(shares), 1.0, 1.0)
            self.assertEqual(predicts.tolist(), [2, -1, 3, 1, 3, -1, -1, -1])
            self.assertEqual((accepted.tolist(), counts.tolist()), ([[0, 2, 3], [4, -1, -1]], [2, 0]))
