"""The project's tasks. `nox -l` lists them."""

import hashlib
import os
import sys
from pathlib import Path
from typing import NoReturn

import nox

nox.options.sessions = ["lint", "tests"]
nox.options.reuse_existing_virtualenvs = True

ROOT = Path(__file__).parent
# The cells that CI runs on real engines: each reported version, and one fix.
CI_CELLS = (
    ["--variant", "emulated", "000", "001", "002", "003", "004"],
    ["--variant", "emulated", "001", "--at", "vllm==0.9.1 vllm-ascend==0.9.1rc1"],
)


def install(session: nox.Session, *extras: str) -> None:
    """Install the project, unless this environment has it already: a warm run needs no network."""
    wanted = hashlib.sha256(
        (ROOT / "pyproject.toml").read_bytes() + repr((ROOT, extras)).encode()
    ).hexdigest()
    stamp = Path(session.virtualenv.location, "installed")
    if not stamp.is_file() or stamp.read_text() != wanted:
        session.install("--editable", f".[{','.join(extras)}]" if extras else ".")
        stamp.write_text(wanted)


def become_repro(session: nox.Session, command: str) -> NoReturn:
    """Replace nox by the command, which would otherwise turn every failing exit code into 1."""
    install(session)
    os.chdir(session.invoked_from)
    sys.stderr.flush()
    program = Path(session.bin, "repro")
    os.execv(program, [str(program), command, *session.posargs])


@nox.session
def repro(session: nox.Session) -> None:
    """`repro run`, as in: nox -s repro -- 001 --matrix"""
    become_repro(session, "run")


@nox.session
def bisect(session: nox.Session) -> None:
    """`repro bisect`, as in: nox -s bisect -- 002 --good vllm==0.4.0.post1 --bad vllm==0.4.1"""
    become_repro(session, "bisect")


@nox.session
def tests(session: nox.Session) -> None:
    """The tests that need no engine."""
    install(session, "test")
    session.run("pytest", *(session.posargs or ["--numprocesses=auto", "--maxprocesses=8"]))


@nox.session
def lint(session: nox.Session) -> None:
    """ruff on everything, and mypy on the source."""
    install(session, "lint", "test")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")


@nox.session
def smoke(session: nox.Session) -> None:
    """Each reported bug, and one fix, on its real engine with an emulated device."""
    install(session)
    for arguments in CI_CELLS:
        session.run("repro", "run", *arguments, *session.posargs)


@nox.session
def engines(session: nox.Session) -> None:
    """The slow tests on real engines: the emulator's kernels, its greedy tokens, the reported commands."""
    install(session, "test")
    session.run("pytest", "tests/engines", *session.posargs)
