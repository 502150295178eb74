"""Phrases that a search's progress and its summary share."""

import collections
import re
from collections.abc import Iterable

from harness.bisect.search import Step


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def short(point: str) -> str:
    return point[:12] if re.fullmatch(r"[0-9a-f]{40,}", point) else point


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, seconds):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def percent(chance: float) -> str:
    """Rounded down, and never to certainty."""
    return f"{min(999, int(chance * 1000)) / 10:g}%"


def purpose(step: Step) -> str:
    if step.purpose == "end":
        return f", the {'bad' if step.point else 'good'} end"
    return ", to confirm it" * (step.purpose == "confirm")


def verdicts(seen: Iterable[str]) -> str:
    return ", ".join(f"{count} {verdict}" for verdict, count in collections.Counter(seen).most_common())


def several_boundaries(pairs: Iterable[tuple[str, str]]) -> str:
    listed = "; ".join(f"{short(one)} to {short(other)}" for one, other in pairs)
    return (
        f"Stored results show more than one boundary: {listed}. A search finds one only. "
        "Choose it with --good and --bad."
    )
