"""Write TOML that people will edit: with comments, and with long commands wrapped."""

import json
import re
import textwrap
from collections.abc import Iterable, Mapping

from harness.intake import marks

_WIDTH = 110


def comment(texts: Iterable[str]) -> list[str]:
    """Each text is a paragraph. Wrapping turns every kind of line break into a space."""
    printable = ("".join(c if c.isprintable() else " " for c in text) for text in texts)
    return [
        f"# {line}"
        for text in printable
        for line in textwrap.wrap(text, _WIDTH - 2, break_long_words=False, break_on_hyphens=False)
    ]


def pairs(table: Mapping[str, object]) -> list[str]:
    return [_pair(key, value) for key, value in table.items()]


def rendered(value: object) -> object:
    """Prepare a value whose strings are templates."""
    if isinstance(value, Mapping):
        return {key: rendered(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [rendered(item) for item in value]
    if value is None:
        return "{{ none }}"
    return marks.to_template(value) if isinstance(value, str) else value


def _pair(key: str, value: object) -> str:
    line = f"{_key(key)} = {_value(value)}"
    if len(line) <= _WIDTH:
        return line
    if isinstance(value, list):
        return "\n".join([f"{_key(key)} = [", *(f"  {_value(item)}," for item in value), "]"])
    if isinstance(value, str) and " --" in value:
        return _wrapped(f'{_key(key)} = """', value)
    return line


def _wrapped(start: str, command: str) -> str:
    # A backslash at a line's end swallows the white space after it, so each line goes on with a flag.
    body = re.sub(r"\\(.)", lambda found: '"' if found[1] == '"' else found[0], _string(command)[1:-1])
    first, *parts = re.split(r"(?<= )(?=--)", body.replace('""', '"\\"'))
    lines = [start + first]
    for part in parts:
        if len(lines[-1]) + len(part) < _WIDTH - 2:
            lines[-1] += part
        else:
            lines[-1] += "\\"
            lines.append(f"  {part}")
    return "\n".join(lines) + '"""'


def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _string(key)


def _value(value: object) -> str:
    if isinstance(value, str):
        return _string(value)
    if isinstance(value, Mapping):
        inner = ", ".join(f"{_key(key)} = {_value(item)}" for key, item in value.items())
        return f"{{ {inner} }}" if inner else "{}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    return json.dumps(value)


def _string(text: str) -> str:
    """JSON's escapes are TOML's too. What cannot be seen is escaped, so that a reader misses nothing."""
    quoted = json.dumps(marks.unmarked(marks.shown(text)), ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08X}" for c in quoted)
