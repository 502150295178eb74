"""The host's care for a confined cell: the files that it may be given, and the failures that we cause."""

import itertools
import json
import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from harness import locations
from harness.environment.models.store import is_generated, local_folder
from harness.errors import SetupError
from harness.judge.verdicts import Judgement
from harness.sandbox.view import system_paths
from harness.scenario.format import Scenario, Symptom
from harness.scenario.snapshot import model_paths, walk

_MODEL_KEYS = {"config.json": ("model_type", "architectures"), "adapter_config.json": ("peft_type",)}
_READ_ONLY = "Read-only file system"
_PATH = re.compile(r"(?<![\w./~-])/[\w.+@/-]*\w")
_ABSENT = re.compile(r"No such file or directory|Directory nonexistent|not found|does not exist")
_ADVICE = "Keep the steps within their own folder, or see `repro docs confinement`."


def check_files(scenario: Scenario, variant: str, left_out: Collection[Path]) -> None:
    """Raise SetupError if a link or a model would bring the user's files into the cell."""
    folder = scenario.folder.resolve()
    for source in scenario.variants[variant].all_models.values():
        path = None if is_generated(source) else local_folder(source, folder)
        if path and path.exists() and not path.is_relative_to(folder) and not _is_model(path):
            raise SetupError(
                f"A confined cell cannot have {path} as a model: it is outside the scenario's folder, "
                "and is no model's own folder. Name one that has the model's config.json."
            )
    models = model_paths(scenario)
    # The host reads a model's files through their links.
    in_models = (path for model in models if model.is_relative_to(folder) for path in model.rglob("*"))
    for path in itertools.chain(walk(folder, models, left_out), in_models):
        if not (real := path.resolve()).is_relative_to(folder) and not (real in models and _is_model(real)):
            raise SetupError(
                f"The link {path} leads out of a confined scenario's folder. Put a copy in its place."
            )


def _is_model(path: Path) -> bool:
    if any(ours.resolve().is_relative_to(path) for ours in (Path.home(), Path.cwd(), locations.cache())):
        return False
    for name, keys in _MODEL_KEYS.items():
        with suppress(OSError, ValueError, TypeError):
            if not set(keys).isdisjoint(json.loads((path / name).read_bytes())):
                return True
    return path.suffix == ".gguf" and path.is_file()


def blame_confinement(judgement: Judgement, symptom: Symptom, given: Collection[Path] = ()) -> Judgement:
    """A failure that the confinement caused says nothing of the engine. The cell saw the folders `given`."""
    if judgement.verdict not in ("other-failure", "reproduced"):
        return judgement
    text = f"{judgement.reason}\n{judgement.sighting.text if judgement.sighting else ''}"
    is_symptom = judgement.verdict == "reproduced"
    sought = f"{symptom.message or ''} {symptom.log.pattern if symptom.log else ''}"
    if _READ_ONLY in text and not (is_symptom and "read-only" in sought.lower()):
        cause = "wrote outside its own folders"
    elif path := _hidden_path(text, given, or_its_folder=not is_symptom):
        cause = f"looked for {path}, which it cannot see"
    else:
        return judgement
    reason = f"A confined step {cause}. {_ADVICE} {judgement.reason}"
    return judgement.model_copy(update={"verdict": "error", "reason": reason})


def _hidden_path(text: str, given: Collection[Path], *, or_its_folder: bool) -> Path | None:
    """A path that the step missed, and the host has. A file that is to be written needs only its folder."""
    seen = [*given, *system_paths(), locations.cache(), locations.PACKAGE, Path("/proc"), Path("/dev")]
    lines = (line for line in text.splitlines() if _ABSENT.search(line))
    for path in (Path(found) for line in lines for found in _PATH.findall(line)):
        needed = path.parent if or_its_folder and str(path.parent) not in ("/", "/tmp") else path
        if os.path.lexists(needed) and not any(map(path.is_relative_to, seen)):
            return path
    return None
