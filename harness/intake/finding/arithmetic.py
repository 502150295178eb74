"""Work out the shell's `$((...))`, as far as it is plain arithmetic."""

import ast
import operator
import re
from collections.abc import Callable, Mapping

_VARIABLE = re.compile(r"\$\{(\w+)\}|\$(\w+)|([A-Za-z_]\w*)", re.ASCII)
_PLAIN = re.compile(r"[0-9 ()+*/%-]{1,400}")
_OPERATORS: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.Mod: operator.mod,
}


def calculate(expression: str, variables: Mapping[str, str]) -> str | None:
    """None if a variable has no number, or if the expression is not understood."""

    def value(found: re.Match[str]) -> str:
        return f"({variables.get(found[1] or found[2] or found[3], '?')[:400]})"

    text = _VARIABLE.sub(value, expression).strip()
    # Python would warn that a number before a bracket is called.
    if not _PLAIN.fullmatch(text) or re.search(r"[0-9)] *\(", text):
        return None
    try:
        return str(_number(ast.parse(text, mode="eval").body))
    except (SyntaxError, ValueError, ZeroDivisionError, RecursionError, MemoryError):
        return None


def _number(node: ast.expr) -> int:
    if isinstance(node, ast.Constant) and isinstance(node.value, int):
        return node.value
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        left, right = _number(node.left), _number(node.right)
        if min(left, right) >= 0:  # The shell rounds a negative quotient the other way.
            return _OPERATORS[type(node.op)](left, right)
    raise ValueError("This is no plain arithmetic.")
