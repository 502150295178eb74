"""Show the results of a run, and turn them into an exit code."""

import json
import textwrap
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TextIO

from rich.console import Console

from harness.api import write_report
from harness.errors import ExitCode
from harness.judge.verdicts import ABOUT_THE_ENGINE, Verdict
from harness.progress import Progress
from harness.results.model import Result, StoredResult
from harness.results.writing import ResultStore
from harness.run.schedule import Finishing
from harness.terminal import make_console, make_table, plain, say

_STYLES = {
    "reproduced": "bold red",
    "passed": "bold green",
    "other-failure": "bold yellow",
    "error": "bold magenta",
}
_JSON_KEYS = (
    "scenario",
    "variant",
    "target",
    "verdict",
    "expected",
    "surprise",
    "reason",
    "emulated",
    "seconds",
    "backend",
    "flaky",
    "vars",
    "env",
    "patch",
    "rehearsal",
)


def present(
    finishing: Finishing,
    store: ResultStore,
    progress: Progress,
    *,
    json_to: TextIO | None,
    git_bisect: bool = False,
    expect: Verdict | None = None,
) -> int:
    """Show each result as it comes, and then the closing table. After Ctrl-C too, for what has finished."""
    console = make_console(stderr=json_to is not None)
    finished: dict[int, StoredResult] = {}
    try:
        with closing(finishing):
            for index, stored in finishing:
                finished[index] = stored
                show_result(console, stored)
    finally:
        in_order = [finished[index] for index in sorted(finished)]
        if json_to:
            print(json.dumps({"cells": [describe(stored) for stored in in_order]}, indent=2), file=json_to)
        if in_order:
            show_table(console, [stored.result for stored in in_order])
            show_matrix(console, store.root, progress)
    if not in_order and not git_bisect:
        progress.warn("There are more shards than cells, and this one has none.")
        return ExitCode.AS_EXPECTED
    results = [stored.result for stored in in_order]
    if expect and (others := [result for result in results if result.verdict != expect]):
        counts = Counter(result.verdict for result in others)
        progress.warn(f"Expected {expect}, and got {', '.join(f'{counts[name]} {name}' for name in counts)}.")
    return git_bisect_code(results) if git_bisect else exit_code(results, expect)


def show_matrix(console: Console, root: Path, progress: Progress) -> None:
    try:
        console.print(plain(f"\nMatrix: {write_report(root, progress=progress)}"))
    except Exception as error:  # The verdicts stand without it.
        progress.warn(f"The matrix cannot be written: {str(error) or repr(error)}")


def exit_code(results: Sequence[Result], expect: Verdict | None = None) -> ExitCode:
    if any(result.surprise for result in results):
        return ExitCode.SURPRISE
    verdicts = {result.verdict for result in results}
    if "error" in verdicts or verdicts.isdisjoint(ABOUT_THE_ENGINE) or (expect and verdicts != {expect}):
        return ExitCode.ERROR
    return ExitCode.AS_EXPECTED


def git_bisect_code(results: Sequence[Result]) -> int:
    """Only this bug is bad, and only a pass is good. Git skips a commit at 125."""
    verdicts = {result.verdict for result in results}
    return 1 if "reproduced" in verdicts else 0 if verdicts == {"passed"} else 125


def describe(stored: StoredResult) -> dict[str, object]:
    return {
        **{key: getattr(stored.result, key) for key in _JSON_KEYS},
        "reused": stored.reused,
        "path": stored.folder and str(stored.folder),
    }


def show_result(console: Console, stored: StoredResult) -> None:
    result = stored.result
    remarks = [
        "emulated" * result.emulated,
        "flaky: " * result.flaky + result.counts,
        result.changes,
        "from an earlier run" * stored.reused,
        f"a surprise: expected {result.expected}" * result.surprise,
    ]
    aside = f" ({'; '.join(filter(None, remarks))})" if any(remarks) else ""
    say(console, plain(f"{result.scenario} [{result.variant}] {result.target}".strip(), "dim"))
    say(console, plain(result.verdict, _STYLES.get(result.verdict, "")) + plain(f"{aside}: {result.reason}"))
    if result.deciding and (sighting := result.deciding.sighting):
        say(console, plain(f"  {sighting.step}.log, from line {sighting.line}:", "dim"))
        say(console, plain(textwrap.indent(sighting.text, "    ")))
    say(console)


def show_table(console: Console, results: Sequence[Result]) -> None:
    table = make_table("Scenario", "Variant", "Target", "Verdict", "Expected", "Backend", "Time")
    for result in results:
        emulated = " (emulated)" * (result.emulated and result.variant != "emulated")
        emulated = " (emulated: a rehearsal)" if result.rehearsal and result.emulated else emulated
        table.add_row(
            plain(result.scenario),
            plain(result.variant + emulated),
            plain(result.target or "-"),
            plain(result.verdict, _STYLES.get(result.verdict, ""))
            + plain(f"\n{'flaky: ' * result.flaky}{result.counts}".rstrip()),
            plain(f"{result.expected}: SURPRISE", "bold")
            if result.surprise
            else plain(result.expected or "-"),
            result.backend or "-",
            f"{result.seconds:.0f} s",
        )
    console.print(table, soft_wrap=False)
