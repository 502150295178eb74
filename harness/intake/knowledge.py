"""What import knows about the engines' programs, flags and models, read from images/."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Literal, TypeVar

from pydantic import Field

from harness import locations, tomlfile
from harness.environment.recipes import Pairings, Recipes
from harness.scenario.fields import Pattern, Words
from harness.scenario.versions import RangeField

T = TypeVar("T", bound=tomlfile.Table)
Role = Literal["server", "router", "client", "offline"]


class Program(tomlfile.Table):
    engine: str
    spelled: list[str]
    role: Role
    model_first: bool = False
    """Whether the model may be given with no flag."""
    takes_served_name: bool = True
    port: int | None = None
    add: dict[str, str] = Field(default_factory=dict)
    """Flags that make it write the evidence that `success` reads."""
    success: list[str] = Field(default_factory=list)
    """Expressions, with STEP for its id."""
    downloads_conversations: bool = False
    emulated: dict[str, str] = Field(default_factory=dict)
    """Flags that make its work short."""


class Flags(tomlfile.Table):
    aliases: dict[str, str]
    switch: Pattern
    """Flags that take no value."""
    several: list[str]
    """Flags that take several values."""
    others: list[str]
    """Further names, to mend one that a line break cut."""
    local: list[str]
    """Flags that only make sense on the reporter's machine."""
    models: dict[str, str]
    local_variables: Pattern
    network_variables: Pattern | None = None
    """Those of them that name an address or an interface, which a draft with several hosts fills in."""

    def canonical(self, spelling: str) -> str:
        name = spelling.partition("=")[0].replace("_", "-")
        return self.aliases.get(name, name)

    @property
    def names(self) -> set[str]:
        return {*self.aliases, *self.aliases.values(), *self.several, *self.others, *self.local, *self.models}


class Respelling(tomlfile.Table):
    """What later releases want in place of a flag. With no names, values or dots, they want nothing."""

    flags: list[str]
    since: RangeField
    names: list[str] = Field(default_factory=list)
    """A new name for each flag."""
    values: dict[str, str] = Field(default_factory=dict)
    """New flags, by the old value."""
    dotted: bool = False
    """Whether `--flag key=1` has become `--flag.key 1`."""
    beside: str | None = None
    """It holds only in a command that has this flag."""


class _Programs(tomlfile.Table):
    format: Literal[1]
    programs: list[Program]
    flags: Flags
    respellings: list[Respelling] = Field(default_factory=list)
    dependencies: list[str] = Field(default_factory=list)


class Adaptation(tomlfile.Table):
    why: Words
    when: list[RangeField]
    kind: Literal["cuda", "ascend"] | None = None
    model: Literal["tiny", "other"] | None = None
    """It applies only to any tiny model, or only to one that is not known to be of the report's type."""
    types: Pattern | None = None
    """It applies only to these types of model."""
    set: dict[str, str] = Field(default_factory=dict)
    default: dict[str, str] = Field(default_factory=dict)
    """Set only where the report does not give the flag."""
    drop: list[str] = Field(default_factory=list)
    unless: list[str] = Field(default_factory=list)
    """Values with which a flag of `drop` stays."""
    at_most: dict[str, int] = Field(default_factory=dict)
    env: dict[str, str] = Field(default_factory=dict)
    profile: str | None = None
    may_hide_bug: bool = False
    """Whether a pass means little once this has changed something that the report asked for."""


class Card(tomlfile.Table):
    names: Pattern
    kind: Literal["cuda", "ascend"] = "cuda"
    profile: str
    differs: bool = False
    """Whether engines take other paths on the card than on the profile."""


class Limit(tomlfile.Table):
    """A kind of bug that the emulated variant may not show."""

    why: Words
    said: Pattern | None = None
    """Searched for in the error."""
    frames: Pattern | None = None
    """Searched for in each `FILE:FUNCTION` of the engine."""
    model: Literal["tiny"] | None = None


class _Adaptations(tomlfile.Table):
    format: Literal[1]
    adaptations: list[Adaptation]
    cards: list[Card] = Field(default_factory=list)
    limits: list[Limit] = Field(default_factory=list)
    quantisations: dict[str, str] = Field(default_factory=dict)


class Family(tomlfile.Table):
    names: Pattern
    publisher: str
    model_type: str


class _Families(tomlfile.Table):
    format: Literal[1]
    families: list[Family]


@dataclass(frozen=True)
class Knowledge:
    programs: Sequence[Program]
    flags: Flags
    adaptations: Sequence[Adaptation]
    families: Sequence[Family]
    recipes: Recipes
    pairings: Pairings
    cards: Sequence[Card] = ()
    limits: Sequence[Limit] = ()
    quantisations: Mapping[str, str] = field(default_factory=dict)
    """The tiny model's suffix, by the value of --quantization."""
    respellings: Sequence[Respelling] = ()
    dependencies: Sequence[str] = ()
    """The packages that a draft may pin to the reporter's release."""

    def program(self, words: Sequence[str]) -> Program | None:
        name = re.sub(r"^python -m |^python (?:\S*/)?", "", " ".join(words))
        return next((program for program in self.programs if name in program.spelled), None)


@cache
def load_knowledge() -> Knowledge:
    programs, images = _load("programs.toml", _Programs), locations.images()
    emulated = _load("emulated.toml", _Adaptations)
    return Knowledge(
        programs.programs,
        programs.flags,
        emulated.adaptations,
        _load("models.toml", _Families).families,
        Recipes.load(images if (images / "engines").is_dir() else locations.shipped_images()),
        Pairings.load(images),
        emulated.cards,
        emulated.limits,
        emulated.quantisations,
        programs.respellings,
        programs.dependencies,
    )


def _load(name: str, model: type[T]) -> T:
    own = locations.images() / "intake" / name
    file = own if own.is_file() else locations.shipped_images() / "intake" / name
    return tomlfile.parse(tomlfile.read_text(file), model, file)
