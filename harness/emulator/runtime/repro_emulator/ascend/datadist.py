"""CANN's llm_datadist, as far as starting up. Linking to a peer or moving a cache is lacking."""

from __future__ import annotations

import enum
from types import ModuleType

from .. import journal
from ..missing import Partial, hollow


class LLMRole(enum.Enum):
    PROMPT = 1
    DECODER = 2
    MIX = 3


class LLMException(RuntimeError):
    pass


class LLMConfig:
    def generate_options(self) -> dict[str, object]:
        return dict(vars(self))


class LLMDataDist(Partial):
    def __init__(self, role: LLMRole, cluster_id: int) -> None:
        super().__init__("llm_datadist.LLMDataDist", role=role, cluster_id=cluster_id)

    def init(self, options: dict[str, object]) -> None:
        journal.stand_in("llm_datadist (start-up only)")


def fill(module: ModuleType) -> None:
    for member in (LLMRole, LLMException, LLMConfig, LLMDataDist):
        setattr(module, member.__name__, member)
    hollow(module)
