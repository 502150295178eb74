"""llm_datadist, between two clusters of one process."""

import unittest

import llm_datadist
import torch
from llm_datadist import BlocksCacheKey, CacheDesc, LLMDataDist, LLMException, LLMRole


def cluster(number, tensors):
    made = LLMDataDist(LLMRole.MIX, number)
    made.init({})
    description = CacheDesc(len(tensors), tensors.shape[1:], llm_datadist.DataType.DT_INT32)
    addresses = [tensor.data_ptr() for tensor in tensors]
    return made, made.cache_manager.register_blocks_cache(description, addresses, BlocksCacheKey(number))


class Pulling(unittest.TestCase):
    def test_blocks_of_every_tensor_come_over_a_link(self):
        there, here = torch.arange(12).int().view(2, 3, 2).npu(), torch.zeros(2, 2, 2).int().npu()
        cluster(1, there)
        own, cache = cluster(2, here)
        pull = own.cache_manager.pull_blocks
        with self.assertRaisesRegex(LLMException, "not linked"):
            pull(BlocksCacheKey(1), cache, [2], [0])
        own.link("pair", {1: 0, 2: 1}, "{}")
        pull(BlocksCacheKey(1), cache, [2], [0])
        for key, theirs, ours in ((1, 0), [3], [1]), ((1, 1), [0], [1]), ((1, 0), [0], [2]):
            with self.assertRaises(LLMException):
                pull(BlocksCacheKey(*key), cache, theirs, ours)
        self.assertEqual(here.cpu().tolist(), [[[4, 5], [0, 0]], [[10, 11], [0, 0]]])
