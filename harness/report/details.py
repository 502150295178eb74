"""What a run's page takes from the folder of its attempt. What is too long for the page goes beside it."""

import codecs
import itertools
import posixpath
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple
from urllib.parse import quote

from harness.judge.evidence import FILE_NAME as EVIDENCE_NAME
from harness.judge.evidence import Evidence
from harness.report.attempts import Files, ShownStep, shown_steps
from harness.report.excerpts import Excerpt, excerpt, parts
from harness.report.folder import SiteFolder
from harness.report.rendering import design, render_page
from harness.report.runs import Run, open_kept, read_kept
from harness.report.text import showable_bytes


class Part(NamedTuple):
    page: str
    first: int
    last: int


@dataclass(frozen=True)
class ShownLog:
    step: str
    excerpt: Excerpt
    file: str | None = None
    """The whole log as text, if the excerpt is not all of it."""
    parts: list[Part] = field(default_factory=list)
    """The same as pages."""

    def link(self, line: int) -> str:
        page = next((f"../{part.page}" for part in self.parts if part.first <= line <= part.last), "")
        return f"{page}#log-{quote(self.step, errors='replace')}-L{line}"


@dataclass
class Details:
    evidence: Evidence | None = None
    steps: list[ShownStep] = field(default_factory=list)
    logs: dict[str, ShownLog] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)


def read_evidence(run: Run, missing: list[str]) -> Evidence | None:
    """Of the attempt that gave the verdict."""
    if (number := run.result.deciding_number) is None:
        return None
    try:
        return Evidence.model_validate_json(read_kept(run.folder, "attempts", str(number), EVIDENCE_NAME))
    except (OSError, ValueError):
        # An attempt that failed on our side may have ended before it had any evidence.
        missing += ["the evidence"] * (run.facts.verdict != "error")
        return None


def open_logs(run: Run, evidence: Evidence | None, missing: list[str]) -> Iterator[tuple[str, BinaryIO]]:
    if (number := run.result.deciding_number) is None:
        return
    attempt = ("attempts", str(number))
    if evidence:
        planned = (step.id for step in evidence.plan.steps if step.kind in ("serve", "run"))
        steps = [step for step in planned if step in evidence.steps]
    else:
        steps = sorted(file.stem for file in run.folder.joinpath(*attempt).glob("*.log"))
    for step in steps:
        try:
            log = open_kept(run.folder, *attempt, f"{step}.log")
        except OSError:
            missing.append(f"the log of {step}")
            continue
        with log:
            yield step, log


def read_details(run: Run, folder: SiteFolder) -> Details:
    details, numbers = Details(), itertools.count()

    def attach(texts: Iterable[str], ending: str = "") -> str:
        # Only the byte order mark tells a browser the encoding of a text file that it opens from disk.
        pieces = itertools.chain([codecs.BOM_UTF8], (text.encode(errors="replace") for text in texts))
        return folder.attach(run.id, ending or f"{next(numbers)}-text.txt", pieces)

    def read_body(name: str) -> str | None:
        try:
            data = read_kept(run.folder, "scenario", run.facts.scenario, *posixpath.normpath(name).split("/"))
        except OSError:
            return None
        return data.decode(errors="replace")

    details.evidence = read_evidence(run, details.missing)
    if details.evidence and (attempt := run.result.deciding):
        details.steps = shown_steps(details.evidence, attempt.checks, Files(read_body, attach))
    for index, (step, log) in enumerate(open_logs(run, details.evidence, details.missing)):
        if (shown := excerpt(log)).end is None:
            details.logs[step] = ShownLog(step, shown)
        else:
            file = attach((part.text for part in parts(log)), f"{index}.txt")
            details.logs[step] = ShownLog(step, shown, file, _write_parts(run, step, index, log, folder))
    return details


def _write_parts(run: Run, step: str, index: int, log: BinaryIO, folder: SiteFolder) -> list[Part]:
    written: list[Part] = []
    for number, (lines, following) in enumerate(itertools.pairwise(itertools.chain(parts(log), [None])), 1):
        assert lines
        names = {"run": run, "step": step, "lines": lines, "stem": f"{run.id}-{index}", "number": number}
        page = render_page("log.html", design(), **names, is_last=following is None)
        name = folder.attach(run.id, f"{index}-{number}.html", [showable_bytes(page)])
        written.append(Part(name, lines.first, lines.last))
    return written
