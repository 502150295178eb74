"""Generate with no server. The arguments are the model and the engine's own flags."""

import json
from pathlib import Path

from vllm import LLM, EngineArgs, SamplingParams
from vllm.utils.argparse_utils import FlexibleArgumentParser

PROMPT = "Tell me why the fish will come over the river at night"

if __name__ == "__main__":
    parser = EngineArgs.add_cli_args(FlexibleArgumentParser())
    engine = LLM(**vars(parser.parse_args()))
    outputs = engine.generate([PROMPT] * 2, SamplingParams(temperature=0, max_tokens=12))
    texts = [output.outputs[0].text for output in outputs]
    Path("texts.json").write_text(json.dumps(texts))
