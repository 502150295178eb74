"""CANN's llm_datadist, as far as starting up. Linking to a peer or moving a cache is lacking."""

from __future__ import annotations

import enum
from types import ModuleType
from typing import Any

from .. import journal
from ..missing import hollow, missing


class LLMRole(enum.Enum):
    PROMPT = 1
    DECODER = 2
    MIX = 3


class LLMException(RuntimeError):
    pass


class LLMConfig:
    def generate_options(self) -> dict[str, object]:
        return dict(vars(self))


class LLMDataDist:
    def __init__(self, role: LLMRole, cluster_id: int) -> None:
        self.role, self.cluster_id = role, cluster_id

    def init(self, options: dict[str, object]) -> None:
        journal.stand_in("llm_datadist (start-up only)")

    def __getattr__(self, name: str) -> Any:
        return getattr(missing("llm_datadist.LLMDataDist"), name)


def fill(module: ModuleType) -> None:
    for member in (LLMRole, LLMException, LLMConfig, LLMDataDist):
        setattr(module, member.__name__, member)
    hollow(module)
