"""What is news in the matrix: which surprises are current, what kind each is, and what caused it."""

import datetime
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple

from harness.report.cells import Flag, MatrixCell
from harness.report.columns import short_hashes
from harness.report.night_records import CellName
from harness.report.runners import ONE_NIGHT, is_same_night
from harness.report.runs import Run
from harness.report.text import shorten
from harness.results.searches import Search

NewsKind = Literal["regression", "new-failure", "fix"]
BY_NEW_VERDICT: dict[str, NewsKind] = {
    "reproduced": "regression",
    "other-failure": "new-failure",
    "passed": "fix",
}
NEWS_NOUNS: dict[str, tuple[str, str]] = {
    "regression": ("regression", "regressions"),
    "new-failure": ("new failure", "new failures"),
    "fix": ("fix", "fixes"),
}

# `latest` and a branch leave a column behind each time that they move. What was seen there is history.


def follow_moving_targets(cells: Sequence[MatrixCell], probes: set[Run]) -> None:
    """Set `previous`, `release` and `is_current`. `cells` are one row's, in the order of their columns."""
    steps = [cell for cell in cells if probes.issuperset(cell.runs)]
    lines = defaultdict(list)
    for cell in cells:
        if cell.column.follows and cell not in steps:
            lines[cell.column.follows].append(cell)
    for name, line in lines.items():
        telling = [cell for cell in line if cell.verdict not in ("error", "skipped")]
        for index, cell in enumerate(line):
            cell.previous = line[index - 1] if index else None
            if successor := _successor(cell, telling):
                what = "`latest`" if name == "latest" else "the branch"
                _retire(cell, f"{what} has moved on to {successor.column.heading}", successor.shown)
    released = [cell for cell in lines.get("latest", ()) if cell.is_current and cell.shown.is_about_engine]
    for cell in cells:
        if released and cell.column.day == "nightly" and "@" in cell.column.target:
            cell.release = released[-1]
    # A bisection tries many targets that the scenario did not foresee. They are all the same surprise.
    explained = {cell.verdict for cell in cells if cell.shown.facts.surprise and cell not in steps}
    for cell in steps:
        if cell.verdict in explained:
            _retire(cell, "it is a step of a bisection, and the row has this surprise elsewhere", None)


def _successor(cell: MatrixCell, line: Sequence[MatrixCell]) -> MatrixCell | None:
    for other in reversed(line):
        if other.shown.started > cell.shown.started:
            # After a release is yanked, `latest` goes back to where it was.
            has_returned = other.column.follows == "latest" and other.runs[0].started < cell.runs[0].started
            is_later_day = (other.shown.as_of or datetime.date.min) > (cell.shown.as_of or datetime.date.max)
            if other.column.order > cell.column.order or (has_returned and is_later_day):
                return other
    return None


def _retire(cell: MatrixCell, why: str, successor: Run | None) -> None:
    cell.is_current = False
    if surprise := cell.flag("surprise"):
        sentence = f"The run expected {cell.shown.facts.expected}. This is not a current surprise: {why}."
        cell.flags[cell.flags.index(surprise)] = Flag("past", "unexpected", sentence, successor)


def set_aside_unverified(cells: Sequence[MatrixCell], names: Collection[CellName]) -> None:
    """`names` are the old releases that a night has found to differ from their scenario."""
    for cell in cells:
        facts = cell.shown.facts
        is_named = (facts.scenario, facts.setup.variant, facts.target) in names and cell.column.is_release
        if is_named and cell.flag("surprise") and all(run.facts.surprise for run in cell.looking_back()):
            cell.is_unverified = True
            _retire(cell, "a night ran this old release only to fill the matrix", None)


class News(NamedTuple):
    kind: NewsKind
    cell: MatrixCell
    before: Run | None
    """The last run that had another verdict."""


def find_news(cell: MatrixCell, newest: Run) -> News | None:
    """A surprise is news while it lasts, and so is a commit that fails. Any other change, for one night."""
    facts = cell.shown.facts
    if not (cell.is_current and cell.shown.is_about_engine):
        return None
    before = next((run for run in cell.looking_back() if run.facts.verdict != facts.verdict), None)
    is_as_released = cell.release is not None and cell.release.verdict == facts.verdict
    if before is None and cell.release and not is_as_released:  # As a night compares its first tip.
        before = cell.release.shown
    if not facts.surprise:
        if before is None or facts.setup.changes or cell.flag("flaky"):
            return None
        lasts = "@" in facts.target and facts.expected is None and facts.verdict != "passed"
        if not ((lasts and not is_as_released) or is_same_night(cell.since, newest)):
            return None
    return News(BY_NEW_VERDICT[facts.verdict], cell, before)


# Which runs a bisection made, and which change of verdict it explains.


def probes_among(runs: Sequence[Run], searches: Sequence[Search]) -> set[Run]:
    began = {
        (search.scenario, probe.result): search.started
        for search in searches
        for probe in search.probes
        if not probe.reused
    }
    if not began:
        return set()
    named = ((run, began.get((run.facts.scenario, run.path.rpartition("/")[2]))) for run in runs)
    return {run for run, started in named if started and started <= run.started}


def culprits(streak: Sequence[Run], searches: Sequence[Search], subjects: Mapping[str, str]) -> list[str]:
    """A sentence for the newest search on each axis. `streak` has the runs since the verdict changed."""
    newest = {search.axis: search for search in searches if any(_explains(search, run) for run in streak)}
    settled = [search for search in newest.values() if search.status != "inconclusive"]
    return [_sentence(search, subjects) for search in settled or list(newest.values())[-1:]]


def _explains(search: Search, run: Run) -> bool:
    facts, is_fix = run.facts, search.looks_for == "fix"
    cell = facts.scenario, facts.setup.variant, facts.setup.emulated, facts.verdict == "passed"
    if cell != (search.scenario, search.variant, search.emulated, is_fix):
        return False
    if search.device_model not in (None, facts.setup.device_model):
        return False
    if any(probe.result == run.path.rpartition("/")[2] for probe in search.probes):
        return True
    end = search.good if is_fix else search.bad
    if search.axis == "releases":
        pins = facts.target.split()
        return all(word in pins or any(pin.endswith(f"=={word}") for pin in pins) for word in end.split())
    if end == facts.chosen_day or (search.axis == "commits" and f"@{end}" in facts.target):
        return True
    # A search over a release's commits does not name the release. It follows on the same night.
    follows = datetime.timedelta() <= search.started - run.started <= ONE_NIGHT
    return follows and (facts.follows_the_day or "@" in facts.target)


def _sentence(search: Search, subjects: Mapping[str, str]) -> str:
    before, after = short_hashes(search.before or ""), short_hashes(search.after or "")
    if search.status == "inconclusive":
        return f"A bisection over {search.axis} was inconclusive."
    if search.status == "range":
        return f"Bisected to a range: after {before}, and no later than {after}."
    known = (text for target, text in subjects.items() if text and f"@{search.after}" in target)
    subject = shorten(next(known, ""), 100)
    verb = "Fixed by" if search.looks_for == "fix" else "Culprit:"
    return f"{verb} {after}{f' ({subject})' * bool(subject)}, after {before}."
