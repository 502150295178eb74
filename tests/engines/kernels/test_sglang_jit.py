"""The kernels that SGLang compiles on first use, reached as it reaches them."""

import math
from itertools import product

import reference
import torch
from repro_emulator.extensions.sglang_jit import load_jit


def rotary_cache(frequencies):
    return torch.tensor([[f(p * w) for f in (math.cos, math.sin) for w in frequencies] for p in range(10)])


class CompiledKernels(reference.KernelTest):
    def test_an_unknown_kernel_builds_and_fails_when_called(self):
        for name in ("activation", "made_up"):
            module = load_jit(name, "fp16_t")
            with self.assert_lacks(f"compiled {name}.run$"):
                module.run()

    def test_run_activation(self):
        for name in ("silu", "gelu", "gelu_tanh"):
            with self.subTest(name=name):
                x, out = torch.randn(3, 8) * 2, torch.zeros(3, 4)
                load_jit("activation", "fp32_t").run_activation(x, out, name)
                self.assert_close(out, reference.gated(getattr(reference, name), x))

    def test_run_activation_filtered(self):
        x, out = torch.randn(3, 8), torch.ones(3, 4)
        load_jit("activation").run_activation_filtered(x, out, torch.tensor([-1, 0]), 2, "silu")
        self.assert_close(out, [[1] * 4, [1] * 4, *reference.gated(reference.silu, x[2:])])

    def test_run_unary_activation(self):
        load_jit("activation").run_unary_activation(
            torch.tensor([[-2.0, 3]]), out := torch.ones(1, 2), "relu2"
        )
        self.assertEqual(out.tolist(), [[0, 9]])

    def test_qknorm(self):
        heads, weights = torch.randn(2, 1, 3, 8), torch.randn(2, 8)
        expected = [reference.rms_norm(x[0], weight, 0.01) for x, weight in zip(heads, weights, strict=True)]
        load_jit("qknorm").qknorm(*heads, *weights, 0.01)
        self.assert_close(heads[:, 0], expected)

    def test_rotary_embedding(self):
        frequencies, positions = [1.0, 0.7], torch.tensor([7, 0, 3])
        for neox in (True, False):
            query = torch.randn(3, 16)
            expected = reference.rotate(query, positions, 8, frequencies, neox)
            module = load_jit("rotary_embedding")
            module.rotary_embedding(positions, query, None, 8, rotary_cache(frequencies), neox)
            self.assert_close(query, expected)

    def test_run_rope(self):
        for neox, pairs in product((True, False), (4, 2)):
            with self.subTest(neox=neox, pairs=pairs):
                frequencies = [0.7**pair for pair in range(pairs)]
                positions, fused = torch.tensor([7, 0, 3]), torch.randn(3, 32)
                before = fused.clone().split([16, 8, 8], dim=1)
                query, key, value = fused.split([16, 8, 8], dim=1)
                turning = (x.view(3, -1, 8)[..., : 2 * pairs] for x in (query, key))
                module = load_jit("fused_rope", str(neox).lower(), str(2 * pairs))
                module.run_rope(*turning, rotary_cache(frequencies), positions)
                self.assert_close(query, reference.rotate(before[0], positions, 8, frequencies, neox))
                self.assert_close(key, reference.rotate(before[1], positions, 8, frequencies, neox))
                self.assert_close(value, before[2])

    def test_run_rope_store(self):
        frequencies, positions, slots = [1.0, 0.7], torch.tensor([7, 3]), torch.tensor([2, 0])
        heads, caches = torch.randn(3, 2, 1, 4), torch.zeros(2, 3, 4)
        turned = [reference.rotate(x[:, 0], positions, 4, frequencies, True) for x in heads[:2]]
        store = load_jit("fused_rope", "true", "4").run_rope_store
        store(*heads, *caches, rotary_cache(frequencies), positions, slots)
        self.assert_close(heads[:2, :, 0], turned)
        self.assert_close(caches[:, slots], [turned[1], heads[2, :, 0].tolist()])

    def test_store_cache(self):
        store = load_jit("kvcache").store_cache
        rows = (torch.randn(3, 4), torch.randn(3, 2))
        for skipped in (0, -1):
            caches = (torch.zeros(5, 4), torch.zeros(5, 2))
            store(*rows, *caches, torch.tensor([3, 0, 1]), 5, skipped)
            for new, cache in zip(rows, caches, strict=True):
                empty = [0.0] * new.shape[1]
                first = empty if skipped == 0 else new[1].tolist()
                self.assert_close(cache, [first, new[2].tolist(), empty, new[0].tolist(), empty])
        for slot in (-1, 4):
            with self.assert_lacks("out_of_range"):
                store(*rows, *caches, torch.tensor([3, slot, 1]), 4, 0)

    def test_small_field_copy(self):
        copy = load_jit("small_field_copy").small_field_copy_host_desc
        source, target = torch.arange(6, dtype=torch.int32), torch.zeros(2, 3, dtype=torch.int64)
        widening = [source.data_ptr(), target.data_ptr(), 2, 2, 3, 3, 4]
        onto_the_source = [source.data_ptr() + 16, source.data_ptr(), 1, 1, 1, 1, 2]
        self.assertEqual(copy(target, torch.tensor(widening + onto_the_source, device="cpu")), 1)
        self.assertFalse(target.any())
        self.assertEqual(copy(target, torch.tensor(widening, device="cpu")), 0)
        self.assertEqual(target.tolist(), [[0, 1, 0], [3, 4, 0]])

    def test_clamp_position(self):
        out = torch.full((3,), 9)
        load_jit("clamp_position", "int64_t").clamp_position(out, torch.tensor([0, 1, 5]))
        self.assertEqual(out.tolist(), [0, 0, 4])

    def test_argmax(self):
        logits = torch.tensor([[1, 3, 3, 2], [math.nan, -5, -1, -2], [0, math.inf, 1, 2]])
        out = torch.zeros(3, dtype=torch.int32)
        load_jit("sampling_argmax", "fp32_t").argmax(logits, out, None)
        self.assertEqual(out.tolist(), [1, 2, 1])
