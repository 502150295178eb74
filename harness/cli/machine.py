"""`repro doctor` and `repro gc`."""

import dataclasses
import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from harness.cli import options
from harness.errors import ExitCode, UsageError
from harness.progress import format_bytes

if TYPE_CHECKING:
    from rich.table import Table

    from harness.exercise.stages import Wishes
    from harness.run.doctor import Diagnosis
    from harness.run.services import Services


def doctor(
    as_json: options.AsJson = False,
    exercise: Annotated[
        bool, typer.Option("--exercise", help="Run an engine and checks on the devices, and write one file.")
    ] = False,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="The exercise's zip file.")] = None,
    at: Annotated[str | None, typer.Option(metavar="TARGET", help="The release to exercise with.")] = None,
    hardware: options.RealHardware = None,
    backend: options.Backend = None,
    image: options.Image = None,
    base_image: options.BaseImage = None,
    rehearse: options.Rehearse = None,
) -> None:
    """Say what this machine can run, and what to do about the rest."""
    if exercise:
        from harness.exercise.stages import Wishes

        _exercise(Wishes(at, backend, image, base_image), hardware, rehearse, out, as_json)
    elif any(value is not None for value in (out, at, hardware, backend, image, base_image, rehearse)):
        raise UsageError("Every option but --json is for an exercise. Add --exercise.")
    else:
        _diagnose(as_json)


def _diagnose(as_json: bool) -> None:
    from harness.run.doctor import GPUS_IN_DOCKER, diagnose
    from harness.run.services import Services
    from harness.terminal import TerminalProgress, make_console, make_table, plain, print_json

    services = Services(TerminalProgress())
    findings = list(diagnose(services))
    refusals = (finding.text for finding in findings if finding.subject == GPUS_IN_DOCKER and not finding.ok)
    variants = _variants(services, next(refusals, None))
    if as_json:
        print_json({"checks": [dataclasses.asdict(finding) for finding in findings], "variants": variants})
    else:
        scenarios = make_table("Scenario", "Variant", "Here")
        for row in variants:
            scenarios.add_row(*map(plain, (row["scenario"], row["variant"], row["lacks"] or "can run")))
        make_console().print(_checks_table(findings), "", scenarios, soft_wrap=False)
    if any(finding.essential and not finding.ok for finding in findings):
        raise typer.Exit(ExitCode.ERROR)


def _checks_table(findings: "list[Diagnosis]") -> "Table":
    from harness.terminal import make_table, plain

    table = make_table("Check", "", "Finding")
    for finding in findings:
        state = plain("ok", "green") if finding.ok else plain("no", "red" if finding.essential else "yellow")
        table.add_row(finding.subject, state, plain(finding.text))
    return table


def _exercise(
    wishes: "Wishes", kind: str | None, rehearse: str | None, out: Path | None, as_json: bool
) -> None:
    from harness.exercise.exercising import run_exercise
    from harness.run.services import Services
    from harness.sandbox.rehearsal import Rehearsal
    from harness.terminal import TerminalProgress, make_console, make_table, plain, print_json

    services = Services(TerminalProgress(), None if rehearse is None else Rehearsal.parse(rehearse, kind))
    done = run_exercise(services, wishes, kind, out)
    if as_json:
        print_json(services.redactor.value({**done.describe(), "file": str(done.file)}))
    else:
        stages = make_table("Stage", "Device", "", "Finding", "Time")
        for stage in done.stages:
            state = plain(stage.status, {"ok": "green", "failed": "red"}.get(stage.status, "yellow"))
            device = (stage.kind or "-") + " (rehearsed)" * bool(done.rehearsal)
            stages.add_row(stage.name, device, state, plain(stage.text), f"{stage.seconds:.0f} s")
        closing = plain(f"\n{done.headline}\nSend this file to the project's maintainers: {done.file}")
        make_console().print(_checks_table(done.checks), "", stages, soft_wrap=False)
        make_console().print(closing)
    if not done.ok:
        raise typer.Exit(ExitCode.ERROR)


def _variants(services: "Services", why_no_gpus: str | None) -> list[dict[str, str | None]]:
    from harness.loading import load_scenario
    from harness.scenario.catalog import find_folders

    rows: list[dict[str, str | None]] = []
    for folder in find_folders(()):
        try:
            variants = load_scenario(folder).variants
        except UsageError as error:
            services.progress.warn(str(error))
            continue
        for name, variant in variants.items():
            hardware = variant.hardware
            needs_gpus = hardware.needs_devices and hardware.kind == "cuda"
            lacks = services.machine.why_not_held(hardware) or (why_no_gpus if needs_gpus else None)
            rows.append({"scenario": folder.name, "variant": name, "lacks": lacks})
    return rows


def gc(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what the cache holds.")] = False,
    keep_gb: Annotated[
        float, typer.Option(min=0, metavar="GB", help="Keep this much of what was used most recently.")
    ] = 0,
    as_json: options.AsJson = False,
) -> None:
    """Show what the cache holds, and free what is not in use."""
    from harness.environment.cache.entries import list_entries
    from harness.run.services import Services
    from harness.terminal import TerminalProgress, make_console, make_table, plain, print_json

    services = Services(TerminalProgress())
    cache = services.cache
    entries = list_entries(cache.root)
    rows: list[dict[str, object]] = [
        {
            "kind": entry.kind,
            "label": entry.label,
            "bytes": cache.budget.size_of(entry),
            "last_used": f"{datetime.datetime.fromtimestamp(used / 1e9):%Y-%m-%d %H:%M}"
            if (used := entry.last_used)
            else "never",
            "in_use": entry.in_use,
        }
        for entry in entries
    ]
    before = cache.budget.usage()
    if not dry_run:
        _sweep(services)
        cache.free(keep_gb * 1e9)
    after = before if dry_run else cache.budget.usage()
    for entry, row in zip(entries, rows, strict=True):
        row["freed"] = not entry.folder.exists()
    if as_json:
        print_json({"entries": rows, "bytes_before": before, "bytes_after": after})
        return
    table = make_table("Kind", "What", "Size", "Last used", "State")
    for row in rows:
        state = "freed" if row["freed"] else "in use" if row["in_use"] else "kept"
        table.add_row(
            *map(
                plain,
                (row["kind"], row["label"], format_bytes(int(str(row["bytes"]))), row["last_used"], state),
            )
        )
    total = f"{cache.root} holds {format_bytes(after)} of its budget of {format_bytes(cache.budget.limit)}"
    freed = "" if dry_run else f", after freeing {format_bytes(max(0, before - after))}"
    make_console().print(
        table, plain(f"\n{total}{freed}. Environments share files, so sizes overlap."), soft_wrap=False
    )


def _sweep(services: "Services") -> None:
    """Remove what killed runs have left."""
    from harness.files import owned_folder

    with owned_folder(services.scratch, ""):
        if (services.cache.root / "images").exists() and services.docker_answers:
            from harness.sandbox.docker.containers import remove_abandoned

            remove_abandoned(services.docker_engine)
