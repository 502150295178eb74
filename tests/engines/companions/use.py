"""Ask vLLM with each kind of tiny model, in one process."""

import json
import os
import sys
from pathlib import Path

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM, SamplingParams
from vllm.distributed import cleanup_dist_env_and_memory
from vllm.lora.request import LoRARequest
from vllm.model_executor.models import registry

PROMPT = "Tell me why the fish will come over the river"
GREEDY = SamplingParams(temperature=0, max_tokens=12)
registry._run_in_subprocess = lambda inspect: inspect()  # A process for each class would take 20 s.
seeing, plain, adapter = sys.argv[1:]
answers = {}


def start(model, **options):
    cleanup_dist_env_and_memory()
    sizes = {
        "max_model_len": 192,
        "max_num_batched_tokens": 192,
        "max_num_seqs": 1,
        "gpu_memory_utilization": 0.1,
    }
    return LLM(model, enforce_eager=True, kv_cache_memory_bytes=2**24, **sizes, **options)


def text(outputs):
    print(outputs[0].outputs[0].text, flush=True)
    return outputs[0].outputs[0].text


def about(url):
    return [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]


answers["said"] = text(
    start("org/speaker").chat([{"role": "user", "content": "Hi"}], SamplingParams(max_tokens=99))
)
engine = start(seeing)
answers["pictures"] = [text(engine.chat(about(url), GREEDY)) for url in os.environ["PICTURES"].split()]
del engine  # Its end would take down the next one's process groups.
engine = start(plain, enable_lora=True)
answers["plain"] = text(engine.generate(PROMPT, GREEDY))
answers["adapted"] = text(engine.generate(PROMPT, GREEDY, lora_request=LoRARequest("one", 1, adapter)))
Path("answers.json").write_text(json.dumps(answers))
