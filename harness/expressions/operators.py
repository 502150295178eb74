"""Arithmetic, comparisons and string methods, bounded so that a typo cannot exhaust memory."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

from harness.expressions.data import need_number
from harness.expressions.errors import Undecided

MAX_SIZE = 10_000_000  # Characters or items; room for a prompt longer than any context.
MAX_BITS = 4096


def _size(value: object) -> int:
    """Count nested items too: repeating a list is cheap, but printing or sending the result is not."""
    if isinstance(value, str):
        return max(len(value), 1)
    if isinstance(value, Mapping):
        value = [*value, *value.values()]
    return max(sum(map(_size, value)), 1) if isinstance(value, list) else 1


def _multiply(left: Any, right: Any) -> object:
    for repeated, times in ((left, right), (right, left)):
        if isinstance(repeated, str | list) and isinstance(times, int) and _size(repeated) * times > MAX_SIZE:
            raise Undecided(f"the result of * would be longer than {MAX_SIZE:,}")
    if isinstance(left, int) and isinstance(right, int) and left.bit_length() + right.bit_length() > MAX_BITS:
        raise Undecided(f"the result of * would have more than {MAX_BITS} bits")
    return left * right


def _power(base: Any, exponent: Any) -> object:
    if isinstance(base, int) and isinstance(exponent, int) and (base.bit_length() - 1) * exponent > MAX_BITS:
        raise Undecided(f"the result of ** would have more than {MAX_BITS} bits")
    return need_number(base**exponent)  # A root of a negative number is complex.


ARITHMETIC: Mapping[str, Callable[[Any, Any], object]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": _multiply,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": lambda left, right: need_number(left) % need_number(right),
    "**": _power,
}

COMPARISONS: Mapping[str, Callable[[Any, Any], object]] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "lteq": operator.le,
    "gt": operator.gt,
    "gteq": operator.ge,
    "in": lambda item, container: item in container,
    "notin": lambda item, container: item not in container,
}

STRING_METHODS = frozenset(
    {
        *("startswith", "endswith", "count", "find", "rfind"),
        *("strip", "lstrip", "rstrip", "removeprefix", "removesuffix", "replace"),
        *("split", "rsplit", "splitlines", "partition", "rpartition"),
        *("lower", "upper", "casefold"),
        *("isalnum", "isalpha", "isascii", "isdigit", "islower", "isprintable", "isspace", "isupper"),
    }
)


def call_method(text: str, name: str, args: list[object], kwargs: Mapping[str, object]) -> object:
    # Expressions have lists only, while startswith wants a tuple and partition returns one.
    result = getattr(text, name)(*(tuple(arg) if isinstance(arg, list) else arg for arg in args), **kwargs)
    return list(result) if isinstance(result, tuple) else result
