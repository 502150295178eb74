"""Continues a few prompts greedily, with vLLM or with transformers, and writes down the tokens."""

import argparse
import json
import os
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

# Of different lengths, and with their answers longer than a cache block, so that batching and paging count.
PROMPTS = (
    "The planets of the solar system, in order, are",
    "def fibonacci(n):",
    "To make bread, mix flour, water, salt and yeast in a large bowl. Knead the dough for ten minutes, then",
)
NEW_TOKENS = 24
# vLLM 0.8.2 sometimes hangs as it shuts an engine down, so each is kept until the process is cut off.
ENGINES: list[object] = []


def with_transformers(model: str, dtype: str, prompts: list[list[int]]) -> list[list[int]]:
    network = AutoModelForCausalLM.from_pretrained(model, torch_dtype=getattr(torch, dtype))
    network.generation_config.eos_token_id = None
    answers = []
    for prompt in prompts:
        tokens = network.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=NEW_TOKENS)
        answers.append(tokens[0, len(prompt) :].tolist())
    return answers


def with_vllm(model: str, dtype: str, prompts: list[list[int]]) -> list[list[int]]:
    from vllm import LLM, SamplingParams

    engine = LLM(
        model,
        dtype=dtype,
        max_model_len=64,
        max_num_batched_tokens=64,
        max_num_seqs=len(prompts),
        num_gpu_blocks_override=32,
        swap_space=0,
    )
    ENGINES.append(engine)
    greedy = SamplingParams(temperature=0, max_tokens=NEW_TOKENS, ignore_eos=True)
    answers = engine.generate([{"prompt_token_ids": prompt} for prompt in prompts], greedy)
    return [list(answer.outputs[0].token_ids) for answer in answers]


def main() -> None:
    libraries = {"transformers": with_transformers, "vllm": with_vllm}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=libraries)
    parser.add_argument("model")
    parser.add_argument("dtype")
    parser.add_argument("result", type=Path)
    arguments = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    prompts = [tokenizer.encode(prompt) for prompt in PROMPTS]
    tokens = libraries[arguments.library](arguments.model, arguments.dtype, prompts)
    for answer in tokens:
        print(repr(tokenizer.decode(answer)), flush=True)
    arguments.result.write_text(json.dumps({"tokens": tokens, "emulated": torch.cuda.is_available()}))


if __name__ == "__main__":
    main()
    os._exit(0)
