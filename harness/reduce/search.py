"""Find what can be removed from a thing while a test still holds. It does no I/O."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

T = TypeVar("T", bound=Hashable)


@dataclass(frozen=True)
class Group(Generic[T]):
    parts: Sequence[T]
    method: Literal["together", "singly", "ladder"] = "together"
    """Parts that are probably needed are tried singly. A ladder has ever lower values of one number."""


class Search(Generic[T]):
    """`removed` is always a set for which `holds` was true, so the search may be stopped at any moment.

    `holds` is asked once for each set, and is taken to be true for the first one. `is_left` says whether a
    part is still there once others are removed: a field goes with its request.
    """

    def __init__(
        self,
        groups: Sequence[Group[T]],
        holds: Callable[[frozenset[T]], bool],
        is_left: Callable[[T, frozenset[T]], bool] = lambda part, removed: True,
        removed: frozenset[T] = frozenset(),
    ) -> None:
        self.removed = removed
        self._groups = groups
        self._holds = holds
        self._is_left = is_left
        self._refuted: set[frozenset[T]] = set()

    def run(self) -> frozenset[T]:
        """In the end, no single part can be removed, and no ladder can go down one rung."""
        methods = {"together": self._split, "singly": self._try_each, "ladder": self._descend}
        for group in self._groups:
            methods[group.method](self.left(group))
        # A part may have been needed only by one that went later.
        before = None
        while before != self.removed:
            before = self.removed
            for group in self._groups:
                left = self.left(group)
                if group.method != "ladder":
                    self._try_each(left)
                elif left and self._remove(left[:1]):
                    self._descend(left[1:])
            if before == self.removed:
                self._try_neighbours()
        return self.removed

    def left(self, group: Group[T]) -> list[T]:
        return [
            part for part in group.parts if part not in self.removed and self._is_left(part, self.removed)
        ]

    def _remove(self, parts: Sequence[T]) -> bool:
        wanted = self.removed.union(parts)
        if wanted not in self._refuted and self._holds(wanted):
            self.removed = wanted
            return True
        self._refuted.add(wanted)
        return False

    def _try_each(self, parts: Sequence[T]) -> None:
        for part in parts:
            if self._is_left(part, self.removed):
                self._remove([part])

    def _split(self, parts: Sequence[T]) -> None:
        """Each needed part costs one test of all that remain, and one binary search."""
        needed = spare = 0
        while parts:
            if needed > spare + 2:  # Where most are needed, single tests are cheaper.
                taken, gone = 1, int(self._remove(parts[:1]))
            else:
                gone = self._descend(parts)
                taken = gone + 1
            parts, needed, spare = parts[taken:], needed + taken - gone, spare + gone

    def _descend(self, parts: Sequence[T]) -> int:
        """Remove parts up to the first that is needed, and give their number."""
        if not parts or self._remove(parts):
            return len(parts)
        low, high = 0, len(parts)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if self._remove(parts[:middle]) else (low, middle)
        return low

    def _try_neighbours(self) -> None:
        """Two flags that need each other mostly stand side by side, and can only go together."""
        for group in self._groups:
            if group.method == "together" and len(left := self.left(group)) > 2:
                for pair in itertools.pairwise(left):
                    if self._remove(pair):
                        return
