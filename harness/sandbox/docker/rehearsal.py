"""Docker in a rehearsal: the engine gets the real request, and then we do the vendor's part of it."""

from pathlib import Path
from typing import Any

from harness.errors import SetupError
from harness.sandbox.devices import Machine
from harness.sandbox.docker.containers import as_recorded
from harness.sandbox.docker.engine import Engine
from harness.sandbox.job import CONTROL_NODES
from harness.sandbox.rehearsal import Rehearsal

_DEVICE_KEYS = ("device_requests", "devices")


class RehearsalEngine(Engine):
    def __init__(self, rehearsal: Rehearsal, machine: Machine) -> None:
        self._rehearsal = rehearsal
        self._machine = machine

    @property
    def host_root(self) -> Path:
        return self._rehearsal.root

    def to_start(self, request: dict[str, Any]) -> dict[str, Any]:
        """Devices are handed out only when a container starts, so the real one is just created and read."""
        if not any(key in request["host_config"] for key in _DEVICE_KEYS):
            return request
        nodes = self.granted(as_recorded(self, request))
        rest = {key: value for key, value in request["host_config"].items() if key not in _DEVICE_KEYS}
        return {
            **request,
            "environment": {**request["environment"], "NVIDIA_VISIBLE_DEVICES": "void"},
            "host_config": {**rest, "devices": [f"/dev/null:{node}:rwm" for node in nodes]},
        }

    def granted(self, host_config: dict[str, Any]) -> list[str]:
        """The nodes that a container would get. What the host does not have is refused, as it would be."""
        devices = self._machine.inventory(self._rehearsal.kind).devices
        gpus = {device.id: f"/dev/nvidia{device.number}" for device in devices if device.kind == "cuda"}
        npus = [f"/dev/{device.id}" for device in devices if device.kind == "ascend"]
        nodes = []
        for wish in host_config.get("DeviceRequests") or ():
            if wish["Driver"] != "nvidia" or not wish["DeviceIDs"] or not set(wish["DeviceIDs"]) <= set(gpus):
                raise self._refusal(wish)
            nodes += [*(gpus[name] for name in wish["DeviceIDs"]), "/dev/nvidiactl"]
        for wish in host_config.get("Devices") or ():
            if not npus or wish["PathOnHost"] not in (*npus, *CONTROL_NODES):
                raise self._refusal(wish)
            nodes.append(wish["PathInContainer"])
        return nodes

    def _refusal(self, wish: object) -> SetupError:
        return SetupError(
            f"The container asks for {wish}, which the rehearsal's {self._rehearsal} does not have. "
            "Please report it."
        )
