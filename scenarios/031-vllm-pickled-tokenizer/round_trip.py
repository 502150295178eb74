"""Send an LLM's tokenizer through a pickle, as a pool of processes does."""

import json
import pickle
from pathlib import Path

from vllm import LLM, EngineArgs
from vllm.utils.argparse_utils import FlexibleArgumentParser

if __name__ == "__main__":
    options = EngineArgs.add_cli_args(FlexibleArgumentParser()).parse_args()
    tokenizer = LLM(**vars(options)).get_tokenizer()
    copy = pickle.loads(pickle.dumps(tokenizer))
    text = "The road to the sea"
    tokens = {"before": tokenizer.encode(text), "after": None if copy is None else copy.encode(text)}
    Path("tokens.json").write_text(json.dumps(tokens))
