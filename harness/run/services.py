"""The services that all cells on one machine share, set up from the user's settings."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from harness import locations
from harness.environment.cache.budget import budget_from_environment
from harness.environment.cache.store import Cache
from harness.environment.commits.clones import Clones
from harness.environment.commits.followers import Choice, guessed_follower, released_follower, stated_follower
from harness.environment.commits.history import describe_commits
from harness.environment.commits.locking import CommitLocks, Locator, unchanged_commit
from harness.environment.commits.project import BuildRules, Project
from harness.environment.commits.wheels import CommitWheels
from harness.environment.images import ImageCatalog
from harness.environment.index.excerpts import Excerpts
from harness.environment.index.releases import Index
from harness.environment.index.settings import IndexSettings
from harness.environment.index.uv import Uv
from harness.environment.lock import Lock
from harness.environment.locks import Locks
from harness.environment.models.store import Models
from harness.environment.recipes import Pairing, Pairings, Recipes
from harness.environment.request import LockRequest, name_of
from harness.environment.resolver import Resolver, today
from harness.environment.sources import Sources
from harness.environment.venvs import Venvs
from harness.errors import SetupError, UsageError
from harness.progress import Progress
from harness.redaction import Redactor
from harness.results.model import CommitFacts
from harness.run.cell import Cell
from harness.sandbox.devices import Machine
from harness.sandbox.leases import Leases
from harness.sandbox.venv import VenvBackend
from harness.scenario.expectation import subjects
from harness.scenario.versions import Pin, Target
from harness.timing import Clock

if TYPE_CHECKING:
    from harness.environment.models.workshop import Workshop
    from harness.run.hosts import Nodes
    from harness.sandbox.docker.backend import DockerBackend
    from harness.sandbox.docker.engine import Engine, OwnedImages


class Services:
    def __init__(self, progress: Progress | None = None) -> None:
        root, images, settings = locations.cache(), locations.images(), IndexSettings.discover()
        self.progress = progress = progress or Progress()
        self.redactor = Redactor.for_user(settings.urls)
        self.recipes = Recipes.load(images)
        self.index = Index(settings)
        self.scratch = root / "work"
        uv = Uv(settings, root / "packages", progress)
        self.cache = Cache(root, budget_from_environment(), uv, progress, self._owned_images)
        self.sources = Sources(self.cache, self.index, progress)
        self.models = Models(self.cache, progress, lambda: self.workshop)
        resolver = Resolver(self.index, uv, self.sources, self.scratch)
        self.clones = Clones(self.cache, progress)
        wheels = CommitWheels(self.cache, uv, progress, self.recipes)
        self._commits = CommitLocks(self.clones, wheels, self.index)
        self.locks = Locks(images / "locks", root / "locks", resolver, progress, self._commits)
        self.venvs = Venvs(self.cache, uv, self.sources, progress, self.recipes)
        self.venv_backend = VenvBackend(self.venvs, self.scratch)
        self.clock = Clock()
        self._told: set[Choice] = set()
        self.machine = Machine()
        self.leases = Leases(self.machine, progress, self.clock)
        self.nodes: Nodes | None = None
        """On a cluster's node, those that are held for a cell of several hosts."""
        self.given_lock: Lock | None = None
        """On the other nodes of such a cell, the first one's."""

    @cached_property
    def images(self) -> ImageCatalog:
        return ImageCatalog.load(locations.images())

    @cached_property
    def build_rules(self) -> BuildRules:
        return BuildRules.load(locations.images())

    @cached_property
    def pairings(self) -> Pairings:
        return Pairings.load(locations.images())

    @cached_property
    def locator(self) -> Locator:
        return Locator(self.clones, self.build_rules, self.cache.root, self.pairings)

    @cached_property
    def workshop(self) -> "Workshop":
        from harness.environment.models.workshop import Workshop

        return Workshop(self.locks, self.venvs)

    # The Docker SDK is slow to import, so these three load it only when they are asked for.

    @cached_property
    def docker_engine(self) -> "Engine":
        from harness.sandbox.docker.engine import Engine

        return Engine()

    @cached_property
    def docker_backend(self) -> "DockerBackend":
        from harness.sandbox.docker.backend import DockerBackend
        from harness.sandbox.docker.builder import Builder

        return DockerBackend(Builder(self.docker_engine, self.images, self.cache, self.venvs, self.progress))

    def _owned_images(self) -> "OwnedImages":
        from harness.sandbox.docker.engine import OwnedImages

        return OwnedImages(self.docker_engine)

    @cached_property
    def docker_answers(self) -> bool:
        try:
            return bool(self.docker_engine.info)
        except SetupError:
            return False

    def why_not_confined(self) -> str | None:
        """Why this machine cannot confine a cell, with the remedy. None if it can."""
        if (refusal := self.venv_backend.confinement_refusal) is None:
            return None
        return (
            f"This machine cannot confine a cell ({refusal}). It needs Linux 5.6, util-linux and namespaces "
            "(on Ubuntu: `sysctl kernel.apparmor_restrict_unprivileged_userns=0`). "
            "See `repro docs confinement`."
        )

    def pin_latest(self, cell: Cell) -> Cell:
        """Replace `latest` by a version, and a revision or a checkout by a commit. Nothing is built.

        `latest` takes today's dependencies, so that a nightly sees drift, and a plugin brings its engine.
        """
        cell = self._with_followers(self.pin_commit(cell))
        if not cell.target.follows_latest:
            return cell
        pins = (
            pin if pin.version or pin.origin else replace(pin, version=self.index.latest(pin.name).version)
            for pin in cell.target.pins
        )
        return replace(cell, target=self.paired(Target(tuple(pins))), as_of=cell.environment.as_of or today())

    def paired(self, target: Target) -> Target:
        """Add the release that goes with each of the target's, unless it names one."""
        excerpts = Excerpts(self.index, self.cache.root / "excerpts")
        followers = (
            released_follower(pairing, target.versions[pairing.leader], excerpts)
            for pairing in self.pairings.all
            if pairing.leader in target.versions and pairing.follower not in target.names
        )
        return target.with_pins(*followers)

    def _with_followers(self, cell: Cell) -> Cell:
        pin = cell.target.unreleased
        for pairing in self.pairings.led_by(pin.name) if pin else ():
            if pairing.follower not in cell.target.names:
                cell = replace(cell, target=cell.target.with_pins(self.follower_of(cell, pairing)))
        return cell

    def follower_of(self, cell: Cell, pairing: Pairing) -> Pin:
        """The release that goes with the cell's commit. Each choice is told once."""
        pin = cell.target.unreleased
        assert pin and pin.origin and pin.origin.commit
        project = Project(self.clones.open(pin.origin, may_be_plain=True), pin.origin.commit)
        if (choice := stated_follower(pairing, project, self.index)) is None:
            choice = guessed_follower(pairing, self.with_version(cell).target.versions[pin.name])
        if choice not in self._told:
            self._told.add(choice)
            (self.progress.warn if choice.is_a_guess else self.progress.note)(str(choice))
        return choice.pin

    def with_version(self, cell: Cell) -> Cell:
        """Give the cell's commit a version. It is built for that only if no file and no tag tells it."""
        cell = self.pin_commit(cell)
        if (pin := cell.target.unreleased) is None or pin.version:
            return cell
        version = self._commits.built_version(self._request(cell, ""))
        return replace(cell, target=cell.target.with_pins(replace(pin, version=version)))

    def describe_commit(self, cell: Cell) -> CommitFacts | None:
        """For a checkout with uncommitted changes, the commit below them."""
        pin = cell.target.unreleased
        if not (pin and pin.origin and (commit := unchanged_commit(pin.origin))):
            return None
        clone = self.clones.open(pin.origin, may_be_plain=True)
        found = describe_commits(clone.folder, [commit]).get(commit)
        return CommitFacts(subject=found[0], generation=found[1]) if found else None

    def lock(self, cell: Cell) -> Lock:
        """The cell's lock, which knows what of it the cell does not install."""
        if self.given_lock:
            return self.given_lock
        request = self.lock_request(cell)
        lock = self.locks.get(request)
        if request.vouched:
            lock = replace(lock, vouched=self.locks.get(request.vouched).versions)
        if cell.changes.patch:
            lock = replace(lock, patch=cell.changes.patch)
        if not cell.hardware.emulated:
            return lock
        wanted = {*request.target.names, *map(name_of, cell.environment.add)}
        return replace(lock, withheld=self.recipes.withheld(lock.versions, wanted))

    def lock_request(self, cell: Cell, architecture: str = "") -> LockRequest:
        return self._request(self.with_version(cell), architecture)

    def _request(self, cell: Cell, architecture: str) -> LockRequest:
        request = LockRequest.make(cell.target, cell.device, cell.environment, self.recipes, architecture)
        pin = cell.target.unreleased
        return request.building_commit(self.build_rules.find(pin.name, cell.device)) if pin else request

    def pin_commit(self, cell: Cell) -> Cell:
        if (pin := cell.target.unreleased) is None:
            return cell
        others = cell.target.without(pin.name)
        located = self.locator.locate(pin, subjects(cell.scenario) - set(others.names))
        if located.name in others.names:
            raise UsageError(
                f"The target names {located.name} twice: {located} is that package. Leave one out."
            )
        return replace(cell, target=others.with_pins(located))
