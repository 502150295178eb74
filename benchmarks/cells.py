"""What the harness costs for each cell, beside ReFrame: `python -m benchmarks.cells`."""

import argparse
import shutil
import sys
from pathlib import Path

from benchmarks.measuring import (
    REPRO,
    Measurement,
    describe_machine,
    holds,
    measure,
    median,
    temporary_project,
)
from tests.support.project import Project
from tests.support.scenarios import script_scenario

REFRAME_TESTS = """
import reframe as rfm
import reframe.utility.sanity as sn


@rfm.simple_test
class Trivial(rfm.RunOnlyRegressionTest):
    number = parameter(range(100))
    valid_systems = ["*"]
    valid_prog_environs = ["*"]
    executable = "true"

    @sanity_function
    def exited_with_zero(self):
        return sn.assert_eq(self.job.exitcode, 0)
"""


def run_cells(project: Project, count: int) -> Measurement:
    """Each cell is a scenario of its own, so that none shares the cost of loading one."""
    for number in range(count):
        project.scenario(f"of-{count}/{number:04}-trivial", script_scenario("true"))
    shutil.rmtree(project.results, ignore_errors=True)
    measured = measure([*REPRO, "run", f"scenarios/of-{count}", "-n", "2"], project)
    stored = [file.read_text() for file in project.results.glob("cells/*/result.json")]
    if sum('"isolated": true' in text for text in stored) != count:
        sys.exit("Not every cell was stored, or this machine gave them no sandbox.")
    return measured


def run_reframe(project: Project) -> Measurement:
    (tests := project.root / "trivial.py").write_text(REFRAME_TESTS)
    shutil.rmtree(prefix := project.root / "reframe", ignore_errors=True)
    program = Path(sys.executable).with_name("reframe")
    if not program.exists():
        sys.exit("ReFrame is missing. Use `nox -s benchmark`, or install reframe-hpc.")
    return measure([program, "--checkpath", tests, "--prefix", prefix, "--run"], project)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="take the median of this many")
    rounds = range(parser.parse_args().rounds)
    print(describe_machine(), flush=True)
    with temporary_project() as project:
        run_cells(project, 1)  # Builds the environment, and compiles the harness.
        pairs = [(run_reframe(project), run_cells(project, 100)) for _ in rounds]
        reframe, hundred = map(median, zip(*pairs, strict=True))
        print(f"ReFrame, 100 tests  {reframe}\n100 cells           {hundred}", flush=True)
        print(f"1,000 cells         {(thousand := median([run_cells(project, 1000) for _ in rounds]))}")
        shutil.rmtree(project.folder / "scenarios")
        quick = {
            word: median([measure([*REPRO, word], project) for _ in range(9)]) for word in ("--help", "list")
        }
    for word, measured in quick.items():
        print(f"repro {word:14}{measured}")
    share, growth = hundred.seconds / reframe.seconds, thousand.seconds / hundred.seconds
    claims = [
        holds(f"100 cells in at most a third of ReFrame's time: {share:.2f}", share <= 1 / 3),
        holds(f"1,000 cells in at most 11 times the time of 100: {growth:.1f}", growth <= 11),
        holds("1,000 cells in under 200 MB", thousand.megabytes < 200),
        *(holds(f"repro {word} in under 0.5 s", measured.seconds < 0.5) for word, measured in quick.items()),
    ]
    return int(not all(claims))


if __name__ == "__main__":
    sys.exit(main())
