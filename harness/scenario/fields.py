"""The kinds of value in a scenario, each with its own check."""

import datetime
import math
import re
from collections.abc import Callable
from typing import Annotated, Any

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import AfterValidator, PlainValidator

from harness.scenario.expressions.data import ExpressionError
from harness.scenario.expressions.expression import Expression
from harness.scenario.pasted_symptoms import as_pattern, understand_pattern
from harness.scenario.says import parse_says

_EXPRESSION_WORDS = frozenset({"and", "or", "not", "in", "is", "if", "else", "true", "false", "none"})


def _checked(check: Callable[[Any], object], accepts: Any = str) -> PlainValidator:
    return PlainValidator(check, json_schema_input_type=accepts)


def _expression(value: object) -> Expression:
    if not isinstance(value, str):
        raise ValueError("must be an expression in quotes")
    if value.lstrip().startswith("{{"):
        raise ValueError("is an expression already. Leave out the {{ }}")
    try:
        return Expression(value)
    except ExpressionError as error:
        raise ValueError(str(error)) from None


def _pattern(value: object) -> re.Pattern[str]:
    if not isinstance(value, str):
        raise ValueError("must be a regular expression in quotes")
    try:
        pattern = re.compile(understand_pattern(value), re.MULTILINE)
    except re.error as error:
        raise ValueError(
            f"is not a regular expression: {error}. For this very text, write '''{as_pattern(value)}'''"
        ) from None
    if pattern.search(""):
        raise ValueError("matches an empty log. Name text that only this bug prints")
    return pattern


def parse_day(value: object) -> datetime.date:
    if type(value) is datetime.date:
        return value
    if value == "today":
        return datetime.datetime.now(datetime.UTC).date()
    try:
        return datetime.date.fromisoformat(str(value))
    except ValueError:
        raise ValueError(f"{str(value)!r} is not a day. Write it as YYYY-MM-DD, or today") from None


def _identifier(value: str) -> str:
    if not value.isidentifier() or value.lower() in _EXPRESSION_WORDS:
        raise ValueError(
            f"{value!r} cannot be used in expressions. Use letters, digits and _, as in 'chat_1'"
        )
    return value


def _words(value: str) -> str:
    if not value.strip():
        raise ValueError("must not be empty")
    if "\0" in value:
        raise ValueError("must not hold a NUL character")
    return value


def _requirement(value: str) -> str:
    try:
        requirement = Requirement(value)
    except InvalidRequirement:
        raise ValueError(f'{value!r} is not a requirement. Write it as for pip, as in "numpy<2"') from None
    if requirement.url:
        raise ValueError(f"{requirement.name} is given by URL, which a lock cannot hold. Name a release")
    return str(requirement)


def _python(value: str) -> str:
    if not re.fullmatch(r"3\.\d+(\.\d+)?", value):
        raise ValueError(f'{value!r} is not a Python version. Write it as in "3.11"')
    return value


def _variables(value: dict[str, object]) -> dict[str, object]:
    for name, item in value.items():
        if not re.fullmatch(r"[^=\0]+", name):
            raise ValueError(f"{name!r} cannot be the name of a variable")
        if isinstance(item, bool) or not isinstance(item, str | int | float):
            raise ValueError(f"the value of {name} must be text in quotes, or a number")
    return value


def _data(value: object) -> object:
    """Accept what JSON can hold."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _data(item)
    elif isinstance(value, datetime.date | datetime.time) or (
        isinstance(value, float) and not math.isfinite(value)
    ):
        raise ValueError(f"JSON cannot hold {value}. Put it in quotes")
    return value


def _number_or_template(value: object) -> object:
    if isinstance(value, bool) or not (
        isinstance(value, int | float) or (isinstance(value, str) and "{{" in value)
    ):
        raise ValueError(f"must be a number or one {{{{ }}}}, not {value!r}")
    return value


def _port(value: object) -> object:
    return value if value is False else _number_or_template(value)


def _ready(value: object) -> object:
    if value is not False and not isinstance(value, str):
        raise ValueError('must be a path such as "/health", or false to wait only for the port')
    return value


Condition = Annotated[Expression, _checked(_expression)]
Pattern = Annotated[re.Pattern[str], _checked(_pattern)]
Day = Annotated[datetime.date, _checked(parse_day)]
Identifier = Annotated[str, AfterValidator(_identifier)]
Words = Annotated[str, AfterValidator(_words)]
RequirementText = Annotated[str, AfterValidator(_requirement)]
PythonVersion = Annotated[str, AfterValidator(_python)]
Variables = Annotated[dict[str, object], AfterValidator(_variables)]
Data = Annotated[object, AfterValidator(_data)]
Number = Annotated[float | str, _checked(_number_or_template, float | str)]
"""Its range is checked once it is rendered."""
Port = Annotated[float | str | bool, _checked(_port, float | str | bool)]
Says = Annotated[tuple[str, ...], _checked(parse_says, str | list[str])]
Ready = Annotated[str | bool, _checked(_ready, str | bool)]
