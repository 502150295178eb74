"""Helper steps that end a cell in `error`, so that a gap in a draft is never taken for a verdict."""

from collections.abc import Sequence

from harness.intake import marks
from harness.intake.drafting.notes import Notes
from harness.intake.drafting.steps import Step

_MOST_CHECKS = 40


def unset_variables(steps: Sequence[Step], notes: Notes) -> list[str]:
    texts = [str(step.keys.get(key, "")) for step in steps for key in ("serve", "run")]
    texts += [
        value for step in steps for pair in step.vars.values() for value in pair if isinstance(value, str)
    ]
    names = list(dict.fromkeys(name for text in texts for name in marks.variables_in(text)))[:_MOST_CHECKS]
    if names:
        notes.miss("variable", f"The report gives no value for {', '.join(names)}. Set each under `env`.", ())
    return names


def first_step(files: Sequence[str], variables: Sequence[str]) -> list[Step]:
    checks = [
        *(f"ls -d {marks.shell_word(file)}" for file in list(dict.fromkeys(files))[:_MOST_CHECKS]),
        *(f': "${{{name}:?is not set}}"' for name in variables),
    ]
    comment = "Without these, the engine would be blamed for what the scenario lacks."
    return [Step({"id": "needs", "helper": True, "run": " && ".join(checks)}, comment)] if checks else []


def last_step() -> Step:
    comment = (
        "While a variant is unfinished it can reproduce the bug, but it cannot pass: "
        "the gaps noted in this file may be why the bug did not show."
    )
    say = "echo 'The draft is unfinished: see its notes, then set unfinished = false.' >&2; exit 1"
    return Step({"id": "unfinished_draft", "if": "unfinished", "helper": True, "run": say}, comment)
