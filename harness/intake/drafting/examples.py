"""Find the models that an example script of the engine names, so that a cell has them under those names."""

import ast
import re
import warnings

from harness.intake.drafting.commands import ChosenCommands
from harness.intake.drafting.localising import Localiser
from harness.intake.drafting.steps import EMULATED, quote
from harness.intake.finding.python_code import Code, find_script
from harness.intake.lookups import Shelf
from harness.scenario.versions import Target

_HUB_ID = re.compile(
    r"[A-Za-z0-9][\w-]{0,95}/\w[\w.-]{0,95}(?<!\.py)(?<!\.txt)(?<!\.json)(?<!\.jsonl)", re.ASCII
)
_MOST_MODELS = 3


def models_of(selection: ChosenCommands, localiser: Localiser, target: Target, shelf: Shelf) -> list[str]:
    """The main model comes first."""
    command, findings, notes = selection.offline, localiser.findings, localiser.notes
    if selection.script or not (
        command and command.script and (found := localiser.in_source(command.script))
    ):
        return []
    package, path = found
    files = (version := target.versions.get(package)) and shelf.read(package, version, [path], in_sdist=True)
    try:
        with warnings.catch_warnings(action="ignore"):
            code = Code(text := (files or {})[path], ast.parse(text), whole=True)
    except (KeyError, SyntaxError, ValueError):
        if not command.model:
            notes.say("model", f"{quote(path)} could not be read, and may name a model of its own.", EMULATED)
        return []
    nodes = sorted(
        (node for node in ast.walk(code.tree) if isinstance(node, ast.Constant)), key=lambda n: n.lineno
    )
    lines = text.split("\n")
    # Other texts have a slash too, such as image/png.
    near = (
        node.value
        for node in nodes
        if re.search("(?i)model|LLM|Engine", "".join(lines[max(0, node.lineno - 3) : node.lineno]))
    )
    names = [name for name in near if isinstance(name, str) and _HUB_ID.fullmatch(name)]
    script = find_script([code])
    main = [findings.hub_id] if command.model or findings.hub_id in names else [script and script.model]
    names = list(dict.fromkeys(name for name in (*main, *names) if name and _HUB_ID.fullmatch(name)))
    if command.model and findings.hub_id is None:
        return []
    if len(names) > 1 and not command.model:
        text = f"{quote(path)} names {len(names)} models, and the tiny one stands for {names[0]}."
        notes.say("model", text, EMULATED)
    return names[: 1 if command.model else _MOST_MODELS]
