"""The matrix as JSON, format 1."""

import json

from harness.report.cells import Cell
from harness.report.command import rerun_command
from harness.report.folder import MARK
from harness.report.matrix import Matrix, Row

FORMAT = 1


def as_json(matrix: Matrix, site: str | None) -> str:
    document = {
        "generator": MARK,
        "format": FORMAT,
        "counts": matrix.counts,
        "surprises": len(matrix.surprises),
        "rows": [
            {"engine": table.engine, **_place(row), "title": row.scenario.title, "observed": row.observed}
            for table in matrix.tables
            for row in table.rows
        ],
        "cells": [_cell(row, cell, site or "") for row, cell in matrix.cells()],
        "searches": [search.model_dump(mode="json") for search in matrix.searches],
        "left_out": matrix.left_out,
    }
    return json.dumps(document, indent=2) + "\n"


def _place(row: Row) -> dict[str, object]:
    setup = row.setup
    return {
        "scenario": row.scenario.id,
        "variant": setup.variant,
        "emulated": setup.emulated,
        "device_model": setup.device_model or None,
        "profile": setup.profile or None,
        "architecture": setup.architecture or None,
        "backend": setup.backend or None,
    }


def _cell(row: Row, cell: Cell, site: str) -> dict[str, object]:
    run, result = cell.shown, cell.shown.result
    return {
        **_place(row),
        "target": result.target,
        "as_of": run.as_of and run.as_of.isoformat(),
        "is_release": cell.column.is_release,
        "verdict": result.verdict,
        "expected": result.expected,
        "surprise": result.surprise,
        "reason": result.reason,
        "flags": {flag.kind: flag.sentence for flag in cell.flags},
        "started": run.started.isoformat(),
        "seconds": result.seconds,
        "runs": len(cell.runs),
        "command": rerun_command(run),
        "path": str(run.folder),
        "page": site + run.page,
    }
