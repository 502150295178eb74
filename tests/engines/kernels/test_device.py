"""What the conformance script cannot check with torch alone: schemas, NVML, NCCL, and what is lacking."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import reference
import sgl_kernel
import torch
from repro_emulator.extensions import schemas

try:
    from vllm.third_party import pynvml
except ImportError:
    import pynvml

ops = reference.Operators("_C")


def apart(*command):
    """What a process prints, and what it found lacking. It has a journal of its own."""
    with tempfile.TemporaryDirectory() as folder:
        (journal := Path(folder, "journal")).touch()
        variables = {**os.environ, "REPRO_EMULATOR_JOURNAL": str(journal)}
        done = subprocess.run(
            command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        entries = map(json.loads, journal.read_text().splitlines())
        return done.stdout, [entry["lacks"] for entry in entries if "lacks" in entry]


def python(code):
    """The code may use `ops`, which are vLLM's, and `x` on the device."""
    start = "import torch, vllm._custom_ops; ops, x = torch.ops._C, torch.ones(2, 8, device='cuda')\n"
    return apart(sys.executable, "-c", start + code)


def toy_scale(out: torch.Tensor, input: torch.Tensor, factor: float) -> None:
    out.copy_(input * factor)


class Schemas(reference.KernelTest):
    @classmethod
    def setUpClass(cls):
        scale = "scale(float factor, Tensor input, Tensor! result, int shift=0, Tensor? bias=None) -> ()"
        schemas.declare("toy", [scale, "unbound(Tensor x) -> ()", "unbound.other(int x) -> ()", scale])
        schemas.bind("toy", {"scale": toy_scale, "absent": toy_scale})

    def test_hasattr_tells_the_truth(self):
        self.assertTrue(hasattr(torch.ops._C, "awq_gemm"))
        self.assertFalse(hasattr(torch.ops._C, "made_up") or hasattr(torch.ops.toy, "absent"))

    def test_arguments_are_bound_by_name(self):
        out = torch.zeros(2)
        torch.ops.toy.scale(3.0, torch.ones(2), out, 0)
        self.assertEqual(out.tolist(), [3, 3])

    def test_an_unknown_argument_is_a_lack_unless_it_has_its_default(self):
        for name, value in (("shift", 1), ("bias", torch.ones(2))):
            with self.assert_lacks(f"toy.scale with {name}"):
                torch.ops.toy.scale(3.0, torch.ones(2), torch.zeros(2), **{name: value})

    def test_a_declared_operator_with_no_kernel_is_a_lack(self):
        with self.assert_lacks("toy.unbound"):
            torch.ops.toy.unbound(torch.ones(2))
        with self.assert_lacks("toy.unbound.other"):
            torch.ops.toy.unbound.other(1)

    def test_a_call_against_the_schema_is_the_engines_error(self):
        with self.assertRaisesRegex(RuntimeError, "missing value for argument"):
            torch.ops._C.rms_norm(torch.ones(1))

    def test_a_kernel_in_a_graph(self):
        x, weight, out, graph = torch.ones(2, 8), torch.ones(8), torch.zeros(2, 8), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            torch.ops._C.rms_norm(out, x, weight, 0.01)
            returned = sgl_kernel.rmsnorm(x, weight, 0.01)
        self.assertFalse(out.any())
        x.normal_()
        graph.replay()
        for result in (out, returned):
            self.assert_close(result, reference.rms_norm(x, weight, 0.01))

    def test_a_weak_reference_shares_memory(self):
        x = torch.zeros(4)[1:]
        references = ops.weak_ref_tensor(x), sgl_kernel.weak_ref_tensor(x)
        x[0] = 5
        self.assertEqual([weak.tolist() for weak in references], [[5, 0, 0]] * 2)


class Faults(reference.KernelTest):
    def test_a_kernel_with_no_stand_in_is_a_lack_though_vllm_checks_no_error(self):
        _, lacks = python("ops.fatrelu_and_mul(x[..., :4].clone(), x, 0.0)")
        self.assertRegex(lacks[0], "a compiled CUDA kernel")

    def test_a_host_tensor_is_the_engines_illegal_access(self):
        output, lacks = python("ops.rms_norm(x, x, torch.ones(8), 0.1)")
        self.assertIn("an illegal memory access was encountered", output)
        self.assertEqual(lacks, [])

    def test_a_driver_call_with_no_stand_in_is_a_lack(self):
        _, lacks = apart(sys.executable, "-c", "import ctypes; ctypes.CDLL('libcuda.so.1').cuModuleLoad()")
        self.assertRegex(lacks[0], "^cuModuleLoad")

    def test_nvcc_compiles_nothing(self):
        self.assertRegex(apart("nvcc", "kernel.cu")[1][0], "^nvcc")

    def test_a_failing_kernel_is_our_fault(self):
        with self.assert_lacks("rms_norm for these arguments"):
            ops.rms_norm(torch.ones(2, 8), torch.ones(2, 8), torch.ones(3), 0.1)


class Queries(reference.KernelTest):
    def test_nvml_and_nvidia_smi_agree_with_torch(self):
        pynvml.nvmlInit()
        handle, properties = pynvml.nvmlDeviceGetHandleByIndex(1), torch.cuda.get_device_properties(1)
        self.assertEqual(pynvml.nvmlDeviceGetCudaComputeCapability(handle), (9, 0))
        self.assertEqual((properties.major, properties.multi_processor_count), (9, 132))
        self.assertEqual(pynvml.nvmlDeviceGetUUID(handle), f"GPU-{properties.uuid}")
        self.assertEqual(pynvml.nvmlDeviceGetMemoryInfo(handle).total, properties.total_memory)
        output, _ = apart("nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits")
        self.assertEqual(output.split(), [str(properties.total_memory >> 20)] * 2)


class Graphs(reference.KernelTest):
    def test_a_branch_starts_where_it_forks_and_not_where_it_was_captured(self):
        x, side, graph = torch.zeros(1), torch.cuda.Stream(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            x.fill_(1)
            side.wait_stream(torch.cuda.current_stream())
            x.copy_(x + 1 + 1 + 1)
            with torch.cuda.stream(side):
                early = x * 10
            torch.cuda.current_stream().wait_stream(side)
            total = early + x
        graph.replay()
        self.assertEqual(total.item(), 14)


ENDS_ITS_WORKER = """
import torch, multiprocessing, time, weakref
(worker := multiprocessing.get_context("fork").Process(target=time.sleep, args=[5])).start()
weakref.finalize(worker, lambda: print("alive", worker.is_alive(), worker.terminate()))
"""


class Exit(reference.KernelTest):
    def test_finalisers_run_before_multiprocessing_waits_for_its_children(self):
        self.assertIn("alive True", apart(sys.executable, "-c", ENDS_ITS_WORKER)[0])


class Collectives(reference.KernelTest):
    def test_pytorchs_process_group_and_vllms_communicator(self):
        output, lacks = apart(sys.executable, str(Path(__file__).with_name("two_ranks.py")))
        self.assertEqual((output.count("is right"), lacks), (2, []), output)
