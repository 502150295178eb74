"""Writes to the paged cache, checked element by element against the layouts that vLLM documents."""

from itertools import product

import reference
import torch

cache_ops = reference.Operators("_C_cache_ops")

BLOCKS, BLOCK_SIZE, HEADS, SIZE, X = 3, 4, 2, 8, 4
SLOTS = [9, -1, 2]
# (token, block, offset); the second token is padding.
PLACES = [(0, 2, 1), (2, 0, 2)]


class Writes(reference.KernelTest):
    def setUp(self):
        super().setUp()
        self.key, self.value = torch.randn(2, len(SLOTS), HEADS, SIZE)

    def test_paged_layout(self):
        keys = torch.zeros(BLOCKS, HEADS, SIZE // X, BLOCK_SIZE, X)
        values = torch.zeros(BLOCKS, HEADS, SIZE, BLOCK_SIZE)
        expected_keys, expected_values = keys.clone(), values.clone()
        for (token, block, offset), head, i in product(PLACES, range(HEADS), range(SIZE)):
            expected_keys[block, head, i // X, offset, i % X] = self.key[token, head, i]
            expected_values[block, head, i, offset] = self.value[token, head, i]
        cache_ops.reshape_and_cache(self.key, self.value, keys, values, torch.tensor(SLOTS), "auto")
        self.assert_close(keys, expected_keys)
        self.assert_close(values, expected_values)

    def test_flash_layout(self):
        cache = torch.zeros(2, BLOCKS, BLOCK_SIZE, HEADS, SIZE)
        expected = cache.clone()
        for token, block, offset in PLACES:
            expected[0, block, offset], expected[1, block, offset] = self.key[token], self.value[token]
        cache_ops.reshape_and_cache_flash(self.key, self.value, *cache, torch.tensor(SLOTS), "auto")
        self.assert_close(cache, expected)

    def test_latent_layout(self):
        latent, rotary = torch.randn(3, 6), torch.randn(3, 2)
        cache = torch.zeros(BLOCKS, BLOCK_SIZE, 8)
        expected = cache.clone()
        for token, block, offset in PLACES:
            expected[block, offset, :6], expected[block, offset, 6:] = latent[token], rotary[token]
        cache_ops.concat_and_cache_mla(latent, rotary, cache, torch.tensor(SLOTS), "auto")
        self.assert_close(cache, expected)

    def test_an_fp8_cache_is_scaled_and_saturates(self):
        cache, slots = torch.zeros(2, 1, 1, 1, 4, dtype=torch.uint8), torch.tensor([0])
        token = torch.tensor([[[1.0, -3.0, 0.6, 9000.0]]])
        cache_ops.reshape_and_cache_flash(token, token, *cache, slots, "fp8", *torch.tensor([2.0, 1.0]))
        stored = cache.view(torch.float8_e4m3fn).float().view(2, 4)
        self.assert_close(stored, [[0.5, -1.5, 0.3125, 448], [1, -3, 0.625, 448]])

    def test_another_quantised_cache_is_refused(self):
        cache = torch.zeros(2, BLOCKS, BLOCK_SIZE, HEADS, SIZE)
        with self.assert_lacks("KV cache with the type nvfp4"):
            cache_ops.reshape_and_cache_flash(self.key, self.value, *cache, torch.tensor(SLOTS), "nvfp4")


class Moves(reference.KernelTest):
    def test_copy_blocks(self):
        has_schema = hasattr(torch.ops._C_cache_ops, "copy_blocks")
        caches = torch.randn(2, 2, 4, 5)
        expected = caches[:, :, [0, 0, 2, 0]]
        mapping = torch.tensor([[0, 1], [0, 3]]) if has_schema else {0: [1, 3]}
        cache_ops.copy_blocks(list(caches[0]), list(caches[1]), mapping)
        self.assert_close(caches, expected)

    def test_swap_blocks_runs_the_releases_own_copies(self):
        source, target = torch.randn(3, 5), torch.zeros(2, 5, device="cpu")
        schema = str(getattr(reference.find("_C_cache_ops", "swap_blocks"), "_schemas", ""))
        mapping = torch.tensor([[2, 0]], device="cpu") if schema else {2: 0}
        cache_ops.swap_blocks(source, target, *[20] * ("block_size_in_bytes" in schema), mapping)
        self.assert_close(target, [source[2].tolist(), [0] * 5])
