"""Find, without data, a key that an expression reads and that its data can never have."""

from collections.abc import Mapping
from typing import TypeAlias

from jinja2 import nodes

from harness.expressions.errors import ExpressionError, no_such

Shape: TypeAlias = "Mapping[str, Shape] | list[Shape] | None"
"""A table's keys, or a list of one shape for all items, or None for anything. A plain value has no keys."""

_GIVE_ITEMS = ("list", "reverse", "select", "reject", "selectattr", "rejectattr", "sort", "unique")
_GIVE_ONE_ITEM = ("first", "last", "min", "max")


def shape_of(node: nodes.Node, names: Mapping[str, Shape]) -> Shape:
    """Raises ExpressionError for an unknown key anywhere in the tree."""
    match node:
        case nodes.Name(name=name):
            return names.get(name)
        case nodes.Getattr(attr=key) | nodes.Getitem(arg=nodes.Const(value=str(key))):
            return _child(shape_of(node.node, names), key)
        case nodes.Getitem():
            shape_of(node.arg, names)
            whole = shape_of(node.node, names)
            return whole if isinstance(node.arg, nodes.Slice) else _item(whole)
        case nodes.Filter() if node.node is not None:
            for argument in (*node.args, *node.kwargs):
                shape_of(argument, names)
            return _filtered(node, shape_of(node.node, names))
        case nodes.Call(node=nodes.Getattr(node=receiver)):
            parts = [receiver, *node.args, *node.kwargs]
        case _:
            parts = [*node.iter_child_nodes()]
    for part in parts:
        shape_of(part, names)
    return None


def _filtered(node: nodes.Filter, subject: Shape) -> Shape:
    named = [keyword.value for keyword in node.kwargs if keyword.key == "attribute"]
    if node.name in ("selectattr", "rejectattr", "sum"):
        named += node.args[:1]
    attribute = None
    if named and isinstance(named[0], nodes.Const):
        attribute = _item(subject)
        for part in str(named[0].value).split("."):
            attribute = _item(attribute) if part.removeprefix("-").isdecimal() else _child(attribute, part)
    if node.name == "map":
        return [attribute] if len(node.kwargs) == 1 else None  # A default may have any shape.
    if node.name in _GIVE_ITEMS:
        return [_item(subject)]
    return _item(subject) if node.name in _GIVE_ONE_ITEM else None


def _item(whole: Shape) -> Shape:
    return whole[0] if isinstance(whole, list) else None


def _child(parent: Shape, key: str) -> Shape:
    if parent is None:
        return None
    if isinstance(parent, list):
        raise ExpressionError(f"a list has no field {key!r}; take an item first, as with [0]")
    if key not in parent:
        raise ExpressionError(no_such("field", key, parent))
    return parent[key]
