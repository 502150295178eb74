"""The operations of Triton's intermediate representation that only compute, as numpy functions.

A value is an array with one more axis than its type: the first axis runs over the programs that run together.
Any axis may have length 1, which means that the value is the same all along it. So a broadcast costs nothing.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import triton_libdevice as libdevice
from .triton_ir import Operation, Type, Unsupported
from .triton_numbers import (
    NARROW_FLOATS,
    Array,
    constant,
    decode,
    encode,
    encode_toward_zero,
    is_float,
    signed,
    storage,
    truncate,
    unsigned,
    wrap,
)

Function = Callable[..., Any]
Builder = Callable[[Operation], Function]


def build(operation: Operation) -> Function:
    """The function from the operation's operands to its result, or to a sequence of several results."""
    name = operation.name
    if name in _ON_FLOATS:
        return on_floats(_ON_FLOATS[name], operation.result_types[0].element)
    if name in _ON_BITS:
        return _ON_BITS[name]
    if name in _ON_SIGNED:
        return _on_signed(_ON_SIGNED[name], operation.result_types[0].element)
    if name in _ON_UNSIGNED:
        return on_unsigned(_ON_UNSIGNED[name], operation.result_types[0].element)
    if name in _BUILDERS:
        return _BUILDERS[name](operation)
    raise Unsupported(f"operation {name}")


def expand(values: Array, shape: tuple[int, ...]) -> Array:
    """`values` with the full length in every axis but the first."""
    return values if values.shape[1:] == shape else np.broadcast_to(values, (len(values), *shape))


def on_floats(function: Function, element: str) -> Function:
    if element not in NARROW_FLOATS and isinstance(function, np.ufunc):
        return function
    return lambda *operands: encode(function(*(decode(operand, element) for operand in operands)), element)


def on_unsigned(function: Function, element: str) -> Function:
    return lambda *operands: wrap(function(*map(unsigned, operands)), element)


def _on_signed(function: Function, element: str) -> Function:
    if element != "i1":
        return function
    return lambda *operands: wrap(function(*map(signed, operands)), element)


def _divide(a: Array, b: Array) -> Array:
    """The quotient is rounded toward zero, as in C."""
    return (a - np.fmod(a, b)) // b


def _same(values: Array) -> Array:
    return values


def _nothing(*operands: Array) -> tuple[()]:
    return ()


_ON_FLOATS: dict[str, Function] = {
    "arith.addf": np.add,
    "arith.subf": np.subtract,
    "arith.mulf": np.multiply,
    "arith.divf": np.divide,
    "arith.remf": np.fmod,
    "arith.negf": np.negative,
    "arith.maxnumf": np.fmax,
    "arith.minnumf": np.fmin,
    "arith.maxf": np.fmax,
    "arith.minf": np.fmin,
    "arith.maximumf": np.maximum,
    "arith.minimumf": np.minimum,
    "math.absf": np.abs,
    "math.erf": libdevice.special("erf"),
    "math.fma": libdevice.fma,
    "math.rsqrt": lambda x: 1 / np.sqrt(x),
    "tt.precise_divf": np.divide,
    "tt.precise_sqrt": np.sqrt,
    "math.ceil": np.ceil,
    "math.cos": np.cos,
    "math.exp": np.exp,
    "math.exp2": np.exp2,
    "math.floor": np.floor,
    "math.log": np.log,
    "math.log2": np.log2,
    "math.sin": np.sin,
    "math.sqrt": np.sqrt,
}
_ON_BITS: dict[str, Function] = {
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
    **dict.fromkeys(("tt.broadcast", "tt.int_to_ptr", "tt.ptr_to_int"), _same),
    "tt.unsplat": lambda x: x.reshape(-1),
    # Programs run in step and kernels one after another, so nobody has to wait.
    **dict.fromkeys(("gpu.barrier", "ttg.barrier", "ttg.local_barrier", "llvm.intr.assume"), _nothing),
}
_ON_SIGNED: dict[str, Function] = {
    "arith.addi": np.add,
    "arith.subi": np.subtract,
    "arith.muli": np.multiply,
    "arith.divsi": _divide,
    "arith.remsi": np.fmod,
    "arith.ceildivsi": lambda a, b: -(-a // b),
    "arith.floordivsi": np.floor_divide,
    "arith.maxsi": np.maximum,
    "arith.minsi": np.minimum,
    "arith.shli": np.left_shift,
    "arith.shrsi": np.right_shift,
    "math.absi": np.abs,
}
_ON_UNSIGNED: dict[str, Function] = {
    "arith.divui": np.floor_divide,
    "arith.remui": np.remainder,
    "arith.maxui": np.maximum,
    "arith.minui": np.minimum,
    "arith.shrui": np.right_shift,
    "arith.extui": _same,
    "tt.mulhiui": libdevice.high_product,
}

# Operations that numpy can apply along an axis by itself.
FOLDS: dict[str, Any] = {
    name: function
    for name, function in {**_ON_FLOATS, **_ON_BITS, **_ON_SIGNED}.items()
    if isinstance(function, np.ufunc) and re.match(r"arith\.(add|mul|max|min|and|or|xor)", name)
}

_BUILDERS: dict[str, Builder] = {}


def _builds(*names: str) -> Callable[[Builder], Builder]:
    def register(builder: Builder) -> Builder:
        _BUILDERS.update(dict.fromkeys(names, builder))
        return builder

    return register


def _filled(value: Array, kind: Type) -> Function:
    shaped = value.reshape((1,) * (len(kind.shape) + 1))
    return lambda: shaped


@_builds("arith.constant")
def _constant(operation: Operation) -> Function:
    kind = operation.result_types[0]
    text = operation.attributes["value"].partition(" : ")[0].removeprefix("dense<").removesuffix(">")
    if text.startswith('"'):
        values = np.frombuffer(bytes.fromhex(text.strip('"')[2:]), storage(kind.element))
    else:
        values = np.concatenate([_literal(word, kind.element) for word in re.findall(r"[^][, ]+", text)])
    if len(values) == 1:
        return _filled(values, kind)
    shaped = values.reshape(1, *kind.shape)
    return lambda: shaped


def _literal(text: str, element: str) -> Array:
    if not is_float(element):
        return constant(text == "true" if text in ("true", "false") else int(text), element)
    if text.startswith("0x"):
        return np.array([int(text, 16)], f"u{storage(element).itemsize}").view(storage(element))
    return constant(float(text), element)


@_builds("ub.poison", "llvm.mlir.undef")
def _undefined(operation: Operation) -> Function:
    kind = operation.result_types[0]
    return _filled(constant(0, kind.element), kind)


@_builds("tt.make_range")
def _range(operation: Operation) -> Function:
    values = np.arange(operation.integer("start"), operation.integer("end"), dtype=np.int32)[None]
    return lambda: values


_ORDERS = (np.less, np.less_equal, np.greater, np.greater_equal)


@_builds("arith.cmpi")
def _compare_integers(operation: Operation) -> Function:
    predicate = operation.integer("predicate")
    compare: Function = (np.equal, np.not_equal, *_ORDERS, *_ORDERS)[predicate]
    if predicate >= 6:
        return lambda a, b: compare(unsigned(a), unsigned(b))
    if operation.operand_types[0].element == "i1":
        return lambda a, b: compare(signed(a), signed(b))
    return compare


@_builds("arith.cmpf")
def _compare_floats(operation: Operation) -> Function:
    # In MLIR's order. The first half is false where an operand is NaN, and the second half is true.
    predicates: tuple[Function, ...] = (
        lambda a, b: np.zeros_like(a, bool),
        np.equal,
        np.greater,
        np.greater_equal,
        np.less,
        np.less_equal,
        lambda a, b: (a < b) | (a > b),
        lambda a, b: ~(np.isnan(a) | np.isnan(b)),
        lambda a, b: ~((a < b) | (a > b)),
        lambda a, b: ~(a <= b),
        lambda a, b: ~(a < b),
        lambda a, b: ~(a >= b),
        lambda a, b: ~(a > b),
        np.not_equal,
        lambda a, b: np.isnan(a) | np.isnan(b),
        lambda a, b: np.ones_like(a, bool),
    )
    compare, element = predicates[operation.integer("predicate")], operation.operand_types[0].element
    return lambda a, b: compare(decode(a, element), decode(b, element))


@_builds("arith.select")
def _select(operation: Operation) -> Function:
    # A scalar may choose between two tensors.
    missing_axes = len(operation.result_types[0].shape) - len(operation.operand_types[0].shape)
    index = (..., *(None,) * missing_axes)
    return lambda condition, a, b: np.where(condition[index], a, b)


@_builds("tt.clampf")
def _clamp(operation: Operation) -> Function:
    low, high = (np.maximum, np.minimum) if operation.integer("propagateNan") else (np.fmax, np.fmin)
    return on_floats(lambda x, least, most: high(low(x, least), most), operation.result_types[0].element)


def _elements(operation: Operation) -> tuple[str, str]:
    return operation.operand_types[0].element, operation.result_types[0].element


@_builds("arith.extsi", "arith.trunci", "arith.index_cast")
def _resize_integer(operation: Operation) -> Function:
    _, target = _elements(operation)
    return lambda x: wrap(signed(x), target)


@_builds("arith.extf", "arith.truncf", "tt.fp_to_fp")
def _resize_float(operation: Operation) -> Function:
    source, target = _elements(operation)
    toward_zero = "rounding" in operation.attributes and operation.integer("rounding") == 0
    rounded = encode_toward_zero if toward_zero else encode
    return lambda x: rounded(decode(x, source), target)


@_builds("arith.sitofp", "arith.uitofp")
def _integer_to_float(operation: Operation) -> Function:
    _, target = _elements(operation)
    read = signed if operation.name == "arith.sitofp" else unsigned
    return lambda x: encode(read(x), target)


@_builds("arith.fptosi", "arith.fptoui")
def _float_to_integer(operation: Operation) -> Function:
    source, target = _elements(operation)
    kind = np.dtype(f"{'i' if operation.name == 'arith.fptosi' else 'u'}{storage(target).itemsize}")
    return lambda x: wrap(truncate(decode(x, source), kind), target)


@_builds("arith.bitcast", "tt.bitcast")
def _bitcast(operation: Operation) -> Function:
    kind = storage(operation.result_types[0].element)
    return lambda x: x.view(kind)


@_builds("tt.addptr")
def _add_to_pointer(operation: Operation) -> Function:
    size = storage(operation.result_types[0].pointee).itemsize
    return lambda pointer, offset: pointer + np.multiply(signed(offset), size, dtype=np.int64)


@_builds("tt.splat")
def _splat(operation: Operation) -> Function:
    shape = (-1, *(1,) * len(operation.result_types[0].shape))
    return lambda x: x.reshape(shape)


@_builds("tt.expand_dims")
def _expand_dims(operation: Operation) -> Function:
    index = (*(slice(None),) * (operation.integer("axis") + 1), None)
    return lambda x: x[index]


@_builds("tt.reshape", "tt.view")
def _reshape(operation: Operation) -> Function:
    before, after = operation.operand_types[0].shape, operation.result_types[0].shape
    return lambda x: expand(x, before).reshape(len(x), *after)


@_builds("tt.trans")
def _transpose(operation: Operation) -> Function:
    order = operation.integers("order") if "order" in operation.attributes else (1, 0)
    axes = (0, *(axis + 1 for axis in order))
    return lambda x: x.transpose(axes)


@_builds("tt.join")
def _join(operation: Operation) -> Function:
    return lambda a, b: np.stack(np.broadcast_arrays(a, b), -1)


@_builds("tt.split")
def _split(operation: Operation) -> Function:
    return lambda x: (x[..., 0], x[..., -1])


@_builds("tt.cat")
def _concatenate(operation: Operation) -> Function:
    def concatenate(*parts: Array) -> Array:
        count = max(map(len, parts))
        kinds = operation.operand_types
        return np.concatenate([np.broadcast_to(x, (count, *kind.shape)) for x, kind in zip(parts, kinds)], 1)

    return concatenate


@_builds("tt.gather")
def _gather(operation: Operation) -> Function:
    axis, shape = operation.integer("axis"), operation.operand_types[0].shape
    # An index out of range gives an undefined value on a GPU, and no error.
    return lambda x, index: np.take_along_axis(expand(x, shape), index.astype(int) % shape[axis], axis + 1)


@_builds("tt.histogram")
def _histogram(operation: Operation) -> Function:
    (bins,), shape = operation.result_types[0].shape, operation.operand_types[0].shape

    def count(values: Array, mask: Array = True) -> Array:
        values = values.astype(int)
        values = expand(np.where(mask & (values >= 0) & (values < bins), values, bins), shape)
        apart = values + np.arange(len(values))[:, None] * (bins + 1)
        counts = np.bincount(apart.ravel(), minlength=len(values) * (bins + 1))
        return counts.reshape(-1, bins + 1)[:, :bins].astype(np.int32)

    return count


@_builds("tt.dot")
def _dot(operation: Operation) -> Function:
    left, right, total = operation.operand_types
    floats = is_float(total.element)

    def factor(values: Array, kind: Type) -> Array:
        # float64 holds sums of int8 products exactly, and has a fast product.
        values = decode(values, kind.element) if floats else values.astype(np.float64)
        return np.ascontiguousarray(expand(values, kind.shape))

    def dot(a: Array, b: Array, c: Array) -> Array:
        product = np.matmul(factor(a, left), factor(b, right))
        if floats:
            return encode(product + decode(c, total.element), total.element)
        return wrap(product.astype(np.int64) + c, total.element)

    return dot


_E2M1 = np.array([sign * size for sign in (1, -1) for size in (0.0, 0.5, 1, 1.5, 2, 3, 4, 6)], np.float32)


@_builds("tt.dot_scaled")
def _scaled_dot(operation: Operation) -> Function:
    """A product of microscaled factors: each group of values along the inner axis shares a scale."""
    kinds, total = operation.operand_types, operation.result_types[0].element
    if "a_elem_type" not in operation.attributes:
        raise Unsupported("dot_scaled under this Triton")
    has_scale = operation.integers("operandSegmentSizes")[3:]

    def factor(side: int, values: Array, scales: Sequence[Array]) -> Array:
        """Side 0 is the left one. The result's last axis is the inner one."""
        values = decode(expand(values, kinds[side].shape), kinds[side].element)
        values = values.swapaxes(-1, -2) if side else values
        if not is_float(kinds[side].element):
            if operation.attributes.get(("lhs_k_pack", "rhs_k_pack")[side]) == "false":
                raise Unsupported("dot_scaled with fp4 that is packed along an outer axis")
            pairs = np.stack([values & 15, unsigned(values) >> 4], -1)
            values = _E2M1[pairs].reshape(*values.shape[:-1], -1)
        if not has_scale[side]:
            return values
        place = sum(has_scale[:side])
        kind = kinds[3 + place]
        scale = decode(expand(scales[place], kind.shape), kind.element)
        if not is_float(kind.element):
            scale = np.where(
                scale == -1, np.nan, np.ldexp(np.float32(1), unsigned(scale).astype(np.int32) - 127)
            )
        return values * scale.repeat(values.shape[-1] // scale.shape[-1], -1)

    def dot(a: Array, b: Array, c: Array, *scales: Array) -> Array:
        return encode(factor(0, a, scales) @ factor(1, b, scales).swapaxes(-1, -2) + decode(c, total), total)

    return dot


@_builds("tt.extern_elementwise", "tt.pure_extern_elementwise")
def _external(operation: Operation) -> Function:
    symbol, target = operation.string("symbol"), operation.result_types[0].element
    function = libdevice.find(symbol)
    if function is None:
        raise Unsupported(f"function {symbol}")
    sources = [kind.element for kind in operation.operand_types]
    return lambda *operands: encode(function(*map(decode, operands, sources)), target)


@_builds("tt.elementwise_inline_asm")
def _assembly(operation: Operation) -> Function:
    code = operation.string("asm_string")
    # gdc_wait and gdc_launch_dependents let two kernels overlap, which they never do here.
    if re.fullmatch(r"griddepcontrol\.\w+;\s*(//.*)?", code.strip()):
        return _undefined(operation)
    raise Unsupported(f"inline assembly {' '.join(code.split())[:80]!r}")
