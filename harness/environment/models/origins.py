"""Find out what a tiny model is a small copy of: a type, a config's file, or a model on the Hub."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.environment.models import hub, schemes, shrinking
from harness.environment.models.families import known_types, type_by_name
from harness.environment.models.schemes import Config
from harness.environment.models.spelling import Spelling, parse_option
from harness.errors import SetupError
from harness.progress import Progress

POOLING = "1_Pooling/config.json"
BY_ITS_NAME = ", by its name, and may differ from it."
_CONFIG = "config.json"
_ASCEND = "quant_model_description.json"
_BESIDE = (_ASCEND, "quantize_config.json", "quant_config.json", "hf_quant_config.json", "modules.json")
_TOKENIZER = ("tokenizer.json", "tokenizer_config.json")
_TEMPLATES = ("chat_template.jinja", "chat_template.json")
_LARGEST_CONFIG = 10_000_000
# What a model's name says of its weights. The first that fits counts, and None cannot be made.
_QUANTISED_NAMES = {
    r"gguf|nvfp4|\bfp4|mlx|exl\d|w4a8|autoround": None,
    r"awq": "awq",
    r"gptq.?int8": "gptq:bits=8",
    r"gptq": "gptq",
    r"fp8.dynamic": "compressed-tensors:scheme=fp8",
    r"qwen3.*fp8|^deepseek-ai/deepseek-(v3|r1(?!-distill))": "fp8:scales=block",
    r"fp8": "fp8",
    r"w4a16": "compressed-tensors",
    r"quantized.w8a8": "compressed-tensors:scheme=w8a8",
    r"w8a8": "w8a8",
    r"bnb|bitsandbytes": "bitsandbytes",
    r"^openai/gpt-oss": "mxfp4",
    r"int[48]|[48].?bit|mxfp|w\d+a\d+|eagle|speculator": None,
}


@dataclass
class Origin:
    model_type: str
    config: Config | None = None
    """None is the type's default."""
    quantisation: Config | None = None
    is_quantised_itself: bool = False
    """By its own files, and not only by a suffix."""
    head: str | None = None
    tokenizer: Path | None = None
    pooling: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def find_origin(spelling: Spelling, scenario_folder: Path, receipts: Path, progress: Progress) -> Origin:
    """Raises ValueError with what the tiny model would lose."""
    if spelling.is_file:
        origin = _from_files(scenario_folder / spelling.base)
    elif not spelling.is_hub_id:
        origin = Origin(spelling.base)
    else:
        names = (_CONFIG, POOLING, *_BESIDE, *(*_TOKENIZER, *_TEMPLATES) * bool(spelling.tokenizer))
        try:
            folder = hub.fetch_files(spelling.base, names, receipts, progress)
        except SetupError as error:
            if spelling.tokenizer or isinstance(error, hub.HubBusyError):
                raise
            origin = _from_name(spelling.base.partition("@")[0], str(error))
        else:
            origin = _from_files(folder / _CONFIG)
            if spelling.tokenizer and not all((folder / name).exists() for name in _TOKENIZER):
                raise SetupError(f"The Hub has no tokenizer.json for {spelling.base}. Leave out +tokenizer.")
            origin.tokenizer = folder if spelling.tokenizer else None
    if spelling.quantisation:
        origin.quantisation = schemes.config_for(spelling.quantisation)
    if origin.quantisation is not None:
        schemes.read_scheme(origin.quantisation)
    origin.head = spelling.head.name if spelling.head else origin.head
    return origin


def read_config(file: Path) -> Config:
    """Raises ValueError if no model can be made of it."""
    config = _read_json(file)
    has_parts = known_types().get(str(config.get("model_type"))) if isinstance(config, dict) else None
    is_flat = has_parts is False and not any(key.endswith("_config") for key in config if "quant" not in key)
    if not has_parts and not (is_flat and all(config.get(key, 1) for key in shrinking.SIZE_KEYS)):
        shrinking.read_config(file)
    return dict(config)


def _read_json(file: Path) -> Any:
    try:
        if file.stat().st_size > _LARGEST_CONFIG:
            raise ValueError(f"it is larger than {_LARGEST_CONFIG // 10**6} MB")
        return json.loads(file.read_bytes())
    except OSError as error:
        raise ValueError(f"{file}: {error.strerror}. Put the model's config.json there.") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{file} cannot be shrunk: {error}. Use a built-in tiny model.") from None


def _from_files(file: Path) -> Origin:
    try:
        config = read_config(file)
    except ValueError as error:
        raise SetupError(str(error)) from None
    origin = Origin(config["model_type"], config)
    for part in (config.get("text_config") or {}, config):
        origin.quantisation = part.pop("quantization_config", None) or origin.quantisation
    if origin.quantisation and known_types().get(origin.model_type):
        origin.notes.append("The tiny model's towers are not quantised, whatever its config says.")
    if key := shrinking.quantisation(config):
        raise ValueError(f"its `{key}`")
    for path in shrinking.side_files(file):
        if path.name == "modules.json":
            if any(not re.search("Transformer|Pooling|Normalize", item["type"]) for item in _read_json(path)):
                raise ValueError(f"a module of its {path.name}")
            origin.head = "embed"
            origin.pooling = {name: _read_json(file.parent / name) for name in (path.name, POOLING)}
        elif path.name == _ASCEND:
            kinds = set(map(str, _read_json(path).values()))
            known = next((kind for kind in ("W8A8", "W8A8_DYNAMIC") if kind in kinds), None)
            if not known or any(re.match(r"W[48]A", kind) for kind in kinds - {"W8A8", "W8A8_DYNAMIC"}):
                raise ValueError(f"the file {path.name}")
            origin.quantisation = {"quant_method": "ascend", "type": known}
        elif path.name not in ("quantize_config.json", "quant_config.json") or origin.quantisation is None:
            raise ValueError(f"the file {path.name}")
    origin.is_quantised_itself = origin.quantisation is not None
    return origin


def _from_name(hub_id: str, why: str) -> Origin:
    if (model_type := type_by_name(hub_id)) is None:
        raise SetupError(
            f"{why} Its name tells no family either. Write tiny:MODEL_TYPE or tiny:./config.json."
        )
    origin, quantisation = Origin(model_type, head=head_by_name(hub_id)), quantisation_by_name(hub_id)
    if quantisation:
        origin.quantisation = schemes.config_for(parse_option(quantisation)[1])
    spelled = "+".join(filter(None, [f"tiny:{model_type}", quantisation, origin.head]))
    origin.notes.append(f"{spelled} stands in for {hub_id}{BY_ITS_NAME} {why}")
    return origin


def quantisation_by_name(name: str) -> str | None:
    """The suffix that a model's name calls for. Raises ValueError if there is none for its format."""
    for pattern, suffix in _QUANTISED_NAMES.items():
        if found := re.search(pattern, name.lower()):
            if suffix is None:
                raise ValueError(f"what its name calls {found[0]}")
            return suffix
    return None


def head_by_name(name: str) -> str | None:
    if re.search(r"embed|\b(bge|gte|e5)-(?!rerank)|^sentence-transformers/", name.lower()):
        return "embed"
    return "score" if re.search(r"bge-rerank|^cross-encoder/", name.lower()) else None
