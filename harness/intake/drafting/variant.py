"""Lets script.py run under either variant, and prints what the success checks look for.

`repro import` copies this file beside the script. It runs in the cell's environment.
"""

from __future__ import annotations

import inspect
import json
import os
import sys
from collections.abc import Callable
from typing import Any

VARIANT = json.loads(os.environ.get("VARIANT", "{}"))


def engine(constructor: Callable[..., Any]) -> Callable[..., Any]:
    """Give the constructor the variant's model and arguments in place of the script's."""

    def construct(*positional: Any, **given: Any) -> Any:
        arguments = {name: value for name, value in given.items() if name not in VARIANT["drop"]}
        named = positional[0] if positional else given.get("model", given.get("model_path"))
        for name in ("model", "model_path", "tokenizer", "tokenizer_path"):
            if name in arguments and arguments[name] == named:
                arguments[name] = model()
        if positional:
            positional = (model(), *positional[1:])
        arguments = {**_sizes(), **arguments, **VARIANT["set"]}
        made = constructor(*positional, **{key: value for key, value in arguments.items() if _is_kept(key)})
        print("variant: the engine started", flush=True)
        return made

    return construct


def model(role: str = "") -> str:
    return str(VARIANT["models"][role] if role else VARIANT["model"])


def tokens(asked: Any) -> Any:
    """A tiny model never stops by itself."""
    most = VARIANT["tokens"]
    return most if most and (asked is None or asked > most) else asked


def as_notebook() -> None:
    """The script has no guard, so the engine's processes must not import it again."""
    vars(sys.modules["__main__"]).pop("__file__", None)


def answer(outputs: Any) -> Any:
    # A stream that nobody has read yet is no evidence either way.
    if isinstance(outputs, (list, dict)):
        items = outputs if isinstance(outputs, list) else [outputs]
        answered = bool(items) and all(getattr(item, "outputs", item) for item in items)
        print(f"variant: the engine {'answered' if answered else 'gave nothing'}", flush=True)
    return outputs


def end() -> None:
    print("variant: the script reached its end", flush=True)


def _sizes() -> dict[str, Any]:
    """The flags that make an emulated cell small, as arguments. Before the `--` stand the script's own."""
    words = os.environ.get("SIZES", "").rpartition("-- ")[2].split()
    return {flag[2:].replace("-", "_"): json.loads(value) for flag, value in zip(words[::2], words[1::2])}  # noqa: B905


def _is_kept(name: str) -> bool:
    """A later release may have lost an argument that the bug does not depend on."""
    known = getattr(sys.modules.get("vllm.engine.arg_utils"), "EngineArgs", None)
    return name not in VARIANT["optional"] or known is None or name in inspect.signature(known).parameters
