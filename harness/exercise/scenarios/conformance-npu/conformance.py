"""What a program must see of an Ascend device. It needs only torch and torch_npu, and knows no emulator.

On a real NPU: python conformance.py result.json
The checks of two devices are skipped on one. CANN prints on standard output, so the summary goes to a file.
"""

import json
import os
import sys
import unittest
from pathlib import Path

import torch
import torch_npu

MIB = 1 << 20
needs_two = unittest.skipUnless(torch.npu.device_count() > 1, "it needs two devices")


def npu(values, **options):
    return torch.tensor(values, device="npu", **options)


def sample(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def assert_near(found, wanted):
    torch.testing.assert_close(found.cpu().float(), wanted.float(), atol=2e-2, rtol=2e-2)


class Tensors(unittest.TestCase):
    def test_every_way_to_the_device(self):
        host = torch.ones(2)
        for tensor in (torch.ones(2, device="npu"), host.npu(), host.to("npu:0"), npu([1.0, 1.0])):
            self.assertEqual((str(tensor.device), tensor.is_npu, tensor.tolist()), ("npu:0", True, [1, 1]))

    def test_a_transfer_copies_either_way(self):
        host = torch.ones(2)
        sent = host.npu()
        back = sent.cpu()
        host.zero_()
        self.assertEqual(sent.tolist(), [1, 1])
        sent.zero_()
        self.assertEqual(back.tolist(), [1, 1])

    def test_views_share_memory(self):
        x = torch.arange(6.0, device="npu")
        x.view(2, 3).T[1].neg_()
        self.assertEqual(x.tolist(), [0, -1, 2, 3, -4, 5])

    def test_operators_agree_with_the_host(self):
        x = sample(4, 16)
        for number, work in enumerate([
            lambda t: t @ t.T, lambda t: t.softmax(-1), lambda t: t.sort().values, lambda t: t.cumsum(0),
            lambda t: t.topk(2).values, lambda t: t[t > 0], lambda t: t.argmax(-1), lambda t: t.triu(1),
            lambda t: torch.nn.functional.layer_norm(t, [16]), lambda t: torch.cat([t, t.flip(0)]),
        ]):  # fmt: skip
            with self.subTest(number=number):
                assert_near(work(x.npu()), work(x))

    def test_pinned_memory(self):
        pinned = torch.ones(2).pin_memory()
        self.assertEqual((pinned.is_pinned(), torch.ones(2).is_pinned()), (True, False))
        self.assertEqual(pinned.to("npu", non_blocking=True).tolist(), [1, 1])

    def test_a_seed_repeats_and_the_state_moves_on(self):
        generator = torch.Generator("npu").manual_seed(3)
        first, second = (torch.rand(8, generator=generator, device="npu").tolist() for _ in range(2))
        self.assertNotEqual(first, second)
        self.assertEqual(torch.rand(8, generator=generator.manual_seed(3), device="npu").tolist(), first)


class Mixing(unittest.TestCase):
    def test_host_and_device_are_refused(self):
        with self.assertRaisesRegex(RuntimeError, "Expected all tensors to be on the same device"):
            torch.ones(2, 2, device="npu") @ torch.ones(2, 2)

    def test_numpy_is_refused(self):
        with self.assertRaisesRegex(TypeError, "can't convert npu:0 device type tensor to numpy"):
            npu([1]).numpy()

    def test_a_number_and_an_index_may_be_on_the_host(self):
        x = npu([1.0, 2.0, 3.0])
        self.assertEqual((x * torch.tensor(2.0)).tolist(), [2, 4, 6])
        self.assertEqual(x[torch.tensor([2, 0])].tolist(), [3, 1])

    @needs_two
    def test_two_devices(self):
        second = npu([1.0]).to("npu:1")
        self.assertEqual((str(second.device), second.tolist()), ("npu:1", [1]))
        with torch.npu.device(1):
            self.assertEqual(npu([1]).device.index, 1)

    def test_only_the_leased_devices_are_seen(self):
        if visible := os.environ.get("ASCEND_RT_VISIBLE_DEVICES"):
            self.assertEqual(torch.npu.device_count(), len(visible.split(",")))
        else:
            self.skipTest("no devices were chosen")


class Memory(unittest.TestCase):
    def test_it_is_counted_and_cached(self):
        torch.npu.empty_cache()
        allocated, free = torch.npu.memory_allocated(), torch.npu.mem_get_info()[0]
        block = torch.ones(64 * MIB, dtype=torch.uint8, device="npu")
        self.assertAlmostEqual(torch.npu.memory_allocated() - allocated, 64 * MIB, delta=2 * MIB)
        self.assertLessEqual(torch.npu.mem_get_info()[0], free - 64 * MIB)
        del block
        self.assertEqual(torch.npu.memory_allocated(), allocated)
        self.assertGreaterEqual(torch.npu.memory_reserved(), 64 * MIB)

    def test_it_runs_out(self):
        with self.assertRaisesRegex(RuntimeError, "NPU out of memory"):
            torch.empty(torch.npu.mem_get_info()[1] + MIB, dtype=torch.uint8, device="npu")


class StreamsAndGraphs(unittest.TestCase):
    def test_streams_and_events(self):
        stream, end = torch.npu.Stream(), torch.npu.Event()
        with torch.npu.stream(stream):
            self.assertEqual(torch.npu.current_stream(), stream)
            x = npu([1.0]) + 1
            end.record()
        end.synchronize()
        self.assertEqual((end.query(), x.item()), (True, 2))

    def test_a_capture_changes_nothing_and_a_replay_reads_by_address(self):
        x, graph = npu([1.0, 2.0]), torch.npu.NPUGraph()
        with torch.npu.graph(graph):
            result = x.add_(1) * 10
        self.assertEqual(x.tolist(), [1, 2])
        x.fill_(5)
        graph.replay()
        self.assertEqual(result.tolist(), [60, 60])

    def test_dynamo_traces_device_tensors(self):
        graphs = []
        compiled = torch.compile(
            lambda t: t.relu() + 1, backend=lambda graph, _: graphs.append(graph) or graph
        )
        self.assertEqual((compiled(npu([-1.0, 1.0])).tolist(), len(graphs)), ([1, 2], 1))


class Kernels(unittest.TestCase):
    def test_a_product_adds_up_in_32_bits(self):
        x = torch.ones(2, 4096, device="npu", dtype=torch.float16)
        self.assertEqual((x @ x.T).tolist(), [[4096] * 2] * 2)  # In float16, it would stop at 2048.

    def test_rms_norm(self):
        x, weight = sample(3, 64), sample(64)
        found = torch_npu.npu_rms_norm(x.half().npu(), weight.half().npu(), 1e-6)[0]
        assert_near(found, x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * weight)

    def test_swiglu(self):
        x = sample(3, 64)
        assert_near(torch_npu.npu_swiglu(x.half().npu()), torch.nn.functional.silu(x[:, :32]) * x[:, 32:])


if __name__ == "__main__":
    outcome = unittest.main(argv=sys.argv[:1], exit=False).result
    summary = {
        "device": torch.npu.get_device_name(),
        "torch": torch.__version__,
        "torch_npu": torch_npu.__version__,
        "ran": outcome.testsRun - len(outcome.skipped),
        "failed": [test.id() for test, _ in outcome.failures + outcome.errors],
    }
    Path(sys.argv[1]).write_text(json.dumps(summary))
    sys.exit(bool(summary["failed"]))
