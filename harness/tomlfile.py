"""Read a TOML file into a strict model, or say in one message what is wrong and where."""

import tomllib
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from harness.errors import UsageError, explain_os_error, suggest
from harness.files import decode_unicode

_LARGEST_FILE = 1_000_000
_TYPE_NAMES = {
    "string_type": "text in quotes",
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
    "list_type": "a list in [ ]",
    "dict_type": "a table",
    "model_type": "a table",
}


class Table(BaseModel):
    """A table of a file that people write: no unknown keys, and no guessing at types."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, defer_build=True)


T = TypeVar("T", bound=Table)


def read_text(path: Path) -> str:
    """Read a small text file. It must be Unicode: a wrong guess at a code page could change a symptom."""
    try:
        with path.open("rb") as stream:
            data = stream.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise UsageError(explain_os_error(error)) from error
    if len(data) > _LARGEST_FILE:
        raise UsageError(f"{path}: the file is over 1 MB. Move large data into files beside it.")
    try:
        return decode_unicode(data).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: byte {error.start} is not valid text. Save the file as UTF-8.") from error


def parse(text: str, model: type[T], path: Path) -> T:
    try:
        return model.model_validate(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path}: not valid TOML: {error}.{_odd_characters(text)}") from error
    except RecursionError as error:
        raise UsageError(f"{path}: values are nested too deeply. Move them into a file.") from error
    except ValidationError as error:
        # A misspelt key also makes the right one missing; the misspelling is the cause.
        problems = error.errors()
        first = next((item for item in problems if item["type"] == "extra_forbidden"), problems[0])
        key, message = _describe(first, model)
        raise UsageError(f"{path}: {key}: {message}" if key else f"{path}: {message}") from error


def _odd_characters(text: str) -> str:
    if set(text) & set("\u2018\u2019\u201c\u201d\u00a0"):
        return " The file holds typographic quotes or non-breaking spaces; use plain ones."
    if text.lstrip().startswith("```"):
        return " Remove the ``` lines that came with it from Markdown."
    return ""


def _describe(problem: ErrorDetails, model: type[Table]) -> tuple[str, str]:
    key, valid_keys = _locate(problem["loc"], model)
    kind = problem["type"]
    if kind == "extra_forbidden":
        return key, f"unknown key. {suggest(str(problem['loc'][-1]), valid_keys)}"
    if kind == "missing":
        return key, "this key is required. Add it."
    if kind == "literal_error":
        valid = problem["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        return key, f"{problem['input']!r} is not valid. {suggest(str(problem['input']), valid)}"
    if kind in _TYPE_NAMES:
        return key, f"must be {_TYPE_NAMES[kind]}, not {str(problem['input'])[:60]!r}."
    return key, problem["msg"].removeprefix("Value error, ").rstrip(".") + "." * ("?" not in problem["msg"])


def _locate(location: tuple[int | str, ...], model: type[Table]) -> tuple[str, list[str]]:
    """Spell a location as the file does, and give the keys of the table that it ends in."""
    key, valid_keys = "", []
    annotation: Any = model
    for part in location:
        tables = list(_tables(annotation))
        if isinstance(part, int):
            key += f"[{part}]"
            annotation = next(iter(typing.get_args(annotation)), None)
        elif len(tables) > 1:  # A union of tables: pydantic inserts the name of the member.
            annotation = next(table for table in tables if table.__name__ == part)
        elif tables:
            key += f".{part}"
            fields = {field.alias or name: field for name, field in tables[0].model_fields.items()}
            valid_keys = list(fields)
            annotation = fields[part].annotation if part in fields else None
        elif typing.get_origin(annotation) is dict:
            key += f".{part}"
            annotation = typing.get_args(annotation)[1]
    return key.removeprefix("."), valid_keys


def _tables(annotation: Any) -> Iterator[type[Table]]:
    if typing.get_origin(annotation) in (list, dict):
        return
    if isinstance(annotation, type) and issubclass(annotation, Table):
        yield annotation
    for member in typing.get_args(annotation):
        yield from _tables(member)
