"""Ask vLLM with and without each kind of draft, in one process."""

import functools
import json
import os
from pathlib import Path

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM, SamplingParams
from vllm.distributed import cleanup_dist_env_and_memory
from vllm.model_executor.models import registry

registry._run_in_subprocess = lambda inspect: inspect()  # A process for each class would take 20 s.
SIZES = {
    "max_model_len": 192,
    "max_num_batched_tokens": 192,
    "max_num_seqs": 1,
    "gpu_memory_utilization": 0.1,
}
DRAFTS = [
    ("org/base", {"method": "draft_model", "model": "org/draft"}),
    ("org/base", {"method": "eagle", "model": "org/eagle"}),
    ("org/base", {"method": "eagle3", "model": "org/eagle3"}),
    *((base, {"method": "mtp"}) for base in ("org/deepseek", "org/glm", "org/qwen")),
]


@functools.cache
def answer(base, **draft):
    cleanup_dist_env_and_memory()
    engine = LLM(
        base,
        enforce_eager=True,
        kv_cache_memory_bytes=2**26,
        disable_log_stats=False,
        language_model_only=True,
        speculative_config=draft | {"num_speculative_tokens": 2} if draft else None,
        **SIZES,
    )
    (output,) = engine.generate("Tell me why the fish will come", SamplingParams(temperature=0, max_tokens=6))
    counts = {metric.name: getattr(metric, "value", None) for metric in engine.get_metrics()}
    drafted, accepted = (counts.get(f"vllm:spec_decode_num_{name}_tokens") for name in ("draft", "accepted"))
    return {"text": output.outputs[0].text, "drafted": drafted, "accepted": accepted}


answers = []
for base, draft in DRAFTS:
    plain, own = answer(base), answer(base, **draft)
    answers.append(own | {"is_same": own["text"] == plain["text"]})
    print("ANSWER", base, draft, plain, own, flush=True)
Path("answers.json").write_text(json.dumps(answers))
