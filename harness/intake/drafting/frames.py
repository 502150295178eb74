"""Hold a traceback's frames against the source of releases, to learn which of them printed it."""

import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from packaging.version import Version

from harness.intake.finding.symptom import Symptom
from harness.intake.lookups import Shelf
from harness.tracebacks.causes import engine_file
from harness.tracebacks.model import Frame

_MOST_FILES = 4
_MOST_FRAMES = 12
_READERS = 8
_DEFINITION = re.compile(r"\s*(?:async )?def (\w+)")


@dataclass(frozen=True, order=True)
class Fit:
    present: int
    """The frames whose function the release has in that file."""
    exact: int
    """Those that it also has at that line."""
    frames: int

    @property
    def is_exact(self) -> bool:
        return self.exact == self.frames

    @property
    def lacks_code(self) -> bool:
        return self.present < self.frames


@dataclass(frozen=True)
class Frames:
    """The innermost frames of one package."""

    package: str
    sources: Mapping[Frame, str]
    shelf: Shelf

    @classmethod
    def of(cls, package: str, symptom: Symptom | None, shelf: Shelf) -> "Frames":
        folder, files, sources = f"{package.replace('-', '_')}/", set[str](), dict[Frame, str]()
        for frame in reversed(symptom.frames) if symptom else ():
            file = engine_file(frame) or ""
            is_own = file.startswith(folder) and not re.match(r"\w+/(?:examples|tests)/", file)
            if symptom and is_own and len(files | {file}) <= _MOST_FILES and len(sources) < _MOST_FRAMES:
                files.add(file)
                sources[frame] = symptom.sources.get(frame, "")
        return cls(package, sources, shelf)

    def fits(self, versions: Sequence[Version]) -> dict[Version, Fit]:
        """A release that cannot be read is left out."""
        if not self.sources:
            return {}
        names = {engine_file(frame) or "" for frame in self.sources}
        with ThreadPoolExecutor(_READERS) as pool:
            read = pool.map(lambda version: self.shelf.read(self.package, version, names), versions)
            texts = {
                version: files for version, files in zip(versions, read, strict=True) if files is not None
            }
        # A file that no release has is the reporter's own, in a folder that is named after the engine.
        known = {name for files in texts.values() for name in files} or names
        frames = [frame for frame in self.sources if engine_file(frame) in known]
        return {version: self._fit(frames, files) for version, files in texts.items()}

    def _fit(self, frames: Sequence[Frame], files: Mapping[str, str]) -> Fit:
        present = exact = 0
        for frame in frames:
            text = files.get(engine_file(frame) or "", "")
            is_named = frame.function.isidentifier()
            if text and (not is_named or re.search(rf"\bdef {frame.function}\b", text)):
                present += 1
                exact += _is_at(frame, self.sources[frame], text.split("\n"))
        return Fit(present, exact, len(frames))


def _is_at(frame: Frame, source: str, lines: Sequence[str]) -> bool:
    if not 0 < frame.line <= len(lines):
        return False
    line = lines[frame.line - 1]
    if source:  # Markdown eats stars and underscores, and a terminal cuts long lines.
        shown, real = (re.sub(r"[\W_]", "", text)[:40] for text in (source, line))
        return shown == real
    depth = len(line) - len(line.lstrip())
    for above in reversed(lines[: frame.line]) if line.strip() else ():
        if above.strip()[:1] not in ("", ")", "#") and (indent := len(above) - len(above.lstrip())) <= depth:
            if (found := _DEFINITION.match(above)) and (indent < depth or above is line):
                return found[1] == frame.function or frame.function.startswith("<")
            depth = indent
    return bool(line.strip()) and frame.function == "<module>"
