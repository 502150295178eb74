"""The runner that `--assume PROFILE:COUNT` describes. It can be planned for, and nothing can run on it."""

from functools import partial

from harness import emulator
from harness.environment.runners import RunnerRules
from harness.errors import UsageError, suggest
from harness.sandbox.devices import VISIBILITY_VARIABLES, Device, Inventory, Machine, profile_and_count

_MOST_DEVICES = 1024


def assumed_machine(text: str, rules: RunnerRules) -> Machine:
    """Its driver is not known, so it is taken to fit."""
    text = text.strip().lower()
    profile, count = profile_and_count("--assume", text, _MOST_DEVICES, "h100:8")
    devices = tuple(_device(profile, number, rules) for number in range(count))

    def discover(kind: str) -> Inventory:
        return Inventory(devices if kind == devices[0].kind else (), remark=f"as assumed by {text}")

    return Machine({kind: partial(discover, kind) for kind in VISIBILITY_VARIABLES}, is_real=False)


def _device(name: str, number: int, rules: RunnerRules) -> Device:
    if chip := rules.chips.get(name):
        card = number // chip.whole_cards
        return Device("ascend", f"davinci{number}", number, chip.example, chip.memory_mib << 20, 0, card=card)
    gpus = {key: profile for key, profile in emulator.PROFILES.items() if profile.kind == "cuda"}
    if (gpu := gpus.get(name)) is None:
        raise UsageError(f"--assume: there is no profile {name!r}. {suggest(name, [*gpus, *rules.chips])}")
    capability = ".".join(map(str, gpu.capability))
    return Device(
        "cuda", f"GPU-{number}", number, gpu.name, int(gpu.memory_gb * 2**30), 0, capability=capability
    )
