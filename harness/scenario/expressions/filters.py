"""The filters that may follow `|`."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from jinja2.filters import do_round

from harness.scenario.expressions.data import (
    Absent,
    LazyList,
    Undecided,
    Unseen,
    follow,
    need_list,
    need_number,
    need_text,
    no_such,
    present,
    short,
    to_text,
)
from harness.scenario.expressions.operators import apply_test

# Filters over lists. Jinja's own are not used: they read Python attributes, take null for an empty list, fold
# case when they compare, and return generators, which are true even when empty.

Attribute = str | int | None


def _column(items: object, attribute: Attribute) -> list[Any]:
    """The attribute of every item; unknown if any item lacks it."""
    return [present(follow(item, attribute, f"item {i}")) for i, item in enumerate(need_list(items))]


def _keyed(items: object, attribute: Attribute, case_sensitive: bool) -> list[tuple[Any, Any]]:
    keys = _column(items, attribute)
    if not case_sensitive:
        keys = [key.lower() if isinstance(key, str) else key for key in keys]
    return list(zip(keys, need_list(items), strict=True))


def pluck(items: object, attribute: Attribute, default: object = Absent("no default")) -> list[object]:
    """`map(attribute=...)`: items that lack the attribute are left out, or give the default."""
    found = []
    for item in need_list(items):
        try:
            value = follow(item, attribute, "item")
        except Unseen:
            raise
        except Undecided:
            value = default
        found.append(default if isinstance(value, Absent) else value)
    return [value for value in found if not isinstance(value, Absent)]


def selector(keep: bool) -> Callable[..., list[object]]:
    by_attribute = attribute_selector(keep)

    def select(items: object, /, *test: Any, **kwargs: object) -> list[object]:
        return by_attribute(items, None, *test, **kwargs)

    return select


def attribute_selector(keep: bool) -> Callable[..., list[object]]:
    def select(items: object, attribute: Attribute, /, *test: Any, **kwargs: object) -> list[object]:
        def passes(value: object) -> bool:
            return apply_test(test[0], value, *test[1:], **kwargs) if test else bool(present(value))

        return [
            item
            for i, item in enumerate(need_list(items))
            if passes(follow(item, attribute, f"item {i}")) == keep
        ]

    return select


def _ordered(value: object) -> str | list[Any]:
    return value if isinstance(value, str) else need_list(value)


def first(items: object) -> object:
    return ordered[0] if (ordered := _ordered(items)) else Absent("an empty list has no first item")


def last(items: object) -> object:
    return ordered[-1] if (ordered := _ordered(items)) else Absent("an empty list has no last item")


def reverse(items: object) -> object:
    return _ordered(items)[::-1]


def minimum(items: object, case_sensitive: bool = True, attribute: Attribute = None) -> object:
    keyed = _keyed(items, attribute, case_sensitive)
    return min(keyed, key=lambda pair: pair[0])[1] if keyed else Absent("an empty list has no minimum")


def maximum(items: object, case_sensitive: bool = True, attribute: Attribute = None) -> object:
    keyed = _keyed(items, attribute, case_sensitive)
    return max(keyed, key=lambda pair: pair[0])[1] if keyed else Absent("an empty list has no maximum")


def sort(
    items: object, reverse: bool = False, case_sensitive: bool = True, attribute: Attribute = None
) -> list[object]:
    keyed = _keyed(items, attribute, case_sensitive)
    return [item for _, item in sorted(keyed, key=lambda pair: pair[0], reverse=reverse)]


def _hashable(value: object) -> object:
    if isinstance(value, Mapping):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    return tuple(map(_hashable, value)) if isinstance(value, list | tuple | LazyList) else value


def unique(items: object, case_sensitive: bool = True, attribute: Attribute = None) -> list[object]:
    firsts: dict[object, object] = {}
    for key, item in _keyed(items, attribute, case_sensitive):
        firsts.setdefault(_hashable(key), item)
    return list(firsts.values())


def total(items: object, attribute: Attribute = None, start: Any = 0) -> object:
    if isinstance(start, list):  # Adding lists one by one is quadratic.
        return [*start, *(item for part in _column(items, attribute) for item in need_list(part))]
    return sum(map(need_number, _column(items, attribute)), start)


def join(items: object, d: str = "", attribute: Attribute = None) -> str:
    return to_text(d).join(map(to_text, _column(items, attribute)))


# The filters that may follow `|`. Only `default` is ever given missing data.

DEFAULT_FILTERS = ("default", "d")
_NO_DEFAULT: Any = object()
_WIDE_FIELD = re.compile(r"%[-+ #0]*(?:\d*\.)?(?:\*|\d{5})")


def _default(value: object, default_value: object = "", boolean: bool = False) -> object:
    return default_value if isinstance(value, Absent) or (boolean and not value) else value


def _map(items: object, /, *args: Any, **kwargs: Any) -> list[object]:
    if not args:
        return pluck(items, **kwargs)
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
    "first": first,
    "items": _items,
    "join": join,
    "last": last,
    "length": len,
    "list": lambda value: [*value],
    "map": _map,
    "max": maximum,
    "min": minimum,
    "reject": selector(keep=False),
    "rejectattr": attribute_selector(keep=False),
    "reverse": reverse,
    "select": selector(keep=True),
    "selectattr": attribute_selector(keep=True),
    "sort": sort,
    "sum": total,
    "unique": unique,
}


def apply_filter(name: str, value: object, /, *args: object, **kwargs: object) -> object:
    if name not in FILTERS:
        raise Undecided(no_such("filter", name, FILTERS))
    return FILTERS[name](value if name in DEFAULT_FILTERS else present(value), *args, **kwargs)
