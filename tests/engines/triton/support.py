"""What the tests share. Inputs and references are made on the host."""

import unittest

import torch
import triton

VERSION = tuple(int(part) for part in triton.__version__.split(".")[:2])


def since(*version):
    return unittest.skipIf(version > VERSION, f"needs Triton {version}")


def random(*shape, dtype=torch.float32):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def zeros(*shape, dtype=torch.float32):
    return torch.zeros(*shape, dtype=dtype, device="cuda")


def assert_equal(got, expected):
    assert_close(got, expected, rtol=0, atol=0)


def assert_close(got, expected, **tolerances):
    got = got.cpu()
    torch.testing.assert_close(got, torch.as_tensor(expected).to(got.dtype), equal_nan=True, **tolerances)
