"""Runs a kernel's intermediate representation over its grid: control flow, reductions and memory.

Many programs run together, in step, so that one numpy call does the work of them all. Where they disagree
about a branch or a loop, the batch is split, and the parts' results are merged afterwards.
"""

from __future__ import annotations

import functools
import itertools
import math
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from . import triton_ir
from . import triton_operations as operations
from .triton_ir import Block, Operation, Unsupported
from .triton_memory import Fault, Memory
from .triton_numbers import Array, decode, encode, storage, unsigned
from .triton_operations import Function, expand

_BATCH_ELEMENTS = 2**18  # A batch's largest value should stay in the processor's cache.
_LONGEST_WAIT = 100_000  # Turns of a loop that waits for another program.

Values = Sequence[Array]


@dataclass
class _Batch:
    """Programs that run together, and their values by name."""

    size: int
    ids: Values
    grid: tuple[int, int, int]
    memory: Memory
    values: dict[str, Array]

    def part(self, chosen: Array, names: Iterable[str]) -> _Batch:
        """The programs at the indexes `chosen`, with the values called `names`."""
        values = {name: _pick(self.values[name], chosen) for name in names}
        return replace(self, size=len(chosen), ids=_pick_all(self.ids, chosen), values=values)


class Kernel:
    """A compiled kernel, which the driver loads and launches."""

    def __init__(self, text: str) -> None:
        module = triton_ir.parse(text)
        functions = module.regions[0][0].operations
        self._definitions = {function.string("sym_name"): function for function in functions}
        self._functions: dict[str, _Region] = {}
        (entry,) = (f for f in functions if f.attributes.get("sym_visibility", '"public"') == '"public"')
        self.name = entry.string("sym_name")
        self.parameters = triton_ir.signature(entry.attributes["function_type"])[0]
        largest = max(
            (math.prod(kind.shape) for inner in module.walk() for kind in inner.result_types), default=1
        )
        # In step, the program that holds a lock would wait for those that want it.
        waits = any(inner.name == "scf.while" and self.may_wait(inner) for inner in module.walk())
        self._batch_size = 1 if waits else max(1, _BATCH_ELEMENTS // largest)

    def run(self, grid: tuple[int, int, int], arguments: Values, memory: Memory) -> None:
        body, total = self.function(self.name), math.prod(grid)
        with np.errstate(all="ignore"):
            for start in range(0, total, self._batch_size):
                stop = min(start + self._batch_size, total)
                body.run(_Batch(stop - start, _program_ids(start, stop, grid), grid, memory, {}), arguments)

    def function(self, name: str) -> _Region:
        if name not in self._functions:
            self._functions[name] = _Region(self._definitions[name].regions[0], self)
        return self._functions[name]

    def may_wait(self, operation: Operation) -> bool:
        """Whether `operation` reads memory in a way that is meant to see another program's writes."""
        return any(
            inner.name.startswith("tt.atomic")
            or inner.attributes.get("isVolatile") == "true"
            or (inner.name == "tt.call" and self.may_wait(self._definitions[inner.string("callee")]))
            for inner in operation.walk()
        )


def _program_ids(start: int, stop: int, grid: tuple[int, int, int]) -> Values:
    ids, stride = [], 1
    for length in grid:
        same = length == 1 or start // stride == (stop - 1) // stride
        ids.append((np.arange(start, start + 1 if same else stop) // stride % length).astype(np.int32))
        stride *= length
    return ids


def _pick(value: Array, chosen: Array) -> Array:
    return value if len(value) == 1 else value[chosen]


def _pick_all(values: Values, chosen: Array) -> Values:
    return [_pick(value, chosen) for value in values]


def _merge(parts: Sequence[tuple[Array, Values]], size: int) -> Values:
    """Put together the results of the parts of a batch, each given with its programs' indexes."""
    if len(parts) == 1:
        return parts[0][1]
    merged = []
    for pieces in zip(*(results for _, results in parts)):
        shape = np.broadcast_shapes(*(piece.shape[1:] for piece in pieces))
        whole = np.empty((size, *shape), pieces[0].dtype)
        for (chosen, _), piece in zip(parts, pieces):
            whole[chosen] = piece
        merged.append(whole)
    return merged


def _branch(
    batch: _Batch, condition: Array, names: Iterable[str], go: Callable[[_Batch, int], Values]
) -> Values:
    """Call `go` with 0 for the programs whose condition holds, and with 1 for the others."""
    count = np.count_nonzero(condition)
    if count in (0, len(condition)):
        return go(batch, 0 if count else 1)
    sides = (np.flatnonzero(condition), np.flatnonzero(~condition))
    return _merge(
        [(chosen, go(batch.part(chosen, names), side)) for side, chosen in enumerate(sides)], batch.size
    )


def _outer_names(operation: Operation) -> set[str]:
    """The values from outside that the regions of `operation` use."""
    names: set[str] = set()
    for region in operation.regions:
        inner = [step for block in region for step in block.operations]
        defined = itertools.chain(*(block.arguments for block in region), *(step.results for step in inner))
        names |= set().union(*map(_used_names, inner)).difference(defined)
    return names


def _used_names(operation: Operation) -> set[str]:
    return _outer_names(operation).union(operation.operands)


class _Region:
    """Blocks of operations, each turned into a function once."""

    def __init__(self, blocks: list[Block], kernel: Kernel) -> None:
        self._blocks = {block.label: block for block in blocks}
        self._entry = blocks[0].label if blocks else None
        uses = {block.label: [_used_names(step) for step in block.operations] for block in blocks}
        self._steps = {}
        for block in blocks:
            # A value is dropped after its last use, so that its memory serves the next one.
            needed = set().union(*(names for label in uses if label != block.label for names in uses[label]))
            needed |= uses[block.label][-1]
            own = {name for step in block.operations for name in step.results}
            steps = []
            for step, names in reversed(list(zip(block.operations[:-1], uses[block.label]))):
                if step.name == "tt.make_tensor_ptr" and needed.isdisjoint(step.results):
                    continue  # Triton's passes would remove it, but a kernel with uneven blocks skips them.
                dropped = tuple((names & own) - needed)
                needed |= names
                steps.append((*_build(step, kernel), step.operands, step.results, dropped))
            self._steps[block.label] = steps[::-1]

    def run(self, batch: _Batch, arguments: Values = ()) -> Values:
        return () if self._entry is None else self._run_block(self._entry, batch, arguments)

    def _run_block(self, label: str, batch: _Batch, arguments: Values) -> Values:
        block, values = self._blocks[label], batch.values
        values.update(zip(block.arguments, arguments))
        read = values.__getitem__
        for function, takes_batch, operands, results, dropped in self._steps[label]:
            if takes_batch:
                values.update(zip(results, function(batch, *map(read, operands))))
            elif len(results) == 1:
                values[results[0]] = function(*map(read, operands))
            else:
                values.update(zip(results, function(*map(read, operands))))
            for name in dropped:
                del values[name]
        last = block.operations[-1]
        if not last.successors:
            return [values[name] for name in last.operands]
        if last.name == "cf.br":
            return self._run_block(last.successors[0], batch, [values[name] for name in last.operands])
        if last.name != "cf.cond_br":
            raise Unsupported(f"operation {last.name}")
        middle = 1 + len(self._blocks[last.successors[0]].arguments)
        passed = (last.operands[1:middle], last.operands[middle:])

        def go(part: _Batch, side: int) -> Values:
            return self._run_block(last.successors[side], part, [part.values[name] for name in passed[side]])

        return _branch(batch, values[last.operands[0]], values, go)


def _build(operation: Operation, kernel: Kernel) -> tuple[Function, bool]:
    """The operation's function, and whether it takes the batch too. Those that do return a sequence."""
    try:
        if operation.name in _BUILDERS:
            return _BUILDERS[operation.name](operation, kernel), True
        return operations.build(operation), False
    except Unsupported as error:
        return functools.partial(_refuse, str(error)), False


def _refuse(what: str, *operands: Array) -> NoReturn:
    """An operation is lacking only if a program reaches it."""
    raise Unsupported(what)


def _program_id(operation: Operation, kernel: Kernel) -> Function:
    axis = operation.integer("axis")
    return lambda batch: [batch.ids[axis]]


def _program_count(operation: Operation, kernel: Kernel) -> Function:
    axis = operation.integer("axis")
    return lambda batch: [np.array([batch.grid[axis]], np.int32)]


def _call(operation: Operation, kernel: Kernel) -> Function:
    name = operation.string("callee")
    return lambda batch, *arguments: kernel.function(name).run(replace(batch, values={}), arguments)


def _if(operation: Operation, kernel: Kernel) -> Function:
    sides, names = [_Region(region, kernel) for region in operation.regions], _outer_names(operation)
    return lambda batch, condition: _branch(batch, condition, names, lambda part, side: sides[side].run(part))


def _for(operation: Operation, kernel: Kernel) -> Function:
    body, names = _Region(operation.regions[0], kernel), _outer_names(operation)
    read = unsigned if "unsignedCmp" in operation.attributes else np.asarray

    def loop(batch: _Batch, index: Array, stop: Array, step: Array, *initial: Array) -> Values:
        distance = np.maximum(np.subtract(read(stop), read(index), dtype=np.int64, casting="unsafe"), 0)
        if ((step <= 0) & (distance > 0)).any():
            raise Unsupported("a loop whose step is not positive")
        turns = -(-distance // step)
        size, programs, done = batch.size, np.arange(batch.size), 0
        carried: Values = initial
        finished: list[tuple[Array, Values]] = []
        while True:
            fewest = int(turns.min())
            for _ in range(done, fewest):
                carried = body.run(batch, (index, *carried))
                index = index + step
            done, going = fewest, np.flatnonzero(turns > fewest)
            if not len(going):
                return _merge([*finished, (programs, carried)], size)
            ended = np.flatnonzero(turns == fewest)
            finished.append((programs[ended], _pick_all(carried, ended)))
            programs, turns, index, step, *carried = _pick_all(
                (programs, turns, index, step, *carried), going
            )
            batch = batch.part(going, names)

    return loop


def _while(operation: Operation, kernel: Kernel) -> Function:
    test, body = (_Region(region, kernel) for region in operation.regions)
    names = _outer_names(operation)
    limit = _LONGEST_WAIT if kernel.may_wait(operation) else sys.maxsize

    def loop(batch: _Batch, *initial: Array) -> Values:
        size, programs = batch.size, np.arange(batch.size)
        carried: Values = initial
        finished: list[tuple[Array, Values]] = []
        for _ in range(limit):
            condition, *carried = test.run(batch, carried)
            if not condition.any():
                return _merge([*finished, (programs, carried)], size)
            if not condition.all():
                going, ended = np.flatnonzero(condition), np.flatnonzero(~condition)
                finished.append((programs[ended], _pick_all(carried, ended)))
                programs, carried, batch = (
                    programs[going],
                    _pick_all(carried, going),
                    batch.part(going, names),
                )
            carried = body.run(batch, carried)
        raise Unsupported("a program that waits for a later one")

    return loop


def _elementwise(operation: Operation, kernel: Kernel) -> Function:
    """The operation's region of scalars, as a function of arrays. Each element is run as a program."""
    region, names = _Region(operation.regions[0], kernel), _outer_names(operation)

    def apply(batch: _Batch, *operands: Array) -> Values:
        shape = np.broadcast(*operands).shape
        count = max([shape[0], *(len(batch.values[name]) for name in names)])
        shape, size = (count, *shape[1:]), count * math.prod(shape[1:])
        values = {name: batch.values[name] for name in names}
        values.update({name: np.repeat(x, size // count, 0) for name, x in values.items() if len(x) > 1})
        flat = [np.broadcast_to(operand, shape).reshape(-1) for operand in operands]
        results = region.run(replace(batch, size=size, ids=(), values=values), flat)
        return [np.broadcast_to(result, size).reshape(shape) for result in results]

    return apply


def _fold(operation: Operation) -> Any:
    """The numpy function that does all that the region of a reduction or a scan does, if there is one."""
    block = operation.regions[0][0]
    first, last = block.operations[0], block.operations[-1]
    simple = sorted(first.operands) == sorted(block.arguments) and last.operands == first.results
    if not simple or len(block.operations) != 2 or operation.operand_types[0].element == "i1":
        return None
    return operations.FOLDS.get(first.name)


def _reduce(operation: Operation, kernel: Kernel) -> Function:
    kind, axis = operation.operand_types[0], operation.integer("axis") + 1
    fold, combine = _fold(operation), _elementwise(operation, kernel)

    def by_numpy(batch: _Batch, values: Array) -> Values:
        values = expand(decode(values, kind.element), kind.shape)
        return [encode(fold.reduce(values, axis, values.dtype), kind.element)]

    def by_halves(batch: _Batch, *operands: Array) -> Values:
        parts = [np.moveaxis(expand(operand, kind.shape), axis, -1) for operand in operands]
        while parts[0].shape[-1] > 1:
            pairs = combine(
                batch, *(part[..., :-1:2] for part in parts), *(part[..., 1::2] for part in parts)
            )
            if parts[0].shape[-1] % 2:  # triton-ascend allows a block of any size.
                pairs = [np.concatenate((pair, part[..., -1:]), -1) for pair, part in zip(pairs, parts)]
            parts = pairs
        return [part[..., 0] for part in parts]

    return by_numpy if fold else by_halves


def _scan(operation: Operation, kernel: Kernel) -> Function:
    kind, axis = operation.operand_types[0], operation.integer("axis") + 1
    fold, combine = _fold(operation), _elementwise(operation, kernel)
    order = slice(None, None, -1 if operation.attributes.get("reverse") == "true" else 1)

    def scan(batch: _Batch, *operands: Array) -> Values:
        parts = [np.moveaxis(expand(operand, kind.shape), axis, -1)[..., order] for operand in operands]
        if fold:
            values = decode(parts[0], kind.element)
            parts = [encode(fold.accumulate(values, -1, values.dtype), kind.element)]
        else:
            for reach in (2**power for power in range((kind.shape[axis - 1] - 1).bit_length())):
                later = combine(batch, *(x[..., :-reach] for x in parts), *(x[..., reach:] for x in parts))
                parts = [
                    np.concatenate([np.broadcast_to(old[..., :reach], (*new.shape[:-1], reach)), new], -1)
                    for old, new in zip(parts, later)
                ]
        return [np.moveaxis(part[..., order], -1, axis) for part in parts]

    return scan


def _map(operation: Operation, kernel: Kernel) -> Function:
    if operation.integer("pack") != 1:
        raise Unsupported("map_elementwise with a pack")
    return _elementwise(operation, kernel)


def _load(operation: Operation, kernel: Kernel) -> Function:
    kind = storage(operation.result_types[0].element)
    return lambda batch, *operands: [batch.memory.load(kind, *operands)]


def _store(operation: Operation, kernel: Kernel) -> Function:
    def store(batch: _Batch, *operands: Array) -> Values:
        batch.memory.store(*operands)
        return ()

    return store


def _atomic(operation: Operation, kernel: Kernel) -> Function:
    kind = operation.result_types[0]
    swaps = operation.name == "tt.atomic_cas"
    # By the numbers of Triton's RMWOp.
    updates: dict[int, Function] = {
        1: np.bitwise_and,
        2: np.bitwise_or,
        3: np.bitwise_xor,
        4: np.add,
        5: operations.on_floats(np.add, kind.element),
        6: np.maximum,
        7: np.minimum,
        8: operations.on_unsigned(np.maximum, kind.element),
        9: operations.on_unsigned(np.minimum, kind.element),
        10: lambda old, new: new,
    }
    update = _compare_and_swap if swaps else updates[operation.integer("atomic_rmw_op")]

    def atomic(batch: _Batch, *operands: Array) -> Values:
        # Every program and every element takes its turn, even where they all do the same.
        shape = (batch.size, *kind.shape)
        arrays = [np.broadcast_to(operand, shape) for operand in operands]
        mask = arrays.pop() if len(arrays) == 3 and not swaps else np.ones(shape, bool)
        old = np.zeros(shape, storage(kind.element))
        old[mask] = batch.memory.update(update, *(array[mask] for array in arrays))
        return [old]

    return atomic


def _compare_and_swap(old: Array, expected: Array, new: Array) -> Array:
    return np.where(unsigned(old) == unsigned(expected), new, old)


def _assert(operation: Operation, kernel: Kernel) -> Function:
    def check(batch: _Batch, condition: Array) -> Values:
        if not condition.all():
            raise Fault(f"Assertion `{operation.string('message')}` failed.", of_address=False)
        return ()

    return check


def _print(operation: Operation, kernel: Kernel) -> Function:
    def show(batch: _Batch, *operands: Array) -> Values:
        for program in range(batch.size):
            ids = tuple(int(ids[program % len(ids)]) for ids in batch.ids)
            shown = (
                decode(expand(values, kind.shape), kind.element)[program % len(values)].tolist()
                for values, kind in zip(operands, operation.operand_types)
            )
            print(f"pid {ids}{operation.string('prefix')}{', '.join(map(str, shown))}")
        return ()

    return show


_BUILDERS: dict[str, Callable[[Operation, Kernel], Function]] = {
    "scf.for": _for,
    "scf.if": _if,
    "scf.while": _while,
    "tt.assert": _assert,
    "tt.atomic_cas": _atomic,
    "tt.atomic_rmw": _atomic,
    "tt.call": _call,
    "tt.get_num_programs": _program_count,
    "tt.get_program_id": _program_id,
    "tt.load": _load,
    "tt.map_elementwise": _map,
    "tt.print": _print,
    "tt.reduce": _reduce,
    "tt.scan": _scan,
    "tt.store": _store,
}
