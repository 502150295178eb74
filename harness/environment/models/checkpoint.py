"""A model's config and weights in memory, and the seeded values that the weights get."""

import json
import math
import re
import shutil
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import ml_dtypes
import numpy
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import save_file

Array = NDArray[Any]
Config = dict[str, Any]

_WEIGHTS = "model.safetensors"
# Every format of 4 bits or more holds these exactly, so a quantised model answers as the plain one does.
_LEVELS = (-6, -4, -3, -2, -1, 0, 1, 2, 3, 4, 6)
_SPREAD = 5.5
GROUP = 128
LAYER = re.compile(r"(?P<stack>(?:.*\.)?(?:layers?|h|blocks))\.(?P<number>\d+)\.(?P<rest>.*)")
TOWER = re.compile(r"visual|vision|audio|projector|connector|encoder\.layers")


def random_for(*keys: object) -> numpy.random.RandomState:
    """Unlike Generator, RandomState promises the same stream in every release of numpy."""
    return numpy.random.RandomState(zlib.crc32(repr(keys).encode()))


def seeded_matrix(name: str, shape: tuple[int, ...], inputs: int) -> Array:
    """It keeps the size of what it multiplies. Its groups differ in scale, so a misplaced scale shows."""
    random = random_for(name)
    values = numpy.array(_LEVELS, numpy.float32)[random.randint(len(_LEVELS), size=shape, dtype=numpy.int8)]
    if len(shape) == 2:
        doubled = random.randint(2, size=(shape[0], -(-shape[1] // GROUP)), dtype=numpy.int8)
        values *= 1 + doubled.repeat(GROUP, axis=1)[:, : shape[1]]
    return values * numpy.float32(2.0 ** -round(math.log2(_SPREAD * math.sqrt(inputs))))


@dataclass
class Checkpoint:
    config: Config
    weights: dict[str, Array]
    files: dict[str, Any] = field(default_factory=dict)
    """Further JSON files, by name."""
    weights_file: str = _WEIGHTS

    @classmethod
    def read(cls, folder: Path) -> Self:
        with safe_open(folder / _WEIGHTS, framework="np") as file:
            weights = {name: file.get_tensor(name) for name in sorted(file.keys())}
        return cls(json.loads((folder / "config.json").read_bytes()), weights)

    @property
    def text(self) -> Config:
        """The config of the text model."""
        outer: Config = self.config.get("thinker_config", self.config)
        return next((outer[key] for key in ("text_config", "llm_config") if key in outer), outer)

    @property
    def dtype(self) -> Any:
        name = self.config.get("torch_dtype") or self.config.get("dtype") or self.text.get("dtype")
        return {"bfloat16": ml_dtypes.bfloat16, "float16": numpy.float16}.get(str(name), numpy.float32)

    def set_dtype(self, name: str) -> None:
        self.config["torch_dtype"] = name
        for part in (self.config, self.text):
            part |= {key: name for key in ("dtype", "torch_dtype") if key in part}

    def size(self, *keys: str) -> int:
        """One of the text model's, by the names that it may have."""
        for key in filter(self.text.get, keys):
            return int(self.text[key])
        raise ValueError(f"its config has no {keys[0]}")

    @property
    def width(self) -> int:
        return self.size("hidden_size", "n_embd", "d_model")

    def cast(self) -> None:
        for name, values in self.weights.items():
            if values.dtype.kind not in "iub":
                self.weights[name] = values.astype(numpy.float32).astype(self.dtype)

    def write(self, folder: Path, beside: Path | None = None) -> None:
        """`beside` is a model's folder, whose other files are copied."""
        if beside:
            shutil.copytree(beside, folder, ignore=shutil.ignore_patterns(_WEIGHTS))
        for name, content in {"config.json": self.config, **self.files}.items():
            if content:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_text(json.dumps(content, indent=1) + "\n")
        weights = {name: numpy.array(values, order="C") for name, values in self.weights.items()}
        save_file(weights, folder / self.weights_file, metadata={"format": "pt"})
        shutil.copymode(
            next(folder.glob("*.json")), folder / self.weights_file
        )  # It is written for us alone.
