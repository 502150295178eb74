"""Import hooks that patch a real module once it has loaded, or supply a stand-in in its place."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from types import ModuleType
from typing import Any

Action = Callable[[ModuleType], None]


def kept_sources(package: str) -> list[str]:
    """The folders in which a build from source has kept the package's C++ bindings."""
    return [*filter(os.path.isdir, (f"{folder}/repro_bindings/{package}" for folder in sys.path))]


def is_installed(package: str) -> bool:
    """Whether the real package is there, whatever stands in for it."""
    spec = PathFinder.find_spec(package)
    return spec is not None and spec.origin is not None


class ImportHooks:
    """A meta path finder driven by two tables of module name to action.

    An action is written ".module:function", relative to `package`, and is imported only when needed.
    A key "NAME.*" in `replaced` covers every module below NAME that has no key of its own.
    A package in `only_beside` is replaced only where it is absent and the package named there is installed.
    A module in `unbuilt` is replaced only where it is absent and its package was built from source.
    """

    def __init__(
        self,
        package: str,
        patched: Mapping[str, str],
        replaced: Mapping[str, str],
        only_beside: Mapping[str, str],
        unbuilt: Mapping[str, str],
    ) -> None:
        self._package = package
        self._patched = patched
        self._replaced = replaced
        self._only_beside = only_beside
        self._unbuilt = unbuilt
        self._has_frozen = False

    def install(self) -> None:
        sys.meta_path.insert(0, self)
        for name in [name for name in self._patched if name in sys.modules]:
            self._action(self._patched[name])(sys.modules[name])

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        self._put_off_full_collection()
        replacement = self._replacement(name)
        if replacement:
            loader: Any = _StandInLoader(self._action(replacement))
            return ModuleSpec(name, loader, is_package=True)
        if name not in self._patched and name not in self._unbuilt:
            return None
        for finder in sys.meta_path:
            spec = None if finder is self else finder.find_spec(name, path, target)
            if spec is not None:
                if spec.loader is not None and name in self._patched:
                    loader = _PatchingLoader(spec, self._action(self._patched[name]))
                    spec.loader = loader
                return spec
        if name in self._unbuilt and kept_sources(name.partition(".")[0]):
            loader = _StandInLoader(self._action(self._unbuilt[name]))
            return ModuleSpec(name, loader, is_package=True)
        return None

    def _put_off_full_collection(self) -> None:
        """An engine imports 6,000 modules, and walking all their objects over and over takes an eighth of it.

        Thawing restarts the count towards a full collection, which comes as usual once imports stop. What an
        engine has frozen must stay so, and is too slow to count twice.
        """
        if not self._has_frozen and gc.isenabled() and gc.get_count()[2]:
            self._has_frozen = gc.get_freeze_count() > 0
            if not self._has_frozen:
                gc.collect(1)
                gc.freeze()
                gc.unfreeze()

    def _replacement(self, name: str) -> str | None:
        root, dot, _ = name.partition(".")
        beside = self._only_beside.get(root)
        if beside and (find_spec(beside) is None or is_installed(root)):
            return None
        return self._replaced.get(name) or (self._replaced.get(f"{root}.*") if dot else None)

    def _action(self, reference: str) -> Action:
        def run(module: ModuleType) -> None:
            from . import journal

            source, _, function = reference.partition(":")
            with journal.our_fault(f"support for this release of {module.__name__}"):
                getattr(import_module(source, self._package), function)(module)

        return run


class _StandInLoader:
    def __init__(self, fill: Action) -> None:
        self.exec_module = fill

    def create_module(self, spec: ModuleSpec) -> None:
        return None


class _PatchingLoader:
    def __init__(self, spec: ModuleSpec, patch: Action) -> None:
        self._spec = spec
        self._loader: Any = spec.loader
        self._patch = patch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        # Resources and source lines are found through the loader, so the module gets its own back.
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._patch(module)
