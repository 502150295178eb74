"""Launching: arguments, decorators, graphs, torch.compile, and whose fault an error is."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
import triton
import triton.language as tl
from support import VERSION, assert_equal, random, since, zeros
from triton.compiler.errors import CompilationError, CompileTimeAssertionFailure


@triton.jit
def scale(source, target, factor, count, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK <= 64)
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + at, tl.load(source + at, at < count) * factor, at < count)


@triton.jit
def optional(target, bias, stride, flag, large):
    value = large + stride
    if bias is not None:
        value += tl.load(bias)
    if flag:
        tl.store(target, value)


@triton.jit
def pairs(pointers, numbers):
    tl.store(pointers[1], tl.load(pointers[0]) * numbers[0] + numbers[1])


@triton.jit
def increment(counter):
    tl.atomic_add(counter, 1)


@triton.jit
def read_at(source, offset):
    tl.store(source, tl.load(source + offset))


@triton.jit(debug=True)
def checked(source):
    tl.device_assert(tl.load(source) > 0, "not positive")


@triton.jit
def assembly(source):
    tl.store(
        source, tl.inline_asm_elementwise("brev.b32 $0, $1;", "=r,r", [tl.load(source)], tl.int32, True, 1)
    )


def in_another_process(statement):
    """Its error output and its lacks. A fault spoils the device, and a lack would spoil this cell."""
    with tempfile.TemporaryDirectory() as folder:
        journal = Path(folder, "journal")
        journal.touch()
        done = subprocess.run(
            [sys.executable, "-c", f"from test_launch import *; {statement}; torch.cuda.synchronize()"],
            cwd=Path(__file__).parent,
            env={**os.environ, "REPRO_EMULATOR_JOURNAL": str(journal)},
            capture_output=True,
            text=True,
            check=False,
        )
        entries = map(json.loads, journal.read_text().splitlines())
        return done.stderr, [entry["lacks"] for entry in entries if "lacks" in entry]


class Launches(unittest.TestCase):
    def test_a_kernel_is_a_jit_function(self):
        self.assertIs(type(scale), triton.runtime.JITFunction)
        self.assertNotIn("TRITON_INTERPRET", os.environ)

    def test_specialised_arguments(self):
        target = zeros(1, dtype=torch.int64)
        optional[(1,)](target, None, 1, True, 2**40)
        assert_equal(target, [2**40 + 1])
        optional[(1,)](target, target, 16, True, -(2**41))
        optional[(1,)](target, None, 1, False, 2**40)
        optional[(0,)](target, None, 1, True, 2**40)
        assert_equal(target, [17 - 2**40])

    @since(3, 3)
    def test_tuples(self):
        source, target = zeros(1) + 3, zeros(1)
        pairs[(1,)]((source, target), (2.5, 1))
        assert_equal(target, [8.5])

    @since(3, 0)
    def test_a_compiled_kernel_launches(self):
        source, target = random(40), zeros(40)
        compiled = scale.warmup(source.cuda(), target, 2.0, 40, 16, grid=(3,), num_warps=2)
        assert_equal(target, torch.zeros(40))
        compiled[(3, 1, 1)](source.cuda(), target, 4.0, 40, *([16] if VERSION >= (3, 3) else []))
        assert_equal(target, source * 4)
        self.assertEqual(compiled.metadata.num_warps, 2)
        self.assertGreater(compiled.n_regs, 0)

    @since(3, 0)
    def test_autotune_takes_the_first_configuration_that_compiles(self):
        seen = []
        configs = [
            triton.Config({"BLOCK": size}, pre_hook=lambda arguments: seen.append(arguments["BLOCK"]))
            for size in (128, 32, 16)
        ]
        counted = triton.heuristics({"count": lambda arguments: len(arguments["source"])})(scale)
        source, target = random(40), zeros(40)
        tuned = triton.autotune(configs, key=[])(counted)
        tuned[lambda meta: (triton.cdiv(40, meta["BLOCK"]),)](source.cuda(), target, 2.0)
        assert_equal(target, source * 2)
        self.assertEqual(seen, [32])

    def test_a_graph_replays_by_address(self):
        source, target, graph = zeros(40), zeros(40) + 1, torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            scale[(2,)](source, target, 2.0, 40, 16)
        assert_equal(target, torch.ones(40))
        source.copy_(random(40))
        graph.replay()
        assert_equal(target, torch.cat([random(40)[:32] * 2, torch.ones(8)]))

    def test_threads(self):
        counter = zeros(1, dtype=torch.int32)
        increment[(1,)](counter)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: increment[(50,)](counter), range(100)))
        assert_equal(counter, [5001])

    @since(3, 0)
    def test_under_torch_compile(self):
        def function(x):
            y = torch.empty_like(x)
            scale[(3,)](x + 1, y, 2.0, 40, 16)
            return y - 1

        with self.assertNoLogs("torch._dynamo", "WARNING"):
            assert_equal(torch.compile(function, fullgraph=True)(random(40).cuda()), (random(40) + 1) * 2 - 1)


class Errors(unittest.TestCase):
    def test_only_pinned_host_memory_is_allowed(self):
        target = zeros(40)
        with self.assertRaisesRegex(ValueError, "cannot be accessed from Triton"):
            scale[(3,)](random(40), target, 2.0, 40, 16)
        scale[(3,)](random(40).pin_memory(), target, 2.0, 40, 16)
        assert_equal(target, random(40) * 2)

    def test_wrong_launches(self):
        with self.assertRaises(TypeError):
            scale[(1,)](zeros(1), zeros(1))
        with self.assertRaises(TypeError):
            increment[(1.0,)](zeros(1, dtype=torch.int32))
        with self.assertRaisesRegex(RuntimeError, "invalid argument"):
            increment[(1, 65536)](zeros(1, dtype=torch.int32))

    @since(3, 0)
    def test_compile_errors(self):
        with self.assertRaises(CompileTimeAssertionFailure):
            scale[(1,)](zeros(1), zeros(1), 2.0, 1, 128)
        with self.assertRaises(CompilationError):
            scale[(1,)](zeros(1), zeros(1), 2.0, 1, 24)

    def test_a_wild_address_is_the_kernels_fault(self):
        errors, lacks = in_another_process("read_at[(1,)](zeros(1), 2**44)")
        self.assertIn("an illegal memory access was encountered", errors)
        self.assertEqual(lacks, [])

    def test_a_read_just_before_an_allocation_is_survived(self):
        source = zeros(2**23 + 1)
        source[0] = 1
        read_at[(1,)](source, -3)
        assert_equal(source[:1], [0])

    def test_a_failed_assertion_is_the_kernels_fault(self):
        checked[(1,)](zeros(1) + 1)
        # Triton 3.2 overlooks the decorator's option.
        errors, lacks = in_another_process(f"checked[(1,)](zeros(1), {'debug=True' * (VERSION == (3, 2))})")
        self.assertIn("not positive", errors)
        self.assertIn("device-side assert triggered", errors)
        self.assertEqual(lacks, [])

    @since(3, 0)
    def test_inline_assembly_is_a_lack(self):
        _, (lack,) = in_another_process("assembly[(1,)](zeros(1, dtype=torch.int32))")
        self.assertIn("brev.b32", lack)
