"""Control flow, reductions and memory, where the programs of one launch go different ways."""

import unittest
from itertools import pairwise

import torch
import triton
import triton.language as tl
from support import assert_close, assert_equal, random, since, zeros


@triton.jit
def place(out):
    x, y, z = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    at = (z * tl.num_programs(1) + y) * tl.num_programs(0) + x
    tl.store(out + at * 4096 + tl.arange(0, 4096), x + 100 * y + 10000 * z)


@triton.jit
def collatz_step(number):
    if number % 2 == 0:
        return number // 2
    return 3 * number + 1


@triton.jit
def collatz(out):
    number = tl.program_id(0)
    if number % 5 == 0:
        return
    steps = 0
    while number != 1:
        number = collatz_step(number)
        steps += 1
    tl.store(out + tl.program_id(0), steps)


@triton.jit
def ragged_sums(values, starts, out):
    start, end = tl.load(starts + tl.program_id(0)), tl.load(starts + tl.program_id(0) + 1)
    total = tl.zeros([4], tl.float32)
    for first in range(start, end, 4):
        at = first.to(tl.int64) + tl.arange(0, 4)
        part = tl.load(values + at, at < end, other=0.0)
        if start % 2 == 0:
            total += part
        else:
            total -= part
    tl.store(out + tl.program_id(0), tl.sum(total, 0))


@triton.jit
def backwards(out):
    digits = 0
    for digit in range(tl.program_id(0), 0, -2):
        digits = digits * 10 + digit
    tl.store(out + tl.program_id(0), digits)


@triton.jit
def rows(values, out, count):
    at = tl.arange(0, 64)
    x = tl.load(values + tl.program_id(0) * count + at, at < count, other=float("-inf")).to(tl.float32)
    out += tl.program_id(0) * 66
    tl.store(out + at, tl.softmax(x))
    tl.store(out + 64, tl.argmax(x, 0))
    tl.store(out + 65, tl.sum(tl.full([64], 1, tl.int32), 0))


@triton.jit
def decay(keep_a, value_a, keep_b, value_b):
    return keep_a * keep_b, value_a * keep_b + value_b


@triton.jit
def scans(values, out):
    at = tl.program_id(0) * 32 + tl.arange(0, 32)
    x = tl.load(values + at)
    tl.store(out + at, tl.cumsum(x, 0))
    tl.store(out + 96 + at, tl.cumsum(x, 0, reverse=True))
    tl.store(out + 192 + at, tl.associative_scan((tl.full([32], 0.5, tl.float32), x), 0, decay)[1])
    tl.store(out + 288 + at, tl.sort(x))


@triton.jit
def shapes(values, out, counts):
    at = tl.program_id(0) * 32 + tl.arange(0, 32)
    x = tl.load(values + at)
    even, odd = tl.split(tl.reshape(x, (16, 2)))
    tl.store(out + at, tl.reshape(tl.join(odd, even), (32,)))
    tl.store(out + 96 + at, tl.reshape(tl.permute(tl.reshape(x, (2, 4, 4)), (2, 0, 1)), (32,)))
    tl.store(counts + tl.program_id(0) * 32 + tl.arange(0, 32), tl.histogram(at * at % 32, 32))


@triton.jit
def gathered(values, out):
    at = tl.arange(0, 32)
    row = tl.program_id(0) * 32
    tl.store(out + row + at, tl.gather(tl.load(values + row + at), at * 3 % 32, 0))


@triton.jit
def tickets(counters, out, largest, values):
    program = tl.program_id(0)
    tl.store(out + program, tl.atomic_add(counters + program % 3, 1))
    tl.atomic_add(counters + 3, 2)
    tl.atomic_max(largest, tl.load(values + program))


@triton.jit
def accumulate(out):
    at = tl.arange(0, 8)
    tl.atomic_add(out + at // 2, tl.full([8], 0.5, tl.float32).to(out.dtype.element_ty), at < 7)


@triton.jit
def locked(lock, total):
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(total, tl.load(total) + tl.program_id(0))
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


@triton.jit
def through_table(table, out):
    source = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    tl.store(out + tl.program_id(0) * 4 + tl.arange(0, 4), tl.load(source + tl.arange(0, 4)))


@triton.jit
def padded_by_block_pointer(source, out, height, width):
    block = tl.make_block_ptr(source, (height, width), (width, 1), (0, 0), (4, 8), (1, 0))
    x = tl.load(tl.advance(block, (4 * tl.program_id(0), 0)), boundary_check=(0, 1), padding_option="zero")
    tl.store(out + tl.program_id(0) * 32 + tl.arange(0, 4)[:, None] * 8 + tl.arange(0, 8)[None, :], x)


@triton.jit
def padded_by_descriptor(source, out):
    x = source.load([4 * tl.program_id(0), 0])
    tl.store(out + tl.program_id(0) * 32 + tl.arange(0, 4)[:, None] * 8 + tl.arange(0, 8)[None, :], x)


@triton.jit
def with_hints(out):
    tl.extra.cuda.gdc_wait()
    tl.assume(tl.program_id(0) >= 0)
    tl.store(out + tl.program_id(0), tl.program_id(0))
    tl.extra.cuda.gdc_launch_dependents()


class ControlFlow(unittest.TestCase):
    def test_every_program_of_a_large_grid_knows_its_place(self):
        out = zeros(5, 7, 9, 4096, dtype=torch.int32)
        place[(9, 7, 5)](out)
        x, y, z = torch.arange(9), torch.arange(7)[:, None], torch.arange(5)[:, None, None]
        assert_equal(out, (x + 100 * y + 10000 * z)[..., None].expand(out.shape))

    @since(2, 2)  # Triton 2.1 cannot compile this.
    def test_while_and_early_returns(self):
        def steps(number):
            return 0 if number == 1 else 1 + steps(3 * number + 1 if number % 2 else number // 2)

        out = zeros(40, dtype=torch.int32)
        collatz[(40,)](out)
        assert_equal(out, [steps(number) if number % 5 else 0 for number in range(40)])

    def test_loops_of_different_lengths(self):
        values, starts, out = random(60), [0, 0, 3, 20, 21, 30, 30, 60], zeros(7)
        ragged_sums[(7,)](values.cuda(), torch.tensor(starts).cuda(), out)
        assert_close(out, [values[a:b].sum() * (-1) ** a for a, b in pairwise(starts)])

    def test_a_negative_step(self):
        out = zeros(7, dtype=torch.int32)
        backwards[(7,)](out)
        assert_equal(out, [0, 1, 2, 31, 42, 531, 642])

    @since(3, 5)
    def test_hints_change_nothing(self):
        out = zeros(3)
        with_hints[(3,)](out, launch_pdl=True)
        assert_equal(out, [0, 1, 2])


class Reductions(unittest.TestCase):
    def test_softmax_and_argmax(self):
        values, out = random(5, 50, dtype=torch.bfloat16), zeros(5, 66)
        values[2, 7] = values[2, 30] = 9
        rows[(5,)](values.cuda(), out, 50)
        out = out.cpu()
        assert_close(out[:, :50], values.float().softmax(1))
        assert_equal(out[:, 64], values.float().argmax(1))
        assert_equal(out[:, 65], [64] * 5)

    @since(3, 0)
    def test_scans_and_sort(self):
        x, out = random(3, 32), zeros(4, 3, 32)
        scans[(3,)](x.cuda(), out)
        decayed = x @ (0.5 ** (torch.arange(32) - torch.arange(32)[:, None])).triu()
        assert_close(out, torch.stack([x.cumsum(1), x.flip(1).cumsum(1).flip(1), decayed, x.sort().values]))

    @since(3, 0)
    def test_shapes_and_histogram(self):
        x, out, counts = random(3, 32), zeros(2, 3, 32), zeros(3, 32, dtype=torch.int32)
        shapes[(3,)](x.cuda(), out, counts)
        expected = [x.view(3, 16, 2).flip(2), x.view(3, 2, 4, 4).permute(0, 3, 1, 2)]
        assert_equal(out, torch.stack([part.reshape(3, 32) for part in expected]))
        assert_equal(counts, (torch.arange(32) ** 2 % 32).bincount(minlength=32).expand(3, 32))

    @since(3, 3)
    def test_gather(self):
        x, out = random(3, 32), zeros(3, 32)
        gathered[(3,)](x.cuda(), out)
        assert_equal(out, x[:, torch.arange(32) * 3 % 32])


class Memory(unittest.TestCase):
    def test_each_atomic_operation_has_its_turn(self):
        counters, out, largest = zeros(4, dtype=torch.int32), zeros(30, dtype=torch.int32), zeros(1)
        values = random(30)
        tickets[(30,)](counters, out, largest, values.cuda())
        assert_equal(counters, [10, 10, 10, 60])
        assert_equal(out.cpu().view(10, 3).sort(0).values, torch.arange(10)[:, None].expand(10, 3))
        assert_equal(largest, [values.max()])

    def test_atomic_add_of_float16(self):
        out = zeros(4, dtype=torch.float16)
        accumulate[(5,)](out)
        assert_equal(out, [5, 5, 5, 2.5])

    @since(3, 4)
    def test_atomic_add_of_bfloat16_rounds_each_sum(self):
        out = zeros(4, dtype=torch.bfloat16)
        accumulate[(200,)](out)
        assert_equal(out, [128, 128, 128, 100])

    def test_a_lock(self):
        lock, total = zeros(1, dtype=torch.int32), zeros(1, dtype=torch.int32)
        locked[(20,)](lock, total)
        assert_equal(total, [190])

    def test_pointers_from_a_table(self):
        sources = [random(4).cuda(), random(2**23).cuda(), random(5).pin_memory()]
        out = zeros(3, 4)
        through_table[(3,)](torch.tensor([source.data_ptr() for source in sources]).cuda(), out)
        assert_equal(out, torch.stack([source[:4].cpu() for source in sources]))

    def test_block_pointers(self):
        source, out = random(6, 5), zeros(8, 8) + 1
        padded_by_block_pointer[(2,)](source.cuda(), out, 6, 5)
        assert_equal(out, torch.nn.functional.pad(source, (0, 3, 0, 2)))

    @since(3, 4)
    def test_tensor_descriptors(self):
        from triton.tools.tensor_descriptor import TensorDescriptor

        source, out = random(6, 4), zeros(8, 8) + 1
        padded_by_descriptor[(2,)](TensorDescriptor.from_tensor(source.cuda(), [4, 8]), out)
        assert_equal(out, torch.nn.functional.pad(source, (0, 4, 0, 2)))
