"""Write a folder that reproduces a cell with Docker alone."""

import itertools
import json
import re
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

from packaging.utils import canonicalize_name

from harness import emulator
from harness.environment import startup
from harness.environment.images import foundation_template
from harness.environment.lock import Lock, LockedPackage
from harness.environment.models.store import is_generated, local_folder
from harness.environment.startup import STARTUP_FILE, STARTUP_LINES, build_variables
from harness.errors import UsageError
from harness.export.carried import carry_judge
from harness.export.replay import CELL_FILE, INSIDE, ExportedCell
from harness.export.texts import OutsideModel, write_readme, write_script
from harness.files import owned_folder
from harness.run.cell import Cell
from harness.run.materials import open_model, open_source, plan_cell, snapshot_cell
from harness.run.services import Services
from harness.run.variables import driver_steps
from harness.scenario.expectation import expected_verdict, why_not_applicable
from harness.scenario.snapshot import (
    is_used,
    leave_out_private,
    private_files,
    public_text,
    secrets_in,
    snapshot_files,
)

_RUNTIME, _TOOLKIT, _LOGS = INSIDE / "emulator", INSIDE / "toolkit", Path("/tmp")
_LARGEST_MASKED_FILE = 16_000_000


def export_cell(cell: Cell, services: Services, out: Path, results: Path) -> None:
    """Write the folder whole, or not at all."""
    if cell.target.unreleased:
        raise UsageError(
            "--at: only releases can be exported, as the folder installs from the index. Name one."
        )
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UsageError(f"{out} exists already. Remove it, or pass another --out.")
    with ExitStack() as stack:
        snapshot = snapshot_cell(cell, services, results, stack)
        folder = stack.enter_context(owned_folder(out.parent, ".export-")) / "folder"
        shutil.copytree(snapshot, folder / "scenario", symlinks=True)
        _Export(cell, services, folder, stack).write()
        folder.rename(out)


class _Export:
    def __init__(self, cell: Cell, services: Services, folder: Path, stack: ExitStack) -> None:
        if cell.hardware.hosts > 1:
            raise UsageError(
                f"An exported folder runs on one host, and {cell} has {cell.hardware.hosts}. "
                "Send the scenario's own folder."
            )
        self.cell = cell
        self.services = services
        self.folder = folder
        self.stack = stack
        self.public = public_text(folder / "scenario")
        self.redactor = services.redactor.knowing(secrets_in(private_files(folder / "scenario"), self.public))
        official = services.images.official(cell.target, cell.device, None)
        self.official = official[0] if official else None
        self.no_lock = official[1].no_lock if official else None
        if self.no_lock:
            pins = (LockedPackage(name, version, (), 0) for name, version in cell.target.versions.items())
            self.lock = Lock(str(cell.target), "", "", None, tuple(pins))
        else:
            self.lock = services.lock(cell)

    def write(self) -> None:
        cell, versions = self.cell, self.lock.versions
        if outside := why_not_applicable(cell.scenario, versions):
            raise UsageError(f"{cell}: {outside} Pass another --at.")
        links, copy = self.take_out_links(), self.folder / "scenario"
        uses = re.sub(r"(?m)^ *#.*", "", "\n".join([self.public, *versions]))
        private = [file.relative_to(copy) for file in private_files(copy)]
        if left_out := leave_out_private(copy):
            self.services.progress.warn(left_out)
        for file in snapshot_files(copy):
            self.mask(file)
        paths, outside_models = self.add_models()
        withheld = () if self.no_lock else self.services.lock_request(cell).leave_out
        ports = itertools.count(8000)
        plan = plan_cell(cell, self.lock, self.services.recipes, paths, self.add_source, ports, withheld)
        driver_steps(plan, {}, cell.hardware, range(cell.hardware.count))  # Raises what the script would.
        named = [*paths.values(), *(self.add_source(path.name) for path in self.folder.glob("sources/*"))]
        if cell.hardware.emulated:
            for source, inside in ((emulator.RUNTIME, _RUNTIME), (emulator.toolkit(), _TOOLKIT)):
                shutil.copytree(
                    source, self.folder / inside.name, ignore=shutil.ignore_patterns("__pycache__")
                )
        carry_judge(self.folder / "judge")
        expected = expected_verdict(cell.scenario, cell.variant, versions)
        exported = ExportedCell(
            plan=plan.model_copy(update={"steps": []}),
            hardware=cell.hardware,
            network=bool(cell.environment.network),
            expected=expected,
            folders=[str(Path(path).relative_to(INSIDE)) for path in named],
            links=links,
            private=[str(name) for name in private if is_used(name, uses)],
            startup_file=None if self.no_lock else STARTUP_FILE,
            python=f"{sys.version_info.major}.{sys.version_info.minor}",
        )
        variables = self.services.recipes.variables(versions, cell.device)
        texts = {
            "Dockerfile": self.dockerfile(),
            "reproduce.py": write_script(plan, variables, cell.attempts_wanted),
            "README.md": write_readme(cell, expected, outside_models, left_out),
            CELL_FILE: exported.model_dump_json(indent=2),
        }
        if not self.no_lock:
            texts |= {"requirements.txt": self.requirements(), STARTUP_FILE: STARTUP_LINES}
        for name, text in texts.items():
            (self.folder / name).write_text(text, encoding="utf-8", errors="replace")
            self.mask(self.folder / name)
        if cell.confined:
            self.services.progress.warn(
                "The scenario is confined, and the folder is not: it relies on Docker alone, and its build "
                "installs the scenario's packages with a network. Read it before you build it."
            )
        if slowdown := cell.scenario.document.slowdown:
            self.services.progress.warn(
                "The folder holds one release, so it prints the slowdown's measure and cannot judge it. "
                f"Export the baseline too, with --at '{slowdown.baseline}'."
            )

    def take_out_links(self) -> dict[str, str]:
        """A link leads to a local model, which is mounted instead. Give those of this cell, by their path."""
        scenario, copy = self.cell.scenario, self.folder / "scenario"
        models = scenario.variants[self.cell.variant].all_models
        names = {(scenario.folder / source).resolve(): name for name, source in models.items()}
        links = {}
        for link in [path for path in copy.rglob("*") if path.is_symlink()]:
            if name := names.get(link.resolve()):
                links[str(link.relative_to(copy))] = f"models/{name}"
            link.unlink()
        return links

    def mask(self, file: Path) -> None:
        """Only in text: in other files, stars would be damage."""
        if file.stat().st_size > _LARGEST_MASKED_FILE or b"\0" in (data := file.read_bytes()):
            return
        if (masked := self.redactor.raw(data)) != data:
            file.write_bytes(masked)
            self.services.progress.warn(
                f"What looks like a credential is masked with * in {file.relative_to(self.folder)}. "
                "Put back what the steps need."
            )

    def add_models(self) -> tuple[dict[str, str], dict[str, OutsideModel]]:
        """Generated models are small, and travel in the folder."""
        paths, outside = {}, {}
        scenario = self.cell.scenario
        variant = scenario.variants[self.cell.variant]
        for name, source in variant.all_models.items():
            paths[name] = str(INSIDE / "models" / name)
            if is_generated(source):
                model = self.stack.enter_context(open_model(self.cell, name, self.services))
                for note in model.notes:
                    self.services.progress.warn(note)
                shutil.copytree(model.path, self.folder / "models" / name)
            else:
                local = local_folder(source, scenario.folder)
                outside[paths[name]] = OutsideModel(local.name if local else source, is_local=bool(local))
                if local:
                    self.services.progress.warn(
                        f"The model {local} is not copied. Send it too, to lie beside the folder."
                    )
        return paths, outside

    def add_source(self, name: str) -> str:
        copy = self.folder / "sources" / canonicalize_name(name)
        if not copy.exists():
            shutil.copytree(open_source(name, self.lock, self.services, self.stack), copy, symlinks=True)
        return str(INSIDE / copy.relative_to(self.folder))

    def requirements(self) -> str:
        """The lock, with what is built from sources/ and what is withheld as comments."""
        lock = self.lock
        marks = {package.line(): "# " for package in lock.packages if package.build_env is not None}
        for package in lock.packages:
            if package.name in lock.withheld.packages:
                marks[package.line()] = "# Only for a real device: "
        return "".join(f"{marks.get(line, '')}{line}\n" for line in lock.text().splitlines())

    def dockerfile(self) -> str:
        cell, images = self.cell, self.services.images
        if self.no_lock:
            return images.dockerfile(
                "export-official", base=cell.base_image or self.official, no_lock=self.no_lock
            )
        builds = []
        emulation = build_variables(_LOGS, _RUNTIME, _TOOLKIT) if self.lock.withheld.packages else {}
        for package in self.lock.installed:
            if package.build_env is not None:
                variables = [f"{name}={value}" for name, value in {**emulation, **package.build_env}.items()]
                install = [
                    "python",
                    "-m",
                    "pip",
                    "install",
                    "--no-cache-dir",
                    "--no-deps",
                    "--no-build-isolation",
                ]
                command = ["env", *variables, *install, self.add_source(package.name)]
                builds.append({"name": package.name, "command": json.dumps(command)})
                startup.write(
                    startup.in_tree(self.folder / "sources" / package.name), package.name, self.folder
                )
        return images.dockerfile(
            "export",
            foundation=foundation_template(cell.device),
            toolkit=None if cell.base_image else images.toolkit(self.lock.versions, cell.device),
            base=cell.base_image or images.base(cell.target, cell.device, None, self.lock.python),
            python=".".join(self.lock.python.split(".")[:2]),
            from_sdist=builds,
            startup_file=STARTUP_FILE,
            emulated=cell.hardware.emulated,
            bindings=startup.FOLDER if (self.folder / startup.FOLDER).is_dir() else None,
        )
