"""Arithmetic, comparisons and string methods, bounded so that a typo cannot exhaust memory."""

import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from jinja2.tests import TESTS as JINJA_TESTS

from harness.patience import find
from harness.scenario.expressions.data import (
    Absent,
    Lines,
    Undecided,
    need_number,
    need_text,
    no_such,
    present,
)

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


# The tests that may follow `is`. Only `defined` and `undefined` are ever given missing data.


def compile_pattern(pattern: object, ignorecase: bool = False, by_line: bool = False) -> re.Pattern[str]:
    text = need_text(pattern)
    if "\b" in text:
        raise Undecided(r"in a string, \b is a backspace; write \\b for a word boundary")
    try:
        return re.compile(text, re.IGNORECASE * bool(ignorecase) | re.MULTILINE * by_line)
    except re.error as error:
        raise Undecided(f"bad regular expression {text!r}: {error}") from None


def _search(value: object, pattern: object, ignorecase: bool = False) -> bool:
    return find(compile_pattern(pattern, ignorecase, isinstance(value, Lines)), need_text(value)) is not None


def _match(value: object, pattern: object, ignorecase: bool = False) -> bool:
    return find(compile_pattern(pattern, ignorecase), need_text(value), anchored=True) is not None


_SOUND_IN_JINJA = (
    *("none", "boolean", "true", "false", "integer", "float", "number", "string"),
    *("mapping", "sequence", "iterable", "sameas", "in"),
    *("==", "eq", "equalto", "!=", "ne", "<", "lt", "lessthan", "<=", "le"),
    *(">", "gt", "greaterthan", ">=", "ge"),
)
_JINJA: Mapping[str, Callable[..., bool]] = JINJA_TESTS  # type: ignore[assignment]

TESTS: Mapping[str, Callable[..., bool]] = {
    **{name: _JINJA[name] for name in _SOUND_IN_JINJA},
    "defined": lambda value: not isinstance(value, Absent),
    "undefined": lambda value: isinstance(value, Absent),
    "odd": lambda value: need_number(value) % 2 == 1,
    "even": lambda value: need_number(value) % 2 == 0,
    "divisibleby": lambda value, num: need_number(value) % num == 0,
    "lower": lambda value: need_text(value).islower(),
    "upper": lambda value: need_text(value).isupper(),
    "search": _search,
    "match": _match,
}


def apply_test(name: str, value: object, /, *args: object, **kwargs: object) -> bool:
    if name not in TESTS:
        raise Undecided(no_such("test", name, TESTS))
    return TESTS[name](value if name in ("defined", "undefined") else present(value), *args, **kwargs)
