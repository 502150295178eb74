"""A candidate is the scenario without some of its parts, and without whatever only they named."""

import json
import tomllib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import tomlkit

from harness.environment.models.store import local_folder
from harness.reduce.checks import success_without
from harness.reduce.devices import fit_devices
from harness.reduce.edits import (
    Delete,
    Edit,
    Files,
    Place,
    Put,
    edited,
    is_within,
    rewrite_toml,
    settle,
    value_at,
)
from harness.reduce.parts import Inventory, Part
from harness.run.cell import Cell
from harness.scenario import expectation
from harness.scenario.catalog import FILE_NAME
from harness.scenario.expressions.expression import Expression, template_references
from harness.scenario.format import Scenario

_MAY_GO_IF_EMPTY = ("env", "environment", "headers", "vars", "models", "hub")


@dataclass(frozen=True)
class Candidate:
    texts: dict[str, str]
    """scenario.toml, and each other file that differs from the original's."""
    steps: tuple[int, ...]
    """Where each of its steps stands in the original."""
    has_comments: bool = True


def starting_point(cell: Cell, *, is_other_target: bool) -> tuple[Candidate, list[str]]:
    """The original with only the cell's variant, such that `repro run` runs that cell. And notes on it."""
    scenario, variant = cell.scenario, cell.scenario.variants[cell.variant]
    files, home = {FILE_NAME: tomllib.loads(scenario.text)}, (FILE_NAME, "variants", cell.variant)
    others = [name for name in scenario.variants if name != cell.variant]
    edits: list[Edit] = [Delete((FILE_NAME, "variants", name)) for name in others]
    notes = [f"The variant {name} is left out, because only {cell.variant} was tried." for name in others]
    # A reduction goes on only if this reproduces, and then they do not hide the bug.
    edits += (Delete((*home, key)) for key in ("gaps", "doubts") if getattr(variant, key))
    for name, source in variant.all_models.items():
        if source.startswith("../") and (folder := local_folder(source, scenario.folder)):
            edits.append(Put((*home, *name.split(".", 1)), str(folder)))
    if cell.attempts:
        edits.append(Put((FILE_NAME, "attempts"), cell.attempts))
    if cell.as_of:
        owner = home if variant.environment.as_of else (FILE_NAME,)
        edits.append(Put((*owner, "environment", "as_of"), cell.as_of))
    if is_other_target and cell.target.unreleased:
        notes.append("The new scenario does not name the commit that it was reduced on. Run it with --at.")
    elif is_other_target:
        edits += _retarget(cell, files[FILE_NAME].get("versions", {}), home)
    candidate = _written(files, scenario.text, edits, tuple(range(len(scenario.step_ids))))
    header = f"# Reduced from {json.dumps(scenario.id)} by `repro reduce`.\n"
    texts = {FILE_NAME: header + candidate.texts[FILE_NAME]}
    return Candidate(texts, candidate.steps, candidate.has_comments), notes


def _retarget(cell: Cell, written: dict[str, Any], home: Place) -> Iterator[Edit]:
    scenario, versions = cell.scenario, (FILE_NAME, "versions")
    yield Put((*versions, "reported"), str(cell.target))
    if "reported" in written:
        yield Put((*versions, "matrix"), [written["reported"], *written.get("matrix", ())])
    if expectation.expected_verdict(scenario, cell.variant, cell.target.versions) == "passed":
        own = scenario.variants[cell.variant].affected
        ranges = written.get("affected", ()) if own is None else map(str, own)
        pins = " ".join(f"{name}=={version}" for name, version in cell.target.versions.items())
        yield Put((*(versions if own is None else home), "affected"), [*ranges, pins])


class Candidates:
    def __init__(self, scenario: Scenario, variant: str, inventory: Inventory) -> None:
        self._scenario = scenario
        self._variant = variant
        self._home: Place = (FILE_NAME, "variants", variant)
        self._files = inventory.files
        self._sizes = inventory.sizes
        self._named = self._named_in(self._files)

    def without(self, removed: Collection[Part]) -> Candidate:
        """Raises ValueError if they leave no scenario that makes sense."""
        edits = self._edits(removed)
        left = self._steps_left(edits)
        if counts := [part.lowered[1] for part in removed if part.kind == "devices" and part.lowered]:
            steps = {at: self._files[FILE_NAME]["steps"][at] for at in left}
            sizes = [size for size in self._sizes if size.removal[0] not in edits]
            edits += fit_devices(steps, sizes, min(counts), self._scenario.variants[self._variant].hardware)
        edits += map(Delete, self._no_longer_named(edits))
        return _written(self._files, self._scenario.text, self._without_empty_tables(edits), left)

    def is_left(self, part: Part, removed: Collection[Part]) -> bool:
        edits = self._edits(removed)
        gone = [edit.place for edit in edits if isinstance(edit, Delete)]
        if any(is_within(part.edits[0].place, place) for place in gone):
            return False
        file, *_ = place = part.edits[0].place
        if file != FILE_NAME:
            rest = edited(self._files, edits)[FILE_NAME]
            return str(file) in repr(rest)
        return "vars" not in place or not any(is_within(place, name) for name in self._no_longer_named(edits))

    def unnamed_models(self, removed: Collection[Part]) -> list[str]:
        return [
            f"models.{at[-1]}" for at in self._no_longer_named(self._edits(removed)) if at[-2] == "models"
        ]

    def _edits(self, removed: Collection[Part]) -> list[Edit]:
        """A number's lowest value comes last, and so wins."""
        ordered = sorted(removed, key=lambda part: part.lowered or (), reverse=True)
        edits = [edit for part in ordered for edit in part.edits]
        left = self._steps_left(edits)
        return [*edits, *self._success({n for at, n in enumerate(self._scenario.step_ids) if at not in left})]

    def _steps_left(self, edits: list[Edit]) -> tuple[int, ...]:
        steps = range(len(self._scenario.step_ids))
        return tuple(at for at in steps if Delete((FILE_NAME, "steps", at)) not in edits)

    def _no_longer_named(self, edits: list[Edit]) -> list[Place]:
        return sorted(self._named - self._named_in(edited(self._files, edits)))

    def _named_in(self, files: Files) -> set[Place]:
        """The variant's vars and further models that a template or a check reads."""
        data, variant = files[FILE_NAME], self._scenario.variants[self._variant]
        environments = (
            data.get("environment"),
            data.get("variants", {}).get(self._variant, {}).get("environment"),
        )
        conditions = [*(step["if"] for step in data["steps"] if "if" in step), *data["success"]["when"]]
        conditions += (
            e.source for key, e in self._scenario.document.expressions.items() if "success" not in key
        )
        steps = [{key: value for key, value in step.items() if key != "if"} for step in data["steps"]]
        read = template_references([steps, environments]).union(
            *(Expression(c).references for c in conditions)
        )
        read |= {("vars", name) for name, _ in read}
        return {
            (*self._home, table, name)
            for table, names in (("vars", variant.vars), ("models", variant.models))
            for name in names
            if not read.isdisjoint({(table, name), (table, None)})
        }

    def _success(self, gone: Collection[str]) -> Iterator[Edit]:
        place = FILE_NAME, "success", "when"
        old, new = value_at(self._files, place), success_without(self._scenario, gone)
        if len(new) > len(old):
            yield Put(place, [*filter(None, new)])
            return
        for at, check in enumerate(new):
            if check != old[at]:
                yield Delete((*place, at)) if check is None else Put((*place, at), check)

    def _without_empty_tables(self, edits: list[Edit]) -> list[Edit]:
        deleted = {edit.place for edit in edits if isinstance(edit, Delete)}
        outer = {place[:end] for place in deleted for end in range(2, len(place))}
        for place in sorted(outer, key=len, reverse=True):
            is_ours = place[-1] in _MAY_GO_IF_EMPTY and place[0] == FILE_NAME
            is_ours &= {"json", "vars"}.isdisjoint(place[:-1]) and place[-2] != "variants"
            if is_ours and all((*place, key) in deleted for key in value_at(self._files, place)):
                deleted.add(place)
        return [*edits, *map(Delete, deleted)]


def _written(files: Files, text: str, edits: list[Edit], steps: tuple[int, ...]) -> Candidate:
    result = edited(files, edits)
    own = [
        Put(edit.place[1:], edit.value) if isinstance(edit, Put) else Delete(edit.place[1:])
        for edit in settle(files, edits)
        if edit.place[0] == FILE_NAME
    ]
    toml = rewrite_toml(text, own, result[FILE_NAME])
    texts = {
        name: data if isinstance(data, str) else json.dumps(data, indent=2) + "\n"
        for name, data in result.items()
        if name != FILE_NAME and data != files[name]
    }
    return Candidate({**texts, FILE_NAME: toml or tomlkit.dumps(result[FILE_NAME])}, steps, toml is not None)
