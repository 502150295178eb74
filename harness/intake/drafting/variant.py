"""Lets script.py run under either variant, and prints what the success checks look for.

`repro import` copies this file beside the script. It runs in the cell's environment.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from typing import Any


def engine(constructor: Callable[..., Any]) -> Callable[..., Any]:
    """Give the constructor the variant's model and arguments in place of the script's."""

    def construct(*positional: Any, **given: Any) -> Any:
        variant = json.loads(os.environ["VARIANT"])
        arguments = {name: value for name, value in given.items() if name not in variant["drop"]}
        model = positional[0] if positional else given.get("model", given.get("model_path"))
        for name in ("model", "model_path", "tokenizer", "tokenizer_path"):
            if name in arguments and arguments[name] == model:
                arguments[name] = variant["model"]
        if positional:
            positional = (variant["model"], *positional[1:])
        made = constructor(*positional, **{**arguments, **variant["set"]})
        print("variant: the engine started", flush=True)
        return made

    return construct


def answer(outputs: Any) -> Any:
    # A stream that nobody has read yet is no evidence either way.
    if isinstance(outputs, (list, dict)):
        items = outputs if isinstance(outputs, list) else [outputs]
        answered = bool(items) and all(getattr(item, "outputs", item) for item in items)
        print(f"variant: the engine {'answered' if answered else 'gave nothing'}", flush=True)
    return outputs


def end() -> None:
    print("variant: the script reached its end", flush=True)
