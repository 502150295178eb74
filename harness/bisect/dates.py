"""The axis of days: the target stands still, and its dependencies resolve as they stood on each."""

import datetime
from dataclasses import dataclass, replace
from functools import cached_property

from harness.bisect.axis import Change
from harness.run import Cell


@dataclass(frozen=True)
class DateAxis:
    template: Cell
    first: datetime.date
    last: datetime.date
    unit: str = "day"

    @cached_property
    def points(self) -> list[str]:
        return [str(self._day(point)) for point in range((self.last - self.first).days + 1)]

    def cell(self, point: int) -> Cell:
        return replace(self.template, as_of=self._day(point))

    def may_have_run(self, point: int, targets: str) -> bool:
        return self.points[point] in targets

    def change(self, before: int, after: int) -> Change:
        return Change(f"the dependencies of {self.points[after]}")

    def _day(self, point: int) -> datetime.date:
        return self.first + datetime.timedelta(days=point)
