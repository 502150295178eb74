"""Not a device layer, but vLLM 0.5.0 to 0.6.4 cannot start without it.

They import outlines, which imports a table of airports whose releases are gone from the index. The table
feeds one type of outlines' own, which vLLM never uses.
"""

from __future__ import annotations

from types import ModuleType

from .. import journal
from ..missing import hollow


def fill(module: ModuleType) -> None:
    journal.stand_in("pyairports (an empty table)")
    vars(module)["AIRPORT_LIST"] = []
    hollow(module)
