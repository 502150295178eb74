"""Match a report, draft it, run it, and go on to bisect and reduce. All that runs is confined."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from packaging.version import Version

from harness import api
from harness.errors import ReproError, SetupError
from harness.files import write_whole
from harness.intake.importing import ImportedReport, draft_report
from harness.progress import Progress
from harness.reduce.outcome import Reduction
from harness.results.searches import Search
from harness.results.writing import ResultStore
from harness.run.latest import newest_release
from harness.run.services import Services
from harness.scenario.catalog import FILE_NAME
from harness.scenario.versions import Pin, Target

_STRIDES = (1, 2, 4, 8, 16, 32)


@dataclass(frozen=True)
class Wishes:
    out: Path
    results: Path
    variant: str = "emulated"
    attempts: int | None = None
    bisect: bool = False
    reduce: bool = False


@dataclass
class Triage:
    draft: ImportedReport
    reported: api.CellResult | None = None
    newest: api.CellResult | None = None
    """The same result, if the report is about the newest release."""
    search: Search | None = None
    reduction: Reduction | None = None
    left_undone: list[str] = field(default_factory=list)
    about_release: list[str] = field(default_factory=list)
    """How the release was chosen, if it is not simply the report's."""

    @property
    def is_reproduced(self) -> bool:
        return self.reported is not None and self.reported.verdict == "reproduced"


def triage_report(source: str, wishes: Wishes, progress: Progress) -> Triage:
    services = Services(progress)
    if refusal := services.why_not_confined():
        raise SetupError(f"A report's code runs only confined. {refusal}")
    ResultStore(wishes.results.absolute(), services.redactor).check()
    imported, draft = draft_report(source, wishes.out, progress)
    progress.note(f"Draft: {imported.path}")
    triage = Triage(imported, about_release=[note.text for note in draft.notes if note.topic == "version"])
    if imported.engine is None:
        triage.left_undone.append("Nothing was run: the report names none of vLLM, SGLang and vllm-ascend.")
        return triage
    stages = _Stages(triage, imported.engine, wishes, services)
    triage.reported = stages.run()
    if triage.is_reproduced:
        write_whole(imported.path / FILE_NAME, draft.proven(wishes.variant))
    for name, is_wanted, stage in (
        ("The newest release was not tried", triage.reported is not None, stages.try_newest),
        ("No bisection was made", wishes.bisect, stages.bisect),
        ("No reduction was made", wishes.reduce, stages.reduce),
    ):
        try:
            if is_wanted:
                stage()
        except ReproError as error:  # What is known so far is worth a comment.
            triage.left_undone.append(f"{name}. {error}")
    return triage


@dataclass
class _Stages:
    triage: Triage
    engine: str
    wishes: Wishes
    services: Services

    @property
    def passing(self) -> str | None:
        """The newest target, if it has passed."""
        newest = self.triage.newest
        return newest.target if newest and newest.verdict == "passed" else None

    def run(self, version: Version | None = None) -> api.CellResult | None:
        """With no version, on the reported target."""
        try:
            (result,) = api.reproduce(
                self.triage.draft.path,
                at=() if version is None else str(self._target(version)),
                variant=self.wishes.variant,
                attempts=self.wishes.attempts,
                confirm=False,
                confine=True,
                results=self.wishes.results,
                progress=self.services.progress,
            )
        except ReproError as error:
            self.triage.left_undone.append(f"{self.engine} {version or 'as reported'} was not run. {error}")
            return None
        self.services.progress.note(f"{result.target}: {result.verdict}. {result.reason}")
        return result

    def try_newest(self) -> None:
        reported = self._version(self.triage.reported)
        newest = newest_release(Pin(self.engine, reported), self.services.index)
        self.triage.newest = self.triage.reported if newest <= reported else self.run(newest)

    def bisect(self) -> None:
        self._need_the_bug()
        bad, newest = self._version(self.triage.reported), self.triage.newest
        good = self._version(newest) if self.passing else None
        if good is None:
            # While the bug is still there, the question is where it came in. Otherwise, where it went.
            is_open = newest is not None and newest.verdict == "reproduced"
            good, bad = self._stride_to_a_pass(bad, -1 if is_open else 1)
        self.triage.search = api.find_culprit(
            self.triage.draft.path,
            good=f"{self.engine}=={good}",
            bad=f"{self.engine}=={bad}",
            intermittent=(self.wishes.attempts or 1) > 1,
            variant=self.wishes.variant,
            confine=True,
            results=self.wishes.results,
            progress=self.services.progress,
        )

    def reduce(self) -> None:
        self._need_the_bug()
        self.triage.reduction = api.reduce_scenario(
            self.triage.draft.path,
            out=self.wishes.out,
            fixed=self.passing,
            variant=self.wishes.variant,
            attempts=self.wishes.attempts,
            confine=True,
            results=self.wishes.results,
            progress=self.services.progress,
        )

    def _need_the_bug(self) -> None:
        if not self.triage.is_reproduced:
            raise SetupError("The bug has to show on the reported release first.")

    def _stride_to_a_pass(self, bad: Version, direction: int) -> tuple[Version, Version]:
        """Give a release that passes, and the nearest one that was seen to reproduce."""
        line = [
            version
            for version in self._offered()[::direction]
            if version != bad and (version > bad) == (direction > 0)
        ]
        for version in dict.fromkeys(line[min(stride, len(line)) - 1] for stride in _STRIDES if line):
            result = self.run(version)
            if result and result.verdict == "passed":
                return version, bad
            bad = version if result and result.verdict == "reproduced" else bad
        raise SetupError(
            f"None of the {'later' if direction > 0 else 'earlier'} releases that were tried passes."
        )

    def _offered(self) -> list[Version]:
        return [
            release.version for release in self.services.index.releases(self.engine) if not release.yanked
        ]

    def _version(self, result: api.CellResult | None) -> Version:
        with suppress(KeyError, ValueError):
            return Target.parse(result.target if result else "").versions[self.engine]
        raise SetupError(f"The release of {self.engine} is not known.")

    def _target(self, version: Version) -> Target:
        return self.services.paired(Target((Pin(self.engine, version),)))
