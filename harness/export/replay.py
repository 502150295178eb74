"""What reproduce.py calls. This module, and all that it imports, is copied into an exported folder."""

import os
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from harness import tomlfile
from harness.errors import ExitCode, ReproError, SetupError, explain_os_error
from harness.files import owned_folder
from harness.judge.attempt import judge
from harness.judge.evidence import Evidence, StepRecord, plain_text
from harness.judge.slowdown import measured
from harness.judge.verdicts import Judgement, Verdict, deciding_attempt, is_surprise
from harness.progress import Progress
from harness.run.follow import Recorder, follow
from harness.run.hub_names import lay_out_hub
from harness.run.variables import cell_variables, driver_steps, emulator_variables
from harness.sandbox.job import Job
from harness.sandbox.namespaces import Sandbox
from harness.scenario.catalog import FILE_NAME
from harness.scenario.expressions.data import ExpressionError
from harness.scenario.format import Document, Hardware, Scenario, Slowdown
from harness.scenario.plan import Plan, PlannedMemory, PlannedRequest, PlannedRun, PlannedServe, PlannedStep
from harness.timing import Clock

# Show an exported cell's commands, logs and answers as they come.

_LONGEST_SHOWN = 20_000  # Of an answer, a result, or a line that has not ended.


def say(text: str) -> None:
    sys.stdout.buffer.write(f"{text}\n".encode(errors="replace"))
    sys.stdout.buffer.flush()


class EchoingRecorder(Recorder):
    """It only prints: the evidence is the recorder's own."""

    def __init__(self, plan: Plan, job: Job) -> None:
        super().__init__(plan, job)
        self._planned = plan.steps
        self._announced: set[str] = set()
        self._concluded: set[str] = set()
        self._unended_lines: dict[str, bytes] = defaultdict(bytes)

    def update(self) -> dict[str, bytes]:
        gained = super().update()
        for step in (step for step in self._planned if step.id in self.steps):
            if step.id not in self._announced:
                self._announced.add(step.id)
                say(f"== {step.id}: {_opening(step)}")
            self._show_log(step.id, gained.get(step.id, b""))
            if step.id not in self._concluded and "ended" in self.steps[step.id]:
                self._concluded.add(step.id)
                for line in _outcome(step, StepRecord(**self.steps[step.id])):
                    say(line)
        return gained

    def show_the_rest(self) -> None:
        while any(self.update().values()):
            pass

    def _show_log(self, step: str, data: bytes) -> None:
        """The start of a line waits for its end, until the log comes to rest."""
        data, is_at_rest = self._unended_lines[step] + data, not data
        end = data.rfind(b"\n") + 1
        end = len(data) if is_at_rest or len(data) - end > _LONGEST_SHOWN else end
        self._unended_lines[step] = data[end:]
        if lines := plain_text(data[:end].decode(errors="replace")).splitlines():
            say("\n".join(f"{step} | {line}" for line in lines))


def _opening(step: PlannedStep) -> str:
    if isinstance(step, PlannedServe | PlannedRun):
        return step.command
    if isinstance(step, PlannedRequest):
        return f"{'GET' if step.payload is None and not step.body else 'POST'} {step.path}"
    return step.kind


def _outcome(step: PlannedStep, record: StepRecord) -> list[str]:
    if isinstance(step, PlannedMemory) and record.memory is not None:
        return [f"== {step.id}: {step.server} holds {record.memory / 1e6:.1f} MB"]
    if isinstance(step, PlannedRun) and record.result is not None:
        return [f"{step.id} | {step.result}: {record.result[:_LONGEST_SHOWN]}"]
    return [
        f"{step.id} | {answer.status or 'no answer'}: {answer.text[:_LONGEST_SHOWN]}"
        + f" ({answer.problem or 'timed out'})" * bool(answer.problem or answer.timed_out)
        for answer in record.responses
    ]


# What reproduce.py calls: run an exported cell with the harness's own driver, recorder and judge. This
# module, and all that it imports, is copied into the folder. See `carried`.

INSIDE = Path("/repro")
"""Where the image has the folder. The steps name its files by this path."""
CELL_FILE = "judge/cell.json"
EXIT_CODES: dict[Verdict, int] = {"passed": 0, "reproduced": 1, "other-failure": 2, "error": ExitCode.ERROR}

_TEMPORARY = Path("/tmp")  # Short: engines put Unix sockets deep under TMPDIR.


class ExportedCell(BaseModel):
    """What reproduce.py leaves out, to stay short."""

    plan: Plan
    """With no steps."""
    hardware: Hardware
    network: bool
    expected: Verdict
    folders: list[str]
    """The models and sources that the steps may name, relative to the exported folder."""
    links: dict[str, str]
    """The local models within the scenario's folder, and which of `folders` each is."""
    private: list[str]
    """The scenario's files that the steps may use, but that were left out as they may hold credentials."""
    startup_file: str | None
    """None for an official image, which runs without one."""
    python: str
    """The version that the carried libraries are for."""


def replay(
    folder: Path, steps: Sequence[Mapping[str, Any]], variables: Mapping[str, str], attempts: int
) -> int:
    """Print the verdict, and give the exit code."""
    judgements: list[Judgement] = []
    try:
        for judgement in _Replay(folder, steps, variables).attempts(attempts):
            judgements.append(judgement)
    except BrokenPipeError:
        raise
    except (ReproError, OSError) as error:
        reason = explain_os_error(error) if isinstance(error, OSError) else str(error)
        judgements.append(Judgement(verdict="error", reason=reason))
    verdicts = [judgement.verdict for judgement in judgements]
    deciding = judgements[deciding_attempt(verdicts)]
    if len(verdicts) > 1:
        say(f"== The attempts: {', '.join(verdicts)}")
    for check in deciding.checks:
        state = {True: "holds", False: "does not hold", None: "cannot be decided"}[check.holds]
        say(f"== {check.part} {state}: {check.text}")
    say(f"== {deciding.verdict}: {deciding.reason}")
    return EXIT_CODES[deciding.verdict]


class _Replay:
    def __init__(
        self, folder: Path, steps: Sequence[Mapping[str, Any]], variables: Mapping[str, str]
    ) -> None:
        self.folder = folder
        self.variables = variables
        self.cell = ExportedCell.model_validate_json((folder / CELL_FILE).read_bytes())
        try:
            self.plan = Plan.model_validate({**dict(self.cell.plan), "steps": steps})
        except ValidationError as error:
            raise SetupError(f"STEPS cannot be read. Mend reproduce.py.\n{error}") from error
        file = folder / "scenario" / FILE_NAME
        text = tomlfile.read_text(file)
        self.scenario = Scenario(file.parent, text, tomlfile.parse(text, Document, file))
        for name in self.cell.folders:  # Or the engine would be blamed for a model that is not there.
            if not any((folder / name).glob("*")) and not (folder / name).is_file():
                raise SetupError(f"{folder / name} is missing or empty. README.md says what goes there.")
        for name in self.cell.private:  # Without it, any verdict could be another than that of `repro run`.
            if not (file.parent / name).exists():
                raise SetupError(
                    f"The steps may use {name}, which was not exported. Put your own into scenario/, "
                    "or an empty file if they need nothing from it."
                )
        self.sandbox = Sandbox.probe(_TEMPORARY)

    def attempts(self, total: int) -> Iterator[Judgement]:
        """As many as `repro run` makes, but none after `reproduced`, which nothing can outweigh."""
        for number in range(1, max(total, 1) + 1):
            if total > 1:
                say(f"== Attempt {number} of {total}")
            yield (judgement := self.attempt())
            if judgement.verdict == "reproduced":
                return
        if total == 1 and is_surprise(judgement.verdict, self.cell.expected):
            say(f"== Running the steps again, as {judgement.verdict} is a surprise")
            yield self.attempt()

    def attempt(self) -> Judgement:
        document = self.scenario.document
        with self.open_job() as (job, plan):
            recorder = EchoingRecorder(plan, job)
            with self.sandbox.start(job, writable=()) as driver:
                evidence = follow(driver, job, plan, recorder, document.symptom, Progress(), Clock())
            recorder.show_the_rest()
            judgement = judge(self.scenario, evidence)
            if document.slowdown and judgement.verdict == "passed":
                return _without_baseline(document.slowdown, evidence, judgement)
        if judgement.verdict == "passed":
            return judgement.model_copy(update={"reason": plan.qualify(judgement.reason)})
        return judgement

    @contextmanager
    def open_job(self) -> Iterator[tuple[Job, Plan]]:
        """Each attempt has a fresh copy of the scenario's files."""
        hardware = self.cell.hardware
        devices = list(range(hardware.count))
        with owned_folder(_TEMPORARY, "repro-") as own, owned_folder(_TEMPORARY, "repro-") as temporary:
            job = Job(own, temporary, read_only=[self.folder], network=self.cell.network)
            shutil.copytree(self.scenario.folder, job.scratch, symlinks=True)
            for link, name in self.cell.links.items():
                (job.scratch / link).symlink_to(self.folder / name)
            if not shutil.which("python"):
                job.add_tool("python", 'exec python3 "$@"')
            root = INSIDE
            if self.folder != INSIDE:  # Through a link, whose name needs no quoting in a command.
                (root := own / "folder").symlink_to(self.folder)
            plan = self.plan_at(root)
            lay_out_hub(plan.hub, job.home)
            steps = driver_steps(plan, self.shared_variables(job, root, devices), hardware, devices)
            self.supply_startup_file(job, steps)
            yield replace(job, steps=steps), plan

    def plan_at(self, root: Path) -> Plan:
        text = self.plan.model_dump_json()
        for name in self.cell.folders:
            text = text.replace(str(INSIDE / name), str(root / name))
        return Plan.model_validate_json(text)

    def shared_variables(self, job: Job, root: Path, devices: Sequence[int]) -> dict[str, str]:
        hardware = self.cell.hardware
        # Our own variables stand for the image's. The emulator is the folder's, not one that a cache holds.
        inherited, emulation = {"PATH": os.defpath, **os.environ}, {}
        if hardware.emulated:
            first, *others = inherited["PATH"].split(os.pathsep)
            inherited["PATH"] = os.pathsep.join([first, str(root / "toolkit/bin"), *others])
            emulation = emulator_variables(hardware, job.logs, root / "emulator", root / "toolkit")
        plain = cell_variables(job, hardware.model_copy(update={"emulated": False}), devices, inherited)
        return {**plain, **emulation, **self.variables}

    def supply_startup_file(self, job: Job, steps: Sequence[dict[str, Any]]) -> None:
        """Outside the image the steps' Python lacks it, and would keep back output that the judge needs."""
        name, python = self.cell.startup_file, Path(shutil.which("python") or sys.executable)
        if name is None or any(python.parent.parent.glob(f"lib/python*/site-packages/{name}")):
            return
        say(f"== This is not the folder's image. The steps use {python}, with whatever it has installed.")
        (folder := job.folder / "startup").mkdir()
        shutil.copyfile(self.folder / name, folder / "sitecustomize.py")
        for variables in (step["env"] for step in steps if "env" in step):
            paths = filter(None, [variables.get("PYTHONPATH"), str(folder)])
            variables["PYTHONPATH"] = os.pathsep.join(paths)


def _without_baseline(slowdown: Slowdown, evidence: Evidence, judgement: Judgement) -> Judgement:
    """One release alone can neither show a slowdown nor be cleared of it."""
    try:
        reason = (
            f"{slowdown.measure.source} is {measured(slowdown, evidence):.6g}. A slowdown is judged against "
            f"{slowdown.baseline}, which this folder does not hold. Run an export of that too, and compare."
        )
    except ExpressionError as error:
        reason = f"slowdown.measure: {error}. Mend the scenario."
    return Judgement(verdict="error", reason=reason, checks=judgement.checks)
