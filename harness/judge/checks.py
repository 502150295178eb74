"""Evaluate a scenario's symptom and its success checks on evidence."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from harness.evidence import Evidence
from harness.evidence.names import expression_names
from harness.expressions import Expression
from harness.judge.health import dead_servers
from harness.judge.logs import Logs, headline, sight
from harness.judge.verdicts import Check, Sighting
from harness.scenario import Scenario, Symptom


@dataclass(frozen=True)
class SymptomFinding:
    checks: list[Check]
    summary: str
    sighting: Sighting | None

    @property
    def holds(self) -> bool:
        return bool(self.checks) and all(check.holds for check in self.checks)


class Examination:
    def __init__(self, scenario: Scenario, evidence: Evidence) -> None:
        self.document = scenario.document
        self.evidence = evidence
        self.logs = Logs(evidence)

    @cached_property
    def _names(self) -> dict[str, object]:
        return expression_names(self.evidence, [*self.document.symptom.when, *self.document.success.when])

    def check(self, part: Literal["symptom", "success"], condition: Expression) -> Check:
        outcome = condition.evaluate(self._names)
        return Check(
            part=part,
            text=condition.source,
            holds=outcome.holds,
            seen=list(outcome.seen),
            problem=outcome.problem,
        )

    def success(self) -> list[Check]:
        return [self.check("success", condition) for condition in self.document.success.when]

    def symptom(self) -> SymptomFinding:
        symptom = self.document.symptom
        checks, sightings, summaries = [], [], []
        if symptom.names_traceback:
            wanted = (symptom.exception, symptom.message, symptom.function)
            found = self.logs.first_traceback(lambda traceback: traceback.matches(*wanted))
            checks.append(Check(part="symptom", text=_describe_traceback(symptom), holds=found is not None))
            if found:
                sightings.append(sight(*found))
                summaries.append(f"{found[0]}: {headline(found[1])}")
        if symptom.log is not None:
            lines = self.logs.first_match(symptom.log)
            checks.append(
                Check(part="symptom", text=f"a log matches {symptom.log.pattern}", holds=lines is not None)
            )
            if lines:
                sightings.append(lines)
                summaries.append(f"{lines.step}: {' '.join(lines.text.split())[:300]}")
        checks += [self.check("symptom", condition) for condition in symptom.when]
        if symptom.when and not symptom.shows_in_logs:
            checks.append(Check(part="symptom", text="no server died", holds=not dead_servers(self.evidence)))
        summaries.append(f"The symptom holds: {' and '.join(condition.source for condition in symptom.when)}")
        return SymptomFinding(checks, summaries[0], next(iter(sightings), None))


def _describe_traceback(symptom: Symptom) -> str:
    parts = (("of", symptom.exception), ("that says", symptom.message), ("through", symptom.function))
    return " ".join(["a traceback", *(f'{word} "{value}"' for word, value in parts if value)])
