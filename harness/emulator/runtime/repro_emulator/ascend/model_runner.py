"""The one declared exception to the emulator's rules: a model runner that runs no model.

It loads no weights and answers each step with the same token. The plugin's platform, patches, scheduler and
worker around it are real. A request whose answer could only be invented is refused.
"""

from __future__ import annotations

import dataclasses
from types import ModuleType
from typing import Any

from vllm.v1.kv_cache_interface import FullAttentionSpec
from vllm.v1.outputs import ModelRunnerOutput

from .. import journal
from ..kernels import refuse
from ..missing import Partial, hollow
from .torch_npu import memory

# Past the special tokens with which vocabularies begin, and within the smallest of them.
TOKEN = 100
_NAME = "vllm-ascend's model runner"
# The worker asserts that loading a model used some memory.
_NOMINAL_WEIGHT_BYTES = 64 << 20


def fill(module: ModuleType) -> None:
    vars(module)["NPUModelRunner"] = FixedTokenRunner
    hollow(module)


class FixedTokenRunner(Partial):
    torchair_graph_enabled = False

    def __init__(self, vllm_config: Any, device: object) -> None:
        super().__init__("NPUModelRunner")
        journal.stand_in(f"{_NAME} (no forward pass; emits a fixed token)")
        refuse(
            _NAME,
            pipeline_parallelism=vllm_config.parallel_config.pipeline_parallel_size > 1,
            speculative_decoding=vllm_config.speculative_config is not None,
            lora=vllm_config.lora_config is not None,
        )
        self.vllm_config = vllm_config
        self.dp_size = vllm_config.parallel_config.data_parallel_size
        self._prompt_lengths: dict[str, int] = {}

    def load_model(self) -> None:
        memory.reserve(_NOMINAL_WEIGHT_BYTES)

    def get_supported_tasks(self) -> tuple[str, ...]:
        return ("generate",)

    def get_supported_pooling_tasks(self) -> list[str]:
        return []

    def get_kv_cache_spec(self) -> dict[str, Any]:
        model, parallel = self.vllm_config.model_config, self.vllm_config.parallel_config
        layer = _construct(
            FullAttentionSpec,
            block_size=self.vllm_config.cache_config.block_size,
            num_kv_heads=model.get_num_kv_heads(parallel),
            head_size=model.get_head_size(),
            dtype=model.dtype,
            use_mla=model.use_mla,
        )
        return {
            f"model.layers.{index}.self_attn.attn": layer for index in range(model.get_num_layers(parallel))
        }

    def _nothing_to_run(self, *args: object, **kwargs: object) -> None:
        pass

    initialize_kv_cache = profile_run = capture_model = eplb_warmup = _dummy_run = _nothing_to_run

    def _get_forward_metadata_across_dp(self, num_tokens: int, with_prefill: bool) -> tuple[int, bool]:
        """With no forward pass there is nothing to pad to the other ranks' size."""
        return num_tokens, with_prefill

    def execute_model(self, scheduler_output: Any, intermediate_tensors: object = None) -> Any:
        with journal.our_fault(f"{_NAME} for this release"):
            return self._step(scheduler_output)

    def _step(self, scheduled: Any) -> Any:
        refuse(_NAME, structured_output=getattr(scheduled, "grammar_bitmask", None) is not None)
        for request_id in scheduled.finished_req_ids:
            self._prompt_lengths.pop(request_id, None)
        computed = _computed_tokens(scheduled.scheduled_cached_reqs)
        for request in scheduled.scheduled_new_reqs:
            _check(request.sampling_params)
            self._prompt_lengths[request.req_id] = len(request.prompt_token_ids)
            computed[request.req_id] = request.num_computed_tokens
        tokens = {
            # A prompt that is read in chunks yields its first token with the last of them.
            request_id: [TOKEN] if computed[request_id] + count >= self._prompt_lengths[request_id] else []
            for request_id, count in scheduled.num_scheduled_tokens.items()
        }
        return _construct(
            ModelRunnerOutput,
            req_ids=list(tokens),
            req_id_to_index={request_id: index for index, request_id in enumerate(tokens)},
            sampled_token_ids=list(tokens.values()),
            spec_token_ids=None,
            logprobs=None,
            prompt_logprobs_dict={},
            pooler_output=[],
        )


def _check(sampling: Any) -> None:
    refuse(_NAME, pooling=sampling is None)
    refuse(
        _NAME,
        logprobs=sampling.logprobs is not None or sampling.prompt_logprobs is not None,
        forced_tokens=bool(sampling.logit_bias or sampling.allowed_token_ids or sampling.bad_words),
        cache_transfer=bool((sampling.extra_args or {}).get("kv_transfer_params")),
    )


def _computed_tokens(running: Any) -> dict[str, int]:
    """vLLM lists running requests one by one up to 0.9.1, and as columns after that."""
    if isinstance(running, list):
        return {request.req_id: request.num_computed_tokens for request in running}
    return dict(zip(running.req_ids, running.num_computed_tokens))


def _construct(record: Any, **values: object) -> Any:
    """Build one of vLLM's dataclasses from those of `values` that this release has."""
    fields = {field.name for field in dataclasses.fields(record)}
    with journal.our_fault(f"{_NAME} for this release"):
        return record(**{name: value for name, value in values.items() if name in fields})
