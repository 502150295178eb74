"""`repro doctor` and `repro gc`."""

import dataclasses
import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from harness.cli import options
from harness.errors import ExitCode, UsageError
from harness.progress import format_bytes

if TYPE_CHECKING:
    from harness.run.services import Services


def doctor(as_json: options.AsJson = False) -> None:
    """Say what this machine can run, and what to do about the rest."""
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
        checks, scenarios = make_table("Check", "", "Finding"), make_table("Scenario", "Variant", "Here")
        for finding in findings:
            state = (
                plain("ok", "green") if finding.ok else plain("no", "red" if finding.essential else "yellow")
            )
            checks.add_row(finding.subject, state, plain(finding.text))
        for row in variants:
            scenarios.add_row(*map(plain, (row["scenario"], row["variant"], row["lacks"] or "can run")))
        make_console().print(checks, "", scenarios, soft_wrap=False)
    if any(finding.essential and not finding.ok for finding in findings):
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
