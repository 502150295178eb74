"""Choose a release for each build that a report names."""

import datetime
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from packaging.version import Version

from harness.environment.recipes import Pairing, Pairings
from harness.intake.drafting.steps import VARIANTS, Notes, quote
from harness.intake.finding.findings import Findings
from harness.intake.finding.setup import Build
from harness.intake.lookups import Lookups, Published
from harness.scenario.versions import Pin, Target


def choose_target(findings: Findings, lookups: Lookups, pairings: Pairings, notes: Notes) -> Target:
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
    chosen = {name: package.exact or package.nearest(day) for name, package in packages.items()}
    for pairing in pairings.all:
        if {pairing.leader, pairing.follower} <= packages.keys():
            chosen |= _pair(pairing, packages, chosen, day)
    for name, package in packages.items():
        _explain(name, package, chosen[name], notes)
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
