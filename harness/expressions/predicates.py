"""The tests that may follow `is`. Only `defined` and `undefined` are ever given missing data."""

import re
from collections.abc import Callable, Mapping

from jinja2.tests import TESTS as JINJA_TESTS

from harness.expressions.data import Absent, Lines, need_number, need_text, present
from harness.expressions.errors import Undecided, no_such
from harness.expressions.patience import find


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
