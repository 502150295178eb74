"""`repro import`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from harness.cli import options

if TYPE_CHECKING:
    from harness.api import ImportedReport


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
    from harness import api
    from harness.intake.drafting.layout import WARNING
    from harness.terminal import print_json, print_warning

    found = api.import_report(source, out=out)
    if as_json:
        print_json(
            {
                **{key: getattr(found, key) for key in ("title", "engine", "target", "model")},
                "hardware": {"kind": found.device, "count": found.device_count},
                **{
                    key: getattr(found, key)
                    for key in ("commands", "requests", "symptom", "missing", "notes")
                },
                "path": str(found.path.absolute()),
            }
        )
    else:
        _show(found)
    print_warning(WARNING)


def _show(found: "ImportedReport") -> None:
    from harness.terminal import make_console, plain

    exception, message, function = found.symptom.values()
    folder = found.path
    rows = [
        ("Title", found.title),
        ("Target", found.target),
        ("Model", found.model),
        ("Hardware", found.device and f"{found.device_count or '?'} x {found.device}"),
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
