"""The files that turn a picture or a sound into a model's input, written by the model's own processor."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy
import torch
import transformers
from PIL import Image
from transformers.models.auto import feature_extraction_auto, image_processing_auto, video_processing_auto
from transformers.models.auto.processing_auto import PROCESSOR_MAPPING_NAMES

from .sizes import Config

_TABLES = {
    "image_processor": image_processing_auto.IMAGE_PROCESSOR_MAPPING_NAMES,
    "video_processor": video_processing_auto.VIDEO_PROCESSOR_MAPPING_NAMES,
    "feature_extractor": feature_extraction_auto.FEATURE_EXTRACTOR_MAPPING_NAMES,
}
# A processor's setting, and the key of a tower's config that it has to agree with.
_AGREES = {
    "patch_size": "patch_size",
    "temporal_patch_size": "temporal_patch_size",
    "merge_size": "spatial_merge_size",
    "feature_size": "num_mel_bins",
}
_TEXT = "Tell me why the dog will walk over the sea"


def write(config: Any, folder: Path, settings: Config) -> dict[str, Any]:
    """Give an input that uses every tower. `settings` are those of families.toml."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, config=config, trust_remote_code=False)
    towers = {
        key: getattr(getattr(config, "thinker_config", config), f"{key}_config", None)
        for key in ("vision", "audio")
    }
    if hasattr(config, "num_mel_bins"):
        towers["audio"] = config
    model_type = settings.pop("like", config.model_type)
    kind: Any = getattr(transformers, PROCESSOR_MAPPING_NAMES.get(model_type, ""), None)
    takes_media = set(getattr(kind, "get_attributes", tuple)()) - {"tokenizer"}
    if not takes_media and not any(towers.values()):
        return {"input_ids": tokenizer(_TEXT, return_tensors="pt").input_ids}
    if not takes_media or not any(towers.values()):
        raise ValueError("it is not known how the processor of its tower is set up")
    parts = {
        name: _part(name, model_type, towers["audio" if "feature" in name else "vision"], settings)
        for name in kind.get_attributes()
        if name != "tokenizer"
    }
    own = {key: value for key, value in settings.items() if key not in _TABLES}
    own = {key: getattr(towers["vision"], key) if value == "tower" else value for key, value in own.items()}
    whole = kind(**parts, tokenizer=tokenizer, **own)
    with tempfile.TemporaryDirectory(dir=folder) as name:
        whole.save_pretrained(name)
        for part in parts.values():  # Each in its own file, as published and as transformers 4 wants them.
            part.save_pretrained(name)
        for file in Path(name).glob("*preprocessor_config.json"):
            data = json.loads(file.read_bytes()) | {"processor_class": kind.__name__}
            if "image_processor_type" in data:  # Older releases read settings that are no longer saved.
                data = settings.get("image_processor", {}) | data
            (folder / file.name).write_text(json.dumps(data, indent=1) + "\n")
        if len({"image_processor", "feature_extractor"} & set(parts)) == 2:
            shutil.move(Path(name, "processor_config.json"), folder)
        else:
            data = json.loads(Path(name, "processor_config.json").read_bytes())
            kept = {key: value for key, value in data.items() if key not in parts}
            (folder / "processor_config.json").write_text(json.dumps(kept, indent=1) + "\n")
    (folder / "chat_template.jinja").write_text(tokenizer.chat_template)
    return _input(
        transformers.AutoProcessor.from_pretrained(folder, config=config, trust_remote_code=False),
        tokenizer,
        towers,
    )


def _part(name: str, model_type: str, tower: Any, settings: Config) -> Any:
    given = dict(settings.get(name, {}))
    own = PROCESSOR_MAPPING_NAMES[model_type]
    kin = [model_type, *(other for other, kind in PROCESSOR_MAPPING_NAMES.items() if kind == own)]
    found = given.pop("class", None) or _TABLES[name][next(filter(_TABLES[name].get, kin), model_type)]
    kind = getattr(transformers, found["torchvision"] if isinstance(found, dict) else found)
    default = kind()
    agreed = {
        key: getattr(tower, source)
        for key, source in _AGREES.items()
        if getattr(default, key, None) is not None and hasattr(tower, source)
    }
    side = getattr(tower, "image_size", None)
    if type(side := side[0] if isinstance(side, list | tuple) else side) is int:
        for key in ("size", "crop_size"):
            if size := getattr(default, key, None):
                agreed[key] = {edge: side for edge, value in dict(size).items() if value}
    return kind(**(agreed | given))


def _input(whole: Any, tokenizer: Any, towers: dict[str, Any]) -> dict[str, Any]:
    media: dict[str, Any] = {}
    content: list[Config] = [{"type": "text", "text": _TEXT}]
    if towers["vision"]:
        media["images"] = [Image.new("RGB", (112, 112), "teal")]
        content.insert(0, {"type": "image"})
    if towers["audio"]:
        media["audio"] = [numpy.sin(numpy.arange(16_000, dtype=numpy.float32) / 5)]
        content.insert(0, {"type": "audio"})
    text = tokenizer.apply_chat_template([{"role": "user", "content": content}], tokenize=False)
    inputs = dict(whole(text=[text], **media, return_tensors="pt"))
    inputs = {
        key: value.float() if torch.is_tensor(value) and value.is_floating_point() else value
        for key, value in inputs.items()
    }
    if "labels" in inputs:  # A speech model's text is its decoder's.
        inputs |= {"input_ids": inputs.pop("labels"), "attention_mask": None}
    return inputs
