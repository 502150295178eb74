"""A user's folder, with a cache, an index and a Hub of its own, in which to run the `repro` command."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

from tests.support import REPOSITORY
from tests.support.hub import Hub
from tests.support.index import PackageIndex
from tests.support.preloaded import READ_AT_START, Preloaded

T = TypeVar("T")

PATIENCE = 600
"""Seconds after which a test counts as hanging. Nothing is meant to come near it."""
_USER_SETTINGS = ("PIP_", "UV_", "HF_", "HUGGING", "REPRO_", "XDG_", "PYTHONDONTWRITEBYTECODE")
_TERMINAL_SETTINGS = ("FORCE_COLOR", "TTY_COMPATIBLE", "COLUMNS")


class Cell(dict[str, Any]):
    """One of the cells that `repro run --json` prints, and what is stored in its folder."""

    @property
    def folder(self) -> Path:
        return Path(self["path"])

    @property
    def result(self) -> dict[str, Any]:
        return json.loads((self.folder / "result.json").read_bytes())

    @property
    def evidence(self) -> dict[str, Any]:
        return json.loads((self.folder / "attempts/1/evidence.json").read_bytes())

    @property
    def lock(self) -> str:
        return (self.folder / "lock.txt").read_text()

    @property
    def pins(self) -> list[str]:
        return [line.split()[0] for line in self.lock.splitlines() if not line.startswith("#")]

    def log(self, step: str = "script", attempt: int = 1) -> str:
        return (self.folder / f"attempts/{attempt}/{step}.log").read_text()


@dataclass(frozen=True)
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self) -> Any:
        assert self.out, self.err
        return json.loads(self.out)

    @property
    def cells(self) -> list[Cell]:
        return [Cell(cell) for cell in self.json["cells"]]

    @property
    def cell(self) -> Cell:
        (cell,) = self.cells
        return cell

    @property
    def verdicts(self) -> list[str]:
        return [cell["verdict"] for cell in self.cells]


class Project:
    def __init__(self, root: Path, preloaded: Preloaded | None = None) -> None:
        self.root = root
        self._preloaded = preloaded
        self.folder = root / "project"
        """The working folder of commands."""
        self.cache = root / "cache"
        self.images = root / "images"
        self.results = self.folder / "reports"
        for folder in (self.folder, self.images / "engines", root / "home", root / "bin"):
            folder.mkdir(parents=True)
        self._cleanup = ExitStack()
        self.index = self._cleanup.enter_context(PackageIndex())
        self.hub = self._cleanup.enter_context(Hub())
        self.variables: dict[str, str | None] = {}
        """Further variables for every command. None takes one away."""
        self.prefix: Sequence[str] = ()
        """A command to put in front of every command."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @cached_property
    def _inherited(self) -> dict[str, str]:
        return {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(_USER_SETTINGS + _TERMINAL_SETTINGS)
            and not name.lower().endswith("_proxy")
        }

    @property
    def environ(self) -> dict[str, str]:
        variables = {
            **self._inherited,
            "PATH": f"{self.root / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(REPOSITORY),
            "HOME": str(self.root / "home"),
            "REPRO_CACHE": str(self.cache),
            "REPRO_IMAGES": str(self.images),
            "REPRO_LEASES": str(self.root / "leases"),
            "HF_HOME": str(self.root / "hf"),
            "HF_ENDPOINT": self.hub.url,
            "HF_HUB_DISABLE_TELEMETRY": "1",
            # In the shared one, an inner pytest would first delete all that earlier test runs have left.
            "PYTEST_DEBUG_TEMPROOT": str(self.root),
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": self.index.url,
            "UV_NO_CONFIG": "1",
            "UV_HTTP_RETRIES": "0",
            "UV_PYTHON_DOWNLOADS": "never",
            **self.variables,
        }
        return {name: value for name, value in variables.items() if value is not None}

    def scenario(self, name: str, text: str, files: Mapping[str, str] | None = None) -> Path:
        """Write scenarios/NAME, with server.py if the text mentions it. See `tests.support.scenarios`."""
        folder = self.folder / "scenarios" / name
        for path, content in {"scenario.toml": text, **(files or {})}.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(content, encoding="utf-8")
        if "server.py" in text:
            shutil.copy(Path(__file__).with_name("server.py"), folder)
        return folder

    def recipes(self, text: str) -> None:
        (self.images / "engines" / "test.toml").write_text(f"format = 1\n{text}")

    def program(self, name: str, script: str) -> None:
        """Put a shell script first on the PATH of commands."""
        path = self.root / "bin" / name
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    def refuse_namespaces(self) -> None:
        self.program("unshare", "echo 'unshare: unshare failed: Operation not permitted' >&2; exit 1")

    def start(self, *arguments: str | Path, stdin: int = subprocess.DEVNULL) -> subprocess.Popen[str]:
        """Start `repro ARGUMENTS` in a process group of its own. Give it to `finish`."""
        process = subprocess.Popen(
            [*self.prefix, sys.executable, "-m", "harness", *arguments],
            cwd=self.folder,
            env=self.environ,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            process_group=0,
        )
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        return process

    def finish(self, process: subprocess.Popen[str], typed: str | None = None) -> Outcome:
        out, err = process.communicate(typed, timeout=PATIENCE)
        return _shown(process.args, Outcome(process.returncode, out, err))

    def repro(self, *arguments: str | Path) -> Outcome:
        needs_new_python = self.prefix or any(name.startswith(READ_AT_START) for name in self.variables)
        if self._preloaded and not needs_new_python:
            words = [str(word) for word in arguments]
            if ending := self._preloaded.run(words, self.folder, self.environ, PATIENCE):
                return _shown(["repro", *words], Outcome(*ending))
        return self.finish(self.start(*arguments))

    def run(self, *arguments: str | Path) -> Outcome:
        """`repro run --json ARGUMENTS`. Name `scenarios` for all of this project's, and no shipped one."""
        assert arguments, "With no argument, the shipped scenarios would run too."
        return self.repro("run", "--json", *arguments)

    def run_text(self, text: str, *arguments: str | Path, files: Mapping[str, str] | None = None) -> Outcome:
        """Write one scenario, and run it."""
        return self.run(self.scenario("900-test", text, files), *arguments)

    def run_each(self, texts: Mapping[str, str], files: Mapping[str, str] | None = None) -> dict[str, Cell]:
        """Write scenarios by id and run them in one command, which is quicker than one each."""
        outcome = self.run(*(self.scenario(name, text, files) for name, text in texts.items()))
        return {cell["scenario"]: cell for cell in outcome.cells}

    @property
    def environments(self) -> list[Path]:
        return sorted((self.cache / "environments").glob("*"))


def _shown(command: Sequence[object], outcome: Outcome) -> Outcome:
    print(f"$ {shlex.join(map(str, command))}\n{outcome.out}{outcome.err}")  # Shown when the test fails.
    return outcome


def eventually(condition: Callable[[], T]) -> T:
    """Wait until `condition` gives something true, and give that."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "The condition never came to hold."
        time.sleep(0.02)
    return value
