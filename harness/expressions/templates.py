"""Strings in which only `{{ }}` is special, so that shell and JSON text needs no escaping."""

import re
from collections.abc import Mapping

from harness.expressions.data import short
from harness.expressions.errors import ExpressionError
from harness.expressions.expression import Expression
from harness.expressions.syntax import Reference

_STRING_OR_BRACE = re.compile(r"""'(?>(?:[^'\\]++|\\.)*)'|"(?>(?:[^"\\]++|\\.)*)"|[{}]""", re.DOTALL)


def render(value: object, names: Mapping[str, object]) -> object:
    """Render a string, or those inside lists and dict values. A lone `{{ }}` keeps its value's type."""
    if isinstance(value, str):
        parts = _split(value)
        if len(parts) == 1 and isinstance(parts[0], Expression):
            return parts[0].value(names)
        return _fill(parts, names)
    if isinstance(value, Mapping):
        return {key: render(item, names) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [render(item, names) for item in value]
    return value


def render_text(text: str, names: Mapping[str, object]) -> str:
    return _fill(_split(text), names)


def template_references(value: object) -> frozenset[Reference]:
    """What `render` would read. Raises ExpressionError for a template that cannot be parsed."""
    if isinstance(value, str):
        found = [part.references for part in _split(value) if isinstance(part, Expression)]
    elif isinstance(value, Mapping | list | tuple):
        found = [
            template_references(item) for item in (value.values() if isinstance(value, Mapping) else value)
        ]
    else:
        found = []
    return frozenset[Reference]().union(*found)


def _fill(parts: list[str | Expression], names: Mapping[str, object]) -> str:
    return "".join(part if isinstance(part, str) else str(part.value(names)) for part in parts)


def _split(text: str) -> list[str | Expression]:
    parts: list[str | Expression] = []
    position = 0
    while (start := text.find("{{", position)) >= 0:
        end = _closing(text, start)
        parts += [text[position:start], Expression(text[start + 2 : end])]
        position = end + 2
    return [part for part in (*parts, text[position:]) if part != ""]


def _closing(text: str, start: int) -> int:
    """Where the `}}` is that ends the `{{` at `start`, skipping those in strings and dict literals."""
    depth = 0
    for token in _STRING_OR_BRACE.finditer(text, start + 2):
        if token[0] == "{":
            depth += 1
        elif token[0] == "}" and depth:
            depth -= 1
        elif text.startswith("}}", token.start()):
            return token.start()
    raise ExpressionError(f"{short(text[start:])} has no closing " + "}}; write {{ '{{' }} for a literal {{")
