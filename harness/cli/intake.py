"""`repro import`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from harness.cli import options

if TYPE_CHECKING:
    from harness.intake.drafting.draft import Draft
    from harness.intake.finding.findings import Findings


def import_report(
    source: Annotated[
        str,
        typer.Argument(
            metavar="FILE|URL|-", help="A report's text, its JSON from `gh issue view`, or its URL on GitHub."
        ),
    ],
    out: Annotated[
        Path, typer.Option("--out", metavar="DIR", help="Make the scenario's folder in this one.")
    ] = Path("scenarios"),
    as_json: options.AsJson = False,
) -> None:
    """Draft a scenario from a bug report. Nothing from the report is run."""
    from harness import intake
    from harness.environment.index.releases import Index
    from harness.environment.index.settings import IndexSettings
    from harness.intake.drafting.layout import WARNING
    from harness.terminal import make_console, plain, print_json

    knowledge = intake.load_knowledge()
    findings = intake.examine(intake.read_report(source), knowledge)
    draft = intake.make_draft(findings, intake.look_up(findings, Index(IndexSettings.discover())), knowledge)
    folder = intake.save_draft(draft, out)
    summary = _summarise(findings, draft, folder)
    if as_json:
        print_json(summary)
    else:
        _show(summary, draft, folder)
    make_console(stderr=True).print(plain("warning: ", "bold yellow") + plain(WARNING))


def _summarise(findings: "Findings", draft: "Draft", folder: Path) -> dict[str, Any]:
    from harness.intake.marks import shown

    symptom = findings.symptom
    return {
        "title": draft.title,
        "engine": findings.engine,
        "target": draft.target and str(draft.target),
        "model": findings.hub_id or findings.model,
        "hardware": {
            "kind": None if findings.kind == "other" else findings.kind,
            "count": draft.device_count,
        },
        "commands": [shown(str(command)) for command in findings.commands],
        "requests": [request.path for request in findings.requests],
        "symptom": {key: symptom and getattr(symptom, key) for key in ("exception", "message", "function")},
        "missing": draft.missing,
        "notes": [note.text for note in draft.notes],
        "path": str(folder.absolute()),
    }


def _show(summary: dict[str, Any], draft: "Draft", folder: Path) -> None:
    from harness.terminal import make_console, plain

    exception, message, function = summary["symptom"].values()
    hardware = summary["hardware"]
    rows = [
        ("Title", summary["title"]),
        ("Target", summary["target"]),
        ("Model", summary["model"]),
        ("Hardware", hardware["kind"] and f"{hardware['count'] or '?'} x {hardware['kind']}"),
        *(("Command", command) for command in summary["commands"]),
        *(("Request", path) for path in summary["requests"]),
        (
            "Symptom",
            ": ".join(filter(None, (exception, message))) + (f" (in {function})" if function else ""),
        ),
        *(("Note", note.text) for note in draft.notes if not note.missing),
        *(("Missing", note.text) for note in draft.notes if note.missing),
    ]
    console = make_console()
    for label, text in rows:
        console.print(
            plain(f"{label:<10}", "bold yellow" if label == "Missing" else "bold") + plain(text or "-")
        )
    console.print(plain(f"\nWrote {folder / 'scenario.toml'}. Once you have read it:"))
    console.print(plain(f"  repro run {shlex.quote(str(folder))} --variant emulated"))
