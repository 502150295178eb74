"""FlashAttention and xFormers: their Python stays real, but for the functions that launch a kernel."""

from __future__ import annotations

from types import ModuleType

from ..kernels import flash_attention, xformers_attention
from ..missing import provide


def patch_flash_attention(module: ModuleType) -> None:
    provide(
        module,
        {
            "flash_attn_varlen_func": flash_attention.flash_attn_varlen_func,
            "flash_attn_with_kvcache": flash_attention.flash_attn_with_kvcache,
        },
    )


def patch_xformers(module: ModuleType) -> None:
    provide(module, {"memory_efficient_attention_forward": xformers_attention.forward})
