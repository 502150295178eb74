"""Build a small model with transformers, check that it runs, and write it in its published layout."""

import copy
import dataclasses
import json
import re
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub.errors import StrictDataclassError
from transformers.models.auto import modeling_auto
from transformers.models.auto.configuration_auto import CONFIG_MAPPING

from . import processor, sizes
from .sizes import Config

_MOST_PARAMETERS = 400_000_000
_GENERATORS = ("IMAGE_TEXT_TO_TEXT", "MULTIMODAL_LM", "SPEECH_SEQ_2_SEQ", "SEQ_TO_SEQ_CAUSAL_LM", "CAUSAL_LM")
_LABELS = {"score": 1, "classify": 3}
_TOKEN_KEY = re.compile(r".*_token_(id|index)")

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


@dataclasses.dataclass
class Order:
    folder: str
    """It has the tokenizer already."""
    model_type: str
    config: Config | None
    """None is the type's default."""
    published: Config
    """Where the default differs from the published models."""
    token_ids: dict[str, int]
    """By key of the config. Empty with the real tokenizer, whose numbers stay."""
    vocabulary: int | None
    devices: int
    head: str | None
    untie: bool
    processor: Config
    sizes: dict[str, int]
    size_factors: dict[str, int]


def list_types() -> dict[str, Any]:
    tables = [table for name, table in vars(modeling_auto).items() if re.fullmatch("MODEL.*_NAMES", name)]
    types = {}
    for name in CONFIG_MAPPING:
        found = [table[name] for table in tables if name in table]
        classes = {item for each in found for item in ([each] if isinstance(each, str) else each)}
        if classes:
            types[name] = {"classes": sorted(classes), "parts": bool(CONFIG_MAPPING[name].sub_configs)}
    return types


def make(order: Order) -> dict[str, Any]:
    kind = CONFIG_MAPPING[order.model_type]
    config = _default(kind, order.published) if order.config is None else _completed(kind, order.config)
    config["architectures"] = [architecture := _architecture(order, config)]
    model_class = _class_named(architecture)
    derived = _derived(kind, config)
    sizes.narrow(config, order.devices, order.vocabulary)
    text = sizes.text_part(config)
    if "architectures" in order.published.get("text_config", ()):
        text["architectures"] = [architecture]
    text |= order.sizes | {key: text[key] * factor for key, factor in order.size_factors.items()}
    config |= _without(kind, config, derived)
    _set_tokens_and_head(config, order)
    _cut_depth(config, kind, model_class, order.devices)
    with torch.device("meta"):
        count = model_class(_load(kind, config)).num_parameters()
    if count > _MOST_PARAMETERS:
        raise ValueError(f"it still has {count:,} parameters when it is shrunk")
    torch.manual_seed(0)
    model = model_class(_load(kind, config)).float().eval()
    inputs = processor.write(model.config, Path(order.folder), order.processor)
    with torch.no_grad():
        if model.config.is_encoder_decoder:
            inputs["decoder_input_ids"] = inputs.pop("input_ids") if len(inputs) > 2 else inputs["input_ids"]
        getattr(model, "thinker", model)(**inputs, use_cache=False)
    with tempfile.TemporaryDirectory(dir=order.folder) as name:
        (model.base_model if order.head == "embed" else model).save_pretrained(name)
        Path(name, "model.safetensors").replace(Path(order.folder, "model.safetensors"))
    if "architectures" in order.published.get("text_config", ()):
        text.pop("model_type", None)  # It would hide the model's own.
    Path(order.folder, "config.json").write_text(json.dumps(config, indent=1) + "\n")
    return {}


def _load(kind: Any, config: Config) -> Any:
    loaded = kind.from_dict(
        copy.deepcopy(config), attn_implementation="eager", experts_implementation="eager"
    )
    loaded.dtype = torch.float32
    return loaded


def _merge(base: Config, over: Config) -> Config:
    return base | {
        key: _merge(base[key], value)
        if key.endswith("_config") and isinstance(base.get(key), dict)
        else value
        for key, value in over.items()
    }


def _default(kind: Any, published: Config) -> Config:
    """In the spelling of transformers 4, which transformers 5 reads too."""
    published = copy.deepcopy(published)
    without = published.pop("without", ())
    defaults = {key: value for key, value in kind().to_dict().items() if key in kind.sub_configs and value}
    given = _merge({key: {"model_type": value["model_type"]} for key, value in defaults.items()}, published)
    loaded = kind(**copy.deepcopy({key: value for key, value in given.items() if key in published}))
    config = _merge(json.loads(json.dumps(loaded.to_diff_dict())), published)
    for _, part in sizes.parts(config):
        for key in (*without, "transformers_version", "dtype"):
            part.pop(key, None)
        if "rope_type" in (rope := part.get("rope_parameters") or {}) and rope["rope_type"] != "axial":
            part |= {key: rope.pop(key) for key in ("rope_theta", "partial_rotary_factor") if key in rope}
            part.setdefault("rope_scaling", None if rope == {"rope_type": "default"} else rope)
            del part["rope_parameters"]
    return config | {"torch_dtype": "bfloat16"}


def _completed(kind: Any, config: Config) -> Config:
    """A published config leaves out sizes that have their default, and those must shrink too."""

    def complete(given: Config, loaded: Any) -> Config:
        aliases = {*loaded.attribute_map, *loaded.attribute_map.values()}
        own = {loaded.attribute_map.get(key, key) for key in given}
        computed = {field.name for field in dataclasses.fields(loaded) if field.default is None}
        result = dict(given)
        for key, value in loaded.to_dict().items():
            if key in loaded.sub_configs and value:
                if key in given or not (key == "text_config" and "hidden_size" in given):
                    result[key] = complete(
                        given.get(key) or {"model_type": value["model_type"]}, getattr(loaded, key)
                    )
            elif key in given or (key in aliases and loaded.attribute_map.get(key, key) in own):
                continue
            elif value and key not in computed and (sizes.is_size(key) or key.endswith("_indexes")):
                result[key] = value
        return result

    return complete(config, kind.from_dict(copy.deepcopy(config)))


def _without(kind: Any, config: Config, keys: Collection[str]) -> Config:
    """The values that transformers gives to these keys, if the config leaves them out."""
    loaded = kind.from_dict(copy.deepcopy({key: value for key, value in config.items() if key not in keys}))
    return {key: getattr(loaded, key, None) for key in keys}


def _derived(kind: Any, config: Config) -> list[str]:
    """The numbers that a config spells out, though its class computes them from the sizes."""
    fields = {field.name for field in dataclasses.fields(kind)}
    keys = [key for key, value in config.items() if type(value) is int and not sizes.is_size(key)]
    found = _without(kind, config, [key for key in keys if key not in fields])
    return [key for key, value in found.items() if value == config[key]]


def _class_named(architecture: str) -> Any:
    """Some published names differ in case, as PhiMoEForCausalLM does."""
    for name in (architecture, *dir(transformers)):
        if name.lower() == architecture.lower() and hasattr(transformers, name):
            return getattr(transformers, name)
    raise ValueError(f"transformers has no class {architecture}")


def _architecture(order: Order, config: Config) -> str:
    def listed(table: str) -> str | None:
        found = getattr(modeling_auto, f"MODEL{table}_MAPPING_NAMES").get(order.model_type)
        return str(found[0] if isinstance(found, tuple) else found) if found else None

    if order.head in _LABELS:
        if name := listed("_FOR_SEQUENCE_CLASSIFICATION"):
            return name
        raise ValueError(f"transformers has no classification head for {order.model_type}")
    if config.get("architectures"):
        return str(config["architectures"][0])
    is_encoder = listed("_FOR_MASKED_LM") and not config.get("is_encoder_decoder")
    names = [] if is_encoder else [listed(f"_FOR_{table}") for table in _GENERATORS]
    return next(filter(None, [*names, listed(""), listed("_FOR_PRETRAINING")]))


def _set_tokens_and_head(config: Config, order: Order) -> None:
    text = sizes.text_part(config)
    for _, part in sizes.parts(config):
        if order.token_ids:
            for key in [key for key in part if _TOKEN_KEY.fullmatch(key) and part[key] is not None]:
                name = re.sub("_token_(id|index)", "", key)
                part[key] = order.token_ids.get(name, order.token_ids["unk"])
            part |= {key: None for key in ("suppress_tokens", "begin_suppress_tokens") if key in part}
        if order.untie and (part is text or part is config):
            part["tie_word_embeddings"] = False
    for name in ("bos", "eos", "pad"):
        if name in order.token_ids and (name != "pad" or order.head or "pad_token_id" not in text):
            text[f"{name}_token_id"] = order.token_ids[name]
    if order.head in _LABELS and len(config.get("id2label") or ()) != _LABELS[order.head]:
        config["id2label"] = {str(at): f"LABEL_{at}" for at in range(_LABELS[order.head])}
        config["label2id"] = {label: int(at) for at, label in config["id2label"].items()}


def _cut_depth(config: Config, kind: Any, model_class: Any, devices: int) -> None:
    """Keep as many of the text model's first layers as it takes to have one of each kind."""
    text = sizes.text_part(config)
    for _, part in sizes.parts(config):
        depths = [part[key] for key in sizes.DEPTH if type(part.get(key)) is int]
        if depths and part is not text:
            sizes.keep_layers(part, depths[0], 2)
    # The last layers may read the cache of earlier ones. One such is added to those that are kept.
    sharing = text.get("num_kv_shared_layers") or 0
    text |= {"num_kv_shared_layers": 0} if sharing else {}
    loaded = _load(kind, config)
    text |= {"num_kv_shared_layers": sharing} if sharing else {}
    own = loaded.get_text_config()
    depth = next((text[key] for key in sizes.DEPTH if key in text), None) or own.num_hidden_layers
    with torch.device("meta"):
        stacks = [item for item in model_class(loaded).modules() if isinstance(item, torch.nn.ModuleList)]
    columns = [
        [repr([(name, weight.shape) for name, weight in layer.named_parameters()]) for layer in stack]
        for stack in stacks
        if len(stack) == depth
    ]
    columns += [
        value
        for key, value in own.to_dict().items()
        if isinstance(value, list) and len(value) == depth and not sizes.lists_layers(key, value)
    ]
    kinds = [repr(row) for row in zip(*columns, strict=True)]
    needed = max((kinds.index(row) + 1 for row in kinds), default=0)
    whole = copy.deepcopy(config)
    for part in (text, config) if config is not text and config.get("num_hidden_layers") else (text,):
        sizes.keep_layers(part, depth, min(depth, max(2, devices, needed) + sharing))
    try:
        _load(kind, config)
    except StrictDataclassError:  # Its class has a rule about the number of layers.
        config |= whole
