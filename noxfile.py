"""The project's tasks. `nox -l` lists them."""

import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

import nox

nox.options.sessions = ["lint", "tests"]
nox.options.reuse_existing_virtualenvs = True

ROOT = Path(__file__).parent
# The cells that CI runs on real engines: each reported version, and one fix. tests/installed runs 004.
CI_CELLS = (
    ["--variant", "emulated", "000", "001", "002", "003"],
    ["--variant", "emulated", "001", "--at", "vllm==0.9.1 vllm-ascend==0.9.1rc1"],
)
# On releases that those cells install too.
EMULATOR_CELLS = (
    ["tests/engines/conformance", "tests/engines/kernels", "tests/engines/triton", "--at", "vllm==0.7.2"],
    ["tests/engines/ascend_kernels"],
)
# The real runners that the nightly must suit, by the kind of their devices.
RUNNERS = {"h100:8": "cuda", "910b:8": "ascend", "a3:16": "ascend"}
TONIGHT, NIGHTS = Path("reports/tonight"), Path("reports/nights")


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
    session.run(
        "pytest", *(session.posargs or ["--numprocesses=auto", "--maxprocesses=8", "--dist=worksteal"])
    )


@nox.session
def lint(session: nox.Session) -> None:
    """ruff on everything; mypy and import-linter on the source."""
    install(session, "lint", "test")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports", "--no-cache")


@nox.session
def smoke(session: nox.Session) -> None:
    """The first four bugs, and one fix, on its real engine with an emulated device."""
    install(session)
    for arguments in CI_CELLS:
        session.run("repro", "run", *arguments, *session.posargs)


@nox.session
def conformance(session: nox.Session) -> None:
    """The emulated devices against what PyTorch and Triton expect, and their kernels against formulas."""
    install(session)
    for arguments in EMULATOR_CELLS:
        session.run("repro", "run", "--variant", "emulated", *arguments, *session.posargs)


@nox.session
def plans(session: nox.Session) -> None:
    """Plan each listed target and `latest` for real runners, and fail on a cell that cannot be placed."""
    install(session)
    for runner, kind in RUNNERS.items():
        cells = ["--hardware", kind, "--matrix", "--at", "latest", *session.posargs]
        # Only a plan that fails is shown whole. The Hub would only add the sizes of models.
        plan = session.run(
            "repro", "run", "--plan", "--assume", runner, *cells, env={"HF_HUB_OFFLINE": "1"}, silent=True
        )
        print(*str(plan).splitlines()[-3:], sep="\n")


@nox.session
def engines(session: nox.Session) -> None:
    """The slow tests on real engines: each of tests/engines on every release that it lists."""
    install(session, "test")
    session.run("pytest", "tests/engines", *session.posargs)


@nox.session
def cluster(session: nox.Session) -> None:
    """The tests on three Ray nodes, in a network namespace that has only loopback."""
    install(session, "ray", "test")
    session.run("python", "tests/cluster/loopback.py", "pytest", "tests/cluster", *session.posargs)


@nox.session
def docker(session: nox.Session) -> None:
    """The tests that need a Docker engine."""
    install(session, "test")
    session.run("pytest", "tests/docker", *session.posargs)


@nox.session
def browser(session: nox.Session) -> None:
    """The tests of the report's pages, which need Chromium on PATH."""
    install(session, "browser", "test")
    session.run("pytest", "tests/browser", *session.posargs)


@nox.session(python=False)
def workflows(session: nox.Session) -> None:
    """actionlint, which has to be on PATH, on the GitHub workflows and the Action."""
    session.run("actionlint", *session.posargs, external=True)
    # It reads action.yml only for a workflow that uses it.
    example = (ROOT / "docs/action.md").read_text().partition("```yaml\n")[2].partition("```")[0]
    local = re.sub(r"uses: you/.*", "uses: ./", example)
    arguments = ["actionlint", "-stdin-filename", ".github/workflows/checks.yml", "-"]
    if subprocess.run(arguments, input=local, text=True, cwd=ROOT).returncode:
        session.error("actionlint refuses the workflow in docs/action.md")


@nox.session
def benchmark(session: nox.Session) -> None:
    """One of benchmarks/, as in: nox -s benchmark -- soak --runs 20"""
    install(session, "benchmark", "test")
    name, *arguments = session.posargs or ["cells"]
    session.run("python", "-m", f"benchmarks.{name}", *arguments)


@nox.session
def catalog(session: nox.Session) -> None:
    """Every shipped scenario on each release that it lists. It takes hours; a surprise fails it."""
    install(session)
    session.run("repro", "run", "--matrix", *session.posargs)


@nox.session
def releases(session: nox.Session) -> None:
    """Write docs/releases.md from the catalog's results, as in: nox -s releases -- reports"""
    install(session)
    session.run("python", "docs/releases.py", *(session.posargs or ["reports"]))


@nox.session
def features(session: nox.Session) -> None:
    """Write docs/features.md from the catalog's results, as in: nox -s features -- reports"""
    install(session)
    session.run("python", "docs/features.py", *(session.posargs or ["reports"]))


@nox.session
def operators(session: nox.Session) -> None:
    """`-- write` updates docs/operators.md. `-- news` fails if the newest releases have other operators."""
    install(session)
    summarise(session, Path(session.bin, "python"), "docs/operators.py", *(session.posargs or ["news"]))


@nox.session
def nightly(session: nox.Session) -> None:
    """One runner's night, into reports/tonight, as in: nox -s nightly -- --hardware cuda --budget 2h"""
    install(session)
    # News does not fail this job. `changes` reports it, for all the runners together.
    session.run(
        "repro", "night", "--results", TONIGHT, "--history", NIGHTS, *session.posargs, success_codes=[0, 1]
    )


@nox.session(python=False)
def await_runners(session: nox.Session) -> None:
    """Within a GitHub workflow, wait for the jobs that run cells."""
    summarise(session, sys.executable, ".github/await_runners.py", *session.posargs)


@nox.session
def publish(session: nox.Session) -> None:
    """File reports/tonight among the earlier nights, and build reports/site from them all."""
    install(session)
    session.run("repro", "nights", "add", TONIGHT, NIGHTS)
    session.run("repro", "report", NIGHTS, "--out", "reports/site")


@nox.session
def changes(session: nox.Session) -> None:
    """After `publish`: sum up the night of every runner, and tonight's matrix. News fails it."""
    install(session)
    session.run("repro", "nights", "changes", NIGHTS, "--site-url", os.environ.get("SITE_URL", ""))


def summarise(session: nox.Session, *command: str | Path) -> None:
    """Show what a command prints, and add it to the job's summary if there is one."""
    finished = subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8")
    print(finished.stdout, flush=True)
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(summary).open("a", encoding="utf-8") as stream:
            stream.write(finished.stdout + "\n")
    if finished.returncode:
        session.error(f"{Path(command[0]).name} {command[1]} exited with {finished.returncode}")
