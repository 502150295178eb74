"""Memory queries. Only weights are counted, so the answers are the same in every run."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import torch

from .. import journal
from ..device import MEMORY_BYTES


class Memory:
    def __init__(self) -> None:
        self._modules: weakref.WeakValueDictionary[int, torch.nn.Module] = weakref.WeakValueDictionary()
        self._reserved = 0
        torch.nn.modules.module.register_module_parameter_registration_hook(self._watch)

    def _watch(self, module: torch.nn.Module, name: str, parameter: object) -> None:
        self._modules[id(module)] = module

    def reserve(self, size: int) -> None:
        """Count `size` bytes that no module holds."""
        self._reserved += size

    def used(self, device: object = None) -> int:
        sizes = {
            weight.data_ptr(): weight.numel() * weight.element_size()
            for module in list(self._modules.values())
            for weight in module.parameters(recurse=False)
            if weight.is_cpu
        }
        used = self._reserved + sum(sizes.values())
        if used > MEMORY_BYTES:
            journal.lacks(f"memory for {used >> 20} MiB of weights (a device has {MEMORY_BYTES >> 20} MiB)")
        return used

    def statistics(self, device: object = None) -> dict[str, int]:
        used = self.used()
        return {
            f"{pool}_bytes.all.{moment}": used
            for pool in ("allocated", "reserved")
            for moment in ("current", "peak")
        }

    def functions(self) -> dict[str, Callable[..., Any]]:
        """The memory functions of torch.cuda and torch.npu, by name."""
        return {
            "mem_get_info": lambda device=None: (MEMORY_BYTES - self.used(), MEMORY_BYTES),
            "memory_stats": self.statistics,
            "memory_allocated": lambda device=None: self.used(),
            "memory_reserved": lambda device=None: self.used(),
            "max_memory_allocated": lambda device=None: self.used(),
            "max_memory_reserved": lambda device=None: self.used(),
            "reset_peak_memory_stats": lambda device=None: None,
            "reset_max_memory_allocated": lambda device=None: None,
            "empty_cache": lambda: None,
        }
