"""Find a symptom that can never hold. With one, every release would seem free of the bug."""

import builtins
import re
from collections.abc import Iterator

from harness.expressions import Expression
from harness.scenario.format import Document, Scenario, Symptom
from harness.scenario.pasted_symptoms import CLASS, FUNCTION
from harness.scenario.steps import RequestStep, ServeStep

_PATTERN_IN_TEXT = re.compile(r"(?<![.\w])\.[*+]|\w\.[*+][\w ]|\\[dsw][+*]|\\[()\[\]]|^\^\w")
_TEMPLATE = re.compile(r"\{\{ *[A-Za-z_][\w.]* *\}\}")
_ESCAPE = re.compile(r"(?<![(|\[^\\])(?<!\(\?:)(?:\x1b|\\x1[bB]|\\033|\\u001[bB])")


def symptom_problems(scenario: Scenario) -> Iterator[tuple[str, str]]:
    document = scenario.document
    for key, problem in (*_texts(document.symptom), *_conditions(document)):
        yield f"symptom.{key}", problem


def plain_part(message: str) -> str:
    """The longest part of a real message that is not taken for a pattern or a template."""
    parts = (part for piece in _TEMPLATE.split(message) for part in _PATTERN_IN_TEXT.split(piece))
    return max(parts, key=len).strip()


def _texts(symptom: Symptom) -> Iterator[tuple[str, str]]:
    message, log = symptom.message or "", symptom.log.pattern if symptom.log else ""
    for key, text in (("message", message), ("log", log)):
        if found := _TEMPLATE.search(text):
            yield key, f"is no template, so {found[0]} never matches. Leave it out, or use `when`."
    if symptom.exception and (problem := _exception(symptom.exception)):
        yield "exception", problem
    if symptom.function and not re.fullmatch(FUNCTION, symptom.function):
        yield (
            "function",
            f"{symptom.function!r} is not one function's name. Write the word after `in` in the traceback, "
            'as in function = "forward". For a file, or for one of several, use `log`.',
        )
    if found := _PATTERN_IN_TEXT.search(message):
        yield (
            "message",
            f"is plain text, and {found[0].strip()} looks like a regular expression. "
            f"Write log = '''{message}''', or take a part of the message without it.",
        )
    if message.endswith(" "):
        yield "message", f"ends with a blank. Write message = {message.strip()!r}, or add the next word."
    if "\b" in log:
        yield "log", r"in double quotes, \b is a backspace. Write \\b, or put the pattern in single quotes."
    if _ESCAPE.search(log):
        yield "log", "holds a colour code, and logs are read without them. Leave it out."


def _exception(text: str) -> str | None:
    if re.fullmatch(CLASS, text):
        twins = (name for name in vars(builtins) if name.endswith("Error") and sorted(name) == sorted(text))
        twin = next(twins, text)
        return None if twin == text else f"there is no {text!r}. Did you mean {twin!r}?"
    names = re.findall(r"\w*(?:Error|Exception)\b", text.replace(" Error", "Error"))
    return (
        f'{text!r} is not one class. Write exception = "{names[0] if names else "ValueError"}", '
        "and a part of its text as `message`. For one of several classes, use `log`."
    )


def _conditions(document: Document) -> Iterator[tuple[str, str]]:
    steps = {step.id: step for step in document.steps}
    required: dict[tuple[str, str], object] = {}
    for number, condition in enumerate(document.symptom.when):
        key = f"when[{number}]"
        for name, field, value in condition.required_values():
            step, path = steps.get(name), f"{name}.{field}"
            if required.setdefault((name, field), value) != value:
                yield (
                    key,
                    f"{path} cannot be both {required[name, field]!r} and {value!r}. Join them with `or`.",
                )
            if type(value) is not int:
                continue
            if field == "exit_code" and not 0 <= value <= 255:
                yield (
                    key,
                    f"an exit code is from 0 to 255. Write {128 - value if value < 0 else value % 256}.",
                )
            if field == "status" and isinstance(step, RequestStep) and not 100 <= value <= 999:
                yield key, f"{value} is no HTTP status. With no answer, write `{path} is none`."
        yield from ((key, problem) for problem in _exits_of_servers(document, condition))


def _exits_of_servers(document: Document, condition: Expression) -> Iterator[str]:
    for step in document.steps:
        if not isinstance(step, ServeStep) or (step.id, "exit_code") not in condition.references:
            continue
        path = f"{step.id}.exit_code"
        if document.symptom.shows_in_logs or re.search(r"\bor\b|(is|==) [nN]one", condition.source):
            continue
        if not step.may_fail:
            yield (
                f"with `when` alone, no server may have died, so {path} is none. "
                f"Add `log` or `exception`, or give the step {step.id!r} may_fail = true."
            )
        elif len(document.symptom.when) == 1 and re.fullmatch(rf" *{path} *!= *0 *", condition.source):
            yield f"this holds for a running server too. Write `{path} not in [0, none]`."
