"""The device layer around the kernels: placement, memory, NVML, Triton, collectives, and what is lacking."""

import os
import unittest
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import reference
import torch
import triton
import triton.language as tl
import vllm
from packaging.version import Version
from vllm._C import ops

try:
    from vllm.third_party import pynvml
except ImportError:
    from ray._private.thirdparty import pynvml


class Placement(reference.KernelTest):
    def test_every_way_to_the_device_ends_on_the_host(self):
        with torch.device("cuda"):
            by_default = torch.ones(2)
        host = torch.ones(2)
        for tensor in (by_default, torch.ones(2, device="cuda:1"), host.cuda(), host.to(0), host.to("cuda")):
            self.assertEqual((tensor.device.type, tensor.tolist()), ("cpu", [1, 1]))

    def test_an_asynchronous_transfer_outlives_its_buffer(self):
        buffer = torch.ones(2, pin_memory=True)
        sent = buffer.to("cuda", non_blocking=True)
        buffer.zero_()
        self.assertEqual(sent.tolist(), [1, 1])

    def test_a_view_of_pinned_memory_follows_it(self):
        pinned = torch.zeros(2, pin_memory=True)
        view = ops.get_cuda_view_from_cpu_tensor(pinned)
        pinned[1] = 5
        self.assertEqual(view.tolist(), [0, 5])

    def test_a_seeded_generator_repeats(self):
        generators = [torch.Generator(device="cuda").manual_seed(3) for _ in range(2)]
        self.assertIsInstance(generators[0], torch.Generator)
        self.assert_close(*(torch.rand(4, generator=generator, device="cuda") for generator in generators))


class Queries(reference.KernelTest):
    def test_weights_use_memory_while_they_live(self):
        free = torch.cuda.mem_get_info()[0]
        layer = torch.nn.Linear(16, 8, bias=False, device="cuda")
        self.assertEqual(torch.cuda.mem_get_info()[0], free - 16 * 8 * 4)
        del layer
        self.assertEqual(torch.cuda.mem_get_info()[0], free)

    def test_nvml_sees_every_device_and_torch_the_visible_ones(self):
        with mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES="1"):
            pynvml.nvmlInit()
            self.assertEqual((pynvml.nvmlDeviceGetCount(), torch.cuda.device_count()), (2, 1))
        handle = pynvml.nvmlDeviceGetHandleByIndex(1)
        self.assertEqual(
            pynvml.nvmlDeviceGetCudaComputeCapability(handle), torch.cuda.get_device_capability()
        )
        self.assertEqual(pynvml.nvmlDeviceGetMemoryInfo(handle).total, torch.cuda.mem_get_info()[1])


@unittest.skipUnless(hasattr(torch, "accelerator"), "it came with PyTorch 2.6")
class Accelerator(reference.KernelTest):
    def test_it_selects_the_same_device_as_torch_cuda(self):
        self.addCleanup(torch.cuda.set_device, 0)
        torch.accelerator.set_device_index(torch.device("cuda:1"))
        self.assertEqual((torch.cuda.current_device(), torch.accelerator.current_device_index()), (1, 1))
        self.assertEqual(torch.accelerator.device_count(), 2)

    def test_streams_and_events(self):
        with torch.Stream("cuda") as stream:
            event = stream.record_event(torch.Event())
        torch.accelerator.current_stream().wait_event(event)
        self.assertTrue(event.query())

    def test_a_call_that_reaches_the_driver(self):
        with self.assert_lacks("_accelerator_getStream"):
            torch._C._accelerator_getStream(0)


class Lacks(reference.KernelTest):
    def test_an_unknown_kernel_can_be_named_but_not_called(self):
        kernel = ops.awq_gemm
        with self.assert_lacks("torch.ops._C.awq_gemm"):
            kernel(torch.ones(1))

    def test_a_known_kernel_with_other_arguments(self):
        with self.assert_lacks("rms_norm for these arguments"):
            ops.rms_norm(torch.ones(1))

    def test_cuda_graphs(self):
        with self.assert_lacks("CUDA graphs"):
            torch.cuda.CUDAGraph()

    def test_a_call_that_reaches_the_driver(self):
        with self.assert_lacks("the CUDA call in"):
            torch.hann_window(4, device="cuda")


@triton.jit
def increment(pointer, size: "tl.constexpr"):
    offsets = tl.arange(0, size)
    tl.store(pointer + offsets, tl.load(pointer + offsets) + 1)


@triton.jit
def number_rows(pointer, rows):
    for row in range(rows):
        tl.store(pointer + row.to(tl.int64), row)


@triton.jit
def softplus(pointer):
    offsets = tl.arange(0, 4)
    values = tl.extra.libdevice.exp(tl.load(pointer + offsets))
    tl.store(pointer + offsets, tl.extra.libdevice.log1p(values))


class Triton(reference.KernelTest):
    @unittest.skipIf(triton.__version__.startswith("2."), "Triton 2 has no usable interpreter")
    def test_a_kernel_runs(self):
        values = torch.arange(4.0)
        increment[(1,)](values, 4)
        self.assertEqual(values.tolist(), [1, 2, 3, 4])

    @unittest.skipIf(Version(triton.__version__) < Version("3.2"), "its interpreter rewrites no source")
    def test_a_loop_variable_is_a_tensor(self):
        values = torch.zeros(4, dtype=torch.int32)
        number_rows[(1,)](values, 3)
        self.assertEqual(values.tolist(), [0, 1, 2, 0])

    @unittest.skipIf(triton.__version__.startswith("2."), "Triton 2 keeps its own driver")
    def test_the_driver_agrees_with_torch_and_lacks_the_rest(self):
        properties = triton.runtime.driver.active.utils.get_device_properties(0)
        self.assertEqual(
            properties["multiprocessor_count"], torch.cuda.get_device_properties(0).multi_processor_count
        )
        with self.assert_lacks("mem_clock_rate"):
            properties["mem_clock_rate"]

    @unittest.skipIf(triton.__version__.startswith("2."), "Triton 2 has no usable interpreter")
    def test_libdevice_computes(self):
        values = torch.tensor([-30.0, -1.0, 0.0, 2.0])
        expected = torch.nn.functional.softplus(values)
        softplus[(1,)](values)
        torch.testing.assert_close(values, expected, rtol=1e-5, atol=0)

    def test_bfloat16_is_refused(self):
        with self.assert_lacks("Triton kernel increment"):
            increment[(1,)](torch.ones(4, dtype=torch.bfloat16), 4)


@unittest.skipUnless(Version(vllm.__version__) >= Version("0.6.5"), "older releases reduce in place")
class Collectives(reference.KernelTest):
    def test_two_ranks(self):
        from vllm.distributed.device_communicators import pynccl

        store = torch.distributed.HashStore()

        @torch.inference_mode()
        def exchange(rank):
            nccl = pynccl.PyNcclCommunicator(SimpleNamespace(rank=rank, world_size=2, store=store), rank)
            own = torch.tensor([1.0, 2.0]) * 10**rank
            gathered, part, shared, passed = torch.zeros(4), torch.zeros(1), own.clone(), own.clone()
            total = nccl.all_reduce(own)
            nccl.all_gather(gathered, own)
            nccl.reduce_scatter(part, own)
            nccl.broadcast(shared, 1)
            (nccl.recv if rank else nccl.send)(passed, 1 - rank)
            return [tensor.tolist() for tensor in (total, gathered, part, shared, passed)]

        with ThreadPoolExecutor(2) as pool:
            first, second = pool.map(exchange, range(2))
        self.assertEqual(first, [[11, 22], [1, 2, 10, 20], [11], [10, 20], [1, 2]])
        self.assertEqual(second, [[11, 22], [1, 2, 10, 20], [22], [10, 20], [1, 2]])
