"""What differs between two results of a cell besides the verdict, as a lead to why that changed."""

from collections.abc import Mapping
from contextlib import suppress

from harness.environment import Lock
from harness.report.kept import read_kept
from harness.results import Result, StoredResult
from harness.results.model import LOCK_NAME


def differences(old: StoredResult, new: StoredResult) -> list[str]:
    before, after = _conditions(old.result), _conditions(new.result)
    return [*(name for name in before if before[name] != after[name]), *_packages(old, new)]


def _conditions(result: Result) -> Mapping[str, object]:
    return {
        "the scenario": result.scenario_digest,
        "the emulator": result.emulator,
        "the profile": result.profile,
        "the device model": result.device_model,
        "the architecture": result.machine.architecture,
        "the backend": result.backend,
        "the base image": result.image and result.image.base_id,
        "the models": result.models,
        "Python": result.python,
    }


def _packages(old: StoredResult, new: StoredResult) -> list[str]:
    before, after = _versions(old), _versions(new)
    if before is None or after is None:
        return []
    return [
        f"{name} {before.get(name, 'absent')} -> {after.get(name, 'absent')}"
        for name in sorted({*before, *after})
        if before.get(name) != after.get(name)
    ]


def _versions(stored: StoredResult) -> Mapping[str, object] | None:
    with suppress(OSError, ValueError):
        if stored.folder:
            return Lock.parse(read_kept(stored.folder, LOCK_NAME).decode()).versions
    return None
