"""`reduce_scenario`: from a scenario to the folder of its reduced copy."""

import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from harness.errors import UsageError
from harness.files import owned_folder
from harness.progress import Progress
from harness.reduce.candidates import Candidate, starting_point
from harness.reduce.outcome import Reduction
from harness.reduce.reducer import Reducer
from harness.reduce.trials import Trials
from harness.run.cell import Cell
from harness.run.selection import Selection, expand_target, select_cells
from harness.run.services import Services
from harness.scenario import expectation
from harness.scenario.catalog import FILE_NAME, NUMBER, make_numbered_folder
from harness.scenario.format import Scenario
from harness.scenario.versions import Target


def reduce_scenario(
    scenario: Scenario,
    *,
    out: str | os.PathLike[str] = "scenarios",
    at: str | None = None,
    fixed: str | None = None,
    selection: Selection | None = None,
    max_runs: int = 200,
    results: str | os.PathLike[str] = "reports",
    progress: Progress | None = None,
) -> Reduction:
    """Write what the symptom needs as a new scenario, in a new folder within `out`.

    `selection` has the variant, the attempts, the backend and so on, and holds for every trial. The result
    must also pass on `fixed`, by default the first listed target that is expected to. Raises UsageError, or
    SetupError if the original does not reproduce. Nothing is written then.
    """
    selection, services, parent = selection or Selection(), Services(progress), Path(out)
    _check_input(scenario, parent, selection, max_runs)
    if at is not None:
        selection = replace(selection, at=[_one_target("--at", at, services)])
    cell, *others = select_cells([scenario], selection, services)
    if others:
        raise UsageError("A reduction runs on one target. Name one with --at.")
    selection = replace(selection, variant=cell.variant)
    if fixed is None:
        healthy = _fixed_target(cell)
    else:
        wanted = replace(selection, at=[_one_target("--fixed", fixed, services)])
        healthy = select_cells([scenario], wanted, services)[0].target
    is_other_target = bool(selection.at) and cell.target != scenario.document.versions.targets[0]
    start, notes = starting_point(cell, is_other_target=is_other_target)
    with ExitStack() as stack:
        trials = Trials(scenario, selection, services, Path(results).absolute(), max_runs, stack)
        reducer = Reducer(cell, start, trials, services.progress)
        reducer.run(healthy)
        folder = _save(best := reducer.best, scenario, parent, trials)
    notes += reducer.notes
    if reducer.removed and reducer.passes_on is None:
        notes.append(
            "The new scenario was not seen to pass on a fixed release. Without that, a removal can make a "
            "loose symptom true everywhere. Name such a release with --fixed."
        )
    if not (start.has_comments and best.has_comments):
        notes.append(f"The comments of {FILE_NAME} could not be kept. Copy those that you need.")
    notes += (f"{link} is a link to the original's model." for link in folder.rglob("*") if link.is_symlink())
    return Reduction(
        status="out-of-runs"
        if reducer.is_out_of_runs
        else "undecided"
        if reducer.is_undecided
        else "reduced",
        path=folder,
        scenario=scenario.id,
        variant=cell.variant,
        target=str(cell.target),
        emulated=cell.hardware.emulated,
        kept=reducer.kept,
        removed=reducer.removed,
        runs=trials.runs,
        reused=trials.reused,
        passes_on=None if reducer.passes_on is None else str(reducer.passes_on),
        errors=reducer.errors,
        notes=notes,
        trials=trials.store.root,
    )


def _check_input(scenario: Scenario, out: Path, selection: Selection, max_runs: int) -> None:
    if not scenario.document.has_bug:
        raise UsageError(f"{scenario.file} has no symptom, so it cannot reproduce. Add a [symptom].")
    if max_runs < 1 or (selection.attempts is not None and selection.attempts < 1):
        raise UsageError("`max_runs` and `attempts` must be at least 1.")
    if selection.vars or selection.env or selection.diff or selection.attendance:
        raise UsageError("A reduction takes a scenario as it is written. Put your changes into its file.")
    nearest = next(folder for folder in (out, *out.absolute().parents) if os.path.lexists(folder))
    if (out / FILE_NAME).exists() or out.resolve().is_relative_to(scenario.folder.resolve()):
        raise UsageError(f"{out} is within a scenario. For --out, name a folder that holds scenarios.")
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise UsageError(f"{nearest} is no folder that you can write to. Pass another --out.")


def _one_target(option: str, text: str, services: Services) -> Target:
    try:
        target, *others = expand_target(text, services.index)
    except UsageError as error:
        raise UsageError(str(error).replace("--at", option, 1)) from None
    if others:
        raise UsageError(f"{option}: {text} stands for {len(others) + 1} targets. Name one of them.")
    return target


def _fixed_target(cell: Cell) -> Target | None:
    scenario, variant = cell.scenario, cell.variant
    for target in scenario.document.versions.targets:
        pinned = target.versions
        if (
            target == cell.target
            or not pinned
            or expectation.expectation_needs_lock(scenario, variant, pinned)
        ):
            continue
        applies = expectation.why_not_applicable(scenario, pinned) is None
        if applies and expectation.expected_verdict(scenario, variant, pinned) == "passed":
            return target
    return None


def _save(candidate: Candidate, original: Scenario, parent: Path, trials: Trials) -> Path:
    """It appears whole, under a number that selects no other scenario."""
    name = NUMBER.sub("", original.folder.name)
    name = "-".join(filter(None, [name.removesuffix("-reduced")[:100], "reduced"]))
    with owned_folder(parent, ".reduced-") as staging:
        trials.lay_out(candidate, staging / name)
        return (staging / name).replace(make_numbered_folder(parent, name, original.folder.parent))
