"""Evaluate an expression, or a template that holds some."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from jinja2 import nodes

from harness.scenario.expressions import data, syntax
from harness.scenario.expressions.data import Absent, ExpressionError, Undecided, no_such, present, short
from harness.scenario.expressions.filters import apply_filter
from harness.scenario.expressions.operators import ARITHMETIC, COMPARISONS, apply_test, call_method
from harness.scenario.expressions.shapes import Shape, required_values, shape_of
from harness.scenario.expressions.syntax import Reference

# A three-valued walk over Jinja's syntax tree.

# What Python raises for data of the wrong shape.
_SHAPE_ERRORS = (TypeError, ValueError, ArithmeticError, LookupError, AttributeError, RecursionError)


class Evaluator:
    """One evaluation. Its methods raise Undecided for unknown, and note in `seen` what they read."""

    def __init__(self, names: Mapping[str, object]) -> None:
        self._names = names
        self.seen: dict[str, str] = {}

    def truth(self, node: nodes.Node) -> bool:
        """Kept apart from `value`: with x unknown, `x or 5` is true, yet `(x or 5) > 3` is unknown."""
        match node:
            case nodes.And() | nodes.Or():
                sides = (partial(self.truth, side) for side in (node.left, node.right))
                return _connect(sides, decisive=isinstance(node, nodes.Or))
            case nodes.CondExpr():
                return self.truth(self._branch(node))
            case _:
                return bool(self.value(node))

    def value(self, node: nodes.Node) -> Any:
        return present(self._value_or_absent(node))

    def _value_or_absent(self, node: nodes.Node) -> object:
        try:
            return self._compute(node)
        except _SHAPE_ERRORS as error:
            raise Undecided(str(error)) from None

    def _compute(self, node: nodes.Node) -> object:
        match node:
            case nodes.Const():
                return node.value
            case nodes.List() | nodes.Tuple():
                return [self.value(item) for item in node.items]
            case nodes.Dict():
                return {self.value(pair.key): self.value(pair.value) for pair in node.items}
            case nodes.Getitem(arg=nodes.Slice() as span):
                whole = self.value(node.node)
                parts = (span.start, span.stop, span.step)
                bounds = [None if part is None else self.value(part) for part in parts]
                return (whole if isinstance(whole, str) else data.need_list(whole))[slice(*bounds)]
            case nodes.Name() | nodes.Getattr() | nodes.Getitem():
                return self._read(node)
            case nodes.And():
                return self.value(node.left) and self.value(node.right)
            case nodes.Or():
                return self.value(node.left) or self.value(node.right)
            case nodes.Not():
                return not self.truth(node.node)
            case nodes.CondExpr():
                return self.value(self._branch(node))
            case nodes.Compare():
                return self._compare(node)
            case nodes.Neg():
                return -data.need_number(self.value(node.node))
            case nodes.Pos():
                return data.need_number(self.value(node.node))
            case nodes.BinExpr():
                return ARITHMETIC[node.operator](self.value(node.left), self.value(node.right))
            case nodes.Concat():
                return "".join(data.to_text(self.value(part)) for part in node.nodes)
            case nodes.Filter() | nodes.Test() if node.node is not None:
                subject = self._value_or_absent(node.node)
                args, kwargs = self._arguments(node)
                apply = apply_filter if isinstance(node, nodes.Filter) else apply_test
                return apply(node.name, subject, *args, **kwargs)
            case nodes.Call():
                return self._call(node)
            case _:
                raise Undecided(f"{type(node).__name__} is not supported")

    def _branch(self, node: nodes.CondExpr) -> nodes.Expr:
        # As in Jinja, `{{ '--flag' if wanted }}` is otherwise empty.
        return node.expr1 if self.truth(node.test) else node.expr2 or nodes.Const("")

    def _compare(self, node: nodes.Compare) -> bool:
        """`a < b < c` is `a < b and b < c`."""

        def link(left: nodes.Expr, operand: nodes.Operand) -> bool:
            a, b = self.value(left), self.value(operand.expr)
            try:
                return bool(COMPARISONS[operand.op](a, b))
            except TypeError:
                raise Undecided(f"cannot compare {data.short(a)} with {data.short(b)}") from None

        lefts = [node.expr, *(operand.expr for operand in node.ops[:-1])]
        return _connect((partial(link, *pair) for pair in zip(lefts, node.ops, strict=True)), decisive=False)

    def _read(self, node: nodes.Node) -> object:
        """Follow a whole chain of keys, so that `seen` holds its end and not each parent."""
        keys: list[object] = []
        while isinstance(node, nodes.Getattr | nodes.Getitem):
            if isinstance(node, nodes.Getattr):
                keys.insert(0, node.attr)
            elif isinstance(node.arg, nodes.Slice):
                break
            else:
                keys.insert(0, self.value(node.arg))
            node = node.node
        if not isinstance(node, nodes.Name):
            return _descend(self.value(node), keys, "(...)")

        path = node.name
        for key in keys:
            path = data.join_path(path, key)
        self.seen[path] = "missing"
        found = _descend(data.admit(self._named(node.name), node.name), keys, node.name)
        if not isinstance(found, Absent):
            self.seen[path] = data.short(found)
        return found

    def _named(self, name: str) -> object:
        # Not Absent: `typo is undefined` must not hold.
        if name not in self._names:
            raise Undecided(no_such("name", name, self._names))
        return self._names[name]

    def _arguments(self, node: nodes.Filter | nodes.Test | nodes.Call) -> tuple[list[Any], dict[str, Any]]:
        args = [self.value(arg) for arg in node.args]
        return args, {str(keyword.key): self.value(keyword.value) for keyword in node.kwargs}

    def _call(self, node: nodes.Call) -> object:
        callee = node.node
        if isinstance(callee, nodes.Getattr):
            return call_method(data.need_text(self.value(callee.node)), callee.attr, *self._arguments(node))
        assert isinstance(callee, nodes.Name)  # The parser lets nothing else through.
        function = self._named(callee.name)
        if not callable(function):
            raise Undecided(f"{callee.name} is not a function")
        args, kwargs = self._arguments(node)
        return data.admit(function(*args, **kwargs), f"{callee.name}(...)")


def _descend(value: object, keys: list[object], path: str) -> object:
    for key in keys:
        value = data.child(value, key, path)
        path = data.join_path(path, key)
    return value


def _connect(sides: Iterable[Callable[[], bool]], decisive: bool) -> bool:
    """Kleene's `or` (true is decisive) and `and` (false is): a decisive side outweighs an unknown one."""
    undecided = None
    for side in sides:
        try:
            if side() == decisive:
                return decisive
        except Undecided as error:
            undecided = undecided or error
    if undecided:
        raise undecided
    return not decisive


# One parsed expression, and what it says about some data.


@dataclass(frozen=True)
class Outcome:
    holds: bool | None
    """None when unknown."""
    seen: tuple[tuple[str, str], ...] = ()
    """Each path that was read, with a short repr of its value or "missing"."""
    problem: str | None = None
    """Why the result is unknown."""


@dataclass(frozen=True)
class Expression:
    """Raises ExpressionError for whatever can be seen to be wrong without data."""

    source: str
    references: frozenset[syntax.Reference] = field(init=False, repr=False, compare=False)
    _tree: nodes.Expr = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        tree = syntax.parse(self.source)
        object.__setattr__(self, "_tree", tree)
        object.__setattr__(self, "references", frozenset(syntax.references(tree)))

    def check_keys(self, shapes: Mapping[str, Shape]) -> None:
        """Raise ExpressionError if data of these shapes cannot have a key, or be compared as it is."""
        try:
            shape_of(self._tree, shapes)
        except ExpressionError as error:
            raise ExpressionError(f"in {self.source.strip()!r}: {error}") from None

    def required_values(self) -> list[tuple[str, str, object]]:
        """Each name, key and value of a `name.key == value` without which it cannot hold."""
        return list(required_values(self._tree))

    def evaluate(self, names: Mapping[str, object]) -> Outcome:
        """Whether the expression holds. Missing data, or data of the wrong shape, makes it unknown."""
        evaluator = Evaluator(names)
        try:
            holds, problem = evaluator.truth(self._tree), None
        except Undecided as error:
            holds, problem = None, str(error)
        return Outcome(holds, tuple(evaluator.seen.items()), problem)

    def value(self, names: Mapping[str, object]) -> object:
        """The expression's value. An unknown name is an error even in a branch that is not taken."""
        try:
            if strangers := sorted(name for name, _ in self.references if name not in names):
                raise Undecided(no_such("name", strangers[0], names))
            result: object = Evaluator(names).value(self._tree)
        except Undecided as error:
            raise ExpressionError(f"in {self.source.strip()!r}: {error}") from None
        return result


# Strings in which only `{{ }}` is special, so that shell and JSON text needs no escaping.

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
