"""Start an exported folder's judge in a Python that can run it, apart from the environment under test.

This file is copied to judge/launcher.py. It runs on whichever Python the folder is started with, so it uses
the standard library alone. An uncaught exception would exit with 1, which means `reproduced`: none gets out.
"""

from __future__ import annotations

import importlib.machinery
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any, NoReturn

LIBRARIES = Path("libraries", importlib.machinery.EXTENSION_SUFFIXES[0].split(".")[1])
"""Within the judge's folder. Some of them are compiled, so each kind of Python has its own."""

_ERROR, _INTERRUPTED, _PIPE_CLOSED = 3, 130, 141  # As in harness.errors, which may be out of reach.
_JUDGE = Path(__file__).resolve().parent
_SCRIPT = _JUDGE.parent / "reproduce.py"
_SECOND_PYTHON = _JUDGE / "python/bin/python"
_OLDEST = (3, 11)
# No site-packages, and so neither the libraries of the environment under test nor its start-up hook.
_APART = ("-I", "-S", "-X", "utf8")


class _CannotStart(Exception):
    pass


def main(steps: list[dict[str, Any]], variables: dict[str, str], attempts: int) -> NoReturn:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    code = _ERROR
    try:
        code = _start(steps, variables, attempts)
        sys.stdout.flush()
    except KeyboardInterrupt:
        code = _INTERRUPTED
    except BrokenPipeError:
        code = _PIPE_CLOSED
    except _CannotStart as error:
        print(f"== error: {error}", file=sys.stderr, flush=True)
    except BaseException:
        code = _ERROR
        traceback.print_exc()
        print("== error: The judge failed. This says nothing about the engine.", file=sys.stderr, flush=True)
    finally:
        os._exit(code)  # Even if the failure could not be printed.


def _start(steps: list[dict[str, Any]], variables: dict[str, str], attempts: int) -> int:
    if sys.argv[1:] == ["--prepare"]:
        _prepare()
        return 0
    if sys.argv[1:]:
        raise _CannotStart("The only option is --prepare. See README.md.")
    is_fit = sys.version_info >= _OLDEST and (_JUDGE / LIBRARIES).is_dir()
    if not (is_fit and sys.flags.isolated and sys.flags.no_site):
        python = sys.executable if is_fit else _another_python()
        os.execv(python, [python, *_APART, str(_SCRIPT)])
    sys.path.insert(1, str(_JUDGE / LIBRARIES))
    try:
        from harness.export.replay import replay
    except ImportError as error:
        raise _CannotStart(f"The judge cannot be loaded: {error}. {_advice()}") from error
    return replay(_JUDGE.parent, steps, variables, attempts)


def _another_python() -> str:
    for python in (str(_SECOND_PYTHON), shutil.which(f"python{_exported_with()}")):
        if python and _loads_the_judge(python):
            return python
    raise _CannotStart(f"The folder's judge was packed for Python {_exported_with()} on Linux. {_advice()}")


def _advice() -> str:
    needs = "the libraries in judge/requirements.txt"
    needs = needs if sys.version_info >= _OLDEST else f"uv, and with it Python {_exported_with()}"
    command = shlex.join([sys.executable, str(_SCRIPT), "--prepare"])
    return f"Run `{command}` once. It has pip fetch {needs}, into judge/ and nowhere else."


def _exported_with() -> str:
    return str(json.loads((_JUDGE / "cell.json").read_bytes())["python"])


def _loads_the_judge(python: str) -> bool:
    command = [python, *_APART, __file__]
    return os.access(python, os.X_OK) and subprocess.run(command, capture_output=True).returncode == 0


def _prepare() -> None:
    """Needs no network if the folder was exported with the same kind of Python."""
    if sys.version_info < _OLDEST:
        if not _loads_the_judge(str(_SECOND_PYTHON)):
            _add_second_python()
    elif not _loads_the_judge(sys.executable):
        with tempfile.TemporaryDirectory(dir=_JUDGE) as folder:
            _install(Path(folder, "new"), "--requirement", str(_JUDGE / "requirements.txt"))
            shutil.rmtree(_JUDGE / LIBRARIES, ignore_errors=True)
            Path(folder, "new").rename(_JUDGE / LIBRARIES)
        if not _loads_the_judge(sys.executable):
            raise _CannotStart("The judge cannot be loaded even with its libraries. Copy the folder again.")


def _add_second_python() -> None:
    """uv takes one that the machine has, or else downloads one."""
    os.environ["UV_PYTHON_INSTALL_DIR"] = str(_JUDGE / "downloads")
    with tempfile.TemporaryDirectory() as folder:
        _install(Path(folder), "uv")
        options = ["--no-project", "--no-cache", "--clear", "--python", _exported_with()]
        _run(f"{folder}/bin/uv", "venv", *options, str(_SECOND_PYTHON.parents[1]))
    if not _loads_the_judge(str(_SECOND_PYTHON)):
        _run(str(_SECOND_PYTHON), "-m", "ensurepip")
        _run(str(_SECOND_PYTHON), str(_SCRIPT), "--prepare")


def _install(target: Path, *wanted: str) -> None:
    options = ["--no-cache-dir", "--no-deps", "--target", str(target)]
    _run(sys.executable, "-m", "pip", "install", *options, *wanted)


def _run(*command: str) -> None:
    if subprocess.run(command).returncode:
        raise _CannotStart(
            f"`{shlex.join(command)}` failed. Check that it has pip and a network, "
            f"or start the folder with Python {_exported_with()}."
        )


if __name__ == "__main__":  # As `_loads_the_judge` asks.
    sys.path[:0] = [str(_JUDGE), str(_JUDGE / LIBRARIES)]
    importlib.import_module("harness.export.replay")
