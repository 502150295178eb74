"""Turn a scenario's name for a model into a folder."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from harness.environment.models import fixed_text, hub, shrinking, tiny
from harness.errors import SetupError, suggest
from harness.files import digest_files, digest_value
from harness.progress import Progress

if TYPE_CHECKING:
    from harness.environment.cache.store import Cache

_TINY = "tiny:"
_SHRUNK = "tiny:./"
_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(@[\w./-]+)?", re.ASCII)


@dataclass(frozen=True)
class Model:
    source: str
    """As the scenario names it."""
    path: Path
    revision: str | None
    root: Path
    """The folder that holds `path`."""
    linked: tuple[Path, ...] = ()
    """The folders that links within `path` lead to."""


def check_model(source: str, scenario_folder: Path) -> None:
    """Raise ValueError if no machine could have this model."""
    if source.startswith(_SHRUNK):
        shrinking.read_config(scenario_folder / source.removeprefix(_SHRUNK))
    elif is_generated(source):
        if (name := source.removeprefix(_TINY)) not in tiny.NAMES:
            raise ValueError(f"there is no tiny model {name!r}. {suggest(name, tiny.NAMES)}")
    elif local_folder(source, scenario_folder) is None and not _HUB_ID.fullmatch(source):
        raise ValueError(
            f"{source!r} is not a Hub id, a folder or tiny:NAME. Start a folder's path with ./ or /."
        )


@dataclass(frozen=True)
class Models:
    cache: "Cache"
    progress: Progress

    @contextmanager
    def open(self, source: str, scenario_folder: Path, says: Sequence[str] = ()) -> Iterator[Model]:
        here = Path(__file__).parent
        if says:
            revision = digest_value([says, digest_files(here, [here / "tiny.py", here / "fixed_text.py"])])
            with self.cache.entry(
                "models", f"says-{revision}", lambda entry: fixed_text.generate(says, entry / "model")
            ) as entry:
                yield Model(source, entry / "model", revision, entry)
        elif source.startswith(_SHRUNK):
            file = scenario_folder / source.removeprefix(_SHRUNK)
            config = shrinking.read_config(file)
            if lost := shrinking.lost_in_shrinking(file):
                raise SetupError(
                    f"The model {source} would lose {lost} when it is shrunk, and the engine would run other "
                    "code. Name the real model, or remove that if the bug does not depend on it."
                )
            revision = digest_value([config, digest_files(here, [here / "tiny.py", here / "shrinking.py"])])
            with self.cache.entry(
                "models", f"shrunk-{revision}", lambda entry: shrinking.generate(config, entry / "model")
            ) as entry:
                yield Model(source, entry / "model", revision, entry)
        elif is_generated(source):
            name = source.removeprefix(_TINY)
            revision = digest_files(here, [here / "tiny.py"])
            with self.cache.entry(
                "models", f"{name}-{revision}", lambda entry: _generate(name, entry)
            ) as entry:
                yield Model(source, entry / name, revision, entry)
        elif folder := local_folder(source, scenario_folder):
            if not folder.exists():
                raise SetupError(
                    f"The model's folder {folder} does not exist. Put the model there, or name a Hub id."
                )
            if hub.is_snapshot(folder):
                yield from self._unlinked(source, folder, None)
            else:
                yield Model(source, folder, None, folder)
        else:
            snapshot = hub.fetch(source, self.cache.root / "hub", self.progress)
            yield from self._unlinked(source, snapshot, snapshot.name)

    def _unlinked(self, source: str, snapshot: Path, revision: str | None) -> Iterator[Model]:
        files = hub.list_files(snapshot)
        inner = Path(*snapshot.parts[-3:])  # Some engines tell a model's family by its path.
        with self.cache.entry(
            "models", f"hub-{digest_value(files)}", lambda entry: hub.copy_files(files, entry / inner)
        ) as entry:
            yield Model(source, entry / inner, revision, entry, linked=(snapshot.parents[1],))


def _generate(name: str, entry: Path) -> None:
    (entry / name).mkdir()
    tiny.generate(name, entry / name)


def is_generated(source: str) -> bool:
    return source.startswith(_TINY)


def local_folder(source: str, scenario_folder: Path) -> Path | None:
    path = scenario_folder / (Path(source).expanduser() if source.startswith("~/") else source)
    return path.resolve() if source.startswith(("/", "./", "../", "~/")) or path.is_dir() else None
