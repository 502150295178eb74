"""Parsing with Jinja, and every check that needs no data."""

import functools
import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence

from jinja2 import Environment, TemplateSyntaxError, nodes
from jinja2.parser import Parser

from harness.scenario.expressions.data import ExpressionError, Undecided, no_such
from harness.scenario.expressions.filters import FILTERS, pluck
from harness.scenario.expressions.operators import STRING_METHODS, TESTS, compile_pattern

Reference = tuple[str, str | None]

_ENVIRONMENT = Environment()
_MAX_DEPTH = 100  # Keeps the evaluator's recursion well inside Python's limit.
# Where in its arguments a filter takes the name of a test.
_TEST_POSITION = {"select": 0, "reject": 0, "selectattr": 1, "rejectattr": 1}


@functools.lru_cache(maxsize=4096)  # A scenario is rendered for each of its cells, and no tree is changed.
def parse(source: str) -> nodes.Expr:
    try:
        with warnings.catch_warnings():
            # Jinja decodes strings as Python does, which warns about the \d of a regular expression.
            warnings.simplefilter("ignore", DeprecationWarning)
            parser = Parser(_ENVIRONMENT, source, state="variable")
            if parser.stream.eos:
                raise ExpressionError("an expression cannot be empty")
            tree = parser.parse_expression()
            if not parser.stream.eos:
                raise ExpressionError(f"unexpected {parser.stream.current.value!r} after the expression")
        _check(tree, depth=0)
    except (TemplateSyntaxError, ExpressionError, Undecided, ValueError, RecursionError) as error:
        hint = " (an expression is written without {{ }})" if source.lstrip().startswith("{{") else ""
        raise ExpressionError(f"in {source.strip()!r}: {error}{hint}") from None
    return tree


def references(node: nodes.Node) -> Iterator[Reference]:
    """Each name, with the first key read from it when that is constant."""
    match node:
        case nodes.Name(name=name):
            yield name, None
        case nodes.Getattr(node=nodes.Name(name=name), attr=key):
            yield name, key
        case nodes.Getitem(node=nodes.Name(name=name), arg=nodes.Const(value=str(key))):
            yield name, key
        case nodes.Call(node=nodes.Getattr(node=receiver)):
            for part in (receiver, *node.args, *node.kwargs):
                yield from references(part)
        case _:
            for inner in node.iter_child_nodes():
                yield from references(inner)


def _check(node: nodes.Node, depth: int) -> None:
    if depth > _MAX_DEPTH:
        raise ExpressionError("nested too deeply")
    if isinstance(node, nodes.Filter | nodes.Test | nodes.Call):
        if node.dyn_args or node.dyn_kwargs:
            raise ExpressionError("*args and **kwargs are not supported")
        keywords = [str(keyword.key) for keyword in node.kwargs]
        if isinstance(node, nodes.Filter):
            _check_filter(node.name, node.args, keywords)
        elif isinstance(node, nodes.Test):
            _check_test(node.name, node.args, keywords)
        else:
            _check_callee(node.node)
    if isinstance(node, nodes.Tuple) and any(isinstance(item, nodes.Slice) for item in node.items):
        raise ExpressionError("a slice must stand alone between its brackets")
    for inner in node.iter_child_nodes():
        _check(inner, depth + 1)


def _check_callee(callee: nodes.Node) -> None:
    if isinstance(callee, nodes.Getattr):
        if hasattr(dict, callee.attr) and not hasattr(str, callee.attr):
            raise ExpressionError(
                f"JSON data has no method {callee.attr!r}; use a filter such as items, list or default"
            )
        if callee.attr not in STRING_METHODS:
            raise ExpressionError(no_such("method", callee.attr, STRING_METHODS))
    elif not isinstance(callee, nodes.Name):
        raise ExpressionError("only functions and methods of text can be called")


def _check_filter(name: str, args: Sequence[nodes.Expr], keywords: list[str]) -> None:
    _check_call("filter", name, FILTERS, args, keywords)
    if name == "map" and not args:
        _check_call("filter", name, {name: pluck}, args, keywords)
    elif name == "map" and isinstance(args[0], nodes.Const):
        _check_filter(str(args[0].value), args[1:], keywords)
    elif name in _TEST_POSITION:
        test = args[_TEST_POSITION[name] :]
        if test and isinstance(test[0], nodes.Const):
            _check_test(str(test[0].value), test[1:], keywords)
        elif not test and keywords:
            raise ExpressionError(f"filter {name!r} takes no argument {keywords[0]!r}")


def _check_test(name: str, args: Sequence[nodes.Expr], keywords: list[str]) -> None:
    _check_call("test", name, TESTS, args, keywords)
    if name in ("search", "match") and args and isinstance(args[0], nodes.Const):
        compile_pattern(args[0].value)


def _check_call(
    kind: str,
    name: str,
    table: Mapping[str, Callable[..., object]],
    args: Sequence[nodes.Expr],
    keywords: list[str],
) -> None:
    if name not in table:
        raise ExpressionError(no_such(kind, name, table))
    try:
        inspect.signature(table[name]).bind(None, *args, **dict.fromkeys(keywords))
    except TypeError as error:
        raise ExpressionError(f"{kind} {name!r}: {error}") from None
