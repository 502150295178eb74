"""What a scenario's checks depend on, and what is left of `success` without some of its steps."""

import re
from collections.abc import Collection, Iterator

from harness.scenario.expressions.expression import Expression
from harness.scenario.format import Document, Scenario
from harness.scenario.steps import RequestStep, RunStep, ServeStep

# A run on an affected release cannot show that `success` needs a stream, or that an answer lacks logprobs
# only because none were asked for. So where a check reads the left side, what matches the right side stays.

_LENGTH = r"max_(new_|completion_|output_)?tokens|min_tokens|ignore_eos"
_FIELDS = (
    (r"\.(events|done|first_token\w*)\b", r"stream"),
    (r"\busage\b", r"stream_options|include_usage"),
    (r"completion_tokens|total_tokens|finish_reason", _LENGTH),
    (r"\b(text|content)\b[^.]*[=!]= *['\"\w]", rf"temperature|seed|{_LENGTH}"),
    (r"tool_calls", r"tools|tool_choice"),
    (r"logprob", r"\w*logprob\w*"),
    (r"choices(\[[1-9]| *\| *(length|count))", r"n"),
)
_SETTINGS = (
    (r"(?<!not) in \w+\.log\b|\.log is (search|match)|\.log\.count", r"(?i).*log(ging)?[-_]level"),
    (r"tool_calls", r"--(enable.auto.tool.choice|tool.call.parser)"),
    (r"\.reasoning", r"--(enable.reasoning|reasoning.parser)"),
    (r"cached_tokens|prefix_cache", r"--enable.(prefix.caching|prompt.tokens.details|cache.report)"),
    (r"\.(metrics|samples)\b", r"--enable.metrics"),
    (r"spec_(verify|decode|accept)", r"--speculative.*"),
)
_ALSO_IN_ANSWERS = ("model", "text", "content", "type", "name")


def names_in_symptom(document: Document) -> set[str]:
    conditions = [*document.symptom.when, *([document.slowdown.measure] if document.slowdown else [])]
    return {name for condition in conditions for name in _names(condition)}


def depend_on_setting(document: Document, name: str) -> bool:
    return _is_listed(_SETTINGS, "\n".join(item.source for item in document.expressions.values()), name)


def depend_on_field(document: Document, step: str, name: str) -> bool:
    text = _reading(document, step)
    is_read = re.search(rf"\.{re.escape(name)}\b", text.replace(f"{step}.", " ")) is not None
    return (is_read and name.isidentifier() and name not in _ALSO_IN_ANSWERS) or _is_listed(
        _FIELDS, text, name
    )


def depend_on_count(document: Document, step: str, count: int) -> bool:
    pattern = rf"responses\[-?[1-9]|(?<![\w.]){count}(?![\w.])|\| *(length|count) *[<>=!]+ *(?![01]\b)\d"
    return re.search(pattern, _reading(document, step)) is not None


def _reading(document: Document, step: str) -> str:
    parts = (part for item in document.expressions.values() for part in _conjuncts(item.source))
    return "\n".join(part for part in parts if step in _names(Expression(part)))


def _is_listed(table: Collection[tuple[str, str]], text: str, name: str) -> bool:
    return any(re.search(read, text) and re.fullmatch(needed, name) for read, needed in table)


def _names(condition: Expression) -> set[str]:
    return {key if name == "ports" and key else name for name, key in condition.references}


# `success` without the checks of steps that are gone.

_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[(\[{}\])]|(?<![\w.])(?:and|or|if)\b""")


def _conjuncts(source: str) -> list[str]:
    """Split at each `and` that joins the whole expression."""
    parts, depth, start = [], 0, 0
    for token in _TOKEN.finditer(source):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if depth == 0 and token[0] in ("or", "if"):
            return [source]
        if depth == 0 and token[0] == "and":
            parts.append(source[start : token.start()].strip())
            start = token.end()
    return [*parts, source[start:].strip()]


def success_without(scenario: Scenario, gone: Collection[str]) -> list[str | None]:
    """What is left of each check, and then new ones. Raises ValueError if a pass would mean too little."""
    left = {step.id: step for step in scenario.document.steps if step.id and step.id not in gone}
    written = [condition.source for condition in scenario.document.success.when]
    checks: list[str | None] = []
    for source in written:
        parts = _conjuncts(source)
        kept = [part for part in parts if _names(Expression(part)).isdisjoint(gone)]
        checks.append(source if kept == parts else " and ".join(kept) or None)
    if checks == written:
        return checks
    read = {name for check in checks if check for name in _names(Expression(check))}
    steps = zip(scenario.step_ids, scenario.document.steps, strict=True)
    if requests := {name for name, step in steps if isinstance(step, RequestStep) and name not in gone}:
        if read.isdisjoint(requests) and (_checks_answers(scenario) or read.isdisjoint(left)):
            raise ValueError("`success` would check no answer.")
        return checks
    if read.isdisjoint(left):
        checks += _signs_of_health(left.values())
    if not any(check and not _names(Expression(check)).isdisjoint(left) for check in checks):
        raise ValueError("`success` would check no step.")
    return checks


def _checks_answers(scenario: Scenario) -> bool:
    requests = {step.id for step in scenario.document.steps if isinstance(step, RequestStep)}
    return any(not _names(condition).isdisjoint(requests) for condition in scenario.document.success.when)


def _signs_of_health(steps: Collection[object]) -> Iterator[str]:
    for step in steps:
        if isinstance(step, ServeStep | RunStep) and not (step.helper or step.may_fail or step.condition):
            yield (
                f"{step.id}.ready and {step.id}.alive"
                if step.kind == "serve"
                else f"{step.id}.exit_code == 0"
            )
