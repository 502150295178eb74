"""Choose a release for each build that a report names."""

import bisect
import datetime
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from packaging.version import Version

from harness.environment.recipes import Pairing, Pairings
from harness.intake.drafting.dependencies import pin_dependency
from harness.intake.drafting.frames import Frames
from harness.intake.drafting.steps import VARIANTS, Notes, quote
from harness.intake.finding.findings import Findings
from harness.intake.finding.setup import Build
from harness.intake.lookups import Lookups, Published
from harness.scenario.versions import Pin, Target

_NEIGHBOURS = 4
_MOST_BEFORE_THE_DAY = 30


def choose_target(
    findings: Findings, lookups: Lookups, pairings: Pairings, notes: Notes, dependencies: Sequence[str] = ()
) -> Target:
    """A package whose release cannot be told is pinned to `latest`."""
    if findings.engine is None:
        notes.miss("engine", "The report names none of vLLM, SGLang and vllm-ascend. Set versions.reported.")
        return Target()
    if set(findings.builds) - set(lookups.releases):
        notes.say("version", f"Releases could not be looked up. {lookups.index_problem}")
    packages = {
        name: _Package(build, lookups.releases.get(name, ())) for name, build in findings.builds.items()
    }
    day = _report_day(findings, list(packages.values()))
    by_frames = {
        name: version
        for name, package in packages.items()
        if (version := _by_frames(Frames.of(name, findings.symptom, lookups.shelf), package, day, notes))
    }
    packages |= {name: _Package(Build("", by_frames[name]), packages[name].releases) for name in by_frames}
    chosen = {name: package.exact or package.nearest(day) for name, package in packages.items()}
    for pairing in pairings.all:
        if {pairing.leader, pairing.follower} <= packages.keys():
            chosen |= _pair(pairing, packages, chosen, day)
    for name, package in packages.items():
        if name not in by_frames:
            _explain(name, package, chosen[name], notes)
    released = [when for name in chosen if (when := packages[name].day_of(chosen[name]))]
    if released and all(chosen.values()):
        chosen |= pin_dependency(findings, chosen, (max(released), day), lookups.shelf, dependencies, notes)
    return Target(tuple(Pin(name, version) for name, version in chosen.items()))


@dataclass(frozen=True)
class _Package:
    build: Build | None
    releases: Sequence[Published]

    @property
    def stated(self) -> Version | None:
        return Version(self.build.version.public) if self.build and self.build.version else None

    @property
    def exact(self) -> Version | None:
        if self.stated and not self.releases:
            return None if self.stated.is_devrelease else self.stated
        return next((item.version for item in self.releases if item.version == self.stated), None)

    @property
    def offered(self) -> list[Published]:
        return [item for item in self.releases if not item.yanked] or list(self.releases)

    def day_of(self, version: Version | None) -> datetime.date | None:
        return next((item.day for item in self.releases if item.version == version), None)

    def nearest(self, day: datetime.date | None) -> Version | None:
        if self.stated is None:
            return _nearest_in_time(self.offered, day) if self.build else None
        if not self.releases:
            return _tag_before(self.stated)
        before = [item for item in self.offered if item.version < self.stated][-1:]
        after = [item for item in self.offered if item.version > self.stated]
        if not self.stated.is_devrelease:  # Such as 0.9.2 for 0.9.2rc1.
            same = [item for item in self.offered if item.version.release == self.stated.release]
            return (same[-1:] or before or after)[0].version
        around = [*before, *(item for item in after if item.day == after[0].day)]
        return _nearest_in_time(around, day) or around[0].version


def _by_frames(frames: Frames, package: _Package, day: datetime.date | None, notes: Notes) -> Version | None:
    """The release that the traceback fits, if the report does not name a release that it could be from."""
    name, stated, usual = frames.package, package.exact, package.exact or package.nearest(day)
    if stated and all(fit.is_exact for fit in frames.fits([stated]).values()):
        return None
    offered = [item.version for item in package.offered]
    if package.stated and usual:
        place = bisect.bisect_left(offered, usual)
        offered = [*{usual, *offered[max(0, place - _NEIGHBOURS) : place + _NEIGHBOURS + 1]}]
    elif day:  # A build from main is like the next release.
        place = sum(item.day is None or item.day <= day for item in package.offered)
        offered = offered[max(0, place - _MOST_BEFORE_THE_DAY) : place + 2]
    if not (fits := frames.fits(offered)):
        return None
    days = {version: package.day_of(version) for version in fits}
    waited = {version: abs((day - when).days) if day and when else 0 for version, when in days.items()}
    best = max(fits, key=lambda version: (fits[version], version == usual, -waited[version], version))
    fit = fits[best]
    if fit.is_exact and stated in fits and not fits[stated].lacks_code:
        notes.doubt(
            "version", f"The report names {name} {stated}, but its frames fit the source of {best}.", VARIANTS
        )
        return None
    if fit.is_exact:
        said = f"is {quote(package.build.said)}" if package.build else "has no version"
        notes.say(
            "version", f"The report's {name} {said}. Its frames fit the source of {best}, so that is used."
        )
        return best
    text = f"The report's frames fit no release of {name} among the {len(fits)} that were compared."
    if stated or fit.lacks_code or not (fit.exact or usual):
        notes.say("version", f"{text} It may be from a changed copy, or from a commit between releases.")
        return None
    notes.say("version", f"{text} {best} is nearest, with {fit.exact} of {fit.frames} frames at their lines.")
    return best


def _nearest_in_time(releases: Sequence[Published], day: datetime.date | None) -> Version | None:
    """Of releases on one day, the last: it mends the packaging of those before it."""
    dated = [(abs(item.day - day), item.version) for item in reversed(releases) if item.day and day]
    return min(dated, key=lambda pair: pair[0])[1] if dated else None


def _tag_before(build: Version) -> Version:
    """setuptools-scm names a build after the last tag, with its last number raised by one."""
    base = build.base_version
    if build.post:
        return Version(base if build.post == 1 else f"{base}.post{build.post - 1}")
    if build.pre:
        return Version(f"{base}{build.pre[0]}{max(build.pre[1] - 1, 1)}")
    return Version(".".join(map(str, (*build.release[:-1], max(build.release[-1] - 1, 0)))))


def _pair(
    pairing: Pairing,
    packages: dict[str, _Package],
    chosen: dict[str, Version | None],
    day: datetime.date | None,
) -> dict[str, Version | None]:
    """Where the report names the release of only one of the two, choose the other to go with it."""
    host, plugin = packages[pairing.follower], packages[pairing.leader]
    vllm, ascend = chosen[pairing.follower], chosen[pairing.leader]
    if host.exact and not plugin.stated:
        fitting = [item for item in plugin.offered if item.version.release[:3] <= host.exact.release[:3]]
        same = [item for item in fitting if item.version.release[:3] == host.exact.release[:3]]
        paired = [item for item in plugin.offered if pairing.version_for(item.version) == host.exact]
        when = day or host.day_of(host.exact)
        ascend = _nearest_in_time(fitting if plugin.build else paired or same or fitting, when)
    elif ascend is None and vllm and plugin.releases:
        ascend = _nearest_in_time(plugin.offered, day or host.day_of(vllm))
    if ascend and not host.exact:
        partner = _Package(Build("", pairing.version_for(ascend)), host.releases).exact
        vllm = partner if partner and (plugin.releases or vllm is None) else vllm
    return {pairing.follower: vllm, pairing.leader: ascend}


def _report_day(findings: Findings, packages: Sequence[_Package]) -> datetime.date | None:
    built = [package.build.day for package in packages if package.build and package.build.day]
    if known := max(built, default=findings.report.day):
        return known
    year, month, day = findings.log_day or (None, 0, 0)
    released = (package.day_of(package.exact or package.nearest(None)) for package in packages)
    earliest = max(filter(None, released), default=None)
    # A log with no year is from within a year of the release. Tags come a little before uploads.
    for each in [year] if year else range(earliest.year - 1, earliest.year + 2) if earliest else ():
        with suppress(ValueError):
            date = datetime.date(each, month, day)
            if year or (earliest and (date - earliest).days > -30):
                return date
    return None


def _explain(name: str, package: _Package, chosen: Version | None, notes: Notes) -> None:
    said = quote(package.build.said) if package.build else None
    if chosen is None:
        given = f"gives only {said} for {name}" if said else f"gives no version of {name}"
        notes.miss("version", f"The report {given}. Replace `latest`, and add `affected`.", VARIANTS)
    elif said is None:
        notes.miss(
            "version", f"The report gives no version of {name}. {chosen} goes with the other package.", ()
        )
    elif package.exact is None:
        text = f"The report's {name} is {said}, which is not a release. {chosen} is"
        if package.releases:
            notes.say("version", f"{text} the nearest release that fits.")
        else:
            notes.say("version", f"{text} a guess at the nearest release.", VARIANTS)
