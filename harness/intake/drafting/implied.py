"""Variables that a report does not show, but that its traceback proves were set."""

from packaging.version import Version

from harness.intake.drafting.notes import Notes
from harness.intake.finding import Findings
from harness.versions import Target

_V1_BY_DEFAULT = {"vllm": Version("0.8.0"), "vllm-ascend": Version("0.9.2rc1")}


def implied_variables(findings: Findings, target: Target, notes: Notes) -> dict[str, str]:
    frames = findings.symptom.frames if findings.symptom else ()
    must_ask = any(target.versions.get(name, since) < since for name, since in _V1_BY_DEFAULT.items())
    is_shown = any("VLLM_USE_V1" in command.env for command in findings.commands)
    if is_shown or not must_ask or not any("vllm/v1/" in frame.file for frame in frames):
        return {}
    notes.say(
        "command", "The traceback is from vLLM's V1 engine, which this release needs VLLM_USE_V1=1 for."
    )
    return {"VLLM_USE_V1": "1"}
