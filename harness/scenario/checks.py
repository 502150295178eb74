"""Find what is wrong with a scenario before anything is installed."""

import builtins
import difflib
import re
from collections.abc import Iterator

from harness.errors import UsageError, suggest
from harness.scenario.expressions.data import ExpressionError
from harness.scenario.expressions.expression import Expression, template_references
from harness.scenario.expressions.shapes import Shape, shape_of_values
from harness.scenario.format import Document, Scenario, Symptom
from harness.scenario.launch import Launch
from harness.scenario.pasted_symptoms import CLASS, FUNCTION
from harness.scenario.plan import Plan
from harness.scenario.planning import (
    COMPARE,
    HOST_NAMES,
    MEDIA_FUNCTIONS,
    RESERVED_NAMES,
    STEP_FUNCTIONS,
    Facts,
    installed_among,
    make_plan,
)
from harness.scenario.steps import RequestStep, RunStep, ServeStep, evidence_shape
from harness.scenario.versions import Range, Target
from harness.tracebacks.model import PATTERN_IN_TEXT

# Find a symptom that can never hold. With one, every release would seem free of the bug.

_TEMPLATE = re.compile(r"\{\{ *[A-Za-z_][\w.]* *\}\}")
_ESCAPE = re.compile(r"(?<![(|\[^\\])(?<!\(\?:)(?:\x1b|\\x1[bB]|\\033|\\u001[bB])")


def symptom_problems(scenario: Scenario) -> Iterator[tuple[str, str]]:
    document = scenario.document
    for key, problem in (*_texts(document.symptom, _all_vars(scenario)), *_impossible_conditions(document)):
        yield f"symptom.{key}", problem


def plain_part(message: str) -> str:
    """The longest part of a real message that is not taken for a pattern or a template."""
    parts = (part for piece in _TEMPLATE.split(message) for part in PATTERN_IN_TEXT.split(piece))
    return max(parts, key=len).strip()


def _texts(symptom: Symptom, variables: set[str]) -> Iterator[tuple[str, str]]:
    message, log = symptom.message or "", symptom.log.pattern if symptom.log else ""
    for key, text in (("message", message), ("log", log)):
        for found in _TEMPLATE.findall(text):  # With another name, it may be a chat template's own text.
            if found.strip("{ }").partition(".")[0] in (*RESERVED_NAMES, *variables):
                yield key, f"is no template, so {found} never matches. Leave it out, or use `when`."
    if symptom.exception and (problem := _exception(symptom.exception)):
        yield "exception", problem
    if symptom.function and not re.fullmatch(FUNCTION, symptom.function):
        yield (
            "function",
            f"{symptom.function!r} is not one function's name. Write the word after `in` in the traceback, "
            'as in function = "forward". For a file, or for one of several, use `log`.',
        )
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


def _impossible_conditions(document: Document) -> Iterator[tuple[str, str]]:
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


_ENGINES = ("vllm", "sglang")  # One may be installed as a dependency of the target.
_QUOTED = re.compile("'[^']*'|\"[^\"]*\"")
# A marker's text can hold a line break, and after it any option of the installer's.
_PLAIN_REQUIREMENT = re.compile(r'[\w.,<>=!~*+\[\]-]+(?:;(?: \(*(?:\w+|[<>=!~]+|"[\w.*-]*")\)*)+)?', re.ASCII)
_PASTED = {
    "\u00a0": "a non-breaking space",
    **dict.fromkeys("\u2018\u2019\u201c\u201d", "a typographic quote"),
}

Problem = tuple[str, str]
"""A key, and what is wrong with it."""


def check_scenario(scenario: Scenario) -> None:
    """Raise UsageError for the first problem."""
    checks = (_step_ids, _variants, _ranges, _template_names, _conditions, _host_numbers, _bodies)
    for check in (*checks, _pasted_characters, symptom_problems):
        for key, message in check(scenario):
            raise UsageError(f"{scenario.file}: {key}: {message}")
    for variant in scenario.variants:
        if scenario.environment(variant).confined:
            check_confinable(scenario, variant)
    find_doubts(scenario)


def check_confinable(scenario: Scenario, variant: str) -> None:
    """Raise UsageError if the file asks for what would reach past the confinement."""
    for key, message in _beyond_confinement(scenario, variant):
        raise UsageError(f"{scenario.file}: {key}: {message}")


def _beyond_confinement(scenario: Scenario, variant: str) -> Iterator[Problem]:
    environment = scenario.environment(variant)
    if environment.network:
        yield (
            "environment.network",
            "a confined cell has no network, as it could reach this machine's services. "
            "Leave it out, and name what the steps download as models.",
        )
    for pin in filter(None, (target.unreleased for target in scenario.document.versions.targets)):
        yield (
            "versions",
            f"{pin} would be built outside the confinement. Name a release, or pass it as --at.",
        )
    for text in environment.add:
        if not _PLAIN_REQUIREMENT.fullmatch(text):
            yield "environment.add", f"{text!r} is more than a name and versions. Leave out its marker."


def find_doubts(scenario: Scenario) -> list[str]:
    """Plan every cell, and say why the symptom could go unnoticed. Raises UsageError."""
    targets = (*scenario.document.versions.targets, *scenario.document.baselines)
    plans = (_render_dry(scenario, variant, target) for variant in scenario.variants for target in targets)
    return [*dict.fromkeys(doubt for plan in plans if plan for doubt in plan.doubts)]


def _step_ids(scenario: Scenario) -> Iterator[Problem]:
    for number, step_id in enumerate(scenario.step_ids):
        if step_id in scenario.step_ids[:number]:
            yield f"steps[{number}].id", f"an earlier step is called {step_id!r} too. Give each its own id."


def _variants(scenario: Scenario) -> Iterator[Problem]:
    for name, variant in scenario.variants.items():
        for reserved in sorted(set(variant.vars) & set(RESERVED_NAMES)):
            yield f"variants.{name}.vars.{reserved}", "templates have this name already. Choose another."
        if variant.hub and scenario.environment(name).network:
            yield f"variants.{name}.hub", "with `network = true`, the real Hub would answer. Leave one out."


def _ranges(scenario: Scenario) -> Iterator[Problem]:
    """A range may name any dependency, but a near miss of a target's name is a slip that never matches."""
    versions = scenario.document.versions
    known = {name for target in versions.targets for name in target.names}
    lists: dict[str, list[Range] | None] = {
        "versions.affected": versions.affected,
        "versions.applies": versions.applies,
        "versions.broken": versions.broken,
        **{f"variants.{name}.affected": variant.affected for name, variant in scenario.variants.items()},
    }
    for key, ranges in lists.items():
        for name in (name for item in ranges or () for name in item.names if name not in known):
            for near in difflib.get_close_matches(name, known, n=1, cutoff=0.85):
                if name[:-1] != near[:-1]:  # Sibling packages may differ in a last letter or digit.
                    yield key, f"no target has the package {name!r}. Did you mean {near!r}?"


def _template_names(scenario: Scenario) -> Iterator[Problem]:
    """Catch unknown names in the branches that a dry run does not take, too."""
    known = {*RESERVED_NAMES, *HOST_NAMES, *MEDIA_FUNCTIONS, COMPARE, *_all_vars(scenario)}
    for number, step in enumerate(scenario.document.steps):
        for name, field in type(step).model_fields.items():
            value, key = getattr(step, name), f"steps[{number}].{field.alias or name}"
            try:
                references = value.references if isinstance(value, Expression) else template_references(value)
            except ExpressionError as error:
                yield key, str(error)
                continue
            for unknown in sorted({name for name, _ in references} - known):
                yield key, f"unknown name {unknown!r}. {suggest(unknown, known)}"


def _conditions(scenario: Scenario) -> Iterator[Problem]:
    document = scenario.document
    steps = {step.id: evidence_shape(step) for step in document.steps if step.id}
    shapes = {**_template_shapes(scenario), **steps}
    unread = {step.id for step in document.steps if isinstance(step, RunStep) and step.result is None}
    known = {*RESERVED_NAMES, *HOST_NAMES, *_all_vars(scenario), *steps}.difference(STEP_FUNCTIONS)
    for key, condition in document.expressions.items():
        for name, field in sorted(condition.references, key=str):
            if name not in known:
                yield key, f"no step or var is called {name!r}. {suggest(name, known)}"
            elif "responses" in steps.get(name, ()) and field in {*RequestStep.evidence} - {*steps[name]}:
                yield key, f"the step {name!r} has `count`, so {field!r} is in each of its `responses`."
            elif name in steps and field is not None and field not in steps[name]:
                yield key, f"the step {name!r} has no {field!r}. {suggest(field, steps[name])}"
            elif name in unread and field == "json":
                yield key, f"the step {name!r} has no 'json' without `result`. Name the file that it writes."
            elif name not in steps and (variant := _variant_without(name, scenario, condition)):
                yield key, f"the variant {variant!r} has no {name!r}. Add it there, or give a `default`."
        try:
            condition.check_keys(shapes)
        except ExpressionError as error:
            yield key, str(error)


def _host_numbers(scenario: Scenario) -> Iterator[Problem]:
    """A check that reads a missing host is unknown, and the engine would get the blame."""
    most = max(variant.hardware.hosts for variant in scenario.variants.values())
    for name in sorted(set(HOST_NAMES).difference(_all_vars(scenario), scenario.step_ids)):
        for key, condition in scenario.document.expressions.items():
            for number in re.findall(rf"(?<![\w.]){name}\[(\d+)\]", _QUOTED.sub("", condition.source)):
                if int(number) >= most:
                    yield key, f"there is no {name}[{number}]. The hosts are counted from 0 to {most - 1}."


def _template_shapes(scenario: Scenario) -> dict[str, Shape]:
    tables = [variant.vars for variant in scenario.variants.values()]
    own = {
        name: shape_of_values([item[name] for item in tables if name in item]) for name in _all_vars(scenario)
    }
    steps = zip(scenario.step_ids, scenario.document.steps, strict=True)
    return {
        **own,
        "vars": own,
        "models": {role: {} for variant in scenario.variants.values() for role in variant.models},
        "ports": {step_id: {} for step_id, step in steps if isinstance(step, ServeStep)},
    }


def _variant_without(name: str, scenario: Scenario, condition: Expression) -> str | None:
    """A check that reads a var which its variant lacks is unknown, and the engine would get the blame."""
    if name in (*RESERVED_NAMES, *HOST_NAMES) or re.search(
        rf"\b{name}\s*(\|\s*d(efault)?|is\b.*defined)\b", condition.source
    ):
        return None
    return next((key for key, variant in scenario.variants.items() if name not in variant.vars), None)


def _bodies(scenario: Scenario) -> Iterator[Problem]:
    for number, step in enumerate(scenario.document.steps):
        if isinstance(step, RunStep) or (isinstance(step, ServeStep) and step.helper):
            return  # From here on, a step may have written the file.
        body = step.body if isinstance(step, RequestStep) else None
        if body and "{{" not in body and not (scenario.folder / body).is_file():
            hint = suggest(body, (file.name for file in scenario.folder.iterdir()))
            yield f"steps[{number}].body", f"there is no file {body!r}. {hint}"


def _pasted_characters(scenario: Scenario) -> Iterator[Problem]:
    """Web pages and word processors bring these in. A command would then fail, or a symptom never match."""
    symptom = scenario.document.symptom
    texts = {f"symptom.{key}": getattr(symptom, key) or "" for key in ("exception", "message", "function")}
    texts["symptom.log"] = symptom.log.pattern if symptom.log else ""
    for number, step in enumerate(scenario.document.steps):
        if isinstance(step, ServeStep | RunStep):  # Within quotes, they may be a prompt's.
            texts[f"steps[{number}].{step.kind}"] = _QUOTED.sub("", getattr(step, step.kind))
    for name, variant in scenario.variants.items():
        flags = {key: value for key, value in variant.vars.items() if str(value).startswith("-")}
        texts |= {f"variants.{name}.vars.{key}": _QUOTED.sub("", str(value)) for key, value in flags.items()}
    for key, text in texts.items():
        for character, what in _PASTED.items():
            if character in text and character in scenario.text:
                yield key, f"holds {what}. Type a plain one, or write \\u{ord(character):04x} if it is meant."


def _all_vars(scenario: Scenario) -> set[str]:
    return {name for variant in scenario.variants.values() for name in variant.vars}


def _render_dry(scenario: Scenario, variant: str, target: Target) -> Plan | None:
    """Render the steps with made-up paths. Without a lock, only the target's own packages are known."""
    asked_about: set[str] = set()

    def installed(text: str) -> bool:
        answer = installed_among(target.versions)(text)
        asked_about.update(Range.parse(str(text)).names)
        return answer

    facts = Facts(
        installed=installed,
        source=lambda package: f"/sources/{package}",
        model=scenario.variants[variant].model and "/model",
        models={role: f"/models/{role}" for role in scenario.variants[variant].models},
        launches={name: Launch(name, "") for name in (*target.names, *_ENGINES)},
    )
    try:
        return make_plan(scenario, variant, facts)
    except UsageError:
        if asked_about <= set(target.versions):  # Otherwise the fault may lie in our guess.
            raise
    return None
