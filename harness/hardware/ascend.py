"""Find Ascend devices in the table that `npu-smi info` prints."""

import re
import subprocess
from collections.abc import Iterator

from harness.hardware.devices import Device, Inventory, visible_only

_PATIENCE = 60
_USABLE = ("OK", "Warning")
_MEMORY = re.compile(r"(\d+)\s*/\s*(\d+)")


def discover() -> Inventory:
    try:
        answer = subprocess.run(
            ["npu-smi", "info"], stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE, check=False
        )
    except FileNotFoundError:
        return Inventory(remark="npu-smi is not on PATH")
    except (OSError, subprocess.TimeoutExpired) as error:
        return Inventory(remark=f"npu-smi failed: {error}")
    if devices := parse_table(answer.stdout.decode(errors="replace")):
        return visible_only("ascend", devices)
    said = " ".join((answer.stdout + answer.stderr).decode(errors="replace").split())[:200]
    return Inventory(remark=f"npu-smi lists no device (exit code {answer.returncode}: {said})")


def parse_table(text: str) -> list[Device]:
    """CANN numbers the devices that it can see from 0, in the order of their nodes under /dev."""
    chips = sorted(_chips(text))
    return [
        Device(
            "ascend",
            f"davinci{node}",
            number,
            model,
            total << 20,
            used << 20,
            None if health in _USABLE else health,
        )
        for number, (node, model, health, used, total) in enumerate(chips)
    ]


def _chips(text: str) -> Iterator[tuple[int, str, str, int, int]]:
    """A card's row (id, name, health) is followed by a row for each chip (ids, bus, memory)."""
    card = None
    for line in text.partition("Process id")[0].splitlines():
        cells = [cell.strip() for cell in line.strip().strip("|").split("|")]
        ids = cells[0].split()
        if len(cells) != 3 or not ids or not ids[0].isdecimal():
            continue
        if not all(word.isdecimal() for word in ids):
            card = int(ids[0]), " ".join(ids[1:]), cells[1]
        elif card:
            # The last pair is HBM, or DDR on a 310P, which has no HBM.
            used, total = map(int, (_MEMORY.findall(cells[2]) or [(0, 0)])[-1])
            # A 910B's node has its card's id. Where a card has several chips, the row gives the node's.
            yield int(ids[1]) if len(ids) > 1 else card[0], card[1], card[2], used, total
