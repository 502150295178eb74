"""Keeps the imports of released programs working. No other module uses it, and you need not read it."""

import functools
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

# Commit 34df396. A package, a module of today, and the names of the package's `__all__` that are now there.
_EXPORTED = """
backends sandbox.job: Driver Job Runtime
backends host: ImageFacts
backends sandbox.venv: VenvBackend
cache environment.cache.store: Cache
cache environment.cache.budget: budget_from_environment
diff report.diff_formats: FORMATS
diff report.diff: Change Comparison compare
environment environment.lock: Lock
environment environment.request: LockRequest
environment environment.locks: Locks
environment environment.recipes: Recipes
environment environment.sources: Sources
evidence judge.evidence: Evidence Fault Log Response StepRecord plain_text
expressions scenario.expressions.data: MISSING UNKNOWN ExpressionError
expressions scenario.expressions.expression: Expression Outcome render render_text template_references
expressions scenario.expressions.shapes: Shape
hardware sandbox.devices: VISIBILITY_VARIABLES Device Inventory Machine
hardware sandbox.leases: Leases
hardware host: MachineFacts
index environment.index.uv: DiskFullError Uv
index environment.index.releases: Index Release
index environment.index.settings: IndexSettings
intake intake.drafting.draft: Draft make_draft save_draft
intake intake.lookups: Lookups look_up
intake intake.reading: Report parse_report read_report
intake intake.finding.findings: examine
intake intake.knowledge: load_knowledge
intake.drafting intake.drafting.draft: Draft make_draft
intake.finding intake.finding.findings: Findings examine
judge judge.verdicts: Check Judgement Sighting Verdict deciding_attempt is_surprise
judge judge.watch: SymptomWatch
judge judge.attempt: judge
models environment.models.store: Model Models check_model
report report.matrix: Matrix read_matrix
report report.site: write_pages
results results.model: Attempt LockFacts ModelFacts Result StoredResult
results host: ImageFacts
results results.writing: ResultStore
results results.reading: read_results
run run.services: Bench=Services
run run.cell: Cell
run run.resume: Earlier=EarlierResults
run run.selection: Selection
scenario scenario.planning: Facts installed_among make_plan
scenario scenario.format: Hardware Scenario Symptom
scenario scenario.plan: Plan
scenario scenario.catalog: find_folders
scenario loading: load_scenario
tracebacks tracebacks.model: Frame Traceback
tracebacks tracebacks.scanner: Scanner find_tracebacks
versions scenario.versions: Origin Pin Range RangeField Target TargetField any_matches
run released: run_cell run_cells select_cells
"""
# A module of today, and the modules of that commit that it holds. Those names take arguments from them.
_MOVED = """
bisect.axes: bisect.axis bisect.wording bisect.companions bisect.releases bisect.dates bisect.dependencies
bisect.axes: bisect.commits
bisect.question: bisect.hints
bisect.search: bisect.tally bisect.belief
bisect.summary: bisect.record
bisect.trials: bisect.ahead
bisect.walk: bisect.finding
cli.catalog: cli.lock
cli.report: cli.diff
environment.cache.budget: cache.meter cache.packages cache.budget
environment.cache.entries: cache.entries
environment.cache.store: cache.store
environment.commits.clones: environment.commits.git environment.commits.changes
environment.commits.locking: environment.commits.locating environment.commits.requirements
environment.commits.project: environment.commits.rules environment.commits.build
environment.commits.wheels: environment.commits.inputs environment.commits.overlay
environment.commits.wheels: environment.commits.prebuilt
environment.index.pages: index.pages
environment.index.releases: index.releases
environment.index.settings: index.settings
environment.index.uv: index.uv
environment.installed_files: environment.sharing
environment.models.fixed_text: models.speaking
environment.models.hub: models.hub
environment.models.shrinking: models.shrinking models.shrunk
environment.models.store: models.store
environment.models.tiny: models.tiny_tokenizer models.tiny_architectures models.tiny
environment.recipes: environment.pairings
export.texts: export.script export.readme
files: digests
host: hardware.memory hardware.machine
intake.drafting.commands: intake.drafting.selection
intake.drafting.draft: intake.drafting.models intake.saving
intake.drafting.layout: intake.drafting.toml_text
intake.drafting.steps: intake.drafting.notes intake.drafting.guards intake.drafting.implied
intake.finding.commands: intake.finding.logged_arguments
intake.finding.python_code: intake.finding.scripts
intake.finding.setup: intake.finding.builds intake.finding.machine intake.finding.model_names
intake.finding.shell: intake.finding.wrapping intake.finding.containers
judge.checks: judge.health
judge.evidence: evidence.logs evidence.model evidence.storage
judge.fields: evidence.metrics evidence.answers evidence.loads evidence.names
judge.harness_faults: judge.our_doing
judge.streams: evidence.messages
loading: scenario.loading
locations: settings
report.attempts: report.steps
report.cells: report.scenarios
report.columns: report.releases
report.diff: diff.causes diff.standings diff.changes
report.diff_formats: diff.formats
report.excerpts: report.logs
report.locks: report.packages
report.matrix: report.observed
report.runs: report.kept report.setups report.command
report.scenario_pages: report.nights
report.site: report.in_parallel
run.attempt: run.comparison
run.cluster.connection: cluster.connection
run.cluster.courier: cluster.courier
run.cluster.dispatch: cluster.dispatch
run.cluster.nodes: cluster.nodes
run.cluster.joining: cluster cluster.supervision
run.cluster.roster: cluster.roster
run.cluster.parcels: cluster.parcels
run.cluster.tasks: cluster.tasks
run.doctor: run.diagnosis
run.follow: run.recorder
run.pipeline: run.runner
run.resume: run.inputs
run.selection: run.expansion
run.services: run.bench
run.shell: export.commands
sandbox.devices: hardware.devices hardware.cuda hardware.ascend hardware.machine
sandbox.docker.backend: backends.docker.host_files backends.docker.backend
sandbox.docker.builder: backends.docker.contents backends.docker.context backends.docker.builder
sandbox.docker.containers: backends.docker.request backends.docker.containers
sandbox.docker.engine: backends.docker.engine backends.docker.owned
sandbox.docker.janitor: backends.docker.janitor
sandbox.job: backends.base backends.ascend
sandbox.leases: hardware.leases
sandbox.namespaces: backends.sandbox
sandbox.venv: backends.venv
scenario.catalog: catalog
scenario.expressions.data: expressions.errors expressions.data
scenario.expressions.expression: expressions.evaluator expressions.expression expressions.templates
scenario.expressions.filters: expressions.sequences expressions.filters
scenario.expressions.operators: expressions.operators expressions.predicates
scenario.expressions.shapes: expressions.shapes
scenario.expressions.syntax: expressions.syntax
scenario.versions: versions.words versions.origin versions.target versions.ranges
terminal: cli.terminal cli.progress
tracebacks.lines: tracebacks.prefixes tracebacks.anchors tracebacks.exception_lines tracebacks.messages
tracebacks.scanner: tracebacks.stream tracebacks.headers
emulator.runtime.repro_emulator.extensions.kernels: emulator.runtime.repro_emulator.kernels
emulator.runtime.repro_emulator.extensions.kernels.sgl: emulator.runtime.repro_emulator.kernels.sgl
"""
# Packages that are gone, and that had no `__all__`.
_EMPTY = ("backends.docker",)


def run_cell(cell: Any, bench: Any, store: Any, *, earlier: Any = None, on_running: Any = None) -> Any:
    return _today("run.pipeline").run_cell(cell, bench, store, earlier=earlier, on_running=on_running)


def run_cells(cells: Sequence[Any], bench: Any, store: Any, *, workers: int = 1, earlier: Any = None) -> Any:
    return _today("run.schedule").run_cells(cells, bench, store, workers=workers, earlier=earlier)


def select_cells(scenarios: Sequence[Any], selection: Any, bench: Any) -> Any:
    return _today("run.selection").select_cells(scenarios, selection, bench)


def find_spec(name: str) -> ModuleSpec | None:
    """For a module that is gone, or a package that has lost its names."""
    old = name.removeprefix("harness.")
    if old not in _exported() and old not in _moved() and old not in _EMPTY:
        return None
    file = Path(__file__).parent.joinpath(*old.split("."), "__init__.py")
    spec = ModuleSpec(name, _Loader(name, str(file)), is_package=True)
    if file.is_file():
        spec.origin, spec.has_location, spec.submodule_search_locations = str(file), True, [str(file.parent)]
    return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        if Path(self.path).is_file():
            super().exec_module(module)
        vars(module)["__getattr__"] = functools.partial(_look_up, self.name.removeprefix("harness."))


def _look_up(old: str, name: str) -> object:
    names = _exported().get(old, {})
    if name == "__all__" and names:
        return [*names]
    if name in names:
        if name in ("Bench", "VenvBackend"):
            _keep_weakness()
        if name in ("Matrix", "read_matrix"):
            _today("report.matrix").Row.reasons = property(_reasons)
        return getattr(_today(names[name][0]), names[name][1])
    if not name.startswith("__") or name == "__all__":
        for module in map(_today, _moved().get(old, ())):
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module 'harness.{old}' has no attribute {name!r}")


def _keep_weakness() -> None:
    """A runtime's `isolation_warning` had this name."""
    for kind in (_today("sandbox.venv").VenvRuntime, _today("sandbox.docker.backend").DockerRuntime):
        kind.weakness = property(lambda runtime: runtime.isolation_warning)


def _reasons(row: Any) -> str:
    """A row's first few distinct failures."""
    failed = (cell for cell in row.cells.values() if cell.verdict in ("reproduced", "other-failure"))
    return " ".join(list(dict.fromkeys(cell.shown.result.reason[:300] for cell in failed))[:5])


def _today(module: str) -> Any:
    return import_module(f"harness.{module}")


@functools.cache
def _exported() -> dict[str, dict[str, tuple[str, str]]]:
    table: dict[str, dict[str, tuple[str, str]]] = {}
    for package, module, *names in (line.replace(":", "").split() for line in _EXPORTED.strip().split("\n")):
        for name in names:
            table.setdefault(package, {})[name.partition("=")[0]] = module, name.rpartition("=")[2]
    return table


@functools.cache
def _moved() -> dict[str, list[str]]:
    table: dict[str, list[str]] = {}
    for module, *olds in (line.replace(":", "").split() for line in _MOVED.strip().split("\n")):
        for old in olds:
            table.setdefault(old, []).append(module)
    return table
