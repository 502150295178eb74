"""One reduction: confirm the original, search on the affected target, and check on a fixed one."""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

from harness.errors import SetupError, UsageError
from harness.progress import Progress
from harness.reduce.candidates import Candidate, Candidates
from harness.reduce.likeness import Appearance, appearance, difference
from harness.reduce.outcome import Item
from harness.reduce.parts import Inventory, Part
from harness.reduce.search import Group, Search
from harness.reduce.trials import Finding, OutOfRunsError, Run, Trials
from harness.run.cell import Cell
from harness.scenario.versions import Target

Removed = frozenset[Part]
_NAMED_IN_A_TITLE = 4
_PASSED = "the verdict is passed"


class Reducer:
    def __init__(self, cell: Cell, start: Candidate, trials: Trials, progress: Progress) -> None:
        """Runs the original. Raises SetupError unless it reproduces."""
        self.notes: list[str] = []
        self.errors: list[str] = []
        self.is_out_of_runs = False
        self.passes_on: Target | None = None
        self._cell = cell
        self._trials = trials
        self._progress = progress
        self._start = start
        self._findings: dict[object, Finding] = {}
        self._objections: dict[Removed, Finding] = {}
        self._earlier: dict[Part, Finding] = {}
        first, self._look = self._confirm()
        assert first.evidence
        with trials.opened(start) as scenario:
            self._inventory = Inventory(scenario, cell.variant, first.evidence.steps)
        self.notes += self._inventory.notes
        self._candidates = Candidates(scenario, cell.variant, self._inventory)
        self._groups = self._inventory.groups
        self._held = Group([part for part in self._inventory.held if not part.lowered])
        self._search = Search(self._groups, self._reproduces, self._candidates.is_left)

    def _confirm(self) -> tuple[Run, Appearance]:
        found = []

        def objection(run: Run) -> str | None:
            if run.judgement.verdict != "reproduced" or not run.evidence:
                return f"{run.judgement.verdict}: {run.judgement.reason}"
            found.append((run, appearance(run.scenario, self._start.steps, run.judgement, run.evidence)))
            return None

        cell = self._cell
        try:
            finding = self._trials.ask(
                self._start, cell.target, cell.attempts_wanted, "The original", objection
            )
        except OutOfRunsError:
            finding = Finding("unknown", "--max-runs was used up before its attempts were.")
        if finding.answer != "yes":
            step = "Choose an affected release with --at, or raise --attempts if the bug is intermittent."
            raise SetupError(
                f"{cell} was not shown to reproduce, so nothing is reduced or written. {finding.reason} "
                + (step if finding.answer == "no" else "See to that, and repeat the command.")
            )
        return found[0]

    def run(self, fixed: Target | None) -> None:
        try:
            self._search.run()
            if fixed is not None and (self._search.removed or self._inventory.held):
                self._keep_passing(fixed)
            self._try_held()
        except OutOfRunsError:
            self.is_out_of_runs = True

    def _keep_passing(self, fixed: Target) -> None:
        """A healthy release may need what the symptom does not. Or the symptom may now hold everywhere."""
        first = self._search
        if (verdict := self._verdict_on(fixed, first.removed).reason) == "passed":
            self.passes_on = fixed
            return
        needed = {part for group in self._groups for part in first.left(group)}
        rest = [Group([p for p in group.parts if p not in needed], group.method) for group in self._groups]
        wanted = {"passed"}
        # It starts from the original again, which is all that is safe to write if the runs end here.
        self._begin(rest, frozenset(), lambda removed: self._ends_well(removed, fixed, frozenset(), wanted))
        wanted.add(original := self._verdict_on(fixed, frozenset()).reason)
        if original == "passed":
            self.passes_on = fixed
        else:
            self.notes.append(f"The original does not pass on {fixed} either: {original.rstrip('.')}.")
        if original == "passed" or verdict == "reproduced" != original:
            self._search.run()
        else:
            self._search = first

    def _try_held(self) -> None:
        """What a check seems to depend on may go where a pass shows that it does not.

        With no fixed release, that is a pass on the affected one, without a setting that the symptom needs.
        """
        settings = (part for part in self._left() if part.kind in ("flag", "variable"))
        cures = (part for part in settings if self._why_kept(part).reason == _PASSED)
        cure = frozenset([] if self.passes_on else itertools.islice(cures, 1))
        if self.passes_on or cure:
            target = self.passes_on or self._cell.target
            self._begin(
                [self._held],
                self._search.removed,
                lambda gone: self._ends_well(gone, target, cure, {"passed"}),
            )
            self._search.run()

    def _begin(
        self, groups: Sequence[Group[Part]], removed: Removed, is_safe: Callable[[Removed], bool]
    ) -> None:
        """Begin a further search, in which each candidate must meet one more condition."""
        self._earlier = {part: self._why_kept(part) for part in self._left()}
        self._search = Search(
            groups, lambda gone: is_safe(gone) and self._reproduces(gone), self._candidates.is_left, removed
        )

    def _ends_well(self, removed: Removed, target: Target, cure: Removed, verdicts: Collection[str]) -> bool:
        finding = self._verdict_on(target, removed | cure)
        if finding.reason not in verdicts:
            reason = "`success` cannot hold" if cure else f"the verdict on {target} is {finding.reason}"
            self._objections[removed] = replace(finding, reason=reason)
        return finding.reason in verdicts

    def _reproduces(self, removed: Removed) -> bool:
        finding = self._ask(removed, self._cell.target, self._cell.attempts_wanted, self._why_not_the_bug)
        if finding.answer != "yes":
            self._objections[removed] = finding
        return finding.answer == "yes"

    def _why_not_the_bug(self, run: Run, candidate: Candidate) -> str | None:
        if run.judgement.verdict != "reproduced" or not run.evidence:
            return f"the verdict is {run.judgement.verdict}"
        look = appearance(run.scenario, candidate.steps, run.judgement, run.evidence)
        if differs := difference(self._look, look, self._cell.scenario.step_ids):
            self._progress.note(f"That does not count: {differs}.")
        return differs and f"the symptom holds, but {differs}"

    def _verdict_on(self, target: Target, removed: Removed) -> Finding:
        """Its `reason` is the verdict."""
        return self._ask(removed, target, 1, _verdict)

    def _ask(
        self,
        removed: Removed,
        target: Target,
        attempts: int,
        objection: Callable[[Run, Candidate], str | None],
    ) -> Finding:
        try:
            candidate = self._candidates.without(removed)
        except ValueError as error:
            return Finding("no", str(error))
        key = objection, target, frozenset(candidate.texts.items())
        if key not in self._findings:
            title = self._title(removed, target)
            try:
                finding = self._trials.ask(
                    candidate, target, attempts, title, lambda run: objection(run, candidate)
                )
            except UsageError as error:
                finding = Finding(
                    "no", f"the scenario is not valid: {str(error).partition('.toml: ')[2] or error}"
                )
            if finding.answer == "unknown":
                self.errors.append(f"{title}: {finding.reason}")
                self._progress.warn(self.errors[-1])
            self._findings[key] = finding
        return self._findings[key]

    def _title(self, removed: Removed, target: Target) -> str:
        items = [*map(str, self._items(removed - self._search.removed))]
        more = f" and {len(items) - _NAMED_IN_A_TITLE} more" * (len(items) > _NAMED_IN_A_TITLE)
        whole = "The result" if removed else "The original"
        title = f"Without {', '.join(items[:_NAMED_IN_A_TITLE])}{more}" if items else whole
        return title + f", on {target}" * (target != self._cell.target)

    @property
    def best(self) -> Candidate:
        """It was seen to reproduce."""
        return self._candidates.without(self._search.removed) if self._search.removed else self._start

    @property
    def removed(self) -> list[Item]:
        """What went along with a step or a field is not listed, except for other steps and models."""
        removed, ids = self._search.removed, self._cell.scenario.step_ids
        own = {p for p in removed if p.kind != "step" and self._candidates.is_left(p, removed - {p})}
        left = self.best.steps
        return [
            *(Item("step", name, "steps") for at, name in enumerate(ids) if at not in left),
            *self._items(frozenset(own)),
            *(Item("model", name, "variant") for name in self._candidates.unnamed_models(removed)),
        ]

    @property
    def kept(self) -> list[Item]:
        removed = self._search.removed
        held = self._search.left(Group(self._inventory.held))
        return [
            *(_kept(part, self._why_kept(part)) for part in self._left()),
            *(_kept(part, self._objections.get(removed | {part})) for part in held),
        ]

    @property
    def is_undecided(self) -> bool:
        return any(self._why_kept(part).answer == "unknown" for part in self._left())

    def _left(self) -> Iterator[Part]:
        for group in self._groups:
            left = self._search.left(group)
            yield from left[:1] if group.method == "ladder" else left

    def _why_kept(self, part: Part) -> Finding:
        return self._objections.get(self._search.removed | {part}) or self._earlier.get(
            part, Finding("unknown", "")
        )

    def _items(self, parts: Removed) -> Iterator[Item]:
        for group in (*self._groups, self._held):
            own: Sequence[Part] = [part for part in group.parts if part in parts]
            for part in own[-1:] if group.method == "ladder" else own:
                yield Item(
                    part.kind, "{} -> {}".format(*part.lowered) if part.lowered else part.name, part.where
                )


def _verdict(run: Run, candidate: Candidate) -> str:
    return run.judgement.verdict


def _kept(part: Part, finding: Finding | None) -> Item:
    trial = f"with {part.lowered[1]}" if part.lowered else "without it"
    if finding is None:
        reason = "a check seems to depend on it"
    elif finding.answer == "no":
        reason = f"{trial}, {finding.reason.rstrip('.')}"
    else:
        reason = f"undecided, because the run {trial} " + (
            "failed on our side" if finding.reason else "is still due"
        )
    return Item(part.kind, part.name, part.where, reason)
