"""Show the plan of a run, and turn it into an exit code."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

from harness.errors import ExitCode
from harness.progress import format_bytes
from harness.redaction import readable
from harness.run.preview import Download, Preview, total_disk, total_download
from harness.terminal import make_console, plain, print_json, say


def present_plan(previews: Sequence[Preview], *, as_json: bool) -> ExitCode:
    console = make_console(stderr=as_json)
    # With --hardware, the other scenarios are another runner's. They are only counted.
    for preview in [item for item in previews if not item.cell.ruled_out] or previews:
        say(console, plain(preview.cell, "bold"))
        for line in _lines(preview):
            say(console, plain(textwrap.indent(line, "  ")))
    counts = Counter(preview.status for preview in previews)
    names = {"error": "cannot be placed", "not-applicable": "not applicable"}
    summary = ", ".join(f"{count} {names.get(status, status)}" for status, count in counts.items())
    say(console, plain(f"\nCells: {summary or 'none'}."))
    say(console, plain(f"Downloads in all: {_amount(total_download(previews), previews)}."))
    say(console, plain(f"Disk in all: {_amount(total_disk(previews), previews)}."))
    if as_json:
        print_json({"cells": [*map(_describe, previews)], **_sizes(previews)})
    return ExitCode.ERROR if counts["error"] or (previews and not counts["ready"]) else ExitCode.AS_EXPECTED


def _lines(preview: Preview) -> Iterator[str]:
    if (route := preview.route) is None:
        yield f"{'cannot be placed' if preview.status == 'error' else preview.status}: {preview.reason}"
        return
    if route.image is None:
        image = "none, a venv" if route.backend == "venv" else "built"
    elif route.lock is None:
        image = f"{route.image} (official)"
    else:
        image = f"built on {route.image}" + (
            f", with nvcc from {route.toolkit.image}" if route.toolkit else ""
        )
    yield f"Image:     {image}"
    yield f"Devices:   {', with '.join([preview.devices, *preview.needs])}"
    downloads = [*_downloads(preview.downloads), *_for_commits([preview])]
    yield f"Downloads: {', '.join(downloads) or 'nothing'}"
    yield f"Disk:      {_amount(total_disk([preview]), [preview])}"
    yield from (f"Note:      {note}" for note in preview.notes)


def _downloads(downloads: Sequence[Download]) -> Iterator[str]:
    if packages := [item for item in downloads if item.kind == "package"]:
        size = format_bytes(sum(item.bytes or 0 for item in packages))
        yield f"{len(packages)} package{'s' * (len(packages) > 1)} ({size})"
    for item in downloads:
        if item.kind != "package":
            yield item.name + (f" ({format_bytes(item.bytes)})" if item.bytes else "")


def _amount(size: int, previews: Sequence[Preview]) -> str:
    """`size` leaves out the downloads whose size is not known."""
    downloads = {item for preview in previews for item in preview.downloads}
    unknown = Counter(item.kind for item in downloads if not item.bytes)
    others = " and ".join(f"{count} {kind}{'s' * (count > 1)}" for kind, count in sorted(unknown.items()))
    parts = [size and f"about {format_bytes(size)}", others and f"{others} of unknown size"]
    return ", plus ".join(str(part) for part in (*parts, *_for_commits(previews)) if part) or "nothing"


def _for_commits(previews: Sequence[Preview]) -> list[str]:
    has_commit = any(preview.route and preview.cell.target.unreleased for preview in previews)
    return ["what a commit's environment takes"] * has_commit


def _sizes(previews: Sequence[Preview]) -> dict[str, int]:
    return {"download_bytes": total_download(previews), "disk_bytes": total_disk(previews)}


def _describe(preview: Preview) -> dict[str, object]:
    cell, route = preview.cell, preview.route
    return {
        "scenario": readable(cell.scenario.id),
        "variant": cell.variant,
        "target": str(cell.target),
        "status": preview.status,
        "reason": plain(preview.reason).plain,
        "emulated": cell.hardware.emulated,
        "backend": route and route.backend,
        "image": route and route.image,
        "official": bool(route and route.image and not route.lock),
        "toolkit": route and route.toolkit and route.toolkit.image,
        "devices": preview.devices or None,
        "needs": preview.needs,
        "downloads": [vars(item) for item in preview.downloads],
        **_sizes([preview]),
        "notes": [plain(note).plain for note in preview.notes],
    }
