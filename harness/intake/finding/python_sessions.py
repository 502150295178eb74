"""Turn what was typed at Python's or IPython's prompt, or into a notebook, into plain code."""

import ast
import re
import warnings

from harness.intake.reading import FENCE

_PROMPT = re.compile(r"\s*+(?:(?P<python>>>>)|In ?\[[\d *]{0,6}\]:)(?: |$)")
_GOING_ON = re.compile(r"\s*+\.{3,6}:?(?: |$)")
_MAGIC = re.compile(r"^(?:%{1,2}[a-z]+\b|![a-z]).*", re.MULTILINE)
_MOST_LINES = 400


def without_prompts(text: str) -> str:
    """Prompts go, and so does the output between them."""
    if ">>>" not in text and not re.search(r"In ?\[[\d *]{0,6}\]:", text):
        return _MAGIC.sub("", text)
    kept: list[str] = []
    cell: list[str] = []
    after: list[str] = []
    is_python = False
    for line in [*text.split("\n"), FENCE]:
        prompt = _PROMPT.match(line)
        if cell and (prompt or line == FENCE):
            kept += _code(cell, [] if is_python else after)
            kept += [] if prompt else ["", FENCE, FENCE]  # Whatever follows is no part of the session.
            cell, after = [], []
        if prompt:
            cell, is_python = [line[prompt.end() :]], bool(prompt["python"])
        elif not cell:
            kept.append(line)
        elif not after and (more := _GOING_ON.match(line)):
            cell.append(line[more.end() :])
        elif not after and is_python and len(cell) < _MOST_LINES and _is_open(cell):
            cell.append(line)  # A pasted block has no second prompt.
        else:
            after.append(line)
    return _MAGIC.sub("", "\n".join(kept))


def is_prose(node: ast.stmt) -> bool:
    """`Output` and `Error: boom` are valid Python too."""
    is_word = isinstance(node, ast.Expr) and isinstance(node.value, ast.Name | ast.Compare | ast.BoolOp)
    return is_word or (isinstance(node, ast.AnnAssign) and node.value is None)


def _code(cell: list[str], after: list[str]) -> list[str]:
    """A notebook's cell has no prompt after its first line, so its code may go on in `after`."""
    after = after[:_MOST_LINES]
    output = next((at for at, line in enumerate(after) if re.match(r"Out ?\[|INFO |-{20}", line)), len(after))
    blanks = [at for at in range(output) if not after[at].strip()][::-1][:10]
    return next((cell + after[:end] for end in (output, *blanks, 0) if _parses(cell + after[:end])), [])


def _is_open(cell: list[str]) -> bool:
    text = "".join(cell)
    return sum(map(text.count, "([{")) > sum(map(text.count, ")]}"))


def _parses(lines: list[str]) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            return not any(map(is_prose, ast.parse(_MAGIC.sub("", "\n".join(lines))).body))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
