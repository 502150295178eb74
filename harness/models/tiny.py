"""Tiny models with seeded random weights, for bugs that depend on an architecture and not on its skill."""

import json
import math
from pathlib import Path

from harness.models import tiny_architectures, tiny_tokenizer

_ARCHITECTURES = {"llama": tiny_architectures.llama, "deepseek-v2": tiny_architectures.deepseek_v2}
_SEED = 0

NAMES: tuple[str, ...] = tuple(_ARCHITECTURES)


def generate(name: str, folder: Path) -> None:
    """Write the model `name` into `folder`, in the Hub's layout. The bytes are the same every time."""
    if name not in _ARCHITECTURES:
        raise ValueError(f"no tiny model is called {name!r}; choose from {', '.join(NAMES)}")
    architecture = _ARCHITECTURES[name]()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(architecture.config, indent=1) + "\n")
    for file_name, text in architecture.files.items():
        (folder / file_name).write_text(text)
    (folder / "model.safetensors").write_bytes(seeded_weights(architecture.shapes))
    tiny_tokenizer.write(folder)


def seeded_weights(shapes: tiny_architectures.Shapes) -> bytes:
    import numpy
    from safetensors.numpy import save

    # Unlike Generator, RandomState promises the same stream in every release of numpy.
    random = numpy.random.RandomState(_SEED)
    weights = {}
    for name, shape in shapes.items():
        is_norm = len(shape) == 1
        values = numpy.ones(shape) if is_norm else random.normal(0, 1 / math.sqrt(shape[1]), shape)
        weights[name] = values.astype(numpy.float16)
    # Special tokens score zero, below the best random score, so a greedy answer is never empty or cut short.
    weights["lm_head.weight"][: len(tiny_tokenizer.SPECIAL_TOKENS)] = 0
    return save(weights, metadata={"format": "pt"})
