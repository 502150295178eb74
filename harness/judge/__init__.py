"""The judge: a pure function from a scenario and evidence to a verdict."""

from harness.judge.attempt import judge
from harness.judge.verdicts import Check, Judgement, Sighting, Verdict, deciding_attempt, is_surprise
from harness.judge.watch import SymptomWatch

__all__ = [
    "Check",
    "Judgement",
    "Sighting",
    "SymptomWatch",
    "Verdict",
    "deciding_attempt",
    "is_surprise",
    "judge",
]
