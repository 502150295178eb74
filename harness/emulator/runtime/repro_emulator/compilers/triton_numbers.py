"""Triton's element types as numpy arrays.

MLIR's integers have no sign: they are held as signed ones, and each operation says how it reads them.
Floats narrower than 32 bits are held as their bits, and are computed in float32.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

Array = Any  # numpy's own annotations differ between the releases that engines lock.

# Exponent bits, and the bits of the largest finite value. Triton before 3.2 calls NVIDIA's e4m3 "FNUZ".
_FP8 = {"f8E4M3FN": (4, 0x7E), "f8E4M3FNUZ": (4, 0x7E), "f8E5M2": (5, 0x7B)}
_STORAGE = {
    "i1": "bool",
    "i8": "int8",
    "i16": "int16",
    "i32": "int32",
    "i64": "int64",
    "index": "int64",
    "f16": "int16",
    "bf16": "int16",
    "f32": "float32",
    "f64": "float64",
    **dict.fromkeys(_FP8, "int8"),
}
_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
NARROW_FLOATS = frozenset({"f16", "bf16", *_FP8})


@functools.cache
def storage(element: str) -> Any:
    """The numpy type that holds values of `element`."""
    return np.dtype("int64" if element.startswith("!tt.ptr<") else _STORAGE[element])


def is_float(element: str) -> bool:
    return element in NARROW_FLOATS or element in ("f32", "f64")


def unsigned(values: Array) -> Array:
    return values.view(_UNSIGNED[values.itemsize])


def signed(values: Array) -> Array:
    """A true i1 is -1."""
    return -values.view(np.int8) if values.dtype.kind == "b" else values


def wrap(values: Array, element: str) -> Array:
    """The low bits of integers, as `element`."""
    return (values & 1).astype(bool) if element == "i1" else values.astype(storage(element), copy=False)


def constant(value: float, element: str) -> Array:
    """An array of one `value`."""
    if is_float(element):
        with np.errstate(over="ignore"):
            return encode(np.array([value], np.float64), element)
    return wrap(np.array([value % 2**64], np.uint64), element)


def decode(values: Array, element: str) -> Array:
    """Values in a type that numpy computes with. This is exact."""
    if element not in NARROW_FLOATS:
        return values
    if element == "bf16":
        return np.left_shift(values, 16, dtype=np.int32).view(np.float32)
    return _decoded(element).take(unsigned(values))


def encode(values: Array, element: str) -> Array:
    """Round to the nearest `element`, ties to even. fp8 saturates, as NVIDIA's conversion does."""
    if element not in NARROW_FLOATS:
        return values.astype(storage(element), copy=False)
    if element == "f16":
        return values.astype(np.float16).view(np.int16)
    values = values.astype(np.float32, copy=False)
    bits = values.view(np.int32)
    if element == "bf16":
        rounded = ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).astype(np.int16)
        rounded[np.isnan(values)] = 0x7FFF
        return rounded
    # The upper half decides, if its last bit also says whether anything was in the lower half.
    return _encoded(element).take((unsigned(bits) >> 16) | ((bits & 0xFFFF) != 0))


def encode_toward_zero(values: Array, element: str) -> Array:
    nearest = encode(values, element)
    too_far = np.abs(decode(nearest, element)) > np.abs(values)
    return (unsigned(nearest) - too_far).view(nearest.dtype)


def truncate(values: Array, kind: Any) -> Array:
    """Floats as integers of the numpy type `kind`. A GPU saturates, and gives 0 for NaN."""
    limits = np.iinfo(kind)
    result = values.astype(kind)
    result[values >= float(limits.max)] = limits.max
    result[values <= float(limits.min)] = limits.min
    result[np.isnan(values)] = 0
    return result


@functools.cache
def _decoded(element: str) -> Array:
    """The value of every pattern of bits."""
    if element == "f16":
        return np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)
    exponent_bits, largest = _FP8[element]
    exponent, fraction = np.divmod(np.arange(128), 2 ** (7 - exponent_bits))
    bias = 2 ** (exponent_bits - 1) - 1
    values = (fraction / 2 ** (7 - exponent_bits) + (exponent > 0)) * 2.0 ** (np.maximum(exponent, 1) - bias)
    values[largest + 1 :] = np.nan
    if element == "f8E5M2":
        values[largest + 1] = np.inf
    return np.concatenate([values, -values]).astype(np.float32)


@functools.cache
def _encoded(element: str) -> Array:
    """The nearest fp8 to every upper half of a float32."""
    finite = _decoded(element)[: _FP8[element][1] + 1]
    middles = (finite[:-1] + finite[1:]) / 2
    values = (np.arange(2**15, dtype=np.int32) << 16).view(np.float32)
    below, above = np.searchsorted(middles, values, "left"), np.searchsorted(middles, values, "right")
    codes = np.where(np.isnan(values), 0x7F, np.where(below % 2, above, below))
    return np.concatenate([codes, codes | 0x80]).astype(np.int8)
