"""The matrix as JUnit XML: a suite for each scenario, and a test for each cell. A surprise is a failure."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from harness.report.cells import Cell
from harness.report.command import rerun_command
from harness.report.folder import MARK
from harness.report.matrix import Matrix, Row
from harness.report.text import shorten, showable

_TOTALS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def as_junit(matrix: Matrix, site: str | None) -> str:
    root = Element("testsuites", name="Repro Matrix")
    suites = {name: SubElement(root, "testsuite", name=name) for name in matrix.scenarios}
    for row, cell in matrix.cells():
        suites[row.scenario.id].append(_case(row, cell, site))
    if matrix.left_out:
        suite = SubElement(root, "testsuite", name="left out")
        for problem in matrix.left_out:
            SubElement(
                SubElement(suite, "testcase", classname="left out", name=problem), "error", message=problem
            )
    for element in (root, *root):
        element.attrib |= {total: str(len(element.findall(f".//{tag}"))) for total, tag in _TOTALS.items()}
    indent(root)
    return showable(f'<?xml version="1.0" encoding="utf-8"?>\n<!-- {MARK} -->\n{tostring(root, "unicode")}\n')


def _case(row: Row, cell: Cell, site: str | None) -> Element:
    result = cell.shown.result
    name = " ".join(filter(None, (result.target, cell.column.day_note, f"[{row.label}: {row.setup.device}]")))
    case = Element("testcase", classname=row.scenario.id, name=name, time=f"{result.seconds:.3f}")
    if result.surprise:
        failure = SubElement(case, "failure", message=f"{result.verdict}, expected {result.expected}")
        sighting = result.deciding and result.deciding.sighting
        failure.text = result.reason + (f"\n\n{sighting.text}" if sighting else "")
    elif result.verdict == "error" or cell.flag("later-error"):
        SubElement(case, "error", message=shorten(cell.news, 300)).text = cell.news
    elif not cell.shown.is_about_engine:
        SubElement(case, "skipped", message=f"{result.verdict}: {shorten(result.reason, 300)}")
    lines = [
        f"{result.verdict}: {result.reason}",
        *(flag.sentence for flag in cell.flags),
        rerun_command(cell.shown),
        *([site + cell.shown.page] if site else []),
    ]
    SubElement(case, "system-out").text = "\n".join(lines)
    return case
