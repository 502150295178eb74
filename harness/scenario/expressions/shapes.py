"""Find, without data, a key that an expression's data can never have, or text compared with a number."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias

from jinja2 import nodes

from harness.scenario.expressions.data import ExpressionError, no_such


@dataclass(frozen=True)
class Plain:
    """A value of a known kind. It may be none as well."""

    kind: str
    literal: object = None


@dataclass(frozen=True)
class AnyKeys:
    """A table whose keys are not known."""

    values: "Shape"


Shape: TypeAlias = "Mapping[str, Shape] | list[Shape] | Plain | AnyKeys | None"
"""A table's keys, or a list of one shape for all items, or None for anything. A plain value has no keys."""

NUMBER, TEXT, TRUTH = Plain("a number"), Plain("text"), Plain("true or false")

_GIVE_ITEMS = ("list", "reverse", "select", "reject", "selectattr", "rejectattr", "sort", "unique")
_GIVE_ONE_ITEM = ("first", "last", "min", "max")
_GIVE_PLAIN = {
    **dict.fromkeys(("abs", "count", "float", "int", "length", "round", "sum", "wordcount"), NUMBER),
    **dict.fromkeys(("capitalize", "format", "join", "lower", "replace", "string", "tojson"), TEXT),
    **dict.fromkeys(("trim", "upper"), TEXT),
}
_FILTERS_OF_TEXT = ("capitalize", "lower", "replace", "trim", "upper", "wordcount", "length", "count")
_COMPARING = (
    *("==", "eq", "equalto", "!=", "ne", "<", "lt", "lessthan", "<=", "le", "lteq"),
    *(">", "gt", "greaterthan", ">=", "ge", "gteq", "sameas"),
)


def shape_of_values(values: Sequence[object]) -> Shape:
    """The shape that they all have."""
    lists = [value for value in values if isinstance(value, list)]
    if lists and len(lists) == len(values):
        return [shape_of_values([item for value in lists for item in value])]
    kinds = {bool: TRUTH, int: NUMBER, float: NUMBER, str: TEXT}
    return _common([Plain(kinds[type(item)].kind, item) if type(item) in kinds else None for item in values])


def shape_of(node: nodes.Node, names: Mapping[str, Shape]) -> Shape:
    """Raises ExpressionError for an unknown key or a senseless comparison anywhere in the tree."""
    match node:
        case nodes.Const():
            return shape_of_values([node.value])
        case nodes.List() | nodes.Tuple():
            return [_common([shape_of(item, names) for item in node.items])]
        case nodes.Name(name=name):
            return names.get(name)
        case nodes.Getattr(attr=key) | nodes.Getitem(arg=nodes.Const(value=str(key))):
            return _child(shape_of(node.node, names), key)
        case nodes.Getitem():
            shape_of(node.arg, names)
            whole = shape_of(node.node, names)
            return whole if isinstance(node.arg, nodes.Slice) else _item(whole)
        case nodes.Filter() | nodes.Test() if node.node is not None:
            for argument in (*node.args, *node.kwargs):
                shape_of(argument, names)
            if isinstance(node, nodes.Filter):
                return _filtered(node, shape_of(node.node, names), names)
            _check_test(node.name, shape_of(node.node, names), node.args, names)
            return TRUTH
        case nodes.Compare():
            for left, operand in zip([node.expr, *(item.expr for item in node.ops)], node.ops, strict=False):
                _check_test(operand.op, shape_of(left, names), [operand.expr], names)
            return TRUTH
        case nodes.Call(node=nodes.Getattr(node=receiver, attr=method)):
            _need_text(shape_of(receiver, names), method)
            for part in (*node.args, *node.kwargs):
                shape_of(part, names)
            return NUMBER if method in ("count", "find", "rfind") else None
    parts = [shape_of(part, names) for part in node.iter_child_nodes()]
    is_arithmetic = isinstance(node, nodes.BinExpr | nodes.Neg) and not isinstance(node, nodes.And | nodes.Or)
    return NUMBER if is_arithmetic and all(_kind(part) == NUMBER.kind for part in parts) else None


def required_values(node: nodes.Node) -> Iterator[tuple[str, str, object]]:
    """Each `name.key == literal` without which the expression cannot hold."""
    match node:
        case nodes.And():
            yield from (*required_values(node.left), *required_values(node.right))
        case nodes.Compare(expr=left, ops=[nodes.Operand(op="eq", expr=right)]):
            for path, other in ((left, right), (right, left)):
                match path, other:
                    case nodes.Getattr(node=nodes.Name(name=name), attr=key), nodes.Const(value=value):
                        yield name, key, value
                    case nodes.Getattr(node=nodes.Name(name=name), attr=key), nodes.Neg(
                        node=nodes.Const(value=int(number))
                    ):
                        yield name, key, -number


def _filtered(node: nodes.Filter, subject: Shape, names: Mapping[str, Shape]) -> Shape:
    named = [keyword.value for keyword in node.kwargs if keyword.key == "attribute"]
    if node.name in ("selectattr", "rejectattr", "sum"):
        named += node.args[:1]
    attribute = None
    if named and isinstance(named[0], nodes.Const):
        attribute = _item(subject)
        for part in str(named[0].value).split("."):
            attribute = _item(attribute) if part.removeprefix("-").isdecimal() else _child(attribute, part)
    if node.name.startswith(("select", "reject")):
        tested, test = (attribute, node.args[1:]) if named else (_item(subject), node.args)
        if test and isinstance(test[0], nodes.Const):
            _check_test(str(test[0].value), tested, test[1:], names)
    if node.name in _FILTERS_OF_TEXT:
        _need_text(subject, node.name)
    if node.name == "map":
        return [attribute] if len(node.kwargs) == 1 else None  # A default may have any shape.
    if node.name in ("default", "d"):
        is_alike = node.args and _kind(subject) and _kind(subject) == _kind(shape_of(node.args[0], names))
        return subject if is_alike else None
    if node.name in _GIVE_ITEMS:
        return [_item(subject)]
    if node.name in _GIVE_ONE_ITEM:
        return _item(subject)
    return (
        None if node.name in ("int", "float") and (node.args or node.kwargs) else _GIVE_PLAIN.get(node.name)
    )


def _check_test(name: str, subject: Shape, args: Sequence[nodes.Expr], names: Mapping[str, Shape]) -> None:
    other = shape_of(args[0], names) if args else None
    if name in _COMPARING:
        _compare(subject, other)
    elif name in ("search", "match"):
        _need_text(subject, name)
    elif name in ("in", "notin") and args and isinstance(args[0], nodes.List | nodes.Tuple):
        # A list that is written in both spellings is right in one.
        kinds = {_kind(shape): shape for item in args[0].items if (shape := shape_of(item, names))}
        if _kind(subject) not in kinds:
            for shape in kinds.values():
                _compare(subject, shape)
    elif name in ("in", "notin"):
        _need_text(other, "in")
        _compare(subject, TEXT if _kind(other) == TEXT.kind else _item(other))


def _compare(left: Shape, right: Shape) -> None:
    if isinstance(left, list) and isinstance(right, list):
        _compare(_item(left), _item(right))
    for one, other in ((left, right), (right, left)):
        if isinstance(one, list) and isinstance(other, Plain):
            raise ExpressionError(f"a list is compared with {other.kind}; use `in`, `length` or an item")
        if isinstance(one, Plain) and isinstance(other, Plain) and one.kind == TEXT.kind != other.kind:
            raise ExpressionError(f"{other.kind} is compared with text; {_respelling(one, other)}")


def _respelling(text: Plain, other: Plain) -> str:
    if not isinstance(text.literal, str):
        if other.literal is None:
            return "convert one side with `| int` or `| string`"
        return f"write '{other.literal}' in quotes, or convert the text with `| int`"
    if text.literal.lower() in ("true", "false", "none"):
        return f"write {text.literal.lower()} without quotes"
    with suppress(ValueError):
        float(text.literal)
        return f"write {text.literal} without quotes"
    return f"write {other.kind}, without quotes, for {text.literal!r}"


def _need_text(shape: Shape, use: str) -> None:
    if (kind := _kind(shape)) not in (None, TEXT.kind):
        raise ExpressionError(
            f"`{use}` needs text, not {kind}; compare it with ==, or put `| string` after it"
        )


def _kind(shape: Shape) -> str | None:
    return shape.kind if isinstance(shape, Plain) else None


def _common(shapes: Sequence[Shape]) -> Shape:
    return shapes[0] if len({_kind(shape) for shape in shapes}) == 1 and _kind(shapes[0]) else None


def _item(whole: Shape) -> Shape:
    return whole[0] if isinstance(whole, list) else None


def _child(parent: Shape, key: str) -> Shape:
    if parent is None:
        return None
    if isinstance(parent, AnyKeys):
        return parent.values
    if isinstance(parent, list):
        raise ExpressionError(f"a list has no field {key!r}; take an item first, as with [0]")
    keys = {} if isinstance(parent, Plain) else parent
    if key not in keys:
        raise ExpressionError(no_such("field", key, keys))
    return keys[key]
