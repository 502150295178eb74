"""Turn a scenario's name for a model into a folder."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from harness.environment.models import fixed_text, hub, origins, schemes, shrinking, tiny
from harness.environment.models.families import family_of, is_checked, known_types, type_of_class
from harness.environment.models.origins import Origin
from harness.environment.models.spelling import HUB_ID, PREFIX, Spelling, parse
from harness.errors import SetupError
from harness.files import digest_files, digest_value
from harness.progress import Progress

if TYPE_CHECKING:
    from harness.environment.cache.store import Cache
    from harness.environment.models.workshop import Workshop

_HERE = Path(__file__).parent
_ABSENT_KEY = re.compile(r"Config' object has no attribute")
_LEFT_OUT = {
    "Transformers does not recognize this architecture": "the code that the published one may bring",
    "for argument tokenizer, but a": "the class of the published tokenizer",
}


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
    notes: tuple[str, ...] = ()
    """How it differs from what its name may lead one to expect."""
    is_unchecked: bool = False
    """No engine is known to load it, so it may be the cause of a failure."""
    has_default_config: bool = False
    """Its config is its type's default in transformers, which may lack a key that published ones have."""

    def doubt(self, failure: str) -> str | None:
        """Why this model, and not the engine, may be the cause of a failure that is not the symptom."""
        if self.is_unchecked:
            return f"No engine is known to run {self.source}, so it may be the cause. Try the real model."
        if self.has_default_config and _ABSENT_KEY.search(failure):
            return f"The config of {self.source} may lack a key of the published one. Try tiny:ORG/NAME."
        for complaint, lack in _LEFT_OUT.items():
            if self.source.startswith(PREFIX) and complaint in failure:
                return f"{self.source} lacks {lack}, which this transformers needs. Try the real model."
        return None


def check_model(source: str, scenario_folder: Path) -> None:
    """Raise ValueError if no machine could have this model."""
    if is_generated(source):
        if (spelling := parse(source)).is_file:
            origins.read_config(scenario_folder / spelling.base)
    elif local_folder(source, scenario_folder) is None and not HUB_ID.fullmatch(source):
        raise ValueError(
            f"{source!r} is not a Hub id, a folder or tiny:NAME. Start a folder's path with ./ or /."
        )


@dataclass(frozen=True)
class Models:
    cache: "Cache"
    progress: Progress
    workshop: Callable[[], "Workshop"] | None = None

    @contextmanager
    def open(
        self,
        source: str,
        scenario_folder: Path,
        says: Sequence[str] = (),
        *,
        devices: int = 1,
        needs_weights: bool = True,
    ) -> Iterator[Model]:
        """A tiny model's heads and experts divide among `devices`."""
        if is_generated(source):
            with ExitStack() as stack:
                wish = _Wish(self, stack, source, parse(source), says, devices, needs_weights)
                yield wish.grant(scenario_folder)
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


@dataclass(frozen=True)
class _Wish:
    """A tiny model is a base, and what is derived from that. Each is an entry of the cache."""

    models: Models
    stack: ExitStack
    source: str
    spelling: Spelling
    says: Sequence[str]
    devices: int
    needs_weights: bool

    def grant(self, scenario_folder: Path) -> Model:
        models, spelling = self.models, self.spelling
        try:
            origin = origins.find_origin(
                spelling, scenario_folder, models.cache.root / "hub", models.progress
            )
        except ValueError as error:
            raise SetupError(
                f"The model {self.source} would lose {error} when it is shrunk, and the engine would run "
                "other code. Name the real model, or remove that if the bug does not depend on it."
            ) from None
        try:
            model = (built_in := self.built_in(origin)) or self.made(origin)
            if spelling.companion or origin.quantisation:
                inputs = [
                    model.revision,
                    repr(spelling.companion),
                    origin.quantisation,
                    self.devices,
                    generators(),
                ]
                derive = functools.partial(_derive, model.path, spelling, origin, self.devices)
                model = self.entry(model.path.name, inputs, derive)
            if spelling.remote:
                add = functools.partial(shrinking.add_config_class, model.path)
                model = self.entry(model.path.name, [model.revision, "remote", _digest("shrinking")], add)
        except ValueError as error:
            raise SetupError(f"The model {self.source} cannot be made: {error}.") from None
        return dataclasses.replace(
            model,
            notes=tuple(origin.notes),
            is_unchecked=not (built_in or is_checked(origin.model_type)),
            has_default_config=not built_in and origin.config is None,
        )

    def entry(self, name: str, inputs: object, write: Callable[[Path], None]) -> Model:
        revision = digest_value(inputs)
        opened = self.models.cache.entry("models", f"{name}-{revision}", lambda entry: write(entry / name))
        entry = self.stack.enter_context(opened)
        return Model(self.source, entry / name, revision, entry)

    def built_in(self, origin: Origin) -> Model | None:
        """The models that need no torch. Scenarios of earlier releases count on their exact weights."""
        base, says = self.spelling.base, self.says
        if base == "deepseek-v2" and (origin.head or says):
            raise ValueError("the built-in one has no other head and no `says`. Write tiny:deepseek_v2")
        if base in tiny.NAMES and not origin.head:
            if says:
                return self.entry(
                    "model",
                    [says, _digest("tiny", "fixed_text")],
                    functools.partial(fixed_text.generate, says),
                )
            return self.entry(base, [base, _digest("tiny")], functools.partial(tiny.generate, base))
        if not self.spelling.is_file or origin.config is None or origin.head or says:
            return None
        try:
            config = shrinking.shrink(origin.config)
        except ValueError:
            return None
        is_tied, has_weights = config.get("tie_word_embeddings"), shrinking.has_weights(config)
        is_derived = bool(origin.quantisation or self.spelling.companion)
        # A suffix must not decide this, or a companion would not fit its base.
        loses_type = origin.is_quantised_itself and "bfloat16" in map(
            origin.config.get, ("dtype", "torch_dtype")
        )
        loses_some = is_tied or loses_type or 2 % self.devices
        is_enough = has_weights and (config == origin.config or not loses_some)
        if not is_enough and (is_derived or (self.needs_weights and self.models.workshop)):
            return None
        lacks = {
            "no weights": not has_weights,
            "an untied output layer": has_weights and is_tied,
            "float16 weights, a context of at most 4,096 tokens and the tokenizer of tiny:llama": (
                has_weights and self.needs_weights and config != origin.config
            ),
            f"two heads, which {self.devices} devices cannot share": 2 % self.devices,
        }
        origin.notes += [f"{self.source} has {what}." for what, applies in lacks.items() if applies]
        return self.entry(
            "model", [config, _digest("tiny", "shrinking")], functools.partial(shrinking.generate, config)
        )

    def made(self, origin: Origin) -> Model:
        from harness.environment.models.workshop import Blueprint

        if (named := origin.model_type) not in known_types():
            config = origin.config or {}
            if not (kin := type_of_class(str((config.get("architectures") or [""])[0]))):
                raise ValueError(
                    f"transformers does not know the model_type {named!r}. "
                    "Use tiny:./config.json, and start the engine with --load-format dummy"
                )
            origin.model_type = config["model_type"] = kin
            origin.notes.append(f"{self.source} has the model_type of its class, {kin}, and not {named}.")
        if self.says and family_of(origin.model_type).always_tied:
            raise ValueError("engines tie its output layer, so it cannot have `says`. Use tiny:llama")
        if self.says and family_of(origin.model_type).token_count and not origin.tokenizer:
            origin.notes.append(
                f"{self.source} has its `says` only in completions. For a chat, add +tokenizer."
            )
        if origin.config and origin.config.pop("auto_map", None):
            origin.notes.append(f"{self.source} has transformers' classes, and none of the model's own code.")
        devices = self.devices if self.devices > 2 else 1
        blueprint = Blueprint(
            origin.model_type,
            origin.config,
            origin.head,
            devices,
            self.says,
            origin.tokenizer,
            origin.pooling,
            named,
        )

        def make(folder: Path) -> None:
            if self.models.workshop is None:
                raise ValueError("no environment was given to make it in")
            with self.models.progress.task(f"Making the model {self.source}"):
                self.models.workshop().make(blueprint, folder)

        name = (
            self.spelling.base.partition("@")[0].rpartition("/")[2]
            if self.spelling.is_hub_id
            else origin.model_type
        )
        return self.entry(name, [repr(blueprint), name, generators()], make)


def _derive(base: Path, spelling: Spelling, origin: Origin, devices: int, folder: Path) -> None:
    from harness.environment.models import companions, packing  # numpy is slow to import.
    from harness.environment.models.checkpoint import Checkpoint

    checkpoint, companion = Checkpoint.read(base), spelling.companion
    if companion and companion.name == "lora":
        companions.lora(checkpoint, companion, spelling.base).write(folder)
    elif companion and companion.name != "draft":
        version = 3 if companion.name == "eagle3" else 1
        companions.eagle(checkpoint, version, companion.settings["engine"]).write(folder)
    else:
        checkpoint = companions.draft(checkpoint) if companion else checkpoint
        if spelling.quantisation and spelling.quantisation.name in ("awq", "gptq"):
            checkpoint.set_dtype("float16")  # As their tools write them.
        if origin.quantisation:
            whole = Checkpoint(origin.config or {}, {}).text.get("num_hidden_layers")
            config = schemes.swap_layers(origin.quantisation, whole, checkpoint.text.get("num_hidden_layers"))
            packing.quantise(checkpoint, config, devices)
        checkpoint.write(folder, beside=base)


def _digest(*modules: str) -> str:
    return digest_files(_HERE, [_HERE / f"{name}.py" for name in modules])


@functools.cache
def generators() -> str:
    """A digest of all that decides what a spelling gives."""
    return digest_files(_HERE, [file for suffix in ("py", "toml") for file in _HERE.rglob(f"*.{suffix}")])


def is_generated(source: str) -> bool:
    return source.startswith(PREFIX)


def hub_name(source: str, scenario_folder: Path) -> str | None:
    """The Hub id, with any revision, that a model answers to within a cell."""
    if not is_generated(source):
        return None if local_folder(source, scenario_folder) else source
    spelling = parse(source)
    return spelling.base if spelling.is_hub_id and not spelling.companion else None


def local_folder(source: str, scenario_folder: Path) -> Path | None:
    path = scenario_folder / (Path(source).expanduser() if source.startswith("~/") else source)
    return path.resolve() if source.startswith(("/", "./", "../", "~/")) or path.is_dir() else None
