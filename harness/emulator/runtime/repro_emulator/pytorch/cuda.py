"""The CUDA device. Its allocator, streams, events, generators and graphs are PyTorch's own."""

from __future__ import annotations

import sys
import threading
from collections.abc import Mapping, Sequence
from ctypes import byref, c_size_t
from types import ModuleType
from typing import Any, NoReturn

import torch

from .. import journal
from ..vendor.cuda import libraries, runtime
from . import device, operators


class Cuda(device.Device):
    type, dispatch_key = "cuda", "CUDA"

    def __init__(self) -> None:
        self._allowed: set[str] = set()
        self._asking = threading.Lock()

    def recording(self) -> device.Recording | None:
        if runtime.fault.value:
            self.synchronize()
        return runtime.recording(self._stream()) if runtime.captures.value else None

    def synchronize(self) -> None:
        if runtime.fault.value or self.recording() is not None:
            with device.genuinely():
                torch.cuda.current_stream().synchronize()

    def allocation(self, address: int) -> tuple[int, int] | None:
        start, size = c_size_t(), c_size_t()
        missed = libraries.native.cuMemGetAddressRange(byref(start), byref(size), c_size_t(address))
        return None if missed else (start.value, start.value + size.value)

    def default_generator(self, index: int) -> Any:
        return torch.cuda.default_generators[index]

    def fault(self, detail: str, *, illegal_address: bool = False) -> NoReturn:
        """As on a real device, every later use of it fails too."""
        print(f"A kernel failed on the device: {detail}", file=sys.stderr)
        runtime.fault.value = runtime.ILLEGAL_ADDRESS if illegal_address else runtime.ASSERT
        try:
            torch.cuda.default_stream().synchronize()
        except RuntimeError as error:
            raise journal.genuine(error) from None
        raise AssertionError("the device's fault was not reported")

    def refuse_mixing(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Ask PyTorch's own CUDA code. It raises its own error, or gets as far as launching a kernel."""
        key = repr(
            [
                operator,
                device.map_tensors(
                    lambda t: (t.device, t.dim()), device.tensors_in([args, *kwargs.values()])
                ),
            ]
        )
        if key in self._allowed:
            return

        def spare(value: Any) -> Any:
            return device.map_tensors(torch.clone, value)

        args, kwargs = spare(args), {name: spare(value) for name, value in kwargs.items()}
        with self._asking, operators.native_kernel(operator), libraries.probing() as reached:
            try:
                operator(*args, **kwargs)
            except Exception:
                if not reached:
                    raise
        if reached:
            self._allowed.add(key)

    @staticmethod
    def _stream() -> int:
        return int(torch._C._cuda_getCurrentRawStream(torch._C._cuda_getDevice()))


def patch(module: ModuleType) -> None:
    if torch.version.cuda is None:
        journal.lacks(f"a CUDA build of PyTorch: {torch.__version__} is built for the CPU alone")
    journal.stand_in("the CUDA runtime and driver (host memory)")
    for soname in libraries.OPENED_BY_NAME:
        libraries.load(soname)
    # TorchScript would compile its fused kernels with NVRTC. Unfused, it calls the same operators one by one.
    torch._C._jit_override_can_fuse_on_gpu(False)
    operators.install(Cuda())
