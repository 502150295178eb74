"""Filters over lists.

Jinja's own are not used: they read Python attributes, take null for an empty list, fold case when they
compare, and return generators, which are true even when empty.
"""

from collections.abc import Callable, Mapping
from typing import Any

from harness.expressions.data import Absent, LazyList, follow, need_list, need_number, present, to_text
from harness.expressions.errors import Undecided, Unseen
from harness.expressions.predicates import apply_test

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
