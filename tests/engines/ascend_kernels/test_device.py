"""The NPU as a device: tensors, mixing, memory, random numbers, graphs and compilation."""

import os
import resource
import unittest
from importlib import metadata

import torch
import torch_npu
import torchair
from npu_test import NpuTest

GIB = 1 << 30


class Tensors(NpuTest):
    def test_a_transfer_copies(self):
        host = torch.arange(3.0, device="cpu")
        first = host.npu()
        second = first.to("npu:1")
        host.zero_()
        first += 1
        self.assertEqual([str(each.device) for each in (host, first, second)], ["cpu", "npu:0", "npu:1"])
        self.assertEqual((first.tolist(), second.tolist()), ([1, 2, 3], [0, 1, 2]))
        with self.assertRaisesRegex(TypeError, "can't convert npu:0"):
            first.numpy()

    def test_the_current_device_is_the_default(self):
        with torch.npu.device(1):
            self.assertEqual(torch.ones(1, device="npu").device.index, 1)
        with self.assertRaisesRegex(RuntimeError, "Invalid device ID"):
            torch.ones(1, device="npu:2")

    def test_mixing_is_refused(self):
        x = torch.ones(2, 2)
        for other in (x.cpu(), x.to("npu:1")):
            for operator in (torch.add, torch.mm, lambda x, other: torch_npu.npu_rms_norm(x, other[0])):
                with self.assertRaisesRegex(RuntimeError, "^Expected all tensors to be on the same device"):
                    operator(x, other)

    def test_a_number_and_an_index_may_be_on_the_host(self):
        x, one = torch.arange(3.0), torch.tensor(1, device="cpu")
        self.assertEqual(((x + one).tolist(), x[one[None]].tolist()), ([1, 2, 3], [1]))

    def test_an_index_out_of_range(self):
        with self.assertRaisesRegex(RuntimeError, "^NPU function error"):
            torch.ones(2).index_select(0, torch.tensor([2]))
        with self.assert_lacks("negative index"):
            torch.ones(2).index_select(0, torch.tensor([-1]))

    def test_pinned_memory(self):
        host = torch.ones(2, device="cpu")
        self.assertEqual((host.is_pinned(), host.pin_memory().is_pinned()), (False, True))

    def test_a_generator_is_a_seed_and_an_offset(self):
        generator = torch.Generator("npu").manual_seed(1)
        first, second = (torch.rand(4, generator=generator).tolist() for _ in range(2))
        generator.set_offset(generator.get_offset() - 4)
        self.assertNotEqual(first, second)
        self.assertEqual(torch.rand(4, generator=generator).tolist(), second)

    def test_a_forked_child_cannot_use_it(self):
        torch.ones(1)
        if not (child := os.fork()):
            try:
                torch.npu.set_device(0)
            except RuntimeError as error:
                os._exit("Cannot re-initialize NPU" in str(error))
            os._exit(0)
        self.assertEqual(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), 1)

    def test_our_own_gaps_are_lacks(self):
        with self.assert_lacks("made_up"):
            torch.npu.current_stream().made_up()
        with self.assert_lacks("made_up"):
            torch.npu.synchronize(made_up=1)
        with self.assert_lacks("num_ooms"):
            torch.npu.memory_stats()["num_ooms"]


class Memory(NpuTest):
    def test_it_is_counted_and_takes_no_pages_until_used(self):
        torch.npu.empty_cache()
        before, (free, _) = torch.npu.memory_allocated(), torch.npu.mem_get_info()
        pages = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        x = torch.zeros(4 * GIB, dtype=torch.uint8)
        self.assertEqual(torch.npu.memory_allocated() - before, 4 * GIB)
        self.assertLess(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - pages, 100_000)
        del x
        self.assertEqual(
            (torch.npu.memory_allocated(), torch.npu.mem_get_info()[0]), (before, free - 4 * GIB)
        )
        torch.npu.empty_cache()
        self.assertEqual(torch.npu.mem_get_info()[0], free)

    def test_it_runs_out(self):
        size = torch.npu.mem_get_info()[1] * 2 // 3
        held = torch.empty(size, dtype=torch.uint8)
        with self.assertRaisesRegex(torch.OutOfMemoryError, "NPU out of memory"):
            torch.empty_like(held)
        self.assertEqual(torch.empty_like(held, device="npu:1").numel(), size)

    @unittest.skipUnless(hasattr(torch, "accelerator"), "this release has no torch.accelerator")
    def test_the_accelerator_is_the_npu(self):
        self.assertEqual(
            (torch.accelerator.current_accelerator().type, torch.accelerator.device_count()), ("npu", 2)
        )
        with torch.npu.stream(stream := torch.npu.Stream()):
            self.assertEqual(stream, torch.accelerator.current_stream())


class Graphs(NpuTest):
    def setUp(self):
        super().setUp()
        self.x, self.graph = torch.ones(2), torch.npu.NPUGraph()

    def test_a_capture_runs_nothing_and_a_replay_reads_by_address(self):
        captured = self.x
        with torch.npu.graph(self.graph):
            y = self.x.add_(1) * 10
        self.assertEqual(self.x.tolist(), [1, 1])
        self.x = torch.full((2,), 5.0)
        self.graph.replay()
        self.assertEqual((captured.tolist(), y.tolist()), ([2, 2], [20, 20]))

    def test_a_host_read_is_refused(self):
        for read in (self.x.cpu, self.x.nonzero, self.x[0].item, torch.npu.synchronize):
            with (
                self.assertRaisesRegex(RuntimeError, "captured stream"),
                torch.npu.graph(torch.npu.NPUGraph()),
            ):
                read()

    def test_its_memory_is_its_own(self):
        with torch.npu.graph(self.graph):
            address = (self.x + 1).data_ptr()
        self.assertNotIn(address, [tensor.data_ptr() for tensor in [torch.empty(2) for _ in range(50)]])

    def test_a_stream_that_waits_joins_the_capture(self):
        side = torch.npu.Stream()
        with torch.npu.graph(self.graph):
            side.wait_stream(torch.npu.current_stream())
            with torch.npu.stream(side):
                self.x += 1
            torch.npu.current_stream().wait_stream(side)
        self.assertEqual(self.x.tolist(), [1, 1])
        self.graph.replay()
        self.assertEqual(self.x.tolist(), [2, 2])

    def test_a_replay_waits_for_its_update(self):
        event, side = torch.npu.ExternalEvent(), torch.npu.Stream()
        with torch.npu.graph(self.graph):
            event.wait(stream := torch.npu.current_stream())
            event.reset(stream)
            torch.npu.graph_task_group_begin(stream)
            self.x.add_(1)
            tasks = torch.npu.graph_task_group_end(stream)
        for step, expected in ((10, 22), (100, 222)):
            self.graph.replay()
            later = self.x * 2
            with torch.npu.stream(side):
                torch.npu.graph_task_update_begin(side, tasks)
                self.x.add_(step)
                torch.npu.graph_task_update_end(side)
                event.record(side)
            self.assertEqual(later.tolist(), [expected] * 2)


class Compilation(NpuTest):
    def test_an_operator_is_traced_for_any_size(self):
        graphs = []

        def layer(x):
            return torch_npu.npu_swiglu(torch_npu.npu_rms_norm(x, weight)[0])

        compiled = torch.compile(
            layer, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True, dynamic=True
        )
        weight = torch.randn(8)
        for x in (torch.randn(3, 8), torch.randn(5, 8)):
            self.assert_close(compiled(x), layer(x))
        self.assertEqual(len(graphs), 1)

    def test_the_graph_compiler_applies_registered_patterns(self):
        torchair.register_replacement(lambda x: x.sin().cos(), lambda x: x + 1, [torch.ones(2)])
        compiled = torch.compile(lambda x: x.sin().cos() * 2, backend=torchair.get_npu_backend())
        self.assertEqual(compiled(torch.ones(2)).tolist(), [4, 4])

    @unittest.skipUnless(
        any("triton-ascend" in needed for needed in metadata.requires("vllm-ascend")), "it needs no Triton"
    )
    def test_triton_ascend_slices_blocks_of_any_size(self):
        from slicing_kernel import shift

        for columns in (4, 5):
            x = torch.arange(2.0 * columns).view(2, columns)
            expected = x.clone()
            expected[1, :2] = x[0, 1:3] * x[1, 1]
            shift[(1,)](x, columns, multibuffer=False)
            self.assert_close(x, expected + expected.argmax(dim=1, keepdim=True))
