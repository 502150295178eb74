"""Loop variables as Triton's compiler has them: tensors. Its interpreter leaves them plain integers."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any

_HELPER = "_repro_emulator_loop"


def install(interpreter: ModuleType) -> None:
    transformer = getattr(interpreter, "ASTTransformer", None)
    if transformer is None:
        return  # This release runs a kernel's source as it is written.
    int64 = interpreter.tl.int64

    def loop(steps: Callable[..., Iterable[int]], *bounds: Any, **options: Any) -> Iterator[Any]:
        wide = any(getattr(bound, "dtype", None) == int64 for bound in (*bounds, *options.values()))
        for step in steps(*bounds, **options):
            value = interpreter._implicit_cvt(step)
            yield value.to(int64) if wide else value

    # The interpreter copies its own globals into those of each kernel.
    vars(interpreter)[_HELPER] = loop
    transformer.visit_For = _visit_for


def _visit_for(transformer: ast.NodeTransformer, node: ast.For) -> ast.For:
    transformer.generic_visit(node)
    call = node.iter
    # `static_range` is unrolled, and its variable is a constant for the compiler too.
    if isinstance(call, ast.Call) and ast.unparse(call.func).rpartition(".")[2] == "range":
        node.iter = ast.Call(ast.Name(_HELPER, ast.Load()), [call.func, *call.args], call.keywords)
    return node
