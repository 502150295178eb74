"""Names that exist on a real device but not here: free to import and look up, fatal to use."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, NoReturn

from . import journal


class _Missing(type):
    """A class, so that it can serve as a base class or in an annotation before anything uses it."""

    _missing_name: str

    def __getattr__(cls, name: str) -> Any:
        return _member(cls._missing_name, name)

    def _use(cls, *args: object, **kwargs: object) -> NoReturn:
        journal.lacks(cls._missing_name)

    __call__ = __bool__ = __int__ = __index__ = __float__ = __iter__ = __getitem__ = _use
    __lt__ = __le__ = __gt__ = __ge__ = __add__ = __radd__ = __mul__ = __rmul__ = _use


@functools.cache
def missing(name: str) -> Any:
    """The placeholder for `name`."""
    return _Missing(name.rpartition(".")[2], (), {"_missing_name": name})


def _member(owner: str, name: str) -> Any:
    # Python and its tools probe for these on anything they meet.
    if name.startswith("__"):
        raise AttributeError(name)
    return missing(f"{owner}.{name}")


class Partial:
    """A stand-in object whose every undefined attribute is a placeholder."""

    def __init__(self, stands_for: str, **attributes: object) -> None:
        vars(self).update(attributes, _stands_for=stands_for)

    def __getattr__(self, name: str) -> Any:
        return _member(vars(self).get("_stands_for", type(self).__name__), name)


def hollow(module: ModuleType) -> None:
    """Make every name that `module` does not define a placeholder."""
    vars(module)["__getattr__"] = functools.partial(_member, module.__name__)


def provide(module: ModuleType, functions: Mapping[str, Callable[..., Any]]) -> None:
    """Put `functions` into `module`, each as a declared stand-in."""
    for name, function in functions.items():
        setattr(module, name, journal.standing_in(f"{module.__name__}.{name}", function))
