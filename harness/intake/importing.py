"""Take a report through all of intake: read it, look for its bug among the scenarios, and draft it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from harness.progress import Progress
from harness.scenario import catalog

if TYPE_CHECKING:
    from harness.intake.drafting.draft import Draft
    from harness.intake.finding.findings import Findings
    from harness.intake.matching import Match


@dataclass(frozen=True)
class ImportedReport:
    """What was found in a report, and where its scenario is."""

    path: Path
    title: str
    engine: str | None
    target: str | None
    model: str | None
    device: str | None
    device_count: int | None
    commands: list[str]
    requests: list[str]
    symptom: dict[str, str | None]
    missing: list[str]
    """The topics that the report leaves open."""
    notes: list[str]
    gaps: list[str]
    """Those of the notes that are about what is missing."""
    matches: "list[Match]" = field(default_factory=list)
    """The scenarios that may have its bug already, the best first."""
    hosts: int = 1
    """`device_count` is for each of them."""


def read_findings(source: str) -> "Findings":
    from harness.intake.finding.findings import examine
    from harness.intake.knowledge import load_knowledge
    from harness.intake.reading import read_report

    return examine(read_report(source), load_knowledge())


def draft_report(source: str, out: Path, progress: Progress) -> "tuple[ImportedReport, Draft]":
    from harness.environment.index.releases import Index
    from harness.environment.index.settings import IndexSettings
    from harness.intake.drafting.draft import make_draft, save_draft
    from harness.intake.knowledge import load_knowledge
    from harness.intake.lookups import look_up
    from harness.intake.marks import shown
    from harness.intake.matching import find_matches

    findings = read_findings(source)
    known = {folder.resolve(): folder for folder in (*catalog.find_folders(()), *catalog.folders_in(out))}
    matches = find_matches(findings, known.values(), progress)
    draft = make_draft(findings, look_up(findings, Index(IndexSettings.discover())), load_knowledge())
    symptom = {key: getattr(findings.symptom, key, None) for key in ("exception", "message", "function")}
    if draft.layout and draft.layout.symptom and not (symptom["exception"] or symptom["function"]):
        checks = draft.layout.symptom.get("when")
        symptom["log"] = findings.symptom and findings.symptom.log
        symptom["when"] = " and ".join(checks) if isinstance(checks, list) else None
    duplicates = [
        f"This may be a duplicate of {match.scenario}. {match.reason} {match.fix}" for match in matches[:3]
    ]
    imported = ImportedReport(
        path=save_draft(draft, out),
        title=draft.title,
        engine=findings.engine,
        target=None if draft.target is None else str(draft.target),
        model=draft.model,
        device=None if findings.kind == "other" else findings.kind,
        device_count=draft.device_count,
        commands=[shown(str(command)) for command in findings.commands],
        requests=[request.path for request in findings.requests],
        symptom=symptom if draft.layout and draft.layout.symptom else dict.fromkeys(symptom),
        missing=draft.missing,
        notes=[*duplicates, *(note.text for note in draft.notes)],
        gaps=[note.text for note in draft.notes if note.missing],
        matches=matches,
        hosts=draft.hosts,
    )
    for text in duplicates:
        progress.warn(text)
    return imported, draft
