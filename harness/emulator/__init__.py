"""The host's side of the emulator. What runs inside the engine's processes is under runtime/."""

from functools import cache
from pathlib import Path

from harness.digests import digest_files

RUNTIME = Path(__file__).resolve().parent / "runtime"
JOURNAL_NAME = "emulator.jsonl"

# A .pth line reaches every Python process of the environment, and leaves PYTHONPATH and sitecustomize
# to the scenario. It does nothing in a cell that is not emulated.
STARTUP_LINE = (
    "import os, sys; path = os.environ.get('REPRO_EMULATOR_PATH'); "
    "path and (path in sys.path or sys.path.append(path), __import__('repro_emulator').install())\n"
)


def variables(kind: str, count: int, logs: Path, runtime: Path = RUNTIME) -> dict[str, str]:
    return {
        "REPRO_EMULATOR_PATH": str(runtime),
        "REPRO_EMULATOR_KIND": kind,
        "REPRO_EMULATOR_DEVICES": str(count),
        "REPRO_EMULATOR_JOURNAL": str(logs / JOURNAL_NAME),
    }


@cache
def digest() -> str:
    """Tells apart the results of different versions of the emulator."""
    return digest_files(RUNTIME, RUNTIME.rglob("*.py"))
