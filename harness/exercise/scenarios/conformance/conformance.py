"""What a program must see of a CUDA device. It needs only torch and Triton, and knows no emulator.

On a real GPU: python conformance.py
A check that ends a device's context runs in a process of its own. Those of two devices are skipped on one.
"""

import json
import subprocess
import sys
import unittest

import torch
import triton
import triton.language as tl

TORCH = tuple(int(part) for part in torch.__version__.split(".")[:2])
needs_two = unittest.skipUnless(torch.cuda.device_count() > 1, "it needs two devices")
needs_triton = unittest.skipIf(triton.__version__.startswith("2."), "it is written for Triton 3")
needs_compile = unittest.skipIf(TORCH < (2, 4), "it is written for torch 2.4")


def gpu(values, **options):
    return torch.tensor(values, device="cuda", **options)


def apart(code):
    """What a new process prints, on either stream."""
    command = [sys.executable, "-c", f"import torch\n{code}"]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout


def capture(work):
    """A graph of `work`, and what it returned. As PyTorch advises, it first runs once on a side stream."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        work()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = work()
    return graph, result


@triton.jit
def scale(source, out, factor, SIZE: tl.constexpr):
    offsets = tl.arange(0, SIZE)
    tl.store(out + offsets, (tl.load(source + offsets).to(tl.float32) * factor).to(out.dtype.element_ty))


@triton.jit
def increment(values, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(values + offsets, tl.load(values + offsets, mask=offsets < size) + 1, mask=offsets < size)


def add_one_and_zero_the_rest(tensor):
    tensor[0] += 1
    tensor[1:].zero_()
    torch.cuda.synchronize()


class Tensors(unittest.TestCase):
    def test_every_way_to_the_device(self):
        host = torch.ones(2)
        with torch.device("cuda"):
            by_default = torch.ones(2)
        for tensor in (by_default, torch.ones(2, device="cuda"), host.cuda(), host.to(0), gpu([1.0, 1.0])):
            self.assertEqual((str(tensor.device), tensor.is_cuda, tensor.tolist()), ("cuda:0", True, [1, 1]))
        self.assertFalse(host.is_cuda)

    def test_a_transfer_copies_either_way(self):
        host = torch.ones(2)
        sent = host.cuda()
        back = sent.cpu()
        host.zero_()
        self.assertEqual(sent.tolist(), [1, 1])
        sent.zero_()
        self.assertEqual(back.tolist(), [1, 1])

    def test_views_share_memory(self):
        x = torch.arange(6, device="cuda")
        x.view(2, 3).T[1].neg_()
        self.assertEqual(x.tolist(), [0, -1, 2, 3, -4, 5])

    def test_out_grows_and_leaves_its_neighbours(self):
        out, neighbour = torch.empty(0, device="cuda"), torch.zeros(300, device="cuda")
        self.assertIs(torch.add(torch.ones(300, device="cuda"), 1, out=out), out)
        self.assertEqual((out.sum().item(), neighbour.sum().item()), (600, 0))

    def test_operators_agree_with_the_host(self):
        functions = torch.nn.functional
        x = torch.randn(4, 8, generator=torch.Generator().manual_seed(0))
        for number, work in enumerate([
            lambda t: t @ t.T, lambda t: t.softmax(-1), lambda t: t.sort().indices, lambda t: t.cumsum(0),
            lambda t: t.topk(2).values, lambda t: t[t > 0], lambda t: t.nonzero(), lambda t: t.long() % 3,
            lambda t: t.long() & 1, lambda t: 2**t, lambda t: torch.where(t > 0, t, 0), lambda t: t.int() / 2,
            lambda t: t.long().unique(), lambda t: t.max(1).values, lambda t: t.triu(1), lambda t: t.flip(0),
            lambda t: torch.cat([t, t.half()]), lambda t: functions.layer_norm(t, [8]), lambda t: t.var(0),
            lambda t: functions.pad(t, (1, 2)), lambda t: functions.conv1d(t[None], t[:2, :4, None]),
            lambda t: functions.scaled_dot_product_attention(*[t[None, None]] * 3, is_causal=True),
            lambda t: functions.scaled_dot_product_attention(*[t[None, None].half()] * 3) if t.is_cuda
            else functions.scaled_dot_product_attention(*[t[None, None]] * 3).half(),
            lambda t: torch.view_as_real(torch.complex(t, t).conj().resolve_conj()),
            lambda t: torch.histc(t.long().abs(), 4, 0, 4) if t.is_cuda
            else t.long().abs().flatten().bincount(minlength=4),
            lambda t: t[0].repeat_interleave(t[1].long().abs()), lambda t: torch._foreach_mul([t, t], 2)[1],
        ]):  # fmt: skip
            with self.subTest(number=number):
                result = work(x.cuda())
                self.assertTrue(result.is_cuda)
                torch.testing.assert_close(result.cpu(), work(x), atol=1e-2, rtol=1e-2)

    def test_lazy_conjugation_strides_and_out_shapes_are_kept(self):
        x = gpu([3 + 4j])
        self.assertEqual(torch.dot(x.conj(), x).item(), 25)
        self.assertEqual(torch.ones(3, 4, device="cuda").T.abs().stride(), (1, 4))
        self.assertEqual(torch.arange(4, out=gpu([[0, 0], [0, 0]])).tolist(), [[0, 1], [2, 3]])

    def test_a_batch_norm(self):
        norm = torch.nn.BatchNorm2d(1, device="cuda").eval()
        self.assertAlmostEqual(norm(gpu([[[[2.0]]]])).item(), 2, places=3)

    @unittest.skipIf(TORCH < (2, 3) or torch.cuda.get_device_capability() < (8, 0), "it needs FlashAttention")
    def test_a_causal_mask_from_the_lower_right(self):
        from torch.nn.attention.bias import causal_lower_right

        value = torch.arange(4.0, device="cuda").view(1, 1, 4, 1).repeat(1, 1, 1, 8).half()
        key = torch.zeros_like(value)
        out = torch.nn.functional.scaled_dot_product_attention(
            key[:, :, :2], key, value, causal_lower_right(2, 4)
        )
        torch.testing.assert_close(out[0, 0, :, 0], gpu([1, 1.5]).half())

    def test_weights_of_another_type_are_refused(self):
        with self.assertRaisesRegex(RuntimeError, "expected scalar type"):
            torch.nn.LayerNorm(2, device="cuda")(gpu([1.0, 2.0]).half())

    def test_a_wrong_shape_is_refused(self):
        with self.assertRaisesRegex(RuntimeError, "must match the size"):
            gpu([1, 2]) + gpu([1, 2, 3])

    def test_the_host_checks_the_k_of_topk(self):
        with self.assertRaisesRegex(RuntimeError, "k (out of range|not in range)") as raised:
            gpu([1, 2, 3]).topk(4)
        self.assertNotIn("device-side", str(raised.exception))

    def test_pinned_memory(self):
        pinned = torch.ones(2, pin_memory=True)
        self.assertEqual((pinned.is_pinned(), torch.ones(2).is_pinned()), (True, False))
        self.assertEqual(pinned.to("cuda", non_blocking=True).tolist(), [1, 1])

    def test_a_bad_index_is_an_assertion_that_ends_the_context(self):
        output = apart(
            "x = torch.ones(2, device='cuda')\n"
            "try: x[torch.tensor([5], device='cuda')].cpu()\n"
            "except RuntimeError: print('first')\n"
            "(x + 1).cpu()"
        )
        self.assertIn("first", output)
        self.assertIn("CUDA error: device-side assert triggered", output)


class Mixing(unittest.TestCase):
    def test_host_and_device_are_refused(self):
        host, device = torch.ones(2, 2), torch.ones(2, 2, device="cuda")
        index = torch.tensor([0])
        for number, work in enumerate([
            lambda: host + device, lambda: device @ host, lambda: torch.cat([device, host]),
            lambda: host.add_(device), lambda: device.index_select(0, index),
            lambda: device.masked_fill(host > 0, 0), lambda: torch.nn.functional.embedding(index, device),
            lambda: torch.tensor(1.0).add_(device[0, 0]), lambda: torch.add(device, device, out=host),
        ]):  # fmt: skip
            with self.subTest(number=number), self.assertRaisesRegex(RuntimeError, "(?i)device"):
                work()

    def test_device_indices_into_the_host_are_refused(self):
        with self.assertRaisesRegex(RuntimeError, "indices should be either on cpu or on the same device"):
            torch.ones(2)[gpu([0])]

    def test_numpy_is_refused(self):
        with self.assertRaisesRegex(TypeError, "can't convert cuda:0 device type tensor to numpy"):
            gpu([1]).numpy()

    def test_host_numbers_indices_and_copies_are_allowed(self):
        x = gpu([1.0, 2.0, 3.0])
        self.assertEqual((x * torch.tensor(2.0)).tolist(), [2, 4, 6])
        self.assertEqual((torch.tensor(2.0) - x).tolist(), [1, 0, -1])
        self.assertEqual(x[torch.tensor([2, 0])].tolist(), [3, 1])
        x[torch.tensor([True, False, False])] = 7
        x[1:] = torch.tensor([8, 9])
        self.assertEqual(x.tolist(), [7, 8, 9])

    @needs_two
    def test_two_devices(self):
        first = gpu([1.0])
        second = first.to("cuda:1")
        self.assertEqual(str((second + second).device), "cuda:1")
        with self.assertRaisesRegex(RuntimeError, "Expected all tensors to be on the same device"):
            first + second
        with torch.cuda.device(1):
            self.assertEqual(gpu([1]).device.index, 1)

    def test_a_device_that_is_not_there(self):
        with self.assertRaisesRegex(RuntimeError, "invalid device ordinal"):
            torch.ones(1, device=f"cuda:{torch.cuda.device_count()}")


class Memory(unittest.TestCase):
    def test_it_is_counted_and_cached(self):
        torch.cuda.empty_cache()
        allocated, free = torch.cuda.memory_allocated(), torch.cuda.mem_get_info()[0]
        block = torch.ones(64 << 20, dtype=torch.uint8, device="cuda")
        self.assertEqual(torch.cuda.memory_allocated() - allocated, 64 << 20)
        self.assertLessEqual(torch.cuda.mem_get_info()[0], free - (64 << 20))
        self.assertEqual(block[3:-3].zero_().max().item(), 0)
        self.assertEqual(block.count_nonzero().item(), 6)
        address = block.data_ptr()
        del block
        self.assertEqual(torch.cuda.memory_allocated(), allocated)
        self.assertEqual(torch.empty(64 << 20, dtype=torch.uint8, device="cuda").data_ptr(), address)

    def test_it_runs_out(self):
        with self.assertRaisesRegex(torch.cuda.OutOfMemoryError, "CUDA out of memory"):
            torch.empty(torch.cuda.mem_get_info()[1] + 1, dtype=torch.uint8, device="cuda")

    def test_another_process_takes_from_it(self):
        torch.cuda.empty_cache()
        most = torch.zeros(torch.cuda.mem_get_info()[0] * 2 // 3, dtype=torch.uint8, device="cuda")
        self.assertIn("out of memory", apart(f"torch.empty({len(most)}, dtype=torch.uint8, device='cuda')"))
        del most
        torch.cuda.empty_cache()

    def test_it_can_be_lent_to_another_process(self):
        x = torch.ones(1 << 20, device="cuda")
        child = torch.multiprocessing.get_context("spawn").Process(
            target=add_one_and_zero_the_rest, args=(x,)
        )
        child.start()
        child.join()
        self.assertEqual(x.sum().item(), 2)

    def test_expandable_segments(self):
        code = "import os; os.environ['PYTORCH_CUDA_ALLOC_CONF'] = 'expandable_segments:True'\n"
        code += "x = torch.ones(9 << 20, device='cuda', dtype=torch.int8); print('sum', x.sum().item())"
        self.assertIn(f"sum {9 << 20}", apart(code))


class StreamsAndGenerators(unittest.TestCase):
    def test_streams_and_events(self):
        stream, start, end = torch.cuda.Stream(), *(torch.cuda.Event(enable_timing=True) for _ in range(2))
        self.assertNotEqual(stream.stream_id, torch.cuda.current_stream().stream_id)
        with torch.cuda.stream(stream):
            self.assertEqual(torch.cuda.current_stream(), stream)
            start.record()
            x = gpu([1.0]) + 1
            end.record()
        end.synchronize()
        self.assertTrue(end.query())
        self.assertGreaterEqual(start.elapsed_time(end), 0)
        self.assertEqual(x.item(), 2)

    def test_a_seed_repeats_and_the_state_moves_on(self):
        generator = torch.Generator("cuda").manual_seed(3)
        first, second = (torch.rand(8, generator=generator, device="cuda").tolist() for _ in range(2))
        self.assertNotEqual(first, second)
        self.assertEqual(torch.rand(8, generator=generator.manual_seed(3), device="cuda").tolist(), first)

    def test_the_default_generator_is_not_the_hosts(self):
        on_device, on_host = torch.cuda.get_rng_state(), torch.get_rng_state()
        first = torch.randn(8, device="cuda")
        self.assertTrue(torch.equal(torch.get_rng_state(), on_host))
        torch.cuda.set_rng_state(on_device)
        self.assertTrue(torch.equal(torch.randn(8, device="cuda"), first))

    def test_a_host_generator_is_refused(self):
        with self.assertRaisesRegex(RuntimeError, "Expected a 'cuda' device type for generator"):
            torch.rand(2, device="cuda", generator=torch.Generator())

    def test_a_device_generator_is_refused_on_the_host(self):
        with self.assertRaisesRegex(RuntimeError, "Expected a 'cpu' device type for generator"):
            torch.randperm(4, generator=torch.Generator("cuda"))


class Graphs(unittest.TestCase):
    def test_a_capture_changes_nothing_and_a_replay_reads_by_address(self):
        x, total = gpu([1.0, 2.0]), gpu([0.0, 0.0])
        graph, doubled = capture(lambda: (total.add_(x), x * 2)[1])
        self.assertEqual(total.tolist(), [1, 2])
        x.fill_(5)
        graph.replay()
        self.assertEqual((doubled.tolist(), total.tolist()), ([10, 10], [6, 7]))

    def test_a_stale_buffer_gives_stale_values(self):
        buffers = {"x": gpu([1.0])}
        graph, result = capture(lambda: buffers["x"] + 1)
        stale, buffers["x"] = buffers["x"], gpu([100.0])
        graph.replay()
        self.assertEqual(result.item(), stale.item() + 1)

    def test_a_number_is_fixed_at_the_capture(self):
        x, factor = gpu([1.0]), torch.tensor(2.0)
        graph, result = capture(lambda: x * factor)
        factor.fill_(3)
        graph.replay()
        self.assertEqual(result.item(), 2)

    def test_lookups_products_and_out(self):
        table, index, out = torch.eye(3, device="cuda"), gpu([0, 0]), torch.zeros(2, device="cuda")
        graph, _ = capture(lambda: torch.sum(table[index] @ table.cumsum(0), dim=1, out=out))
        index.copy_(torch.tensor([2, 1]))
        graph.replay()
        self.assertEqual(out.tolist(), [3, 2])

    def test_copies_from_pinned_memory(self):
        pinned, x = torch.ones(2, pin_memory=True), gpu([0.0, 0.0])
        graph, _ = capture(lambda: x.copy_(pinned, non_blocking=True))
        pinned.fill_(4)
        graph.replay()
        self.assertEqual(x.tolist(), [4, 4])

    def test_a_stream_that_joins_is_captured(self):
        x, side = gpu([0.0]), torch.cuda.Stream()

        def work():
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                x.add_(1)
            torch.cuda.current_stream().wait_stream(side)

        graph, _ = capture(work)
        self.assertEqual(x.item(), 1)
        graph.replay()
        self.assertEqual(x.item(), 2)

    def test_each_replay_draws_anew(self):
        graph, result = capture(lambda: torch.rand(8, device="cuda"))
        self.assertEqual(len({(graph.replay(), *result.tolist()) for _ in range(3)}), 3)

    def test_a_wrong_shape_is_refused_as_it_is_captured(self):
        x, y = gpu([1.0, 2.0]), gpu([1.0, 2.0, 3.0])
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            x.add_(1)
            self.assertRaisesRegex(RuntimeError, "must match the size", x.mul_, y)

    def test_a_host_read_raises(self):
        code = "x = torch.ones(2, device='cuda')\nwith torch.cuda.graph(torch.cuda.CUDAGraph()): {}\n"
        for read in ("x.sum().item()", "x[x > 0]"):
            with self.subTest(read=read):
                self.assertIn("operation not permitted when stream is capturing", apart(code.format(read)))

    @needs_triton
    def test_a_triton_kernel(self):
        x, out = torch.ones(4, device="cuda"), torch.zeros(4, device="cuda")
        graph, _ = capture(lambda: scale[(1,)](x, out, 2.0, 4))
        x.fill_(5)
        self.assertEqual(out.tolist(), [2] * 4)
        graph.replay()
        self.assertEqual(out.tolist(), [10] * 4)


@needs_compile
class Compilation(unittest.TestCase):
    def test_dynamo_traces_device_tensors(self):
        graphs = []
        compiled = torch.compile(
            lambda t: t.relu() + 1, backend=lambda graph, _: graphs.append(graph) or graph
        )
        self.assertEqual(compiled(gpu([-1.0, 1.0])).tolist(), [1, 2])
        self.assertEqual(len(graphs), 1)

    def test_a_graph_break(self):
        @torch.compile
        def work(t):
            return t.cumsum(0)[t > t.min().item()] * gpu([2.0])

        self.assertEqual(work(gpu([1.0, 2.0, 3.0])).tolist(), [6, 12])

    def test_a_custom_pass_changes_the_answer(self):
        def sine_to_cosine(graph):
            for node in graph.find_nodes(op="call_function", target=torch.ops.aten.sin.default):
                node.target = torch.ops.aten.cos.default

        with torch._inductor.config.patch(post_grad_custom_post_pass=sine_to_cosine, fx_graph_cache=False):
            self.assertEqual(torch.compile(lambda t: t.sin() + 1)(gpu([0.0])).item(), 2)

    def test_dynamic_shapes_constants_and_mutation(self):
        @torch.compile(dynamic=True, fullgraph=True)
        def work(t, total):
            total += t.sum()
            return t.view(-1, 2) * torch.tensor([1.0, 10.0], device="cuda")

        total = gpu(0.0)
        for rows in (2, 3):
            self.assertEqual(work(torch.ones(2 * rows, device="cuda"), total).tolist(), [[1, 10]] * rows)
        self.assertEqual(total.item(), 10)

    def test_compiled_code_in_a_graph(self):
        x, work = gpu([1.0, 2.0]), torch.compile(lambda t: (t * t).sum())
        graph, result = capture(lambda: work(x))
        x.fill_(3)
        graph.replay()
        self.assertEqual(result.item(), 18)

    def test_inductors_own_graphs(self):
        work = torch.compile(lambda t: t.square() - 1, mode="reduce-overhead")
        self.assertEqual([work(gpu([float(n)])).item() for n in range(4)], [-1, 0, 3, 8])

    def test_a_triton_kernel(self):
        @torch.compile(fullgraph=True)
        def work(t):
            out = torch.empty_like(t)
            scale[(1,)](t + 1, out, 2.0, 4)
            return out + 1

        self.assertEqual(work(torch.ones(4, device="cuda")).tolist(), [5] * 4)


class NarrowTypes(unittest.TestCase):
    def test_bfloat16(self):
        x = torch.ones(2, 512, device="cuda", dtype=torch.bfloat16)
        self.assertEqual((x @ x.T).tolist(), [[512] * 2] * 2)  # Added up in bfloat16, it would stop at 256.
        self.assertEqual((x + 2**-9).max().item(), 1)
        self.assertEqual(x.softmax(-1).dtype, torch.bfloat16)
        self.assertEqual(x.half().softmax(-1, dtype=torch.float32).unique().tolist(), [1 / 512])

    def test_fp8(self):
        x = gpu([0.3, 17.0, -448.0]).to(torch.float8_e4m3fn)
        self.assertEqual(x.float().tolist(), [0.3125, 16, -448])
        self.assertEqual(x.view(torch.uint8)[gpu([2])].view(x.dtype).float().item(), -448)

    @unittest.skipIf(TORCH < (2, 5) or torch.cuda.get_device_capability() < (8, 9), "it needs fp8 products")
    def test_an_fp8_product(self):
        x = torch.full((16, 16), 2.0, device="cuda").to(torch.float8_e4m3fn)
        result = torch._scaled_mm(x, x.T, gpu(0.5), gpu(3.0), out_dtype=torch.bfloat16)
        self.assertEqual(result.unique().tolist(), [96])

    @needs_triton
    def test_in_triton(self):
        kinds = [torch.bfloat16, torch.float8_e5m2]
        kinds += [torch.float8_e4m3fn] * (torch.cuda.get_device_capability() >= (8, 9))
        for kind in kinds:
            with self.subTest(kind=kind):
                x = gpu([0.25, -1.5, 3.0, 96.0]).to(kind)
                out = torch.empty_like(x)
                scale[(1,)](x, out, 2.0, 4)
                self.assertEqual(out.float().tolist(), [0.5, -3, 6, 192])


@needs_triton
class Triton(unittest.TestCase):
    def test_a_kernel_is_a_jit_function(self):
        self.assertIsInstance(scale, triton.runtime.JITFunction)

    def test_an_autotuned_kernel_runs_once(self):
        configs = [triton.Config({"BLOCK": block}) for block in (16, 32)]
        tuned, x = triton.autotune(configs, ["size"], restore_value=["values"])(increment), gpu([0.0] * 50)
        tuned[lambda meta: (triton.cdiv(50, meta["BLOCK"]),)](x, 50)
        self.assertEqual(x.tolist(), [1] * 50)

    def test_a_host_tensor_is_refused(self):
        with self.assertRaisesRegex(ValueError, "cannot be accessed from Triton"):
            scale[(1,)](torch.ones(4), gpu([0.0] * 4), 2.0, 4)


if __name__ == "__main__":
    outcome = unittest.main(exit=False).result
    failed = [test.id() for test, _ in outcome.failures + outcome.errors]
    summary = {
        "device": torch.cuda.get_device_name(),
        "torch": torch.__version__,
        "triton": triton.__version__,
    }
    summary |= {"ran": outcome.testsRun - len(outcome.skipped), "failed": failed}
    print(json.dumps(summary))
    sys.exit(bool(failed))
