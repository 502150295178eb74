"""Run an exercise, and write the one file that tells of it, however it ends."""

import dataclasses
import datetime
import json
import os
import re
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import harness
from harness.errors import UsageError
from harness.exercise.stages import Course, Stage, Wishes
from harness.files import owned_folder
from harness.host import MachineFacts
from harness.redaction import Redactor, readable
from harness.run.doctor import DEVICE_ADVICE, Diagnosis, diagnose
from harness.run.services import Services

_GPU_FIELDS = "index,name,uuid,driver_version,compute_cap,memory.used,memory.total"
# Our reading of a driver can only be checked against its own words.
_DRIVER_PROGRAMS = {
    "cuda": ("nvidia-smi", f"--query-gpu={_GPU_FIELDS}", "--format=csv"),
    "ascend": ("npu-smi", "info"),
}
_DOCKER_FACTS = ("ServerVersion", "Driver", "CgroupVersion", "DefaultRuntime", "SecurityOptions")
_PATIENCE = 60
# The file leaves the machine, so more is masked than in a result.
_SECRET_NAME = re.compile(r"(?i)token|secret|passw|credential|(^|_)(api)?key($|_)")
_OUR_WORDS = ("rehearsal", "stages.name", "stages.kind", "stages.status", "checks.subject")


@dataclass
class Exercise:
    file: Path
    rehearsal: str | None
    checks: list[Diagnosis] = field(default_factory=list)
    stages: list[Stage] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return bool(self.stages) and all(stage.status == "ok" for stage in self.stages)

    @property
    def headline(self) -> str:
        outcome = "Every stage passed." if self.ok else "The exercise did not pass."
        if self.rehearsal:
            return f"{outcome} It was a rehearsal of {self.rehearsal}: nothing ran on a real device."
        return outcome

    def describe(self) -> dict[str, object]:
        return {
            "ok": self.ok,
            "rehearsal": self.rehearsal,
            "summary": self.headline,
            "stages": [*map(dataclasses.asdict, self.stages)],
            "checks": [*map(dataclasses.asdict, self.checks)],
        }


def run_exercise(services: Services, wishes: Wishes, only: str | None, file: Path | None) -> Exercise:
    """Exercise each kind of device that the machine has, or `only` one. Bad input raises UsageError."""
    rehearsal, started = services.rehearsal, datetime.datetime.now(datetime.UTC)
    name = f"repro-{'rehearsal' if rehearsal else 'exercise'}-{started:%Y%m%dT%H%M%SZ}.zip"
    exercise = Exercise((file or Path(name)).absolute(), str(rehearsal) if rehearsal else None)
    kinds = [rehearsal.kind] if rehearsal else [only] if only else [*_DRIVER_PROGRAMS]
    _check_writable(exercise.file)
    # Beside the file: the exercise must be able to tell of a cache that cannot be written.
    with owned_folder(exercise.file.parent, ".repro-exercise-") as scratch:
        (folder := scratch / "contents").mkdir()
        facts: dict[str, object] = {"started": started.isoformat()}
        try:
            exercise.checks += diagnose(services)
            facts |= _facts(services, kinds)
            for stage in _stages(services, wishes, kinds, folder):
                exercise.stages.append(stage)
        except UsageError:
            raise
        except BaseException as error:
            cause = (
                "It was interrupted." if isinstance(error, KeyboardInterrupt) else str(error) or repr(error)
            )
            exercise.stages.append(Stage("exercise", None, "failed", cause))
            if not isinstance(error, Exception):
                _write(exercise, facts, scratch, services.redactor)
                services.progress.warn(f"What has run so far is in {exercise.file}.")
                raise
        _write(exercise, facts, scratch, services.redactor)
    return exercise


def _stages(services: Services, wishes: Wishes, kinds: list[str], folder: Path) -> Iterator[Stage]:
    present = [kind for kind in kinds if services.machine.inventory(kind).devices]
    if not present:
        remarks = "; ".join(filter(None, (services.machine.inventory(kind).remark for kind in kinds)))
        advice = " ".join(DEVICE_ADVICE[kind] for kind in kinds)
        text = (
            f"This machine has no device to exercise{f' ({remarks})' * bool(remarks)}. {advice} "
            "To try the same path with no device, pass --rehearse h100:1 or --rehearse 910b:1."
        )
        yield Stage("discovery", None, "failed", text)
    for course in [Course.plan(kind, wishes, services, folder) for kind in present]:
        yield from course.run()


def _check_writable(file: Path) -> None:
    if file.is_dir() or not (file.parent.is_dir() and os.access(file.parent, os.W_OK)):
        raise UsageError(f"{file} cannot be written. Pass --out a file in a folder that you can write to.")


def _facts(services: Services, kinds: list[str]) -> dict[str, object]:
    """Of the user's variables, none is included."""
    info = services.docker_engine.info if services.docker_answers else None
    variables = services.rehearsal.host_variables() if services.rehearsal else None
    return {
        "harness": harness.__version__,
        "python": sys.version,
        "machine": MachineFacts.gather().model_dump(),
        "docker": info
        and {**{key: info.get(key) for key in _DOCKER_FACTS}, "Runtimes": sorted(info.get("Runtimes") or ())},
        "devices": {kind: dataclasses.asdict(services.machine.inventory(kind)) for kind in kinds},
        "driver": {
            " ".join(_DRIVER_PROGRAMS[kind]): _output(_DRIVER_PROGRAMS[kind], variables) for kind in kinds
        },
    }


def _output(command: tuple[str, ...], variables: dict[str, str] | None) -> list[str]:
    try:
        answer = subprocess.run(
            command, env=variables, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return [f"It did not run: {error}"]
    return (answer.stdout + answer.stderr).decode(errors="replace").splitlines()


def _write(exercise: Exercise, facts: dict[str, object], scratch: Path, redactor: Redactor) -> None:
    redactor = redactor.knowing(value for name, value in os.environ.items() if _SECRET_NAME.search(name))
    document = redactor.value({"format": 1, **exercise.describe(), **facts}, keep=_OUR_WORDS)
    folder, archive = scratch / "contents", scratch / "archive"
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as packed:
        packed.writestr("exercise.json", json.dumps(document, indent=2, default=str) + "\n")
        for path in sorted(folder.rglob("*")):
            name = path.relative_to(folder)
            # A hidden folder is the draft of a result, which the killed harness has left.
            if path.is_file() and not any(part.startswith(".") for part in name.parts):
                packed.writestr(readable(str(name)), redactor.raw(path.read_bytes()))
    archive.replace(exercise.file)
