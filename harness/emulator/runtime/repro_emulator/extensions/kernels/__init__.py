"""Compiled kernels, written in plain PyTorch.

Each names its parameters as the operator's schema does, and computes in 32 bits. An argument that would
change the answer is either honoured or refused by name; none is ignored.
"""

from __future__ import annotations

from ... import journal


def refuse(kernel: str, **used: bool) -> None:
    """Fail if any of the named features is in use."""
    for feature, is_used in used.items():
        if is_used:
            journal.lacks(f"{kernel} with {feature}")
