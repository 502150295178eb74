"""Triton's driver, which on a real device is C code that Triton compiles when it first needs it."""

from __future__ import annotations

import functools
import operator
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CodeType
from typing import Any, NoReturn

from .. import journal, profile
from ..missing import missing
from ..pytorch import device
from .triton_ir import Type
from .triton_kernel import Kernel
from .triton_memory import Fault, Memory
from .triton_numbers import Array, constant, is_float

_LARGEST_GRID = (2**31 - 1, 65_535, 65_535)  # CUDA's.
_REGISTERS = 32
_THREADS = 1024
# Atomic operations are atomic only while one kernel runs at a time.
_ONE_AT_A_TIME = threading.RLock()


class _Properties(dict[str, int]):
    def __missing__(self, name: str) -> NoReturn:
        journal.lacks(f"Triton's device property {name}")


class Utils:
    """What Triton calls `driver.utils`."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return missing(f"Triton's driver.utils.{name}")

    def get_device_properties(self, index: int) -> Mapping[str, int]:
        current = profile.current()
        return _Properties(
            max_shared_mem=current.shared_memory_bytes,
            max_num_regs=65_536,
            multiprocessor_count=current.processors,
            warpSize=32,
            # Only estimates of speed use these. They are an A100's, in kHz and bits.
            sm_clock_rate=1_410_000,
            mem_clock_rate=1_593_000,
            mem_bus_width=5120,
        )

    def load_binary(self, name: str, binary: bytes, shared: int, index: int) -> tuple[object, ...]:
        """The module, the function, its registers and spills, and since Triton 3.4 its most threads."""
        from triton.compiler import CompiledKernel

        kernel = load(name, binary)
        reader: CodeType = CompiledKernel._init_handles.__code__
        return kernel, kernel, _REGISTERS, 0, *([_THREADS] if "n_max_threads" in reader.co_names else [])

    def unload_module(self, module: Kernel) -> None:
        """Python frees a kernel."""


class Launcher:
    """What Triton calls `driver.launcher_cls`: there is one for each compiled kernel."""

    # The release's own function that turns a host tensor descriptor into arguments, if it has one.
    expand_descriptor: Callable[[Any], Sequence[Any]] = missing("host tensor descriptors under this Triton")

    def __init__(self, source: Any, metadata: object) -> None:
        def path(key: Any) -> tuple[int, ...]:
            return key if isinstance(key, tuple) else (names.index(key) if isinstance(key, str) else key,)

        with journal.our_fault(f"a launcher for Triton kernel {source.name}"):
            names = source.fn.arg_names
            self._signature = [(path(key), kind) for key, kind in source.signature.items()]
            self._constants = {path(key) for key in source.constants}

    def __call__(
        self, x: int, y: int, z: int, stream: int, kernel: Kernel, packed: object, *rest: Any
    ) -> None:
        description, enter_hook, exit_hook, *arguments = rest
        if enter_hook is not None:
            enter_hook(description)
        self.launch(kernel, (x, y, z), arguments)
        if exit_hook is not None:
            exit_hook(description)

    def launch(self, kernel: Kernel, grid: Sequence[int], arguments: Sequence[Any]) -> None:
        with device.genuinely():
            x, y, z = sizes = tuple(map(operator.index, grid))
            values = self._convert(kernel, arguments)
            if x * y * z <= 0:
                return
            if profile.current().kind == "cuda" and not all(0 < n <= m for n, m in zip(sizes, _LARGEST_GRID)):
                raise RuntimeError("Triton Error [CUDA]: invalid argument")
        device.submit(functools.partial(_run, kernel, (x, y, z), values))

    def _convert(self, kernel: Kernel, arguments: Sequence[Any]) -> list[Array]:
        """The arguments as numbers. A launch keeps no tensor alive, so a graph replays by address."""
        expected = len(self._signature)
        if len(arguments) != expected:
            raise TypeError(f"function takes exactly {expected} arguments ({len(arguments)} given)")
        passed = [
            leaf
            for (path, kind), argument in zip(self._signature, arguments)
            for leaf in self._flatten(path, kind, argument)
        ]
        if len(passed) != len(kernel.parameters):
            journal.lacks(f"these kinds of argument for Triton kernel {kernel.name}")
        return [
            constant(_address(value, place) if kind.is_pointer else _number(value, kind), kind.element)
            for (place, value), kind in zip(passed, kernel.parameters)
        ]

    def _flatten(self, path: tuple[int, ...], kind: Any, argument: Any) -> Iterator[tuple[int, Any]]:
        """The values that reach the compiled code, each with the position of its argument."""
        if kind == "constexpr" or path in self._constants:
            return
        if isinstance(kind, tuple):
            for index, (inner_kind, inner) in enumerate(zip(kind, argument)):
                yield from self._flatten((*path, index), inner_kind, inner)
        elif kind.startswith("tensordesc"):
            yield from ((path[0], part) for part in Launcher.expand_descriptor(argument))
        else:
            yield path[0], argument


class Driver:
    """The part of a driver that is the same for every device, for one that Triton has no driver for."""

    launcher_cls = Launcher
    utils = Utils()

    def get_benchmarker(self) -> Any:
        from triton.testing import do_bench

        return do_bench


def load(name: str, binary: bytes) -> Kernel:
    with journal.our_fault(f"Triton kernel {name}"):
        return Kernel(binary.decode())


def _address(value: Any, place: int) -> int:
    if value is None or isinstance(value, int):
        return value or 0
    if not hasattr(value, "data_ptr"):
        raise TypeError("Pointer argument must be either uint64 or have data_ptr method")
    address: int = value.data_ptr()
    # An empty tensor at the end of an allocation points just past it.
    if address and not (device.active.allocation(address) or device.active.allocation(address - 1)):
        release = tuple(map(int, sys.modules["triton"].__version__.split(".")[:2]))
        which = f" (at {place})" if release < (3, 7) else ""
        raise ValueError(f"Pointer argument{which} cannot be accessed from Triton (cpu tensor?)")
    return address


def _number(value: Any, kind: Type) -> float:
    return float(value) if is_float(kind.element) else operator.index(value)


def _run(kernel: Kernel, grid: tuple[int, int, int], arguments: Sequence[Array]) -> None:
    journal.stand_in("Triton's code generation (its intermediate representation is interpreted)")
    pointers = [value.item() for value, kind in zip(arguments, kernel.parameters) if kind.is_pointer]
    with _ONE_AT_A_TIME, device.on_host(), journal.our_fault(f"Triton kernel {kernel.name}"):
        try:
            kernel.run(grid, arguments, Memory(device.active.allocation, pointers))
        except Fault as fault:
            device.active.fault(f"Triton kernel {kernel.name}: {fault}", illegal_address=fault.of_address)
