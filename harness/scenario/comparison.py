"""Ask a server, and measure how far its answer is from the one that transformers computes on the CPU.

A cell runs a copy of this file with its own Python: see `compare_command()` in docs/scenario-format.md.
"""

from __future__ import annotations

import argparse
import base64
import functools
import http.client
import io
import itertools
import json
import math
import wave
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

TEXT = "Tell me why the dog will walk over the sea at night."
DOCUMENTS = ["The dog will walk.", "A fish will come over the river.", "Why is the moon black at night?"]
TOKENS, CHOICES = 8, 5
UNRELATED = 9.0
"""The difference of an answer that cannot be compared at all, such as one with a NaN."""
_LIKELY = 200

Json = Any
Step = tuple[str, dict[str, float]]
"""A generated token, and the log probabilities of its likeliest rivals and of itself."""


def post(port: int, path: str, body: Json | None) -> tuple[int | None, Json]:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    try:
        method, data = ("POST", json.dumps(body)) if body else ("GET", None)
        connection.request(method, path, data, {"Content-Type": "application/json"})
        response = connection.getresponse()
        text = response.read()
    except (OSError, http.client.HTTPException) as error:
        return None, repr(error)
    return response.status, json.loads(text) if response.status == 200 else text.decode(errors="replace")


def question(options: argparse.Namespace) -> tuple[str, Json]:
    if options.task == "embed":
        return "/v1/embeddings", {"input": DOCUMENTS}
    if options.task == "rerank":
        return "/v1/rerank", {"query": TEXT, "documents": DOCUMENTS}
    greedy = {"max_tokens": TOKENS, "temperature": 0, "ignore_eos": True}
    if not options.medium:
        return "/v1/completions", {"prompt": TEXT, "logprobs": CHOICES, **greedy}
    key = f"{kind_of(options.medium)}_url"
    content = [{"type": key, key: {"url": options.medium}}, {"type": "text", "text": TEXT}]
    messages = [{"role": "user", "content": content}]
    return "/v1/chat/completions", {"messages": messages, "logprobs": True, "top_logprobs": CHOICES, **greedy}


def kind_of(data_url: str) -> str:
    return data_url.removeprefix("data:").partition("/")[0]


def repeated(data_url: str, times: int) -> str:
    """A long sound would not fit on a command line."""
    head, _, data = data_url.partition(",")
    with (
        wave.open(io.BytesIO(base64.b64decode(data))) as short,
        wave.open(file := io.BytesIO(), "wb") as long,
    ):
        long.setparams(short.getparams())
        long.writeframes(short.readframes(short.getnframes()) * times)
    return f"{head},{base64.b64encode(file.getvalue()).decode()}"


def steps_of(answer: Json) -> list[Step]:
    given = answer["choices"][0].get("logprobs") or {}
    if "content" in given:
        return [
            (step["token"], {rival["token"]: rival["logprob"] for rival in step["top_logprobs"]})
            for step in given["content"] or ()
        ]
    return list(zip(given.get("tokens") or (), given.get("top_logprobs") or ()))


def distance(errors: list[float], spread: float) -> float:
    """Their root mean square, in units of `spread`."""
    value = math.sqrt(sum(error * error for error in errors) / len(errors)) / spread if errors else math.inf
    return value if value < UNRELATED else UNRELATED


def follow(
    steps: list[Step], next_logprobs: Callable[[list[int]], Any], tokenizer: Any, wanted: int = 1
) -> list[float]:
    """Each token's difference. The reference follows the server's tokens, so a near tie is harmless.

    Of `wanted` tokens, those that the server did not give count as unrelated.
    """
    text_of = functools.cache(lambda number: tokenizer.decode([number]))

    def number_of(text: str, ranked: list[int]) -> int | None:
        """Servers name tokens by their text, and differ on whether that has a leading space."""
        same = (number for number in ranked[:_LIKELY] if text_of(number) == text)
        alike = (number for number in ranked if text_of(number).strip() == text.strip())
        return next(itertools.chain(same, alike), None)

    chosen: list[int] = []
    differences = []
    for token, rivals in steps:
        logprobs = next_logprobs(chosen)
        values, ranked = logprobs.tolist(), (-logprobs).argsort().tolist()
        if (number := number_of(token, ranked)) is None:
            break
        known = ((number_of(text, ranked), logprob) for text, logprob in rivals.items())
        errors = [logprob - values[ranked[-1] if rival is None else rival] for rival, logprob in known]
        differences.append(distance([*errors, max(values) - values[number]], float(logprobs.std())))
        chosen.append(number)
    return differences + [UNRELATED] * (max(wanted, len(steps)) - len(differences))


def load(folder: str, class_name: str = "") -> tuple[Any, Any]:
    import torch
    import transformers

    torch.set_grad_enabled(False)
    config = transformers.AutoConfig.from_pretrained(folder)
    kind = getattr(transformers, class_name or config.architectures[0])
    model = kind.from_pretrained(folder, torch_dtype=torch.float32, attn_implementation="eager")
    return model.eval(), transformers.AutoTokenizer.from_pretrained(folder)


def merge(model: Any, adapter: Path) -> None:
    from safetensors.torch import load_file

    config = json.loads((adapter / "adapter_config.json").read_text(encoding="utf-8"))
    scale = config["lora_alpha"] / config["r"] ** (0.5 if config.get("use_rslora") else 1)
    tensors = load_file(adapter / "adapter_model.safetensors")
    for name in (name for name in tensors if ".lora_A." in name):
        layer = model.get_submodule(name.removeprefix("base_model.model.").partition(".lora_A.")[0])
        layer.weight += scale * tensors[name.replace("lora_A", "lora_B")].float() @ tensors[name].float()


def inputs_with(folder: str, tokenizer: Any, data_url: str, *, is_blank: bool) -> dict[str, Any]:
    import numpy
    import transformers
    from PIL import Image

    kind, file = kind_of(data_url), io.BytesIO(base64.b64decode(data_url.partition(",")[2]))
    medium: dict[str, Any]
    if kind == "image":
        picture = Image.open(file).convert("RGB")
        medium = {"images": [Image.new("RGB", picture.size) if is_blank else picture]}
    else:
        with wave.open(file) as sound:
            samples = numpy.frombuffer(sound.readframes(sound.getnframes()), "<i2") / 2**15
        medium = {"audio": [samples.astype("float32") * (not is_blank)]}
    messages = [{"role": "user", "content": [{"type": kind}, {"type": "text", "text": TEXT}]}]
    text = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    return dict(
        transformers.AutoProcessor.from_pretrained(folder)(text=[text], **medium, return_tensors="pt")
    )


def compare_generation(options: argparse.Namespace, answer: Json) -> dict[str, Any]:
    import torch

    model, tokenizer = load(options.model)

    def differences(inputs: dict[str, Any]) -> list[float]:
        def next_logprobs(chosen: list[int]) -> Any:
            added = {key: [0] * len(chosen) for key in inputs if key.endswith("type_ids")}
            added |= {"input_ids": chosen, "attention_mask": [1] * len(chosen)}
            longer = {
                key: torch.cat([inputs[key], inputs[key].new_tensor([more])], dim=1)
                for key, more in added.items()
            }
            return model(**(inputs | longer), use_cache=False).logits[0, -1].log_softmax(0)

        return follow(steps_of(answer), next_logprobs, tokenizer, TOKENS)

    plain = control = dict(tokenizer(TEXT, return_tensors="pt", return_token_type_ids=False))
    if options.medium:
        plain, control = (
            inputs_with(options.model, tokenizer, options.medium, is_blank=blank) for blank in (False, True)
        )
    found = {"without": median(differences(control))} if options.medium or options.adapter else {}
    if options.adapter:
        merge(model, Path(options.adapter))
    each = differences(plain)
    return {"difference": distance(each, 1), "median": median(each), "each": each, **found}


def compare_rows(own: list[list[float | None]], reference: Any) -> dict[str, float]:
    """The unit is how much the inputs' answers differ, so one answer for them all gives 1 or more."""
    if [len(row) for row in own] != [len(row) for row in reference]:
        return {"difference": UNRELATED}
    pairs = zip((value for row in own for value in row), reference.flatten().tolist())
    errors = [math.nan if value is None else value - expected for value, expected in pairs]
    return {"difference": distance(errors, math.sqrt(((reference - reference.mean(0)) ** 2).mean()))}


def compare_embeddings(options: argparse.Namespace, answer: Json) -> dict[str, float]:
    import torch

    model, tokenizer = load(options.model, "AutoModel")
    modes = json.loads(Path(options.model, "1_Pooling/config.json").read_text(encoding="utf-8"))
    rows = []
    for text in DOCUMENTS:
        states = model(tokenizer(text, return_tensors="pt").input_ids).last_hidden_state[0]
        pooled = {"mean_tokens": states.mean(0), "cls_token": states[0], "lasttoken": states[-1]}
        rows.append(next(row / row.norm() for key, row in pooled.items() if modes.get(f"pooling_mode_{key}")))
    return compare_rows([item["embedding"] for item in answer["data"]], torch.stack(rows))


def compare_ranks(options: argparse.Namespace, answer: Json) -> dict[str, float]:
    """vLLM gives probabilities, and SGLang gives logits."""
    import torch

    model, tokenizer = load(options.model)
    logits = torch.cat([model(**tokenizer([TEXT], [text], return_tensors="pt")).logits for text in DOCUMENTS])
    is_vllm = isinstance(answer, dict)
    results = sorted(answer["results"] if is_vllm else answer, key=lambda result: int(result["index"]))
    own = [[result["relevance_score" if is_vllm else "score"]] for result in results]
    return compare_rows(own, logits.sigmoid() if is_vllm else logits)


TASKS = {"generate": compare_generation, "embed": compare_embeddings, "rerank": compare_ranks}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port", type=int)
    parser.add_argument("model")
    parser.add_argument("--task", choices=TASKS, default="generate")
    parser.add_argument("--name", help="the model that the request names; by default, the server's first")
    parser.add_argument("--adapter", help="the folder of the LoRA adapter that the server applies")
    parser.add_argument("--medium", help="a picture or a sound, as a data URL")
    parser.add_argument("--repeat", type=int, help="how many times the sound is played")
    options = parser.parse_args()
    if options.repeat:
        options.medium = repeated(options.medium, options.repeat)
    status, answer = post(options.port, "/v1/models", None)
    if status == 200:
        path, body = question(options)
        status, answer = post(options.port, path, {"model": options.name or answer["data"][0]["id"], **body})
    found = TASKS[options.task](options, answer) if status == 200 else {}
    print(json.dumps(found or answer))
    Path("comparison.json").write_text(json.dumps({"status": status, "answer": answer, **found}))


if __name__ == "__main__":
    main()
