"""The kinds of step, as they are written."""

from typing import Annotated, ClassVar, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from harness.errors import suggest
from harness.scenario.expressions.shapes import NUMBER, TEXT, TRUTH, AnyKeys, Shape
from harness.scenario.fields import Condition, Data, Identifier, Number, Port, Ready, Variables, Words
from harness.tomlfile import Table


def _check_host(value: object) -> object:
    if isinstance(value, list):
        raise ValueError("must be one host's number. Write a step for each host")
    if isinstance(value, str) and "{{" not in value:
        raise ValueError(
            f"must be the number of the host that runs the step, from 0 and with no quotes, not {value!r}. "
            "An address belongs in the command"
        )
    return value


class _Step(Table):
    kind: ClassVar[str]
    evidence: ClassVar[tuple[str, ...]]
    """What an expression can read under the step's id."""

    id: Identifier | None = None
    condition: Condition | None = Field(None, alias="if")
    may_fail: bool = False
    timeout: Number = 1800
    host: Annotated[Number, BeforeValidator(_check_host)] | None = None


class _ProcessStep(_Step):
    env: Variables = Field(default_factory=dict)
    devices: Data = None
    helper: bool = False


class ServeStep(_ProcessStep):
    kind = "serve"
    evidence = ("ready", "alive", "exit_code", "log", "seconds", "stacks")

    serve: Words
    port: Port | None = None
    ready: Ready = "/health"

    @model_validator(mode="after")
    def _check_ready(self) -> Self:
        if self.port is False and self.ready and "ready" in self.model_fields_set:
            raise ValueError("has `ready`, and with `port = false` nothing can be asked. Leave one out")
        return self


class RunStep(_ProcessStep):
    kind = "run"
    evidence = ("exit_code", "timed_out", "log", "json", "seconds", "stacks")

    run: Words
    result: Words | None = None


class RequestStep(_Step):
    kind = "request"
    evidence = (
        *("status", "timed_out", "left", "cut", "failed", "seconds", "bytes", "truncated", "text", "json"),
        *("events", "done", "first_token_seconds", "content", "reasoning", "tool_calls", "finish_reason"),
        *("metrics", "samples", "stacks"),
    )

    request: Words
    timeout: Number = 300
    to: Words | None = None
    payload: Data = Field(None, alias="json")
    body: Words | None = None
    headers: Variables = Field(default_factory=dict)
    count: Number | None = None
    concurrency: Number = 1
    background: bool = False
    leave_after: Number | None = None

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        if self.payload is not None and self.body is not None:
            raise ValueError("has both `json` and `body`. Keep one")
        if self.count is None and "concurrency" in self.model_fields_set:
            raise ValueError("has `concurrency` without `count`. Say how many requests to send")
        return self


class WaitStep(_Step):
    kind = "wait"
    evidence = ()

    wait: Number


class MemoryStep(_Step):
    kind = "memory"
    evidence = ("mb", "processes")

    memory: Words


class StopStep(_Step):
    kind = "stop"
    evidence = ("timed_out", "seconds")

    stop: Words
    timeout: Number = 30


_TABLES = (ServeStep, RunStep, RequestStep, WaitStep, MemoryStep, StopStep)
_KINDS = {step.kind: step.__name__ for step in _TABLES}
_LOAD_EVIDENCE = ("responses", "failed", "failed_share", "latency", "first_token", "seconds", "stacks")
_TIMES: Shape = dict.fromkeys(("min", "mean", "p50", "p90", "p95", "p99", "max"), NUMBER)
_INNER_SHAPES: dict[str, Shape] = {
    **dict.fromkeys(("status", "exit_code", "seconds", "bytes", "first_token_seconds"), NUMBER),
    **dict.fromkeys(("failed_share", "mb", "processes"), NUMBER),
    **dict.fromkeys(("ready", "alive", "timed_out", "left", "cut", "failed", "truncated", "done"), TRUTH),
    **dict.fromkeys(("log", "stacks", "text", "content", "reasoning", "finish_reason"), TEXT),
    "json": None,
    "metrics": AnyKeys(NUMBER),
    "events": [None],
    "tool_calls": [{"name": TEXT, "arguments": TEXT}],
    "samples": [{"name": TEXT, "labels": AnyKeys(TEXT), "value": NUMBER}],
    "latency": _TIMES,
    "first_token": _TIMES,
}


def _check_kind(value: object) -> object:
    if not isinstance(value, dict):
        raise ValueError("must be a table. Start each step with [[steps]]")
    kinds = [key for key in value if key in _KINDS]
    if len(kinds) > 1:
        raise ValueError(f"has both `{kinds[0]}` and `{kinds[1]}`. Make them two steps")
    if not kinds:
        known = {field.alias or name for table in _TABLES for name, field in table.model_fields.items()}
        hint = next((f"Unknown key {key!r}. {suggest(key, known)}" for key in value if key not in known), "")
        raise ValueError(
            f"needs one of `serve`, `run`, `request`, `wait`, `memory` and `stop`. {hint}".strip()
        )
    return value


Step = Annotated[
    Annotated[ServeStep, Tag("ServeStep")]
    | Annotated[RunStep, Tag("RunStep")]
    | Annotated[RequestStep, Tag("RequestStep")]
    | Annotated[WaitStep, Tag("WaitStep")]
    | Annotated[MemoryStep, Tag("MemoryStep")]
    | Annotated[StopStep, Tag("StopStep")],
    Discriminator(lambda value: next(_KINDS[key] for key in value if key in _KINDS)),
    BeforeValidator(_check_kind),
]


def evidence_shape(step: Step) -> dict[str, Shape]:
    if not isinstance(step, RequestStep) or step.count is None:
        return _shape(*step.evidence)
    response = _shape(*(key for key in step.evidence if key != "stacks"))
    return {**_shape(*_LOAD_EVIDENCE), "failed": NUMBER, "responses": [response]}


def _shape(*keys: str) -> dict[str, Shape]:
    return {key: _INNER_SHAPES.get(key, {}) for key in keys}
