"""Fit a scenario's steps and parallel sizes onto fewer devices."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from harness.reduce.edits import Edit, Put, Splice
from harness.scenario.catalog import FILE_NAME
from harness.scenario.format import Hardware

_MULTIPLY = re.compile(r"(tensor|pipeline|data)-parallel-size|[tpd]p(-size)?|nproc-per-node")
_FOLLOW = re.compile(r"data-parallel-size-local|dpl|expert-parallel-size|ep(-size)?")


@dataclass(frozen=True)
class Size:
    """A parallel size, as one step is given it."""

    name: str
    value: int
    edit: Put | Splice
    """It says where the value stands."""
    step: int | None
    """None is every step."""
    removal: tuple[Edit, ...]

    def set_to(self, value: int) -> Edit:
        edit = self.edit
        return replace(edit, value=value) if isinstance(edit, Put) else replace(edit, text=str(value))


def is_parallel_size(name: str) -> bool:
    return bool(_MULTIPLY.fullmatch(_plain(name)) or _FOLLOW.fullmatch(_plain(name)))


def _plain(name: str) -> str:
    return name.lstrip("-").replace("_", "-")


def fit_devices(
    steps: Mapping[int, Mapping[str, Any]], sizes: Sequence[Size], count: int, hardware: Hardware
) -> Iterator[Edit]:
    """`steps` and `sizes` are those that are left, and `hardware` is the original's.

    Raises ValueError if a step cannot do with `count` devices on its host.
    """
    lists = {at: step["devices"] for at, step in steps.items() if isinstance(step.get("devices"), list)}
    lists = {at: given for at, given in lists.items() if given and all(type(item) is int for item in given)}
    for at, step in steps.items():
        available = count
        if at in lists:
            beside = (
                given for other, given in lists.items() if steps[other].get("host", 0) == step.get("host", 0)
            )
            used = sorted({index for given in beside for index in given})
            fitted = [used.index(index) for index in lists[at] if used.index(index) < count]
            if not (available := len(fitted)):
                raise ValueError("A step would have no device.")
            if fitted != lists[at]:
                yield Put((FILE_NAME, "steps", at, "devices"), fitted)
        own = [size for size in sizes if size.step in (at, None)]
        # Sizes that need more devices than the step had are those of a server on several hosts.
        had = len(lists[at]) if at in lists else hardware.count
        shares = math.ceil(math.prod(_factors(own).values()) / had) if hardware.hosts > 1 else 1
        values = _lowered_across(own, available * shares) if shares > 1 else _lowered(own, available)
        yield from (
            size.set_to(value) for size, value in zip(own, values, strict=True) if value != size.value
        )


def _factors(sizes: Sequence[Size]) -> dict[str, int]:
    """A size that is given twice counts once."""
    return {_plain(size.name): size.value for size in sizes if _MULTIPLY.fullmatch(_plain(size.name))}


def _lowered_across(sizes: Sequence[Size], devices: int) -> list[int]:
    """The data-parallel sizes stay, because each host's command names its own ranks."""
    replicas = math.prod(value for name, value in _factors(sizes).items() if name.startswith("d"))
    if replicas > devices:
        raise ValueError("A data-parallel rank would have no device.")
    others = [size for size in sizes if not _plain(size.name).startswith("d")]
    lowered = iter(_lowered(others, devices // replicas))
    return [next(lowered) if size in others else size.value for size in sizes]


def _lowered(sizes: Sequence[Size], devices: int) -> list[int]:
    """The largest size is divided until their product fits."""
    values = _factors(sizes)
    while math.prod(values.values()) > devices:
        name = max(values, key=values.__getitem__)
        values[name] = max(part for part in range(1, values[name]) if values[name] % part == 0)
    data = next((value for name, value in values.items() if name.startswith("d")), devices)
    return [
        min(size.value, values.get(name, data if name.startswith("d") else devices))
        for size in sizes
        for name in [_plain(size.name)]
    ]
