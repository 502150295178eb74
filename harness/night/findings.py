"""Turn what the night has seen into the findings of its record. One culprit makes one finding."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from harness.night.culprits import Trail
from harness.night.news import Observation
from harness.night.record import Culprit, Finding
from harness.redaction import readable
from harness.report.diff import differences
from harness.results.model import StoredResult
from harness.results.searches import Search


def gather_findings(
    seen: Iterable[tuple[Observation, Trail]], redact: Callable[[str], str], *, bisects: bool
) -> list[tuple[bool, Finding]]:
    """Give each with whether it is news."""
    groups = defaultdict(list)
    for item, trail in seen:
        cause = (trail.found[0].scenario, trail.found[0].after) if trail.found else item.task
        groups[cause].append((item, trail))
    findings = []
    for group in groups.values():
        news = [(item, trail) for item, trail in group if _is_news(item, trail)]
        item, trail = (news or group)[0]
        others = [other.now.result.target for other, _ in group if other is not item]
        findings.append((bool(news), _finding(item, trail, others, redact, bisects=bisects)))
    return findings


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
        confirmed=item.is_confirmed,
        before=before.result.verdict if before else None,
        before_target=before.result.target if before else None,
        differences=differences(before, item.now) if before and item.kind != "stopped" else [],
        culprits=[_culprit(search, redact(trail.subject)) for search in trail.found],
        also_on=[target for target in dict.fromkeys(others) if target != result.target],
        bisection=redact(remark),
    )


def _culprit(search: Search, subject: str) -> Culprit:
    culprit = Culprit.model_validate(search, from_attributes=True)
    return culprit.model_copy(update={"subject": subject * (search.axis == "commits")})


def path_of(stored: StoredResult) -> str | None:
    return readable(str(stored.folder)) if stored.folder else None
