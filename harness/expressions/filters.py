"""The filters that may follow `|`. Only `default` is ever given missing data."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from jinja2.filters import do_round

from harness.expressions import sequences
from harness.expressions.data import Absent, need_list, need_number, need_text, present, short, to_text
from harness.expressions.errors import Undecided, no_such

DEFAULT_FILTERS = ("default", "d")
_NO_DEFAULT: Any = object()
_WIDE_FIELD = re.compile(r"%[-+ #0]*(?:\d*\.)?(?:\*|\d{5})")


def _default(value: object, default_value: object = "", boolean: bool = False) -> object:
    return default_value if isinstance(value, Absent) or (boolean and not value) else value


def _map(items: object, /, *args: Any, **kwargs: Any) -> list[object]:
    if not args:
        return sequences.pluck(items, **kwargs)
    return [present(apply_filter(args[0], item, *args[1:], **kwargs)) for item in need_list(items)]


def _float(value: Any, default: object = _NO_DEFAULT) -> object:
    """Jinja answers 0 for what is not a number, which would pass any upper threshold."""
    try:
        return float(value)
    except (TypeError, ValueError):
        if default is _NO_DEFAULT:
            raise Undecided(f"{short(value)} is not a number") from None
        return default


def _int(value: Any, default: object = _NO_DEFAULT, base: int = 10) -> object:
    try:
        return int(value, base) if isinstance(value, str) else int(value)
    except (TypeError, ValueError):
        number = _float(value, default)
        return int(number) if isinstance(number, float) and number is not default else number


def _round(value: object, precision: int = 0, method: Any = "common") -> float:
    if method not in ("common", "ceil", "floor") or abs(precision) > 100:
        raise Undecided("round takes up to 100 digits and the method 'common', 'ceil' or 'floor'")
    return do_round(need_number(value), precision, method)


def _items(value: object) -> list[list[object]]:
    if not isinstance(value, Mapping):
        raise Undecided(f"expected an object, not {short(value)}")
    return [[key, item] for key, item in value.items()]


def _plain(value: object) -> object:
    return dict(value) if isinstance(value, Mapping) else need_list(value)


def _format(value: object, /, *args: object, **kwargs: object) -> str:
    if _WIDE_FIELD.search(need_text(value)):
        raise Undecided("a field of format is too wide")
    if None in (*args, *kwargs.values()):
        raise Undecided("null cannot be formatted")
    return need_text(value) % (kwargs or args)


def _replace(value: object, old: object, new: object, count: int = -1) -> str:
    return need_text(value).replace(to_text(old), to_text(new), count)


FILTERS: Mapping[str, Callable[..., object]] = {
    **dict.fromkeys(DEFAULT_FILTERS, _default),
    # Numbers
    "abs": lambda value: abs(need_number(value)),
    "float": _float,
    "int": _int,
    "round": _round,
    # Text
    "capitalize": lambda value: need_text(value).capitalize(),
    "format": _format,
    "lower": lambda value: need_text(value).lower(),
    "replace": _replace,
    "string": to_text,
    # Jinja's own escapes for HTML and sorts keys, which changes what a server is sent.
    "tojson": lambda value, indent=None: json.dumps(value, indent=indent, ensure_ascii=False, default=_plain),
    "trim": lambda value, chars=None: need_text(value).strip(chars),
    "upper": lambda value: need_text(value).upper(),
    "wordcount": lambda value: len(re.findall(r"\w+", need_text(value))),
    # Lists and objects
    "count": len,
    "first": sequences.first,
    "items": _items,
    "join": sequences.join,
    "last": sequences.last,
    "length": len,
    "list": lambda value: [*value],
    "map": _map,
    "max": sequences.maximum,
    "min": sequences.minimum,
    "reject": sequences.selector(keep=False),
    "rejectattr": sequences.attribute_selector(keep=False),
    "reverse": sequences.reverse,
    "select": sequences.selector(keep=True),
    "selectattr": sequences.attribute_selector(keep=True),
    "sort": sequences.sort,
    "sum": sequences.total,
    "unique": sequences.unique,
}


def apply_filter(name: str, value: object, /, *args: object, **kwargs: object) -> object:
    if name not in FILTERS:
        raise Undecided(no_such("filter", name, FILTERS))
    return FILTERS[name](value if name in DEFAULT_FILTERS else present(value), *args, **kwargs)
