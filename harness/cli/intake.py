"""`repro import`, `repro match` and `repro triage`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from harness.cli import options
from harness.errors import ExitCode

if TYPE_CHECKING:
    from harness.api import ImportedReport
    from harness.intake.matching import Match

Source = Annotated[
    str,
    typer.Argument(
        metavar="FILE|URL|-", help="A report's text, its JSON from `gh issue view`, or its URL on GitHub."
    ),
]
Out = Annotated[Path, typer.Option("--out", metavar="DIR", help="Make the scenario's folder in this one.")]
_SCENARIOS = Path("scenarios")
_NO_MATCH = 1


def import_report(source: Source, out: Out = _SCENARIOS, as_json: options.AsJson = False) -> None:
    """Draft a scenario from a bug report. Nothing from the report is run."""
    from harness import api
    from harness.intake.drafting.layout import WARNING
    from harness.terminal import TerminalProgress, print_json, print_warning

    found = api.import_report(source, out=out, progress=TerminalProgress())
    if as_json:
        print_json(_draft_json(found))
    else:
        _show(found)
    print_warning(WARNING)


def match(
    source: Source,
    among: Annotated[
        list[str] | None,
        typer.Option(
            "--among", metavar="ID|PATH", help="Compare with these scenarios only. May be repeated."
        ),
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Say whether a log or a report is a known bug, and where that was fixed. No engine runs."""
    from harness import api
    from harness.terminal import TerminalProgress, make_console, plain, print_json

    matches = api.match_report(source, *among or (), progress=TerminalProgress())
    if as_json:
        print_json({"matches": [*map(_match_json, matches)]})
        raise typer.Exit(ExitCode.AS_EXPECTED if matches else _NO_MATCH)
    console = make_console()
    for found in matches:
        console.print(plain(found.scenario, "bold") + plain(f": {found.title}"))
        unchecked = found.unchecked and f"Only a run can check: {'; '.join(found.unchecked)}"
        affected = found.affected and f"Affected: {' or '.join(found.affected)}"
        for line in filter(None, (found.reason, found.fix, affected, unchecked, found.url)):
            console.print(plain(f"  {line}"))
    if not matches:
        console.print(plain("No scenario has this bug. `repro triage` drafts one, and runs it."))
        raise typer.Exit(_NO_MATCH)


def triage(
    source: Source,
    out: Out = _SCENARIOS,
    bisect: Annotated[
        bool, typer.Option("--bisect", help="Go on to find the release that fixed or brought the bug.")
    ] = False,
    reduce: Annotated[bool, typer.Option("--reduce", help="Go on to shrink the scenario.")] = False,
    variant: Annotated[
        Literal["emulated", "reported"], typer.Option(help="`reported` needs the real devices and model.")
    ] = "emulated",
    attempts: options.Attempts = None,
    results: options.Results = options.DEFAULT_RESULTS,
    as_json: options.AsJson = False,
) -> None:
    """Match a report, draft it, run it confined on its release and on the newest, and word a comment."""
    from harness.redaction import Redactor
    from harness.terminal import TerminalProgress, print_json
    from harness.triage.comment import write_comment
    from harness.triage.stages import Wishes, triage_report

    progress = TerminalProgress()
    found = triage_report(source, Wishes(out, results, variant, attempts, bisect, reduce), progress)
    comment = Redactor.for_user().text(write_comment(found))
    if as_json:
        cells = {"reported": found.reported, "newest": found.newest}
        print_json(
            {
                "matches": [*map(_match_json, found.draft.matches)],
                "draft": _draft_json(found.draft),
                **{
                    name: cell
                    and {key: getattr(cell, key) for key in ("target", "verdict", "reason", "emulated")}
                    for name, cell in cells.items()
                },
                "bisection": found.search and found.search.model_dump(mode="json", exclude={"probes"}),
                "reduced": found.reduction and str(found.reduction.path.absolute()),
                "left_undone": found.left_undone,
                "comment": comment,
            }
        )
    else:
        progress.note("A comment for the report. Nothing was posted.\n")
        print(comment, end="")
    is_decided = found.reported is not None and found.reported.verdict in ("passed", "other-failure")
    raise typer.Exit(
        ExitCode.AS_EXPECTED if found.is_reproduced else ExitCode.SURPRISE if is_decided else ExitCode.ERROR
    )


def _match_json(found: "Match") -> dict[str, object]:
    return {**vars(found), "path": str(found.path)}


def _draft_json(found: "ImportedReport") -> dict[str, object]:
    return {
        **{key: getattr(found, key) for key in ("title", "engine", "target", "model")},
        "hardware": {"kind": found.device, "count": found.device_count}
        | ({"hosts": found.hosts} if found.hosts > 1 else {}),
        **{key: getattr(found, key) for key in ("commands", "requests", "symptom", "missing", "notes")},
        "matches": [*map(_match_json, found.matches)],
        "path": str(found.path.absolute()),
    }


def _show(found: "ImportedReport") -> None:
    from harness.terminal import make_console, plain

    exception, message, function = (found.symptom[key] for key in ("exception", "message", "function"))
    folder = found.path
    each = f" on each of {found.hosts} hosts" * (found.hosts > 1)
    rows = [
        ("Title", found.title),
        ("Target", found.target),
        ("Model", found.model),
        ("Hardware", found.device and f"{found.device_count or '?'} x {found.device}{each}"),
        *(("Command", command) for command in found.commands),
        *(("Request", path) for path in found.requests),
        (
            "Symptom",
            ": ".join(filter(None, (exception, message))) + (f" (in {function})" if function else ""),
        ),
        *(("Note", text) for text in found.notes if text not in found.gaps),
        *(("Missing", text) for text in found.gaps),
    ]
    console = make_console()
    for label, text in rows:
        console.print(
            plain(f"{label:<10}", "bold yellow" if label == "Missing" else "bold") + plain(text or "-")
        )
    console.print(plain(f"\nWrote {folder / 'scenario.toml'}. Once you have read it:"))
    console.print(plain(f"  repro run {shlex.quote(str(folder))} --variant emulated"))
