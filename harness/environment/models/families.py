"""What is known of each model_type and of each published name. The tables lie beside this file."""

import copy
import functools
import itertools
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness import locations

_HERE = Path(__file__).parent
TYPES_FILE, NAMES_FILE, CHECKED_FILE = (_HERE / f"{name}.txt" for name in ("types", "names", "checked"))


@dataclass(frozen=True)
class Family:
    """families.toml explains the fields."""

    roles: dict[str, str]
    turn: list[str]
    special: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    image: str = ""
    audio: str = ""
    video: str = ""
    published: dict[str, Any] = field(default_factory=dict)
    processor: dict[str, Any] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)
    size_factors: dict[str, int] = field(default_factory=dict)
    renamed: dict[str, str] = field(default_factory=dict)
    transposed: str | None = None
    scaled: dict[str, float] = field(default_factory=dict)
    mtp: str | None = None
    token_count: int = 0
    tokenizer_class: str = "PreTrainedTokenizerFast"
    wraps_text: bool = False
    has_token_types: bool = False
    always_tied: bool = False


@functools.cache
def _entries() -> list[dict[str, Any]]:
    return list(tomllib.loads((_HERE / "families.toml").read_text(encoding="utf-8"))["families"])


def family_of(model_type: str) -> Family:
    merged: dict[str, Any] = {}
    for entry in copy.deepcopy(_entries()):
        lacks_parts = entry.pop("with_parts", False) and not known_types().get(model_type)
        if re.fullmatch(entry.pop("types"), model_type) and not lacks_parts:
            added = {key: merged.get(key, []) + entry[key] for key in ("special", "tags") if key in entry}
            merged = _overlaid(merged, entry | added)
    if text := merged.pop("text", None):
        inner = dict(family_of(text).published)
        outer = {"without": inner.pop("without", []), "text_config": inner}
        merged = _overlaid({"published": outer}, merged)
    return Family(**merged)


def _overlaid(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    inner = {
        key: _overlaid(base.get(key, {}), value) for key, value in over.items() if isinstance(value, dict)
    }
    return {**base, **over, **inner}


def _rows(file: Path) -> list[list[str]]:
    return [
        line.split() for line in file.read_text(encoding="utf-8").splitlines() if not line.startswith("#")
    ]


@functools.cache
def known_types() -> dict[str, bool]:
    """Whether each has several parts, such as a vision tower."""
    return {name: "parts" in rest for name, *rest in _rows(TYPES_FILE)}


def type_of_class(architecture: str) -> str | None:
    """`DeepseekV3ForCausalLM` is of `deepseek_v3`."""
    stem = architecture.partition("For")[0].replace("_", "").lower()
    return next((name for name in known_types() if re.sub("[_-]", "", name) == stem), None)


def is_checked(model_type: str) -> bool:
    """Whether vLLM has loaded its tiny model, and answered with it."""
    return [model_type] in _rows(CHECKED_FILE)


def type_by_name(hub_id: str) -> str | None:
    """By vLLM's example models, and by the names that import knows. Size and publisher are ignored."""
    examples, wanted = {name.lower(): kind for name, kind in _rows(NAMES_FILE)}, _words(hub_id)
    if hub_id.lower() in examples:
        return examples[hub_id.lower()]

    def is_kin(words: list[str]) -> bool:
        return words[:1] == wanted[:1] and _MARKS.intersection(words) == _MARKS.intersection(wanted)

    listed = tomllib.loads((locations.shipped_images() / "intake/models.toml").read_text(encoding="utf-8"))
    for family in listed["families"]:
        start = re.match(rf"(?i)(?:{family['names']})(?![\w.])", hub_id.rpartition("/")[2])
        if start and is_kin(_words(start[0])):
            return str(family["model_type"])

    def likeness(name: str) -> tuple[int, int]:
        words = _words(name)
        shared = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(words, wanted, strict=False))
        return len([*shared]), -len(set(words) ^ set(wanted))

    kin = [name for name in examples if is_kin(_words(name))]
    nearest = max(kin, key=likeness, default="")
    # One shared word is little, unless it is the very name of the type.
    is_certain = likeness(nearest)[0] > 1 or [examples.get(nearest, "").replace("_", "")] == wanted[:1]
    return examples.get(nearest) if is_certain else None


# A name with one of these words is of another type than a name without it.
_MARKS = frozenset(("vl", "v", "vision", "audio", "omni", "asr", "ocr", "next", "moe", "qwen", "llama"))


def _words(hub_id: str) -> list[str]:
    """Its first word has the generation, as in `qwen3` or `llama3`."""
    name = hub_id.rpartition("/")[2].lower().removeprefix("meta-")
    name = re.sub(r"(?<![a-z])a[\d.]+b\b|\b\d+x\d+b\b|\b\d+e\b", "-moe", name)
    name = re.sub(r"(?<=[-_])e?[\d.]+[bm]\b", "", name)
    name = re.sub(r"^([a-z]+)[-_]?([vr]?\d+)", r"\1\2", name)
    return re.findall(r"^[a-z]+\d*|\.\d+|[a-z]+|\d+", name)
