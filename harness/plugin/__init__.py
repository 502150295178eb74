"""The pytest plugin: one item for each cell of each scenario.

Every pytest run in the environment loads this module, so the rest is imported only once a scenario is met.
"""

import functools
import os
from pathlib import Path

import pytest

from harness.catalog import FILE_NAME, looks_like_ours, misnamed_file

RESULT_PROPERTY = "repro_result"
ENGINE_MARKERS = {"vllm": "vllm", "sglang": "sglang", "vllm-ascend": "vllm_ascend"}
_MARKERS = {
    "cpu": "a cell that needs no device",
    "cuda": "a cell on CUDA devices, real or emulated",
    "ascend": "a cell on Ascend devices, real or emulated",
    "emulated": "a cell whose devices are emulated",
    **{marker: f"a cell whose target has {engine}" for engine, marker in ENGINE_MARKERS.items()},
}


def pytest_addoption(parser: pytest.Parser) -> None:
    option = parser.getgroup("repro", "Repro Matrix scenarios").addoption
    option("--repro-results", metavar="DIR", default="reports", help="Store results here. Default: reports.")
    option(
        "--repro-at",
        metavar="TARGET",
        action="append",
        default=[],
        help="Use this target, or each release in a range, instead of those listed. May be repeated.",
    )
    option(
        "--repro-hardware",
        choices=("cuda", "ascend"),
        help="Take real devices of this kind only. If no cell can run on them, the run fails.",
    )
    option("--repro-backend", choices=("venv", "docker"), help="As --backend of `repro run`.")
    option("--repro-attempts", metavar="N", type=int, help="Run each cell this often.")
    option("--repro-no-confirm", action="store_true", help="Do not run a cell again after a surprise.")
    option("--repro-resume", action="store_true", help="Run only cells with no result yet, or an error.")


def pytest_configure(config: pytest.Config) -> None:
    from harness.plugin.closing import Closing

    for name, meaning in _MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")
    if (attempts := config.getoption("repro_attempts")) is not None and attempts < 1:
        raise pytest.UsageError("--repro-attempts: give 1 or more.")
    if not hasattr(config, "workerinput"):  # With xdist, the controller hears of every worker's cells.
        config.pluginmanager.register(Closing(config))


def pytest_ignore_collect(collection_path: Path) -> bool | None:
    """A scenario's other files are for its own environment, even one that is named like a test."""
    return (collection_path.name != FILE_NAME and _is_scenario(collection_path.parent)) or None


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    """Take scenarios/*/, and what the command line names. Copies within stored results are neither."""
    folder, named = file_path.parent, parent.session.isinitpath
    is_sought = folder.parent.name == "scenarios" or named(folder) or named(folder.parent)
    if file_path.name == FILE_NAME:
        is_ours = named(file_path) or (is_sought and _is_scenario(folder))
    else:  # Collecting it says what is wrong with its name.
        is_ours = (is_sought or named(file_path)) and file_path == _misnamed_file(folder)
    if not is_ours:
        return None
    from harness.plugin.items import ScenarioFile

    return ScenarioFile.from_parent(parent, path=file_path)


@functools.lru_cache(maxsize=64)
def _is_scenario(folder: Path) -> bool:
    file = folder / FILE_NAME
    # Collecting one that cannot be read says why.
    return looks_like_ours(file) or (os.path.lexists(file) and not os.access(file, os.R_OK))


@functools.lru_cache(maxsize=64)
def _misnamed_file(folder: Path) -> Path | None:
    file = misnamed_file(folder)
    return file if file and looks_like_ours(file) else None
