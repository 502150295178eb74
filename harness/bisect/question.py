"""Turn the command's options into an axis, and refuse bad input before anything is built."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from harness import locations
from harness.bisect import ends, hints, wording
from harness.bisect.axis import Axis
from harness.bisect.commits import commit_axis
from harness.bisect.companions import Companions
from harness.bisect.dates import DateAxis
from harness.bisect.releases import ReleaseAxis
from harness.bisect.search import Rules
from harness.environment.pairings import Pairings
from harness.errors import UsageError
from harness.results import StoredResult
from harness.run import Bench, Cell, Selection
from harness.run.placement import choose_backend
from harness.run.schedule import measures_speed
from harness.run.selection import check_releases, choose_variant, having_variant
from harness.scenario import Scenario
from harness.versions import Target

Kind = Literal["releases", "commits", "dates"]


@dataclass(frozen=True)
class Wishes:
    """The command's options."""

    good: str | None
    bad: str | None
    at: Target
    repository: str | None
    selection: Selection
    rules: Rules
    most_runs: int


@dataclass(frozen=True)
class Question:
    template: Cell
    kind: Kind
    axis: Axis
    finds_fix: bool
    rules: Rules
    most_runs: int
    look_ahead: bool
    """False where our own load could cross the scenario's threshold."""
    arguments: tuple[str, ...]
    """Those of `repro bisect` that say what is searched, spelled so that they mean the same tomorrow."""
    warnings: tuple[str, ...]

    @property
    def title(self) -> str:
        points, cell = self.axis.points, self.template
        return (
            f"Looking for the {'fix' if self.finds_fix else 'bug'} of {cell.scenario.id} [{cell.variant}], "
            f"on {cell.hardware}: {wording.counted(len(points) - 1, self.axis.unit)} "
            f"after {wording.short(points[0])}, up to {wording.short(points[-1])}."
        )

    @property
    def good(self) -> str:
        return self.axis.points[-1 if self.finds_fix else 0]

    @property
    def bad(self) -> str:
        return self.axis.points[0 if self.finds_fix else -1]


def pose(scenario: Scenario, wishes: Wishes, known: Sequence[StoredResult], bench: Bench) -> Question:
    template = _template(scenario, wishes.selection, bench)
    pairings = Pairings.load(locations.images())
    rules = replace(wishes.rules, intermittent=wishes.rules.intermittent or scenario.document.attempts > 1)
    at = bench.pin_latest(replace(template, target=wishes.at)).target
    stored = hints.Hints(template, at, known, pairings, bench, wishes.repository)
    (good, bad), at = stored.complete(wishes.good, wishes.bad)
    kind: Kind
    axis: Axis
    if wishes.repository:
        ends.check_revisions(good, bad)
        kind = "commits"
        axis, finds_fix = commit_axis(wishes.repository, good, bad, template, at, pairings, bench)
        good, bad = (axis.points[end] for end in ((-1, 0) if finds_fix else (0, -1)))
    elif isinstance(parsed := ends.parse(good, bad, template.target, pairings, bench.index), ends.Days):
        kind, finds_fix = "dates", parsed.good > parsed.bad
        target = template.target.without(*at.names).with_pins(*at.pins)
        axis = _date_axis(parsed, replace(template, target=target), bench)
        good, bad, at = str(parsed.good), str(parsed.bad), axis.cell(0).target
    else:
        kind, finds_fix = "releases", parsed.finds_fix
        axis = _release_axis(parsed, template, at, pairings, bench)
        good, bad = str(parsed.good), str(parsed.bad)
    warnings = () if rules.intermittent else stored.warnings(axis)
    arguments = ("--good", good, "--bad", bad, *(("--at", str(at)) if at.pins else ()))
    return Question(
        template,
        kind,
        axis,
        finds_fix,
        rules,
        wishes.most_runs,
        not measures_speed(scenario),
        arguments,
        warnings,
    )


def _template(scenario: Scenario, selection: Selection, bench: Bench) -> Cell:
    """The variant and the backend are chosen once, for every run."""
    having_variant([scenario], selection.variant)
    variant, ruled_out = choose_variant(scenario, selection, bench)
    cell = Cell(
        scenario,
        variant,
        scenario.document.versions.targets[0],
        selection.as_of,
        attempts=1,
        ruled_out=ruled_out,
        backend=selection.backend,
        image=selection.image,
        base_image=selection.base_image,
        confirm_surprise=False,
    )
    return replace(cell, backend=choose_backend(cell, bench))


def _date_axis(days: ends.Days, template: Cell, bench: Bench) -> DateAxis:
    if template.as_of or template.image == "official":
        raise UsageError("The search moves the day itself. Leave out --as-of and --image official.")
    if not template.target.pins and not template.environment.add:
        raise UsageError("Nothing is installed, so no dependency can move. Name a target with --at.")
    first, last = sorted((days.good, days.bad))
    return DateAxis(check_releases(replace(template, as_of=last), bench, from_file=False), first, last)


def _release_axis(
    releases: ends.Releases, template: Cell, at: Target, pairings: Pairings, bench: Bench
) -> ReleaseAxis:
    name = releases.name
    if name in at.names:
        raise UsageError(f"--at holds {name} still, and the ends move it. Leave it out of --at.")
    reported = bench.pin_latest(replace(template, target=template.target.without(name, *at.names))).target
    reported = reported.with_pins(*(pin for pin in template.target.pins if pin.name == name))
    companions = Companions.of(name, reported, releases.shared.with_pins(*at.pins), pairings)
    older, newer = (releases.bad, releases.good) if releases.finds_fix else (releases.good, releases.bad)
    cells = []
    for end in (older, newer):
        (pin,) = (pin for pin in end.pins if pin.name == name)
        companions = replace(companions, extras=pin.extras or companions.extras)
        named = tuple(pairing for pairing in companions.following if pairing.follower not in end.names)
        target = (
            replace(companions, following=named).around(pin).with_pins(*end.without(name, *at.names).pins)
        )
        cells.append(check_releases(replace(template, target=target), bench, from_file=False))
    first, last = (bench.index.release(name, end.versions[name]) for end in (older, newer))
    return ReleaseAxis.between(first, last, (cells[0], cells[1]), companions, bench.index)
