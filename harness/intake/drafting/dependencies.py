"""Pin the dependency in which the error arose. A lock has that of the release's day, not the reporter's."""

import datetime
import email
import re
from collections.abc import Mapping, Sequence

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from harness.environment.index.excerpts import METADATA
from harness.intake.drafting.steps import VARIANTS, Notes
from harness.intake.finding.clues import find_dependency
from harness.intake.finding.findings import Findings
from harness.intake.lookups import Published, Shelf

_PACKAGE = re.compile(r"-packages/(\w+)/")
_ABOUT_TRANSFORMERS = re.compile(r"(?:Config|Processor|Tokenizer\w*)' (?:object )?has no attribute")


def pin_dependency(
    findings: Findings,
    engines: Mapping[str, Version | None],
    days: tuple[datetime.date, datetime.date | None],
    shelf: Shelf,
    allowed: Sequence[str],
    notes: Notes,
) -> dict[str, Version]:
    """`days` are that of the engine's release, and that of the report."""
    if (name := _suspect(findings, allowed)) is None:
        return {}
    releases = [item for item in shelf.releases(name) if not item.yanked]
    stated = find_dependency(findings.report.posts[0], name)
    version = stated or _newest(releases, days[1])
    if version is None or version == _newest(releases, days[0]):
        return {}
    if all(item.version != version for item in releases):
        notes.say("version", f"The error arose in {name} {version}, which is not on the index.", VARIANTS)
        return {}
    for engine, release in engines.items():
        if release and (wanted := _refusal(shelf.read(engine, release, [METADATA]), name, version)):
            if stated:
                text = f"The error arose in {name} {version}, and {engine} {release} allows only {wanted}."
                notes.say("version", text, VARIANTS)
            return {}
    whose = "as the report has it" if stated else "the newest on the report's day"
    notes.say("version", f"The error arose in {name}, so the target has its release {version}, {whose}.")
    return {name: version}


def _suspect(findings: Findings, allowed: Sequence[str]) -> str | None:
    symptom = findings.symptom
    if symptom is None or symptom.exception is None:
        return None
    line = symptom.said.partition("\n")[0]
    places = [*(frame.file for frame in symptom.frames[-1:]), line]
    names = [name for place in places for name in _PACKAGE.findall(place)]
    names += re.findall(r"(?:from|module|module named) '(\w+)", line)
    names += ["transformers"] * bool(_ABOUT_TRANSFORMERS.search(line))
    return next((name for name in map(canonicalize_name, names) if name in allowed), None)


def _newest(releases: Sequence[Published], day: datetime.date | None) -> Version | None:
    known = (item.version for item in releases if day and item.day and item.day <= day)
    return max((version for version in known if not version.is_prerelease), default=None)


def _refusal(files: Mapping[str, str] | None, name: str, version: Version) -> str | None:
    """The engine's requirement that rules the version out."""
    for text in email.message_from_string((files or {}).get(METADATA, "")).get_all("Requires-Dist", ()):
        try:
            wanted = Requirement(text)
        except InvalidRequirement:
            continue
        if canonicalize_name(wanted.name) == name and not wanted.specifier.contains(
            version, prereleases=True
        ):
            return f"{name}{wanted.specifier}"
    return None
