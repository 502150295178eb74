"""One parsed expression, and what it says about some data."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from jinja2 import nodes

from harness.expressions import syntax
from harness.expressions.errors import ExpressionError, Undecided, no_such
from harness.expressions.evaluator import Evaluator
from harness.expressions.shapes import Shape, required_values, shape_of


@dataclass(frozen=True)
class Outcome:
    holds: bool | None
    """None when unknown."""
    seen: tuple[tuple[str, str], ...] = ()
    """Each path that was read, with a short repr of its value or "missing"."""
    problem: str | None = None
    """Why the result is unknown."""


@dataclass(frozen=True)
class Expression:
    """Raises ExpressionError for whatever can be seen to be wrong without data."""

    source: str
    references: frozenset[syntax.Reference] = field(init=False, repr=False, compare=False)
    _tree: nodes.Expr = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        tree = syntax.parse(self.source)
        object.__setattr__(self, "_tree", tree)
        object.__setattr__(self, "references", frozenset(syntax.references(tree)))

    def check_keys(self, shapes: Mapping[str, Shape]) -> None:
        """Raise ExpressionError if data of these shapes cannot have a key, or be compared as it is."""
        try:
            shape_of(self._tree, shapes)
        except ExpressionError as error:
            raise ExpressionError(f"in {self.source.strip()!r}: {error}") from None

    def required_values(self) -> list[tuple[str, str, object]]:
        """Each name, key and value of a `name.key == value` without which it cannot hold."""
        return list(required_values(self._tree))

    def evaluate(self, names: Mapping[str, object]) -> Outcome:
        """Whether the expression holds. Missing data, or data of the wrong shape, makes it unknown."""
        evaluator = Evaluator(names)
        try:
            holds, problem = evaluator.truth(self._tree), None
        except Undecided as error:
            holds, problem = None, str(error)
        return Outcome(holds, tuple(evaluator.seen.items()), problem)

    def value(self, names: Mapping[str, object]) -> object:
        """The expression's value. An unknown name is an error even in a branch that is not taken."""
        try:
            if strangers := sorted(name for name, _ in self.references if name not in names):
                raise Undecided(no_such("name", strangers[0], names))
            result: object = Evaluator(names).value(self._tree)
        except Undecided as error:
            raise ExpressionError(f"in {self.source.strip()!r}: {error}") from None
        return result
