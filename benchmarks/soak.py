"""Kill runs at random moments, see that they leave nothing, and resume them: `python -m benchmarks.soak`."""

import argparse
import collections
import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence

from benchmarks import leftovers
from benchmarks.measuring import REPRO, describe_machine, holds, temporary_project
from harness.results.reading import read_results
from tests.support.project import Project
from tests.support.scenarios import SYMPTOM, chat, scenario_text, step, success, table

VERDICTS = {"engine==1.0": "reproduced", "engine==2.0": "passed"}
SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
# Slow enough to be caught in each phase, and with a grandchild in a session of its own.
SERVER = """
import engine, runpy, subprocess, sys, time
from http.server import BaseHTTPRequestHandler as Handler

subprocess.run("setsid sleep 600 &", shell=True)
print(("." * 99 + "\\n") * 20_000)
time.sleep(0.15)
parse = Handler.parse_request

def slowly(self):
    parsed = parse(self)
    if self.command == "POST":
        print("A request has come.", flush=True)
        time.sleep(0.15)
    return parsed

Handler.parse_request = slowly
sys.argv.append("bug" if engine.VERSION == "1.0" else "none")
runpy.run_path("server.py", run_name="__main__")
"""


def prepare(project: Project) -> None:
    for target in VERDICTS:
        project.index.publish(target, files={f"engine_data/{number}.txt": "x" for number in range(200)})
    text = scenario_text(
        table("versions", reported="engine==1.0", matrix=["engine==2.0"], affected=["engine==1.0"]),
        table("environment", memory_gb=1),
        step(id="server", serve="exec python slow.py {{ port }}  # It runs server.py."),
        chat(),
        SYMPTOM,
        success("chat.status == 200"),
    )
    project.scenario("900-soak", text, {"slow.py": SERVER})


def phases(project: Project) -> dict[str, tuple[Callable[[], object], float]]:
    """How each phase shows on disk, and for about how many seconds it lasts."""

    def logs() -> Iterator[bytes]:
        return (leftovers.tail(log) for log in project.cache.glob("work/cell-*/logs/server.log"))

    return {
        "build": (lambda: project.environments or any(project.cache.glob("images/*")), 0.2),
        "start-up": (lambda: any(True for _ in logs()), 0.2),
        "request": (lambda: any(b"A request has come." in log for log in logs()), 0.15),
        "writing": (lambda: any(project.results.glob("cells/.*/**/attempts")), 0.03),
    }


def kill_and_resume(
    project: Project, phase: str, dice: random.Random, flags: Sequence[str]
) -> list[str] | None:
    """Give what went wrong, or None if the run was over before the signal came."""
    shutil.rmtree(project.results, ignore_errors=True)
    shutil.rmtree(project.cache / "work", ignore_errors=True)  # One run's litter is not the next one's.
    if phase == "build":
        shutil.rmtree(project.cache, ignore_errors=True)
    has_begun, length = phases(project)[phase]
    delay, number, whole_group = dice.uniform(0, length), dice.choice(SIGNALS), dice.random() < 0.5
    arguments = ["scenarios", "--matrix", "-n", dice.choice("12"), *flags]
    with subprocess.Popen(
        [*REPRO, "run", *arguments],
        cwd=project.folder,
        env=project.environ,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job ignores it.
    ) as process:
        while process.poll() is None and not leftovers.looks_true(has_begun):
            time.sleep(0.003)
        time.sleep(delay)
        if process.poll() is not None:
            return None
        os.kill(-process.pid if whole_group else process.pid, number)
    if process.returncode == 0:
        return None
    problems = [f"exit code {process.returncode}"] * (process.returncode not in (-number, 130))
    problems += leftovers.living(project, containers="docker" in flags) + leftovers.damaged(project.results)
    kept = {str(stored.folder) for stored in read_results([project.results]).results}
    problems += resume(project, arguments, kept)
    return [f"{number.name} after {delay:.3f} s: {problem}" for problem in problems]


def resume(project: Project, arguments: Sequence[str], kept: set[str]) -> list[str]:
    done = subprocess.run(
        [*REPRO, "run", *arguments, "--resume", "--json"],
        cwd=project.folder,
        env=project.environ,
        capture_output=True,
        text=True,
    )
    stored = read_results([project.results]).results
    found = sorted((item.result.target, item.result.verdict) for item in stored)
    problems = [f"--resume exited with {done.returncode}: {done.stderr[-500:]}"] * (done.returncode != 0)
    if found != sorted(VERDICTS.items()):
        problems.append(f"after --resume: {[(item.result.verdict, item.result.reason) for item in stored]}")
    if not kept <= {str(item.folder) for item in stored}:
        problems.append("a result was lost")
    return problems + leftovers.damaged(project.results) + leftovers.litter(project)


def two_runs_lose_nothing(project: Project, flags: Sequence[str]) -> bool:
    shutil.rmtree(project.results, ignore_errors=True)
    runs = [project.start("run", "scenarios", "--matrix", "-n", "2", *flags) for _ in range(2)]
    codes = [(run.communicate(), run.returncode)[1] for run in runs]
    results, pages = read_results([project.results]).results, list(project.results.glob("site/cells/*.html"))
    return codes == [0, 0] and len(results) == len(pages) == 2 * len(VERDICTS)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="decides each run's delay, signal and workers")
    parser.add_argument("--base-image", help="soak the Docker backend, on this image")
    options = parser.parse_args()
    flags = ["--backend", "docker", "--base-image", options.base_image] if options.base_image else []
    dice, killed, faulty = random.Random(options.seed), collections.Counter[str](), 0
    print(describe_machine(), flush=True)
    with temporary_project() as project:
        prepare(project)
        for number, phase in enumerate(itertools.islice(itertools.cycle(phases(project)), options.runs), 1):
            tries = (kill_and_resume(project, phase, dice, flags) for _ in range(10))
            problems = next((found for found in tries if found is not None), ["it was never caught"])
            killed[phase] += 1
            faulty += bool(problems)
            print(f"{number:3} {phase:9} {'; '.join(problems) or 'clean'}", flush=True)
        together = two_runs_lose_nothing(project, flags)
    claims = [
        holds(f"killed runs leave nothing, and resume: {dict(killed)}, {faulty} faulty", not faulty),
        holds("two runs into one folder lose nothing", together),
    ]
    return int(not all(claims))


if __name__ == "__main__":
    sys.exit(main())
