"""Find scenarios by id or path. It imports little, so that listing and completing them is quick."""

import difflib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness import locations
from harness.errors import UsageError, suggest

FILE_NAME = "scenario.toml"
_SET_ASIDE = (
    ".bak",
    ".orig",
    ".old",
    ".off",
    ".disabled",
    ".example",
    ".template",
    ".in",
    ".j2",
    ".swp",
    "~",
)
_NOT_MEANT_AS_DATA = (".py", ".sh", ".md", ".rst", ".log", ".html", ".png")
_NEARLY = 0.85


def known_folders() -> dict[str, Path]:
    """The shipped scenarios, and those in ./scenarios, which win where the ids are the same."""
    roots = (locations.shipped_scenarios(), Path("scenarios"))
    return dict(sorted({folder.name: folder for root in roots for folder in _folders_in(root)}.items()))


def find_folders(selectors: Sequence[str]) -> list[Path]:
    """Turn ids, leading numbers and paths into scenario folders. No selector means every known one."""
    if not selectors:
        return list(known_folders().values())
    found = (folder for selector in selectors for folder in _select(selector))
    return list({folder.resolve(): folder for folder in found}.values())


def refuse_namesakes(folders: Sequence[Path]) -> None:
    """A folder's name is its scenario's id, and a run's table has nothing else to tell two apart by."""
    seen: dict[str, Path] = {}
    for folder in folders:
        name = Path(os.path.normpath(folder.absolute())).name
        if (first := seen.setdefault(name, folder)) is not folder:
            raise UsageError(
                f"{first} and {folder} both have the id {name!r}. Rename one folder, or name one at a time."
            )


def misnamed_file(folder: Path) -> Path | None:
    """What was meant as the scenario's file, in a folder that has none."""
    if os.path.lexists(folder / FILE_NAME):
        return None
    files = [path for path in _children(folder) if os.path.isfile(path)]  # noqa: PTH113
    return next((file for file in files if _has_nearly_the_name(file.name) or _holds_a_scenario(file)), None)


def passed_over(selectors: Sequence[str], taken: Sequence[Path]) -> Iterator[str]:
    """Name the scenarios that lie too high or too deep in a folder of scenarios to be found."""
    real = {folder.resolve() for folder in taken}
    for root in map(Path, selectors or ["scenarios"]):
        if not os.path.isdir(root) or root.resolve() in real:  # noqa: PTH112
            continue
        for path in (path for path in _children(root) if path.resolve() not in real):
            if _holds_a_scenario(path):
                yield f"{path} is left out. Move it into a folder of its own, as {FILE_NAME}."
            elif any(inner.resolve() not in real for inner in _folders_in(path)):
                yield f"The scenarios in {path} are left out, as they lie a level too deep. Name that folder."


def _select(selector: str) -> list[Path]:
    path = Path(selector)
    if os.path.isfile(selector):  # noqa: PTH113 - Path.is_file raises on a name that is too long.
        if path.name != FILE_NAME:
            step = "Rename it" if _has_nearly_the_name(path.name) else "Move it into one"
            raise UsageError(f"{path}: a scenario is a folder with a file called {FILE_NAME}. {step}.")
        return [path.parent]
    is_folder = os.path.isdir(selector)  # noqa: PTH112
    if is_folder and (folders := [path] if (path / FILE_NAME).is_file() else _folders_in(path)):
        return folders
    known = known_folders()
    if selector in known:
        return [known[selector]]
    numbered = [name for name in known if selector.isdecimal() and _number(name) == int(selector)]
    if len(numbered) == 1:
        return [known[numbered[0]]]
    if numbered:
        raise UsageError(f"{selector!r} could be {' or '.join(numbered)}. Give the whole id.")
    if is_folder and misnamed_file(path):
        return [path]
    if is_folder:
        raise UsageError(f"{path}: neither this folder nor those in it have a {FILE_NAME}. Try `repro list`.")
    containing = [name for name in known if selector in name]
    raise UsageError(f"There is no scenario {selector!r}. {suggest(selector, containing or known)}")


def _folders_in(root: Path) -> list[Path]:
    """Those with a misnamed file too: loading one says what is wrong with it."""
    return [path for path in _children(root) if os.path.lexists(path / FILE_NAME) or misnamed_file(path)]


def _children(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def _has_nearly_the_name(name: str) -> bool:
    name = name.lower().strip(" .")
    if name.endswith(_SET_ASIDE + _NOT_MEANT_AS_DATA):
        return False
    return (
        FILE_NAME in name
        or name in ("scenario", "scenario.txt", "scenario.yaml", "scenario.yml")
        or difflib.SequenceMatcher(None, name, FILE_NAME).ratio() >= _NEARLY
    )


def _holds_a_scenario(file: Path) -> bool:
    if file.suffix.lower() != ".toml" or not os.path.isfile(file):  # noqa: PTH113
        return False
    try:
        with file.open("rb") as stream:
            text = stream.read(1_000_000)
    except OSError:
        return False
    return b"[[steps]]" in text and (b"[success]" in text or b"[symptom]" in text)


def _number(scenario_id: str) -> int | None:
    leading = scenario_id.replace("_", "-").partition("-")[0]
    return int(leading) if leading.isdecimal() else None
