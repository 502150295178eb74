"""Names that exist on a real device but not here: free to import and look up, fatal to use."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from types import FunctionType, ModuleType
from typing import Any, NoReturn

from . import journal


class EmulatorPlaceholder(type):
    """A class, so that it can serve as a base class or in an annotation before anything uses it.

    Compiled code that is handed one complains of its type by name, and the judge knows that name.
    """

    _missing_name: str

    def __getattr__(cls, name: str) -> Any:
        return _member(cls._missing_name, name)

    def _use(cls, *args: object, **kwargs: object) -> NoReturn:
        journal.lacks(cls._missing_name)


_BINARY = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and xor"
_USES = (
    "call bool int index float complex round trunc floor ceil len iter next reversed contains getitem "
    "setitem delitem enter exit aenter aexit await fspath bytes neg pos abs invert lt le gt ge"
)
for _name in (*_USES.split(), *_BINARY.split(), *(f"r{name}" for name in _BINARY.split())):
    setattr(EmulatorPlaceholder, f"__{_name}__", EmulatorPlaceholder._use)


@functools.cache
def missing(name: str) -> Any:
    """The placeholder for `name`."""
    bases = (Exception,) if name.endswith(("Error", "Exception")) else ()  # For `except`.
    return EmulatorPlaceholder(name.rpartition(".")[2], bases, {"_missing_name": name})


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

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        journal.lacks(vars(self).get("_stands_for", type(self).__name__))


def hollow(module: ModuleType) -> None:
    """Make every name that `module` does not define a placeholder."""
    vars(module)["__getattr__"] = functools.partial(_member, module.__name__)


def provide(module: ModuleType, functions: Mapping[str, Callable[..., Any]]) -> None:
    """Put `functions` into `module`, each as a declared stand-in."""
    for name, function in functions.items():
        setattr(module, name, journal.standing_in(f"{module.__name__}.{name}", function))


def checked(stand_in: Any) -> Any:
    """A function or class whose mistakes are lacks. A device's own errors are RuntimeError or ValueError."""
    if isinstance(stand_in, type):
        for name, member in list(vars(stand_in).items()):
            if isinstance(member, FunctionType) and name != "__del__":
                setattr(stand_in, name, checked(member))
            elif isinstance(member, staticmethod):
                setattr(stand_in, name, staticmethod(checked(member.__func__)))
        return stand_in

    @functools.wraps(stand_in)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return stand_in(*args, **kwargs)
        except (TypeError, AttributeError, LookupError) as error:
            journal.blame_ourselves(f"{stand_in.__qualname__} for these arguments", error)
            raise

    return call
