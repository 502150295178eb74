"""Have vLLM answer with each model, and compare its logits with those of transformers.

    python compare.py NAME=FOLDER[:REFERENCE] ...

It prints one JSON line for each model, and writes all to outcomes.json. The models share one process, and a
new one is forked after a failure. REFERENCE is the model that transformers runs, if that is another.
"""

import json
import os
import re
import signal
import sys
import time
import traceback
from pathlib import Path

os.environ |= {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_LOGGING_LEVEL": "WARNING", "TQDM_DISABLE": "1"}

import numpy
import torch
import transformers
import transformers.modeling_utils
from PIL import Image
from vllm import LLM, SamplingParams
from vllm.distributed import cleanup_dist_env_and_memory
from vllm.model_executor.models import registry

transformers.logging.set_verbosity_error()
SECONDS = 200
OUTCOMES = Path("outcomes.json")
# Longer than a sliding window.
TEXT = "Tell me why the dog will walk over the sea at night. " * 10


def prompt_for(folder, config):
    """Give what vLLM is asked, and what transformers is."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    if not Path(folder, "preprocessor_config.json").exists():
        tokens = tokenizer(TEXT).input_ids[:180]
        return {"prompt_token_ids": tokens}, {"input_ids": torch.tensor([tokens])}
    if getattr(config, "vision_config", None):
        pixels = numpy.random.RandomState(0).randint(256, size=(8, 8, 3), dtype=numpy.uint8)
        kind, key, item = "image", "images", Image.fromarray(pixels).resize((112, 112))
    else:
        kind, key, item = "audio", "audio", numpy.sin(numpy.arange(16_000, dtype=numpy.float32) / 5)
    if config.is_encoder_decoder:
        features = transformers.AutoFeatureExtractor.from_pretrained(folder)(item, return_tensors="pt")
        start = [config.decoder_start_token_id]
        sound = {"prompt": "", "multi_modal_data": {kind: (item, 16_000)}}
        asked = {"encoder_prompt": sound, "decoder_prompt": {"prompt_token_ids": start}}
        return asked, {**features, "input_ids": torch.tensor([start])}
    messages = [{"role": "user", "content": [{"type": kind}, {"type": "text", "text": TEXT[:52]}]}]
    text = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    inputs = transformers.AutoProcessor.from_pretrained(folder)(
        text=[text], **{key: [item]}, return_tensors="pt"
    )
    return {"prompt": text, "multi_modal_data": {kind: item if kind == "image" else (item, 16_000)}}, inputs


def difference(own, reference):
    """The root mean square, in units of the spread of the logits. Unrelated models give about 1.4."""
    own, reference = (values - values.mean(dim=-1, keepdim=True) for values in (own, reference))
    return float((own - reference).square().mean().sqrt() / reference.std())


def examine(folder, reference, outcome):
    config = transformers.AutoConfig.from_pretrained(reference)
    asked, inputs = prompt_for(reference, config)
    has_media = "prompt_token_ids" not in asked
    length = max(768, inputs["input_ids"].shape[1] + 8) if has_media else 192
    length = min(length, getattr(config, "max_target_positions", length))
    # The largest picture or sound must fit into one batch.
    batch = 2560 if re.match("whisper|gemma4_unified", config.model_type) else length
    limits = {"max_model_len": length, "max_num_batched_tokens": batch, "max_num_seqs": 1}
    engine = LLM(
        folder,
        enforce_eager=True,
        max_logprobs=-1,
        kv_cache_memory_bytes=2**26,
        gpu_memory_utilization=0.1,
        **limits,
    )
    outcome["loads"] = True
    generates = bool({"generate", "transcription"} & set(engine.supported_tasks))
    is_embedder = Path(folder, "modules.json").exists()
    if generates:
        settings = SamplingParams(temperature=0, max_tokens=3, logprobs=-1, ignore_eos=True)
        (output,) = engine.generate(asked, settings, use_tqdm=False)
        answer = output.outputs[0]
        own = torch.tensor([[step[token].logprob for token in sorted(step)] for step in answer.logprobs])
        outcome["text"] = answer.text
    elif is_embedder:
        own = torch.tensor(engine.embed(asked, use_tqdm=False)[0].outputs.embedding)
    else:
        own = torch.tensor(engine.classify(asked, use_tqdm=False)[0].outputs.probs)
    outcome["answers"] = bool(own.isfinite().all())
    if generates and output.prompt_token_ids != inputs["input_ids"][0].tolist():
        raise ValueError("vLLM and transformers turn the prompt into different tokens")
    kind = getattr(transformers, config.architectures[0], transformers.AutoModelForCausalLM)
    kind = transformers.AutoModel if is_embedder else kind
    kind = getattr(transformers, kind.__name__.replace("For", "ThinkerFor"), kind)  # It does not speak.
    options = {"attn_implementation": "eager", "experts_implementation": "eager"}
    model = kind.from_pretrained(reference, dtype=torch.float32, **options).eval()
    inputs = {
        key: item.float() if torch.is_tensor(item) and item.is_floating_point() else item
        for key, item in inputs.items()
    }
    with torch.no_grad():
        if generates:
            ids = torch.cat([inputs["input_ids"], torch.tensor([answer.token_ids[:-1]])], dim=1)
            longer = {
                key: torch.nn.functional.pad(value, (0, 2), value=int(key == "attention_mask"))
                for key, value in inputs.items()
                if key == "attention_mask" or key.endswith("type_ids")
            }
            del inputs["input_ids"]
            inputs |= longer | {"decoder_input_ids" if config.is_encoder_decoder else "input_ids": ids}
            logits = model(**inputs, use_cache=False).logits[0, -3:]
            outcome["difference"] = difference(own, logits)
        elif is_embedder:
            states = model(**inputs).last_hidden_state[0]
            pooled = states[-1] if "CausalLM" in config.architectures[0] else states.mean(dim=0)
            outcome["difference"] = difference(own, pooled / pooled.norm())
        else:
            logits = model(**inputs).logits[0]
            outcome["difference"] = float(
                (own - (logits.softmax(0) if len(logits) > 1 else logits.sigmoid())).abs().max()
            )


def work(waiting):
    """Each model has its own journal, so that what one lacks does not end the cell."""
    signal.signal(signal.SIGALRM, lambda *_: sys.exit(f"No answer within {SECONDS} s"))
    for name, folders in waiting:
        outcome, started = {}, time.monotonic()
        (journal := Path("journal.jsonl")).write_text("")
        os.environ["REPRO_EMULATOR_JOURNAL"] = str(journal.absolute())
        signal.alarm(SECONDS)
        try:
            examine(folders[0], folders[-1], outcome)
        except BaseException as error:
            traceback.print_exc()
            outcome["failure"] = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        for lack in filter(
            None, (json.loads(line).get("lacks") for line in journal.read_text().splitlines())
        ):
            outcome = {"loads": outcome.get("loads"), "failure": f"The emulator lacks {lack}"}
            break
        note(name, outcome | {"seconds": round(time.monotonic() - started)})
        if "failure" in outcome:
            return
        cleanup_dist_env_and_memory()


def note(name, outcome):
    print("OUTCOME", json.dumps({"name": name, **outcome}), flush=True)
    OUTCOMES.write_text(json.dumps(json.loads(OUTCOMES.read_text()) | {name: outcome}))


def waiting():
    pairs = (argument.rpartition("=") for argument in sys.argv[1:])
    done = json.loads(OUTCOMES.read_text())
    return [(name, folders.split(":")) for name, _, folders in pairs if name not in done]


registry._run_in_subprocess = lambda inspect: inspect()  # A process for each class would take 20 s.
OUTCOMES.write_text("{}")
while waiting():
    if not (child := os.fork()):
        work(waiting())
        os._exit(0)
    if (status := os.waitpid(child, 0)[1]) and waiting():
        note(waiting()[0][0], {"failure": f"The process ended with status {status}"})
