"""A tiny Llama whose weights make it write a given text, through the engine's own forward pass and sampler.

Its layers add nothing to a token's embedding, so the next token depends on the last one alone. Each piece of
the text is a token of its own, whose row in the output layer is the embedding of the piece before it.
"""

import json
from collections.abc import Sequence
from pathlib import Path

from harness.environment.models import tiny
from harness.environment.models.tiny import END_ID, VOCABULARY
from harness.scenario.says import FIRST_MARK, MARK, tags_in

_DECODERS = (
    {"type": "Replace", "pattern": {"Regex": MARK}, "content": ""},
    {"type": "ByteFallback"},
    {"type": "Fuse"},
)
_GAIN = 0.5  # The right token then leads by over 25, so sampling picks it too.


def generate(pieces: Sequence[str], folder: Path) -> None:
    tags = tags_in(pieces)
    said = (piece if piece in tags else piece + chr(FIRST_MARK + at) for at, piece in enumerate(pieces))
    vocabulary = (*VOCABULARY, *said)
    architecture = tiny.llama()
    folder.mkdir(parents=True, exist_ok=True)
    config = {**architecture.config, "vocab_size": len(vocabulary)}
    (folder / "config.json").write_text(json.dumps(config, indent=1) + "\n")
    (folder / "model.safetensors").write_bytes(_weights(architecture.shapes, len(pieces)))
    tiny.write(folder, vocabulary, tags, {"type": "Sequence", "decoders": _DECODERS})


def _weights(shapes: tiny.Shapes, count: int) -> bytes:
    import numpy
    from safetensors.numpy import save

    weights = {name: numpy.full(shape, float(len(shape) == 1)) for name, shape in shapes.items()}
    ordinary, hidden = shapes["lm_head.weight"]
    # The first code is that of every ordinary token, so any prompt leads to the first piece.
    codes = numpy.random.RandomState(0).choice([-1.0, 1.0], (count + 1, hidden))
    weights["model.embed_tokens.weight"] = numpy.vstack([numpy.tile(codes[0], (ordinary, 1)), codes[1:]])
    output = numpy.vstack([numpy.zeros((ordinary, hidden)), codes[:-1]])
    output[END_ID] = codes[-1]
    weights["lm_head.weight"] = output * _GAIN
    return save({name: item.astype(numpy.float16) for name, item in weights.items()}, {"format": "pt"})
