"""The template functions that spare a scenario from knowing how each era of an engine is started."""

from collections.abc import Mapping
from dataclasses import dataclass

from harness.errors import suggest
from harness.expressions import ExpressionError


@dataclass(frozen=True)
class Launch:
    command: str
    """Up to where the model goes."""
    flags: str
    """Those that the cell's device needs, quoted for the shell."""


@dataclass(frozen=True)
class Launcher:
    launches: Mapping[str, Launch]
    names: Mapping[str, object]
    """What the step's templates see."""

    def serve_command(self, engine: str, model: str | None = None) -> str:
        launch = self._find("serve_command", engine)
        if (path := model or self.names.get("model")) is None:
            raise ExpressionError("serve_command(): the variant has no model. Give it one.")
        return f"{launch.command} {path} --port {self.names['port']} {launch.flags}".rstrip()

    def device_flags(self, engine: str) -> str:
        return self._find("device_flags", engine).flags

    def _find(self, function: str, engine: str) -> Launch:
        if engine not in self.launches:
            hint = suggest(str(engine), self.launches) if self.launches else "Name it in the target."
            raise ExpressionError(f"{function}(): no recipe starts {engine!r} in this environment. {hint}")
        return self.launches[engine]
