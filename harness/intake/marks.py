"""Holes in a report's words. They are marked by private characters, which cleaning takes out of a report.

So a word can hold both a stranger's text and a template of ours, and only ours is ever evaluated.
"""

import re
import shlex

_VARIABLE = re.compile("\ue000(\\w+)\ue001")
_TEMPLATE = re.compile("\ue002([^\ue003]*)\ue003")
_ANY = re.compile("(\ue000\\w+\ue001|\ue002[^\ue003]*\ue003)")
_BRACES = re.compile("\\{\\{+|\\{(?=\ue002)")
_PRIVATE = re.compile("[\ue000-\ue003\ud800-\udfff]")


def variable(name: str) -> str:
    """A shell variable whose value the report does not give."""
    return f"\ue000{name}\ue001"


def template(expression: str) -> str:
    """An expression of ours. It must hold nothing from the report."""
    return f"\ue002{expression}\ue003"


def variables_in(text: str) -> list[str]:
    return _VARIABLE.findall(text)


def has_template(text: str) -> bool:
    return _TEMPLATE.search(text) is not None


def unmarked(text: str) -> str:
    """For text that was decoded from escapes in JSON, YAML or Python, and so may spell a mark."""
    return _PRIVATE.sub("\ufffd", text)


def shown(text: str) -> str:
    return _VARIABLE.sub(r"${\1}", text)


def shell_word(word: str) -> str:
    """Quote a word so that the shell expands nothing in it but its marked variables."""
    pieces = [piece for piece in _ANY.split(word) if piece] or [""]
    return "".join(
        _VARIABLE.sub(r'"\g<0>"', piece) if _ANY.fullmatch(piece) else shlex.quote(piece) for piece in pieces
    )


def to_template(text: str) -> str:
    """Spell text for a step, such that rendering gives it back with only our templates filled in."""
    escaped = _BRACES.sub(lambda run: f"{{{{ '{run[0]}' }}}}", shown(text))
    return _TEMPLATE.sub(r"{{ \1 }}", escaped)
