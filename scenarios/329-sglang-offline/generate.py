"""Generate with no server. The arguments are the model and the engine's own flags."""

import argparse
import json
from pathlib import Path

import sglang

PROMPT = "Tell me why the fish will come over the river at night"

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--model-path")
    for size in ("--max-total-tokens", "--cuda-graph-max-bs-prefill", "--cuda-graph-max-bs-decode"):
        parser.add_argument(size, type=int, default=argparse.SUPPRESS)
    engine = sglang.Engine(**vars(parser.parse_args()))
    outputs = engine.generate([PROMPT] * 2, {"temperature": 0, "max_new_tokens": 12})
    texts = [output["text"] for output in outputs]
    engine.shutdown()
    Path("texts.json").write_text(json.dumps(texts))
