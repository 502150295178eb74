"""Gather the commands."""

from typing import Annotated

import typer

import harness
from harness.cli import (
    action,
    bisect,
    catalog,
    intake,
    machine,
    model,
    nights,
    one_cell,
    reduce,
    report,
    run,
    verify,
)

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command("run")(run.run)
app.command("verify")(verify.verify)
app.command("report")(report.report)
app.command("bisect")(bisect.bisect)
app.command("reduce")(reduce.reduce)
app.command("diff")(report.diff)
app.command("import")(intake.import_report)
app.command("match")(intake.match)
app.command("triage")(intake.triage)
app.command("list")(catalog.list_scenarios)
app.command("check")(catalog.check)
app.command("schema")(catalog.schema)
app.command("docs")(catalog.docs)
app.command("lock")(catalog.lock)
app.command("model")(model.model)
app.command("doctor")(machine.doctor)
app.command("gc")(machine.gc)
app.command("shell")(one_cell.shell)
app.command("export")(one_cell.export)
app.command("action")(action.action)
app.add_typer(nights.app, name="nights")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"repro {harness.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    """Rerun bug reports of vLLM, SGLang and vllm-ascend on pinned releases."""
