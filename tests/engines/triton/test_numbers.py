"""Arithmetic and conversions, in every element type."""

import unittest

import torch
import triton
import triton.language as tl
from support import VERSION, assert_close, assert_equal, random, since, zeros

if VERSION >= (3, 0):
    from triton.language.extra.cuda import libdevice
else:
    libdevice = tl.math


@triton.jit
def convert(source, target, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + at, tl.load(source + at, at < count).to(target.dtype.element_ty), at < count)


def converted(values, dtype):
    target = zeros(len(values), dtype=torch.uint8 if dtype.itemsize == 1 else dtype).view(dtype)
    convert[(triton.cdiv(len(values), 1024),)](values.cuda(), target, len(values), 1024)
    return target.cpu()


def every_value(dtype):
    bits = torch.arange(256**dtype.itemsize).to(torch.uint8 if dtype.itemsize == 1 else torch.int16)
    return bits.view(dtype)


def hard_to_round(dtype):
    """Every finite value, the middles between neighbours, and the floats on both sides of those."""
    values = every_value(dtype).double()
    values = values[values.isfinite()].sort().values
    middles = ((values[1:] + values[:-1]) / 2).float()
    return torch.cat([values.float(), middles, *(middles.nextafter(middles * side) for side in (0, 2))])


@triton.jit
def multiply_add(a, b, out):
    at = tl.arange(0, 256)
    x = tl.load(a + at)
    tl.store(out + at, x * tl.load(b + at))
    tl.store(out + 256 + at, tl.where(x > 0, x + x, -x))


@triton.jit
def toward_zero(source, target):
    at = tl.arange(0, 256)
    tl.store(target + at, tl.load(source + at).to(tl.bfloat16, fp_downcast_rounding="rtz"))


@triton.jit
def bits_of(source, target):
    at = tl.arange(0, 256)
    tl.store(target + at, tl.load(source + at).to(tl.int16, bitcast=True))


@triton.jit
def integers(a, b, out):
    at = tl.arange(0, 8)
    x, y = tl.load(a + at), tl.load(b + at)
    tl.store(out + at, x // y)
    tl.store(out + 8 + at, x % y)
    tl.store(out + 16 + at, x * 1073741824)
    tl.store(out + 24 + at, x.to(tl.uint32) >> 28)
    tl.store(out + 32 + at, x >> 1)
    tl.store(out + 40 + at, x.to(tl.uint32) < y.to(tl.uint32))


@triton.jit
def product(a, b, out, OUT: tl.constexpr):
    rows, inner = tl.arange(0, 32), tl.arange(0, 64)
    base = tl.program_id(0) * 2048
    x = tl.load(a + base + rows[:, None] * 64 + inner[None, :])
    y = tl.load(b + rows[:, None] * 64 + inner[None, :])
    tl.store(out + base // 2 + rows[:, None] * 32 + rows[None, :], tl.dot(x, tl.trans(y), out_dtype=OUT))


@triton.jit
def scaled_product(a, b, b_scales, out):
    rows, inner, packed = tl.arange(0, 32), tl.arange(0, 64), tl.arange(0, 32)
    x = tl.load(a + rows[:, None] * 64 + inner[None, :])
    y = tl.load(b + rows[None, :] * 32 + packed[:, None])
    scales = tl.load(b_scales + rows[:, None] * 2 + tl.arange(0, 2)[None, :])
    tl.store(out + rows[:, None] * 32 + rows[None, :], tl.dot_scaled(x, None, "bf16", y, scales, "e2m1"))


@triton.jit
def mathematics(source, out):
    at = tl.arange(0, 64)
    x = tl.load(source + at)
    tl.store(out + at, libdevice.tanh(x))
    tl.store(out + 64 + at, libdevice.erf(x))
    tl.store(out + 128 + at, libdevice.pow(tl.abs(x), x))
    tl.store(out + 192 + at, libdevice.log1p(tl.exp(x)))
    tl.store(out + 256 + at, libdevice.round(at.to(tl.float32) - 31.5))
    tl.store(out + 320 + at, libdevice.popc(at))
    tl.store(out + 384 + at, libdevice.float2int_rd(x))
    tl.store(out + 448 + at, tl.sigmoid(x))


@triton.jit
def uniform(out, bits, seed):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out + at, tl.rand(seed, at))
    tl.store(bits + at, tl.randint(seed, at))


class Conversions(unittest.TestCase):
    def check_exactly(self, dtype):
        assert_equal(converted(every_value(dtype), torch.float32), every_value(dtype).float())
        values = hard_to_round(dtype)
        assert_equal(converted(values, dtype).float(), values.to(dtype).float())

    def test_bfloat16(self):
        self.check_exactly(torch.bfloat16)
        special = torch.tensor([float("nan"), float("inf"), -3.4e38])
        assert_equal(converted(special, torch.bfloat16), special)

    def test_float16(self):
        self.check_exactly(torch.float16)

    @since(2, 3)
    def test_fp8(self):
        for dtype in (torch.float8_e4m3fn, torch.float8_e5m2):
            self.check_exactly(dtype)
            most, nan = torch.finfo(dtype).max, float("nan")
            assert_equal(converted(torch.tensor([1e9, -1e9, nan]), dtype).float(), [most, -most, nan])

    @since(3, 0)
    def test_rounding_toward_zero(self):
        values, target = random(256), zeros(256, dtype=torch.bfloat16)
        toward_zero[(1,)](values.cuda(), target)
        assert_equal(target, (values.view(torch.int32) & -65536).view(torch.float32))

    def test_bitcast(self):
        values, target = random(256, dtype=torch.bfloat16), zeros(256, dtype=torch.int16)
        bits_of[(1,)](values.cuda(), target)
        assert_equal(target, values.view(torch.int16))

    def test_floats_saturate_as_integers(self):
        values = torch.tensor([-1.9, 1.9, 1e20, -1e20, float("nan")])
        assert_equal(converted(values, torch.int32), [-1, 1, 2**31 - 1, -(2**31), 0])


class Arithmetic(unittest.TestCase):
    def test_narrow_floats(self):
        for dtype in (torch.bfloat16, torch.float16):
            (a, b), out = random(2, 256, dtype=dtype), zeros(2, 256, dtype=dtype)
            multiply_add[(1,)](a.cuda(), b.cuda(), out)
            assert_equal(out, torch.stack([a * b, torch.where(a > 0, a + a, -a)]))

    def test_integers_are_those_of_c(self):
        a = torch.tensor([7, -7, 7, -7, 0, 5, -1, 3], dtype=torch.int32)
        b = torch.tensor([2, 2, -2, -2, 3, 5, 4, -9], dtype=torch.int32)
        out = zeros(6, 8, dtype=torch.int64)
        integers[(1,)](a.cuda(), b.cuda(), out)
        wide_a, wide_b = a.long() % 2**32, b.long() % 2**32
        expected = [
            a.div(b, rounding_mode="trunc"),
            a.fmod(b),
            a << 30,
            wide_a >> 28,
            a >> 1,
            wide_a < wide_b,
        ]
        assert_equal(out, torch.stack([row.long() for row in expected]))

    def test_dot(self):
        fp8 = [torch.float8_e4m3fn, torch.float8_e5m2] if VERSION >= (3, 0) else []
        for dtype in (torch.float32, torch.float16, torch.bfloat16, *fp8):
            a, b, out = random(3, 32, 64, dtype=dtype), random(32, 64, dtype=dtype), zeros(3, 32, 32)
            product[(3,)](a.cuda(), b.cuda(), out, tl.float32)
            assert_close(out, a.double() @ b.double().T, atol=1e-4, rtol=1e-4)

    def test_dot_of_integers(self):
        a, b = ((random(*shape) * 50).clamp(-128, 127).to(torch.int8) for shape in [(3, 32, 64), (32, 64)])
        out = zeros(3, 32, 32, dtype=torch.int32)
        product[(3,)](a.cuda(), b.cuda(), out, tl.int32)
        assert_equal(out, a.long() @ b.long().T)

    @since(3, 4)
    def test_dot_of_mxfp4(self):
        a, out = random(32, 64, dtype=torch.bfloat16), zeros(32, 32)
        codes, exponents = (random(32, 64) * 99).long() % 16, (random(32, 2) * 2).long()
        packed = (codes[:, ::2] + 16 * codes[:, 1::2]).byte()
        scaled_product[(1,)](a.cuda(), packed.cuda(), (exponents + 127).byte().cuda(), out)
        b = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])[codes % 8] * (1 - codes // 8 * 2)
        assert_close(out, a.float() @ (b * 2.0 ** exponents.repeat_interleave(32, 1)).T, atol=1e-3, rtol=1e-4)

    def test_libdevice(self):
        x, out = random(64), zeros(8, 64)
        mathematics[(1,)](x.cuda(), out)
        halves = torch.arange(64) - 31.5
        ones = torch.tensor([bin(number).count("1") for number in range(64)])
        expected = [x.tanh(), x.erf(), x.abs() ** x, x.exp().log1p(), halves + halves.sign() / 2, ones]
        assert_close(out, torch.stack([*expected, x.floor(), x.sigmoid()]))

    def test_random_numbers_are_philox(self):
        out, bits = zeros(8192), zeros(8192, dtype=torch.int32)
        uniform[(8,)](out, bits, 0)
        # The published answer of Philox 4x32-10 for a counter and a key of zero.
        self.assertEqual(bits[0].item(), 0x6627E8D5)
        assert_close(out.cpu().sort().values, torch.linspace(0, 1, 8192), atol=0.03, rtol=0)
