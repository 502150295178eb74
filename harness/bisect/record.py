"""A bisection as it is stored, for the report."""

import datetime
import math
import shlex
from dataclasses import replace

from harness.bisect.bisection import Bisection
from harness.bisect.commits import locate_repository
from harness.bisect.finding import Finding
from harness.bisect.question import Question, Wishes
from harness.bisect.search import Rules
from harness.bisect.summary import summarise
from harness.results.searches import Search
from harness.run import Bench


def record(
    bisection: Bisection, finding: Finding, command: str, started: datetime.datetime, bench: Bench
) -> Search:
    question, probes, cell = bisection.question, bisection.probes, bisection.question.template
    reused = sum(probe.reused for probe in probes)
    is_settled = finding.status != "inconclusive"
    return Search(
        scenario=cell.scenario.id,
        variant=cell.variant,
        emulated=cell.hardware.emulated,
        device_model=bench.machine.device_model(cell.hardware),
        started=started,
        axis=question.kind,
        looks_for="fix" if question.finds_fix else "bug",
        good=question.good,
        bad=question.bad,
        status=finding.status,
        before=finding.before.point if is_settled else None,
        after=finding.after.point if is_settled else None,
        candidates=finding.candidates,
        confidence=math.floor(finding.confidence * 1e6) / 1e6,
        rate=finding.rate and round(finding.rate, 3),
        runs=bisection.runs,
        reused=reused,
        reason=bench.redactor.text(finding.reason),
        warnings=bisection.warnings,
        probes=probes,
        summary=bench.redactor.text(summarise(question, finding, bisection.runs + reused, command)),
    )


def command_for(selector: str, question: Question, wishes: Wishes) -> str:
    """The command that repeats the search, with no credentials in it."""
    cell, repository = question.template, wishes.repository
    if repository and "://" in repository:
        repository = str(replace(locate_repository(repository), revision=None))
    options = {
        "--repo": repository,
        "--variant": cell.variant if len(cell.scenario.variants) > 1 else None,
        "--as-of": cell.as_of,
        "--backend": wishes.selection.backend,
        "--image": cell.image,
        "--base-image": cell.base_image,
        "--confidence": wishes.rules.confidence if wishes.rules.confidence != Rules().confidence else None,
    }
    words = [str(word) for option, value in options.items() if value for word in (option, value)]
    flags = ["--intermittent"] * wishes.rules.intermittent
    return shlex.join(["repro", "bisect", selector, *question.arguments, *words, *flags])
