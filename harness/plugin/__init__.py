"""The pytest plugin: one item for each cell of each scenario.

Every pytest run in the environment loads this module, so the rest is imported only once a scenario is met.
"""

import functools
import itertools
import re
from pathlib import Path

import pytest

FILE_NAME = "scenario.toml"
_LOOKS_LIKE_OURS = re.compile(rb"^\s*(format\s*=\s*\d|\[success\]|\[symptom\])", re.MULTILINE)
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
    option("--repro-rehearse", metavar="PROFILE:COUNT", help="As --rehearse of `repro run`.")
    option(
        "--repro-expect",
        metavar="VERDICT",
        choices=("passed", "reproduced", "other-failure"),
        help="Fail every cell that does not give this verdict.",
    )
    option("--repro-backend", choices=("venv", "docker"), help="As --backend of `repro run`.")
    option("--repro-attempts", metavar="N", type=int, help="Run each cell this often.")
    option("--repro-no-confirm", action="store_true", help="Do not run a cell again after a surprise.")
    option("--repro-confine", action="store_true", help="As --confine of `repro run`.")
    option("--repro-resume", action="store_true", help="Run only cells with no result yet, or an error.")


def pytest_configure(config: pytest.Config) -> None:
    from harness.plugin.closing import Closing

    for name, meaning in _MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")
    if (attempts := config.getoption("repro_attempts")) is not None and attempts < 1:
        raise pytest.UsageError("--repro-attempts: give 1 or more.")
    if config.getoption("repro_rehearse") is not None:
        from harness.plugin.running import check_rehearsal

        check_rehearsal(config)
    if not hasattr(config, "workerinput"):  # With xdist, the controller hears of every worker's cells.
        config.pluginmanager.register(Closing(config))


def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    """A scenario's other files are for its own environment, even one that is named like a test."""
    if collection_path.name != FILE_NAME and _is_scenario(collection_path.parent):
        return True
    # pytest takes every such folder for a build's, but tests/repro/dist may be about distribution.
    if collection_path.name in ("build", "dist", "venv") and any(collection_path.rglob(FILE_NAME)):
        from harness.scenario.catalog import is_searched

        ignored = [Path(path).absolute() for path in config.getoption("ignore") or ()]
        return None if collection_path in ignored or not is_searched(collection_path) else False
    return None


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    """Take scenarios at any depth. Collecting a misnamed file says what is wrong with its name."""
    is_named = parent.session.isinitpath(file_path)
    if file_path.name == FILE_NAME:
        is_ours = is_named or _is_scenario(file_path.parent)
    else:
        is_ours = _is_misnamed(file_path)
    if not is_ours or (not is_named and _is_a_copy(file_path.parent, parent.session)):
        return None
    from harness.plugin.items import ScenarioFile

    return ScenarioFile.from_parent(parent, path=file_path)


def _is_a_copy(folder: Path, session: pytest.Session) -> bool:
    """Whether it lies within a stored result, for one, below what the command line names."""
    from harness.scenario.catalog import is_searched

    passed = itertools.takewhile(lambda path: not session.isinitpath(path), (folder, *folder.parents))
    return not all(map(is_searched, [*passed][1:]))


@functools.lru_cache(maxsize=64)
def _is_scenario(folder: Path) -> bool:
    return _looks_like_ours(folder / FILE_NAME)


def _is_misnamed(file: Path) -> bool:
    if not (re.search("toml|scenario", file.name.lower()) and _looks_like_ours(file)):
        return False
    from harness.scenario.catalog import misnamed_file

    return file == misnamed_file(file.parent)


def _looks_like_ours(file: Path) -> bool:
    """Other tools have files of such names too."""
    try:
        with file.open("rb") as stream:
            return bool(_LOOKS_LIKE_OURS.search(stream.read(1_000_000).replace(b"\0", b"")))  # Or UTF-16.
    except FileNotFoundError:
        return False
    except OSError:  # Collecting it says why it cannot be read.
        return file.is_file()
