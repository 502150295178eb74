"""A kernel's loads, stores and atomic operations, made directly on the device's memory."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Optional

import numpy as np

from .. import journal
from .triton_ir import Unsupported
from .triton_numbers import Array, unsigned

FindAllocation = Callable[[int], Optional[tuple[int, int]]]

_NEAR = 2 << 20  # A device maps memory in pages of this size.
_ALIGNMENT = 64  # Of every allocation.


class Fault(Exception):
    """The kernel did something at which a real device stops too."""

    def __init__(self, detail: str, *, of_address: bool) -> None:
        super().__init__(detail)
        self.of_address = of_address


class Memory:
    """The memory that one launch sees.

    `find` gives the start and end of the allocation around an address. `pointers` are the launch's arguments.
    """

    def __init__(self, find: FindAllocation, pointers: Sequence[int]) -> None:
        self._find = find
        self._pointers = pointers
        self._views: dict[Any, list[tuple[int, int, Array]]] = {}

    def load(self, kind: Any, addresses: Array, mask: Array = None, other: Array = None) -> Array:
        if mask is None or mask.all():
            return self._read(kind, addresses)
        if other is None:
            other = np.zeros((1,) * addresses.ndim, kind)
        if not mask.any():
            return other
        addresses, mask, other = _broadcast(addresses, mask, other)
        values = other.copy()
        values[mask] = self._read(kind, addresses[mask])
        return values

    def store(self, addresses: Array, values: Array, mask: Array = None) -> None:
        if mask is None or mask.all():
            self._write(*_broadcast(addresses, values))
        elif mask.any():
            addresses, values, mask = _broadcast(addresses, values, mask)
            self._write(addresses[mask], values[mask])

    def update(self, function: Callable[..., Array], addresses: Array, *operands: Array) -> Array:
        """Replace each value by `function(value, *operands)`, one after another, and return the old values.

        The arguments have one dimension and the same length.
        """
        old = np.empty_like(operands[0])
        if not len(old):
            return old
        places, place_of, counts = np.unique(addresses, return_inverse=True, return_counts=True)
        values = self._read(old.dtype, places)
        by_place = np.argsort(place_of, kind="stable")
        firsts = np.cumsum(counts) - counts
        waiting = np.arange(len(places))
        for turn in range(counts.max()):
            waiting = waiting[counts[waiting] > turn]
            chosen = by_place[firsts[waiting] + turn]
            old[chosen] = current = values[waiting]
            values[waiting] = function(current, *(operand[chosen] for operand in operands))
        self._write(places, values)
        return old

    def _read(self, kind: Any, addresses: Array) -> Array:
        values = None
        for view, indexes, part in self._locate(kind, addresses, writing=False):
            if part is None:
                return view.take(indexes)
            if values is None:
                values = np.empty(addresses.shape, kind)
            values[part] = view.take(indexes)
        return values

    def _write(self, addresses: Array, values: Array) -> None:
        for view, indexes, part in self._locate(values.dtype, addresses, writing=True):
            view[indexes] = values if part is None else values[part]

    def _locate(self, kind: Any, addresses: Array, *, writing: bool) -> Iterator[tuple[Array, Array, Array]]:
        """Each allocation, the indexes into it, and which of the addresses those are (None for all)."""
        shift = kind.itemsize.bit_length() - 1
        if shift and int(np.bitwise_or.reduce(addresses, None)) % kind.itemsize:
            raise Fault("misaligned address", of_address=True)
        start, view = self._view(kind, addresses.item(0), writing)
        indexes = addresses - start
        indexes >>= shift
        if int(np.maximum.reduce(unsigned(indexes), None)) < len(view):
            yield view, indexes, None
            return
        left = np.ones(addresses.shape, bool)
        while left.any():
            start, view = self._view(kind, addresses[left].item(0), writing)
            part = left & (addresses >= start) & (addresses < start + view.nbytes)
            yield view, (addresses[part] - start) >> shift, part
            left &= ~part

    def _view(self, kind: Any, address: int, writing: bool) -> tuple[int, Array]:
        views = self._views.setdefault(kind, [])
        for start, end, view in views:
            if start <= address < end:
                return start, view
        start, end = self._find(address) or (0, 0)
        start, end = start + -start % kind.itemsize, end - end % kind.itemsize
        if not start <= address < end:
            return address, self._outside(kind, address, writing)
        view = np.frombuffer(_ADDRESS_SPACE.from_address(start), kind, (end - start) // kind.itemsize)
        views.append((start, end, view))
        return start, view

    def _outside(self, kind: Any, address: int, writing: bool) -> Array:
        """What lies at an address that no allocation holds.

        On a device, the neighbour of an allocation is usually another one, so a near miss is not a fault.
        """
        known = [*self._pointers, *(start for views in self._views.values() for start, _, _ in views)]
        allocations = filter(None, map(self._find, known))
        if not any(start - _NEAR <= address < end + _NEAR for start, end in allocations):
            raise Fault(f"no memory at address {address:#x}", of_address=True)
        if writing:
            raise Unsupported("a write just outside an allocation, which a device may or may not survive")
        journal.stand_in("memory that a Triton kernel reads just outside an allocation (zeros)")
        return np.zeros((_ALIGNMENT - address % _ALIGNMENT) // kind.itemsize, kind)


# One type serves for every allocation, because ctypes never forgets a type.
_ADDRESS_SPACE: Any = ctypes.c_char * 2**47


def _broadcast(*arrays: Array) -> list[Array]:
    shape = np.broadcast(*arrays).shape
    return [array if array.shape == shape else np.broadcast_to(array, shape) for array in arrays]
