"""Show the results of a run, and turn them into an exit code."""

import textwrap
from collections.abc import Sequence

from rich.console import Console

from harness.cli.terminal import make_table, plain
from harness.errors import ExitCode
from harness.judge.verdicts import ABOUT_THE_ENGINE
from harness.results import Result, StoredResult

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
)


def exit_code(results: Sequence[Result]) -> ExitCode:
    if any(result.surprise for result in results):
        return ExitCode.SURPRISE
    verdicts = {result.verdict for result in results}
    if "error" in verdicts or verdicts.isdisjoint(ABOUT_THE_ENGINE):
        return ExitCode.ERROR
    return ExitCode.AS_EXPECTED


def as_json(stored: StoredResult) -> dict[str, object]:
    return {
        **{key: getattr(stored.result, key) for key in _JSON_KEYS},
        "path": stored.folder and str(stored.folder),
    }


def show_result(console: Console, result: Result) -> None:
    remarks = [
        "emulated" * result.emulated,
        result.counts,
        f"a surprise: expected {result.expected}" * result.surprise,
    ]
    aside = f" ({'; '.join(filter(None, remarks))})" if any(remarks) else ""
    console.print(plain(result.verdict, _STYLES.get(result.verdict, "")) + plain(f"{aside}: {result.reason}"))
    if result.deciding and (sighting := result.deciding.sighting):
        console.print(plain(f"  {sighting.step}.log, from line {sighting.line}:", "dim"))
        console.print(plain(textwrap.indent(sighting.text, "    ")))
    console.print()


def show_table(console: Console, results: Sequence[Result]) -> None:
    table = make_table("Scenario", "Variant", "Target", "Verdict", "Expected", "Time")
    for result in results:
        emulated = " (emulated)" * (result.emulated and result.variant != "emulated")
        table.add_row(
            plain(result.scenario),
            plain(result.variant + emulated),
            plain(result.target or "-"),
            plain(result.verdict, _STYLES.get(result.verdict, "")) + plain(f"\n{result.counts}".rstrip()),
            plain(f"{result.expected}: SURPRISE", "bold")
            if result.surprise
            else plain(result.expected or "-"),
            f"{result.seconds:.0f} s",
        )
    console.print(table, soft_wrap=False)
