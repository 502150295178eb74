"""Which nodes can take cells now. Nodes may join and die while a run lasts."""

from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from harness.progress import Progress
from harness.run.cluster.nodes import Node, survey

_SURVEY_PATIENCE = 300


def only_on(node_id: str) -> dict[str, object]:
    """The options of a task that runs on this node or fails. Whether to try again is ours to decide."""
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node_id, soft=False), "max_retries": 0}


def last_line(error: BaseException) -> str:
    """Ray puts a remote traceback into the message."""
    cause = getattr(error, "cause", None) or error
    return f"{type(cause).__name__}: {str(cause).strip().rpartition(chr(10))[2]}"


class Roster:
    def __init__(self, progress: Progress) -> None:
        self.nodes: list[Node] = []
        self._progress = progress
        self._asked: set[str] = set()
        self._surveys: dict[Any, dict[str, Any]] = {}

    def gather(self) -> None:
        """Wait for every node that is there now."""
        self.refresh(patience=_SURVEY_PATIENCE)
        for entry in self._surveys.values():
            self._progress.warn(
                f"The node {_address(entry)} does not answer. It gets no cells until it does."
            )

    def refresh(self, patience: float = 0) -> None:
        alive = {entry["NodeID"]: entry for entry in ray.nodes() if entry["Alive"]}
        self.nodes = [node for node in self.nodes if node.id in alive]
        for node_id in sorted(alive.keys() - self._asked):
            self._asked.add(node_id)
            if alive[node_id]["Resources"].get("CPU", 0) >= 1:
                task = ray.remote(survey).options(num_cpus=0, **only_on(node_id))
                answer = task.remote(alive[node_id]["NodeManagerAddress"])
                self._surveys[answer] = alive[node_id]
        if self._surveys:
            for answer in ray.wait(list(self._surveys), num_returns=len(self._surveys), timeout=patience)[0]:
                self._admit(answer, self._surveys.pop(answer))

    def _admit(self, answer: Any, entry: dict[str, Any]) -> None:
        try:
            host, facts = ray.get(answer)
        except ray.exceptions.RayError as error:
            self._progress.warn(
                f"The node {_address(entry)} gets no cells ({last_line(error)}). "
                "Install repro-matrix in the Python that runs Ray there."
            )
        else:
            name = f"{host} ({entry['NodeID'][:6]})"
            self.nodes.append(Node(entry["NodeID"], name, entry["Resources"], **facts))


def _address(entry: dict[str, Any]) -> str:
    return f"{entry['NodeManagerAddress']} ({entry['NodeID'][:6]})"
