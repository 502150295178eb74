"""Turn what the night has seen into the findings of its record. One culprit makes one finding."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from harness.night.culprits import Trail
from harness.night.news import Observation
from harness.night.record import Culprit, Finding
from harness.redaction import readable
from harness.report.diff import differences
from harness.results.model import Result, StoredResult
from harness.results.searches import Search

_LAST_LINES = 3
_LONGEST_LOG = 450


@dataclass
class Findings:
    news: list[Finding] = field(default_factory=list)
    lasting: list[Finding] = field(default_factory=list)
    unverified: list[Finding] = field(default_factory=list)


def gather_findings(
    seen: Iterable[tuple[Observation, Trail]], redact: Callable[[str], str], *, bisects: bool
) -> Findings:
    findings, groups = Findings(), defaultdict(list)
    for item, trail in seen:
        if item.is_unverified:
            findings.unverified.append(_finding(item, trail, [], redact, bisects=bisects))
        else:
            groups[_cause(item, trail)].append((item, trail))
    for group in groups.values():
        news = [(item, trail) for item, trail in group if _is_news(item, trail)]
        item, trail = (news or group)[0]
        others = [other.now.result.target for other, _ in group if other is not item]
        finding = _finding(item, trail, others, redact, bisects=bisects)
        (findings.news if news else findings.lasting).append(finding)
    return findings


def _cause(item: Observation, trail: Trail) -> object:
    if trail.found:
        return trail.found[0].scenario, trail.found[0].after
    if item.kind == "new-failure" and item.is_confirmed:
        return item.task.cell.scenario.id, item.kind, item.now.result.reason
    return item.task


def _is_news(item: Observation, trail: Trail) -> bool:
    """A gap in the matrix that is filled with a regression of an earlier night tells nothing new."""
    is_gap = item.task.role in ("boundary", "between") and item.before is None
    return item.is_new and not (is_gap and trail.found and trail.found[0].started < item.task.since)


def _finding(
    item: Observation, trail: Trail, others: Sequence[str], redact: Callable[[str], str], *, bisects: bool
) -> Finding:
    result, before, remark = item.now.result, item.before, trail.remark
    if trail.next and bisects:
        remark = "Its search is still due. A night goes on with it when there is time."
    elif trail.next:
        remark = "No search was made, because of --no-bisect."
    return Finding(
        **{**item.task.names, "target": result.target},
        kind=item.kind,
        verdict=result.verdict,
        expected=result.expected,
        reason=result.reason,
        path=path_of(item.now),
        log=_last_lines(result),
        confirmed=item.is_confirmed,
        before=before.result.verdict if before else None,
        before_target=before.result.target if before else None,
        differences=differences(before, item.now) if before and item.kind != "stopped" else [],
        culprits=[_culprit(search, redact(trail.subject)) for search in trail.found],
        also_on=[target for target in dict.fromkeys(others) if target != result.target],
        bisection=redact(remark),
    )


def _last_lines(result: Result) -> str:
    sighting = result.deciding.sighting if result.deciding and result.verdict == "other-failure" else None
    if sighting is None or "Traceback (most recent call last)" in sighting.text:
        return ""
    lines = [line.strip() for line in sighting.text.splitlines() if line.strip()]
    return "\n".join(lines[-_LAST_LINES:])[-_LONGEST_LOG:]


def _culprit(search: Search, subject: str) -> Culprit:
    culprit = Culprit.model_validate(search, from_attributes=True)
    return culprit.model_copy(update={"subject": subject * (search.axis == "commits")})


def path_of(stored: StoredResult) -> str | None:
    return readable(str(stored.folder)) if stored.folder else None
