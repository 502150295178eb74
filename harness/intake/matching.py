"""Say whether a log or a report shows a bug that a scenario has. No engine runs."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from packaging.version import Version

from harness import tomlfile
from harness.errors import UsageError
from harness.intake.finding.findings import Findings
from harness.intake.finding.symptom import report_tracebacks
from harness.judge.evidence import by_lines
from harness.patience import OutOfPatience, find, patience
from harness.progress import Progress
from harness.scenario.catalog import FILE_NAME
from harness.scenario.expectation import subjects
from harness.scenario.format import Document, Scenario
from harness.scenario.versions import Range
from harness.tracebacks import causes
from harness.tracebacks.model import PATTERN_IN_TEXT, Traceback

Basis = Literal["url", "traceback", "exception", "log", "text"]
"""The strongest first."""

_QUOTED_IN_A_CHECK = re.compile(
    r"""(?:^|\band |\bor |\()'([^'\\]{12,})' in \w+\.|'search', '([\w ,:-]{12,})'"""
)
_SECONDS = 20


@dataclass(frozen=True)
class Match:
    scenario: str
    title: str
    url: str | None
    path: Path
    basis: Basis
    reason: str
    affected: list[str]
    fixed_in: str | None
    """The first release after the affected ones, as far as the scenario knows it."""
    release_is_affected: bool | None
    """Of the report's release. None if the report or the scenario does not tell."""
    unchecked: list[str]
    """The symptom's checks that only a run can decide."""

    @property
    def fix(self) -> str:
        text = f"Fixed in {self.fixed_in}." if self.fixed_in else "No fixed release is known."
        outside = " The report's release is not among the affected ones, so the bug may be back."
        return text + outside * (self.release_is_affected is False and self.fixed_in is not None)


def find_matches(findings: Findings, folders: Iterable[Path], progress: Progress) -> list[Match]:
    """The best come first."""
    log = _Log(findings)
    ranked = []
    for scenario in _candidates(folders, log, progress):
        try:
            with patience(_SECONDS):
                found = _compare(scenario, log)
        except OutOfPatience as error:
            progress.warn(f"{scenario.id} is left out. {error}")
            continue
        if found:
            match = _describe(scenario, findings, *found)
            flags = set(re.findall(r"--[a-z][\w-]+", scenario.text))
            rank = (
                get_args(Basis).index(match.basis),
                match.release_is_affected is False,
                scenario.document.draft,
            )
            ranked.append(
                (*rank, len(match.unchecked), -sum(flag in log.text for flag in flags), match.scenario, match)
            )
    return [item[-1] for item in sorted(ranked, key=lambda item: item[:-1])]


class _Log:
    def __init__(self, findings: Findings) -> None:
        self.url, self.text = findings.report.url, findings.report.text
        (strict, _), (mended, lines) = report_tracebacks(self.text)
        # The loose reading may join the tracebacks of two processes, so it only fills in for the other.
        whole = {(item.exception, item.message[:60]) for item in strict if item.text.startswith("Traceback")}
        self.tracebacks = [
            *strict,
            *(item for item in mended if (item.exception, item.message[:60]) not in whole),
        ]
        self.cut = [item for item in strict if not item.text.startswith(("Traceback", "Exception Group"))]
        self.searched = by_lines("\n".join([self.text, *lines]))
        files = {
            (causes.engine_file(frame) or "").partition("/")[0]
            for item in self.tracebacks
            for frame in item.frames
        }
        self.is_sglang = "sglang" in files if files - {""} else None


def _candidates(folders: Iterable[Path], log: _Log, progress: Progress) -> Iterator[Scenario]:
    """Checking every scenario would take a second, and a glance rules out most."""
    for folder in folders:
        try:
            text = tomlfile.read_text(folder / FILE_NAME)
            if ("symptom" in text or log.url) and _may_match(tomllib.loads(text), log):
                yield Scenario(folder.absolute(), text, tomlfile.parse(text, Document, folder / FILE_NAME))
        except (UsageError, tomllib.TOMLDecodeError, RecursionError):
            progress.warn(f"{folder} is left out, as it cannot be read. `repro check {folder}` says why.")


def _may_match(table: Mapping[str, Any], log: _Log) -> bool:
    if log.url and _same_issue(str(table.get("url")), log.url):
        return True
    symptom = table.get("symptom")
    if not isinstance(symptom, dict):
        return False
    if isinstance(message := symptom.get("message"), str) and not PATTERN_IN_TEXT.search(message):
        return max(re.findall(r"\w+", message), key=len, default="") in log.searched
    checks = symptom.get("when")
    return bool(symptom.keys() - {"when"}) or not isinstance(checks, list) or bool(_quoted(map(str, checks)))


def _same_issue(one: str | None, other: str | None) -> bool:
    first, second = (re.sub(r"[#?].*|/$", "", (url or "").lower()) for url in (one, other))
    return bool(first) and first == second


def _quoted(checks: Iterable[str]) -> list[str]:
    """The texts that a symptom's checks look for in an answer or a log."""
    return [one or other for check in checks for one, other in _QUOTED_IN_A_CHECK.findall(check)]


def _compare(scenario: Scenario, log: _Log) -> tuple[Basis, str] | None:
    symptom, engines = scenario.document.symptom, subjects(scenario)
    if _same_issue(scenario.document.url, log.url):
        return "url", "The scenario was made from this very report."
    if log.is_sglang is not None and engines & {"vllm", "sglang"} and ("sglang" in engines) != log.is_sglang:
        return None
    has_pattern = symptom.log is None or find(symptom.log, log.searched) is not None
    if symptom.names_traceback:
        keys = symptom.exception, symptom.message
        alike = [item for item in log.tracebacks if item.matches(*keys)]
        if has_pattern and (
            same := next((item for item in alike if item.matches(*keys, symptom.function)), None)
        ):
            return "traceback", f"It has the symptom's traceback: {_headline(same)}"
        # The same words from another function are another bug, unless the frames that would tell are lost.
        is_placed = any(item not in log.cut and any(map(causes.engine_file, item.frames)) for item in alike)
        is_quoted = (
            re.search(rf"{re.escape(symptom.exception or '')}.*{re.escape(symptom.message or '')}", log.text)
            if symptom.message and symptom.message in log.text
            else None
        )
        if is_quoted and has_pattern and causes.is_telling(symptom.message) and not is_placed:
            return (
                "exception",
                "It has the symptom's exception and message, but not the frames to confirm them.",
            )
        return None
    if symptom.log is not None and has_pattern and not symptom.log.search("any other line"):
        return "log", f"It matches the symptom's pattern: {symptom.log.pattern}"
    quoted = _quoted(check.source for check in symptom.when)
    if has_pattern and quoted and all(text in log.text for text in quoted):
        return "text", f"It has the text that the symptom looks for: {quoted[0]}"
    return None


def _headline(traceback: Traceback) -> str:
    return ": ".join(filter(None, [traceback.exception, traceback.message.partition("\n")[0][:200]]))


def _describe(scenario: Scenario, findings: Findings, basis: Basis, reason: str) -> Match:
    document = scenario.document
    versions = {
        name: Version(build.version.public)
        for name, build in findings.builds.items()
        if build and build.version
    }
    ranges = document.versions.affected
    is_told = bool(ranges) and any(name in versions for item in ranges for name in item.names)
    return Match(
        scenario=scenario.id,
        title=document.title,
        url=document.url,
        path=scenario.folder,
        basis=basis,
        reason=reason,
        affected=[str(item) for item in ranges],
        fixed_in=_fixed_in(document),
        release_is_affected=any(not item.excludes(versions) for item in ranges) if is_told else None,
        unchecked=[check.source for check in document.symptom.when] * (basis != "url"),
    )


def _fixed_in(document: Document) -> str | None:
    """The highest bound of `affected`. If the last range is closed, the first listed release after it."""
    reported = document.versions.targets[0].versions
    engine = max(reported, key=lambda name: (name == "vllm-ascend", name in ("vllm", "sglang")), default=None)
    ends = [_end(item, engine) for item in document.versions.affected]
    if engine is None or not ends or None in ends:
        return None
    last, is_affected = max(filter(None, ends))
    listed: Sequence[Version] = [
        target.versions[engine] for target in document.versions.targets if engine in target.versions
    ]
    fixed = min((version for version in listed if version > last), default=None) if is_affected else last
    return None if fixed is None else f"{engine} {fixed}"


def _end(item: Range, engine: str | None) -> tuple[Version, bool] | None:
    """Its upper bound, and whether that is within it."""
    specifiers = (each for name, own in item.specifiers if name == engine for each in own)
    bounds = (each for each in specifiers if each.operator in ("<", "<=", "==") and "*" not in each.version)
    return min(((Version(each.version), each.operator != "<") for each in bounds), default=None)
