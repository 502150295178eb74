"""Evidence on disk: evidence.json, and one log file for each step that has one."""

import json
from pathlib import Path

from harness.evidence.logs import Log
from harness.evidence.model import Evidence
from harness.redaction import Redactor

FILE_NAME = "evidence.json"
_OWN_WORDS = ("plan.steps.id", "plan.steps.kind", "plan.left_out", "plan.packages")


def save_evidence(evidence: Evidence, folder: Path, redactor: Redactor) -> None:
    folder.mkdir(parents=True)
    masked = redactor.value(evidence.model_dump(), keep=_OWN_WORDS)
    with (folder / FILE_NAME).open("w", encoding="ascii") as file:
        json.dump(masked, file, indent=1)  # Piece by piece: answers may be 100 MB.
        file.write("\n")
    for step, log in evidence.logs.items():
        with (folder / f"{step}.log").open("wb") as stream:
            stream.writelines(map(redactor.raw, log.pieces()))


def load_evidence(folder: Path) -> Evidence:
    logs = {file.stem: Log.whole(file) for file in sorted(folder.glob("*.log"))}
    return Evidence.model_validate({**json.loads((folder / FILE_NAME).read_bytes()), "logs": logs})
