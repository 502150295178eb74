"""Repro Matrix: rerun bug reports on pinned engine releases.

The names in `__all__` are the public API, and docs/python.md describes them. Everything else is private.
"""

import sys
from importlib import import_module

TYPE_CHECKING = False  # Importing this package stays instant: the API is loaded when it is first used.
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec

    from harness.api import (
        CellResult,
        ImportedReport,
        Progress,
        ReproError,
        Scenario,
        Search,
        SetupError,
        UsageError,
        Verdict,
        find_culprit,
        import_report,
        load_results,
        load_scenario,
        load_scenarios,
        match_report,
        reduce_scenario,
        reproduce,
        verify_fix,
        write_report,
    )

__version__ = "0.1.0"
__all__ = [
    "CellResult",
    "ImportedReport",
    "Progress",
    "ReproError",
    "Scenario",
    "Search",
    "SetupError",
    "UsageError",
    "Verdict",
    "find_culprit",
    "import_report",
    "load_results",
    "load_scenario",
    "load_scenarios",
    "match_report",
    "reduce_scenario",
    "reproduce",
    "verify_fix",
    "write_report",
]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'harness' has no attribute {name!r}")
    return getattr(import_module("harness.api"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


class _ReleasedNames:
    """Hands imports to `harness.released`, which keeps those of earlier releases working."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if not name.startswith("harness.") or name.startswith(("harness.plugin", "harness.released")):
            return None
        from harness.released import find_spec

        return find_spec(name)


sys.meta_path.insert(0, _ReleasedNames())
