"""What triton-ascend adds to Triton's language: slices of a block, and blocks of any size."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from importlib import import_module
from types import ModuleType
from typing import Any

import triton.language as tl

from ..missing import hollow


class _Compilation(threading.local):
    has_uneven_blocks = False


compilation = _Compilation()


def allow_any_block_size() -> None:
    """Triton's verifier and passes refuse a size that is no power of two, so such a kernel skips them."""
    semantic = import_module("triton.language.semantic").TritonSemantic
    ir, arange = import_module("triton._C.libtriton").ir, semantic.arange

    def note_size(size: int) -> bool:
        compilation.has_uneven_blocks |= bool(size & (size - 1))
        return True

    def any_range(self: Any, start: Any, end: Any, **options: Any) -> Any:
        if not (
            isinstance(start, int)
            and isinstance(end, int)
            and end > start
            and (end - start) & (end - start - 1)
        ):
            return arange(self, start, end, **options)
        kind = tl.block_type(tl.int32, [end - start])
        return self.tensor(self.builder.create_make_range(kind.to_ir(self.builder), start, end), kind)

    def unless_uneven(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            return compilation.has_uneven_blocks or method(*args)

        call.__doc__ = method.__doc__
        return call

    vars(import_module("triton._utils"))["is_power_of_two"] = note_size
    semantic.arange = any_range
    for owner, name in ((ir.module, "verify"), (ir.OpState, "verify"), (ir.pass_manager, "run")):
        setattr(owner, name, unless_uneven(getattr(owner, name)))


def _numbers(values: Any) -> list[Any]:
    return [value.value if isinstance(value, tl.constexpr) else value for value in values]


def _positions(shape: Sequence[int], axis: int, semantic: Any) -> Any:
    """A block of `shape`, whose every element is its own index along `axis`."""
    line = [size if index == axis else 1 for index, size in enumerate(shape)]
    return semantic.broadcast_impl_shape(
        semantic.reshape(semantic.arange(0, shape[axis]), line, False), shape
    )


def extract_slice(ful: Any, offsets: Any, sizes: Any, strides: Any, _semantic: Any = None) -> Any:
    shape = _numbers(ful.shape)
    for axis, (offset, size, stride) in enumerate(zip(*map(_numbers, (offsets, sizes, strides)))):
        shape[axis] = size
        steps = _semantic.mul(_positions(shape, axis, _semantic), stride, False)
        ful = _semantic.gather(ful, _semantic.add(steps, offset, False), axis)
    return ful


def insert_slice(ful: Any, sub: Any, offsets: Any, sizes: Any, strides: Any, _semantic: Any = None) -> Any:
    whole, shape, inside = _numbers(ful.shape), _numbers(sub.shape), _semantic.to_tensor(True)
    if shape != _numbers(sizes) or set(_numbers(strides)) != {1}:
        raise NotImplementedError("insert_slice with strides, or with sizes other than the slice's")
    for axis, offset in enumerate(_numbers(offsets)):
        size, shape[axis] = _semantic.to_tensor(shape[axis]), whole[axis]
        sub = _semantic.gather(sub, _semantic.sub(_positions(shape, axis, _semantic), offset, False), axis)
        index = _semantic.sub(_positions(whole, axis, _semantic), offset, False)
        inside = _semantic.and_(inside, _semantic.greater_equal(index, _semantic.to_tensor(0)))
        inside = _semantic.and_(inside, _semantic.less_than(index, size))
    return _semantic.where(inside, sub, ful)


def get_element(src: Any, indice: Any, _semantic: Any = None) -> Any:
    ones = [1] * len(src.shape)
    return _semantic.unsplat(extract_slice(src, indice, ones, ones, _semantic=_semantic))


def fill_extension(module: ModuleType) -> None:
    for function in (extract_slice, insert_slice, get_element):
        setattr(module, function.__name__, tl.core.builtin(function))
    hollow(module)
