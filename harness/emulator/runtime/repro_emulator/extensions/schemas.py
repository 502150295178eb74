"""Binds kernels to a release's own operator schemas, by the arguments' names."""

from __future__ import annotations

import ast
import functools
import inspect
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import torch

from .. import journal
from ..hooks import kept_sources
from ..pytorch import device

Kernels = Mapping[str, Callable[..., Any]]

# Releases spell these arguments in several ways. Our kernels use the name on the right.
_SPELLINGS = {
    "result": "out",
    "output": "out",
    "experts_ids": "expert_ids",
    "kv_scale": "k_scale",
    **dict.fromkeys(("b_q_type", "b_q_type_id"), "b_type_id"),
    **{name: f"{name}_or_none" for name in ("b_zeros", "g_idx", "perm")},
}
_LIBRARY = re.compile(
    r"\b(?:STABLE_)?TORCH_LIBRARY(?:_FRAGMENT)?(?:_EXPAND)?\s*\(\s*(.*?),\s*\w+\s*\)\s*\{", re.S
)
_DEFINITION = re.compile(r'\.def\(\s*((?:"(?:\\.|[^"\\])*"\s*)+)')
_registrations: list[Any] = []
_bound: set[str] = set()


def bind(namespace: str, kernels: Kernels, *, host_code: Kernels | None = None, key: str = "") -> None:
    """Stand in for those of the operators that the release has. It may be called again as more are loaded.

    `kernels` take host tensors, and `host_code` device tensors: see pytorch/device.py.
    """
    for wrap, table in ((device.kernel, kernels), (device.host_code, host_code or {})):
        for name, function in table.items():
            if f"{namespace}::{name}" not in _bound and hasattr(getattr(torch.ops, namespace), name):
                schema = getattr(getattr(torch.ops, namespace), name).default._schema
                label = f"torch.ops.{namespace}.{name}"
                _register(namespace, name, by_name(label, schema, wrap(label, function)), key)
                _bound.add(f"{namespace}::{name}")


def by_name(label: str, schema: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    """Call `function` as the operator of `schema`. An argument that it does not know must not be in use."""
    parameters = inspect.signature(function).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    arguments = schema.arguments
    spelt = [item.name for item in arguments]
    names = [
        _SPELLINGS[name] if name not in parameters and _SPELLINGS.get(name) in parameters else name
        for name in spelt
    ]
    if "(...)" in str(schema):
        return function  # Its sources leave the schema to be inferred from C++, so it has no names.
    if spelt[:1] == ["_0"]:  # PyTorch has inferred it so.
        names[: len(parameters)] = list(parameters)[: len(names)]
    defaults = {name: item.default_value for name, item in zip(names, arguments) if item.has_default_value()}
    unknown = [] if takes_any else [name for name in names if name not in parameters]

    def operator(*args: Any, **kwargs: Any) -> Any:
        with device.on_host():
            given = {
                **defaults,
                **dict(zip(names, args)),
                **{names[spelt.index(k)]: v for k, v in kwargs.items()},
            }
            for name in unknown:
                value = given.pop(name)
                if value is not None and (isinstance(value, torch.Tensor) or value != defaults.get(name)):
                    journal.lacks(f"{label} with {name}")
            results = function(**given)
            return results if schema.returns else None

    return operator


def declare(namespace: str, schemas: Iterable[str]) -> None:
    """Define the operators of an extension that is not built. Each is a lack until a kernel is bound."""
    library = torch.library.Library(namespace, "FRAGMENT")
    _registrations.append(library)
    for schema in schemas:
        name = schema.partition("(")[0].strip()
        base, _, overload = name.partition(".")
        if any(
            known.overload_name == overload
            for known in torch._C._jit_get_schemas_for_operator(f"{namespace}::{base}")
        ):
            continue
        try:
            library.define(schema)
        except RuntimeError:  # It has no text, or names a class of the extension's own.
            library.define(f"{name}(...) -> ...")
        lack = functools.partial(_lack, f"torch.ops.{namespace}.{name}")
        _register(namespace, name, lack, "CompositeExplicitAutograd")


def from_sources(package: str) -> dict[str, list[str]]:
    """The schemas in the C++ that a build from source has kept, by library.

    A key is the file's folder and the library's name, such as "moe/TORCH_EXTENSION_NAME" or "csrc/_C_ascend".
    """
    found: dict[str, list[str]] = {}
    for file in sorted(file for folder in kept_sources(package) for file in Path(folder).rglob("*.cpp")):
        source = re.sub(r"//.*", "", file.read_text(encoding="utf-8"))
        parts = _LIBRARY.split(source)[1:]
        for library, body in zip(parts[::2], parts[1::2]):
            name = re.sub(r"CONCAT|[\s(),]", "", library)
            texts = (ast.literal_eval(f"({text})") for text in _DEFINITION.findall(body))
            found.setdefault(f"{file.parent.name}/{name}", []).extend(texts)
    return found


def _lack(name: str, *args: object, **kwargs: object) -> None:
    journal.lacks(name)


def _register(namespace: str, name: str, kernel: Callable[..., Any], key: str) -> None:
    library = torch._C._dispatch_library("IMPL", namespace, "")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That a kernel is overridden.
        library.impl(f"{namespace}::{name}", key or device.active.dispatch_key, kernel)
    _registrations.append(library)
