"""Scenario format 1. docs/scenario-format.md is its manual."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    SerializerFunctionWrapHandler,
    StringConstraints,
    field_validator,
    model_serializer,
    model_validator,
)

from harness import emulator
from harness.scenario import says
from harness.scenario.catalog import FILE_NAME
from harness.scenario.expressions.expression import Expression
from harness.scenario.fields import (
    Condition,
    Data,
    Day,
    Identifier,
    Pattern,
    PythonVersion,
    RequirementText,
    Says,
    Variables,
    Words,
)
from harness.scenario.pasted_symptoms import understand
from harness.scenario.steps import Step
from harness.scenario.versions import RangeField, Target, TargetField
from harness.tomlfile import Table

FORMAT = 1
Kind = Literal["cpu", "cuda", "ascend"]


class Versions(Table):
    reported: TargetField | None = None
    matrix: list[TargetField] = Field(default_factory=list)
    affected: list[RangeField] = Field(default_factory=list)
    applies: list[RangeField] | None = None
    broken: list[RangeField] = Field(default_factory=list)

    @property
    def targets(self) -> list[Target]:
        """Every target that the file lists. A scenario that lists none runs in an empty environment."""
        listed = [self.reported, *self.matrix] if self.reported else self.matrix
        return list(dict.fromkeys(listed)) or [Target()]


class Environment(Table):
    python: PythonVersion | None = None
    add: list[RequirementText] = Field(default_factory=list)
    env: Variables = Field(default_factory=dict)
    as_of: Day | None = None
    network: bool | None = None
    memory_gb: Annotated[float, Field(gt=0)] | None = None
    confined: bool = False

    def overlaid(self, upper: Self) -> Self:
        return type(self).model_construct(
            python=upper.python or self.python,
            add=[*self.add, *upper.add],
            env={**self.env, **upper.env},
            memory_gb=upper.memory_gb or self.memory_gb,
            as_of=upper.as_of or self.as_of,
            network=self.network if upper.network is None else upper.network,
            confined=self.confined or upper.confined,
        )


class Hardware(Table):
    kind: Kind = "cpu"
    count: Annotated[int, Field(ge=1, le=1024)] = 1
    memory_gb: Annotated[float, Field(gt=0)] | None = None
    emulated: bool = False
    profile: Words | None = None
    hosts: Annotated[int, Field(ge=1, le=1024)] = 1
    """`count` and `memory_gb` are for each of them."""

    @model_validator(mode="after")
    def _check_emulated(self) -> Self:
        if self.emulated and self.kind == "cpu":
            raise ValueError('a CPU is not emulated. Set kind to "cuda" or "ascend", or leave out `emulated`')
        if self.profile and not self.emulated:
            raise ValueError("only an emulated device has a profile. Set emulated = true, or leave it out")
        return self

    @model_serializer(mode="wrap")
    def _omit_unset_keys(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Earlier releases refuse a key that they do not know."""
        return dict(item for item in dump(self).items() if item not in (("profile", None), ("hosts", 1)))

    @property
    def emulated_profile(self) -> str | None:
        return (self.profile or emulator.default_profile(self.kind)) if self.emulated else None

    @property
    def needs_devices(self) -> bool:
        return self.kind != "cpu" and not self.emulated

    @property
    def of_one_host(self) -> Self:
        return self.model_copy(update={"hosts": 1})

    def __str__(self) -> str:
        if self.hosts > 1:
            return f"{self.hosts} hosts" + f" with {self.of_one_host} each" * (self.kind != "cpu")
        if self.kind == "cpu":
            return "CPU"
        noun = {"cuda": "CUDA device", "ascend": "Ascend device"}[self.kind] + "s" * (self.count > 1)
        memory = f" of {self.memory_gb:g} GB" if self.memory_gb else ""
        profile = f" ({self.profile})" if self.profile else ""
        return f"{self.count} {'emulated ' * self.emulated}{noun}{memory}{profile}"


HubId = Annotated[str, StringConstraints(pattern=r"^(\w[\w.-]*/)?\w[\w.-]*(@[\w./-]+)?$")]


class Variant(Table):
    hardware: Hardware = Field(default_factory=Hardware)
    model: Words | None = None
    models: dict[Identifier, Words] = Field(default_factory=dict)
    hub: dict[HubId, Words] = Field(default_factory=dict)
    says: Says | None = None
    vars: dict[Identifier, Data] = Field(default_factory=dict)
    environment: Environment = Field(default_factory=Environment)
    affected: list[RangeField] | None = None
    gaps: list[Words] = Field(default_factory=list)
    doubts: list[Words] = Field(default_factory=list)

    @field_validator("hardware")
    @classmethod
    def _check_profile(cls, hardware: Hardware) -> Hardware:
        """This is not for Hardware to check: a stored result may name a profile that we do not have."""
        if (name := hardware.profile) is None:
            return hardware
        fitting = [key for key, profile in emulator.PROFILES.items() if profile.kind == hardware.kind]
        if name in fitting:
            return hardware
        if name in emulator.PROFILES:
            fault = f'the profile {name!r} is for kind "{emulator.PROFILES[name].kind}"'
        else:
            fault = f"there is no profile {name!r}"
        raise ValueError(f'{fault}. For kind "{hardware.kind}", choose from {", ".join(fitting)}')

    @model_validator(mode="after")
    def _check_says(self) -> Self:
        if self.says is not None and not (self.model or "").startswith("tiny:"):
            raise ValueError(f'only a tiny model can be told what it `says`. Set model = "{says.MODEL}"')
        return self

    def said_by(self, name: str) -> tuple[str, ...]:
        """The tokens that one of `all_models` is made to write. The model's companions must fit it."""
        source, model = self.all_models[name], self.model or ""
        is_companion = re.fullmatch(
            rf"{re.escape(model.partition('+')[0])}(\+.*)?\+(lora|draft|eagle).*", source
        )
        is_it = name == "model" or (name.startswith("hub.") and source == model)
        return self.says if self.says and (is_it or is_companion) else ()

    @property
    def all_models(self) -> dict[str, str]:
        """Every model, under the name that templates know it by, or else under `hub.ID`."""
        further = {f"models.{role}": model for role, model in self.models.items()}
        further |= {f"hub.{name}": model for name, model in self.hub.items()}
        return {"model": self.model, **further} if self.model else further


class Symptom(Table):
    exception: Words | None = None
    message: Words | None = None
    function: Words | None = None
    log: Pattern | None = None
    when: list[Condition] = Field(default_factory=list)

    @model_validator(mode="before")
    @classmethod
    def _understand_pasted(cls, data: object) -> object:
        return understand(data) if isinstance(data, dict) else data

    @property
    def names_traceback(self) -> bool:
        return any((self.exception, self.message, self.function))

    @property
    def shows_in_logs(self) -> bool:
        return self.names_traceback or self.log is not None


class Success(Table):
    when: list[Condition]

    @field_validator("when")
    @classmethod
    def _check_not_empty(cls, when: list[Condition]) -> list[Condition]:
        if not when:
            raise ValueError('must not be empty. Say what a healthy release does, as in "chat.status == 200"')
        return when


class Slowdown(Table):
    measure: Condition
    baseline: TargetField
    better: Literal["lower", "higher"] = "lower"
    tolerance: Annotated[float, Field(gt=0, le=100)] = 0.1

    @field_validator("baseline")
    @classmethod
    def _check_held_still(cls, baseline: Target) -> Target:
        if baseline.follows_latest or baseline.unreleased:
            raise ValueError('must stay the same from run to run. Name a release, as in "vllm==0.8.0"')
        return baseline

    @model_validator(mode="after")
    def _check_tolerance(self) -> Self:
        if self.better == "higher" and self.tolerance >= 1:
            raise ValueError("no number falls by 100% or more. Give a `tolerance` below 1, such as 0.1")
        return self

    def __str__(self) -> str:
        return f"{self.measure.source} is over {self.tolerance * 100:g}% worse than on {self.baseline}"


class Document(Table):
    format: Annotated[int, Field(json_schema_extra={"const": FORMAT})]
    title: Words
    url: Words | None = None
    draft: bool = False
    attempts: Annotated[int, Field(ge=1)] = 1
    versions: Versions = Field(default_factory=Versions)
    environment: Environment = Field(default_factory=Environment)
    variants: dict[Words, Variant] = Field(default_factory=dict)
    steps: Annotated[list[Step], Field(min_length=1)]
    symptom: Symptom = Field(default_factory=Symptom)
    slowdown: Slowdown | None = None
    success: Success

    @property
    def expressions(self) -> dict[str, Expression]:
        """All that read evidence, by key."""
        tables = {"symptom": self.symptom.when, "success": self.success.when}
        found = {f"{name}.when[{at}]": item for name, when in tables.items() for at, item in enumerate(when)}
        return found | ({"slowdown.measure": self.slowdown.measure} if self.slowdown else {})

    @property
    def has_bug(self) -> bool:
        """Whether a cell of it can be `reproduced`."""
        return bool(self.symptom.shows_in_logs or self.symptom.when or self.slowdown)

    @property
    def baselines(self) -> list[Target]:
        return [self.slowdown.baseline] if self.slowdown else []

    @model_validator(mode="after")
    def _check_one_bug(self) -> Self:
        if self.slowdown and (self.symptom.shows_in_logs or self.symptom.when):
            raise ValueError("has both [symptom] and [slowdown]. A slowdown is the symptom: keep one")
        return self

    @model_validator(mode="before")
    @classmethod
    def _check_format(cls, data: dict[str, object]) -> dict[str, object]:
        # First, because every other complaint about a newer format would mislead.
        if isinstance(data.get("format"), int) and data["format"] != FORMAT:
            raise ValueError(
                f"format: this release reads format {FORMAT}, not {data['format']!r}. Correct it, or upgrade"
            )
        return data


@dataclass(frozen=True)
class Scenario:
    folder: Path
    text: str
    """The file as it was read."""
    document: Document

    @property
    def id(self) -> str:
        return os.fsencode(self.folder.name).decode(errors="backslashreplace")

    @property
    def file(self) -> Path:
        return self.folder / FILE_NAME

    @cached_property
    def variants(self) -> dict[str, Variant]:
        return self.document.variants or {"default": Variant()}

    @cached_property
    def step_ids(self) -> list[str]:
        """A step with no id gets one that no expression can spell, and so no other step can have."""
        return [step.id or f"{step.kind}-{number}" for number, step in enumerate(self.document.steps, 1)]

    def environment(self, variant: str) -> Environment:
        return self.document.environment.overlaid(self.variants[variant].environment)
