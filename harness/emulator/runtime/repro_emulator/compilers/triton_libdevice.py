"""The functions of libdevice, NVIDIA's mathematical library, by their symbols."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .triton_numbers import Array, truncate, unsigned

Function = Callable[..., Array]


def special(name: str) -> Function:
    """A function that numpy does not have, from torch.special."""

    def apply(values: Array) -> Array:
        return getattr(torch.special, name)(torch.from_numpy(values.copy())).numpy()

    return apply


def fma(a: Array, b: Array, c: Array) -> Array:
    return a.astype(np.float64) * b + c


def high_product(a: Array, b: Array) -> Array:
    """The upper half of the product of two unsigned integers."""
    a, b = unsigned(a), unsigned(b)
    if a.itemsize < 8:
        return (a.astype(np.uint64) * b) >> np.uint64(8 * a.itemsize)
    half, low = np.uint64(32), np.uint64(2**32 - 1)
    middle = (a >> half) * (b & low) + (((a & low) * (b & low)) >> half)
    other = (a & low) * (b >> half) + (middle & low)
    return (a >> half) * (b >> half) + (middle >> half) + (other >> half)


def _signed_high_product(a: Array, b: Array) -> Array:
    return high_product(a, b).astype(a.dtype) - b * (a < 0) - a * (b < 0)


def _round(values: Array) -> Array:
    """Halves go away from zero."""
    whole = np.trunc(values)
    return np.where(np.abs(values - whole) >= 0.5, whole + np.sign(values), whole)


def _bits(values: Array) -> Array:
    """A new last axis that holds each value's bits, the lowest first."""
    return (values[..., None] >> np.arange(8 * values.itemsize, dtype=values.dtype)) & 1


def _reverse_bits(values: Array) -> Array:
    return (_bits(values)[..., ::-1] << np.arange(8 * values.itemsize, dtype=values.dtype)).sum(-1)


def _norm(*sides: Array) -> Array:
    return np.sqrt(sum(side.astype(np.float64) ** 2 for side in sides))


_SAME_IN_NUMPY = """cbrt ceil copysign cos cosh exp exp2 expm1 fabs floor fmax fmin fmod hypot isinf
isnan ldexp log log10 log1p log2 nextafter rint signbit sin sinh sqrt tan tanh trunc abs"""

_FUNCTIONS: dict[str, Function] = {
    **{name: getattr(np, name) for name in _SAME_IN_NUMPY.split()},
    **{
        f"a{name}": getattr(np, f"arc{name}")
        for name in ("cos", "cosh", "sin", "sinh", "tan", "tan2", "tanh")
    },
    **{name: special(name) for name in ("erf", "erfc", "erfcx", "erfinv")},
    **{name: special(f"bessel_{name}") for name in ("j0", "j1", "y0", "y1")},
    **dict.fromkeys(("pow", "powi"), np.power),
    **dict.fromkeys(("finite", "isfinite"), np.isfinite),
    **dict.fromkeys(("fdiv_rn", "ddiv_rn", "fdivide"), np.divide),
    **dict.fromkeys(("fadd_rn", "dadd_rn"), np.add),
    **dict.fromkeys(("fsub_rn", "dsub_rn"), np.subtract),
    **dict.fromkeys(("fmul_rn", "dmul_rn"), np.multiply),
    **dict.fromkeys(("frcp_rn", "drcp_rn"), np.reciprocal),
    **dict.fromkeys(("fsqrt_rn", "dsqrt_rn"), np.sqrt),
    **dict.fromkeys(("rsqrt", "frsqrt_rn"), lambda x: 1 / np.sqrt(x)),
    **dict.fromkeys(("fma", "fma_rn", "fmaf_rn"), fma),
    **dict.fromkeys(("umulhi", "umul64hi"), high_product),
    **dict.fromkeys(("mulhi", "mul64hi"), _signed_high_product),
    **dict.fromkeys(("norm3d", "norm4d"), _norm),
    **dict.fromkeys(("rhypot", "rnorm3d", "rnorm4d"), lambda *sides: 1 / _norm(*sides)),
    **dict.fromkeys(("min", "llmin"), np.minimum),
    **dict.fromkeys(("max", "llmax"), np.maximum),
    **dict.fromkeys(("umin", "ullmin"), lambda a, b: np.minimum(unsigned(a), unsigned(b))),
    **dict.fromkeys(("umax", "ullmax"), lambda a, b: np.maximum(unsigned(a), unsigned(b))),
    "brev": _reverse_bits,
    "clz": lambda x: (_bits(x)[..., ::-1].cumsum(-1) == 0).sum(-1),
    "cospi": lambda x: np.cos(np.pi * x.astype(np.float64)),
    "cyl_bessel_i0": special("i0"),
    "cyl_bessel_i1": special("i1"),
    "erfcinv": lambda x: -special("ndtri")(x / 2) / math.sqrt(2),
    "exp10": lambda x: np.power(10.0, x),
    "fdim": lambda a, b: np.maximum(a - b, 0),
    "ffs": lambda x: np.where(x == 0, 0, _bits(x).argmax(-1) + 1),
    "lgamma": special("gammaln"),
    "llabs": np.abs,
    "llrint": lambda x: truncate(np.rint(x), np.int64),
    "llround": lambda x: truncate(_round(x), np.int64),
    "logb": lambda x: np.floor(np.log2(np.abs(x.astype(np.float64)))),
    "nearbyint": np.rint,
    "normcdf": special("ndtr"),
    "normcdfinv": special("ndtri"),
    "popc": lambda x: _bits(x).sum(-1),
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "remainder": lambda a, b: a - b * np.rint(a.astype(np.float64) / b),
    "round": _round,
    "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
    "scalbn": np.ldexp,
    "sinpi": lambda x: np.sin(np.pi * x.astype(np.float64)),
}

_TYPES: dict[str, Any] = {
    "float": np.float32,
    "double": np.float64,
    "int": np.int32,
    "uint": np.uint32,
    "ll": np.int64,
    "longlong": np.int64,
    "ull": np.uint64,
}
_ROUNDINGS: dict[str, Function] = {"rn": np.rint, "rz": np.trunc, "ru": np.ceil, "rd": np.floor}


def find(symbol: str) -> Function | None:
    """The function for a symbol such as __nv_tanhf. The caller converts its result to the declared type."""
    name = symbol.removeprefix("__nv_").removeprefix("fast_")
    # A suffix names the type of the arguments.
    for plain in (name, name.removesuffix("f"), name.removesuffix("d"), name.removesuffix("ll")):
        if plain in _FUNCTIONS:
            return _FUNCTIONS[plain]
    return _conversion(name)


def _conversion(name: str) -> Function | None:
    """Functions such as float2int_rn and int_as_float."""
    parts = re.fullmatch(r"([a-z]+)(2|_as_)([a-z]+)(?:_(r[nzud]))?", name)
    if parts is None or not {parts[1], parts[3]} <= _TYPES.keys():
        return None
    source, target, rounding = _TYPES[parts[1]], _TYPES[parts[3]], parts[4]
    if parts[2] == "_as_":
        return lambda x: x.view(target)
    if np.issubdtype(target, np.integer):
        return lambda x: truncate(_ROUNDINGS[rounding](x), target)
    return (lambda x: x.view(source).astype(target)) if rounding == "rn" else None
