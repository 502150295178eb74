"""Find scenarios by id or path. It imports little, so that listing and completing them is quick."""

import difflib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from harness import locations
from harness.errors import UsageError, suggest

FILE_NAME = "scenario.toml"
NUMBER = re.compile(r"^([0-9]{1,6})(?:[-_]|$)")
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
_NEVER_SEARCHED = ("__pycache__", "node_modules", "site-packages")
_OUTPUTS = ("build", "dist")
_RESULT = re.compile(r"\d{8}T\d{6}Z_")
_MARKS_OF_A_COPY = ("pyvenv.cfg", "conda-meta", "judge/launcher.py")  # An environment, or an export.


def make_numbered_folder(parent: Path, name: str, *other_homes: Path) -> Path:
    """Under the next number that no scenario has in `parent`, in `other_homes` or among the shipped ones."""
    homes = (parent, *other_homes, locations.shipped_scenarios())
    taken = (NUMBER.match(other.name) for home in homes for other in home.glob("*"))
    number = max((int(found[1]) for found in taken if found), default=-1)
    while True:
        number += 1
        with suppress(FileExistsError):
            (folder := parent / f"{number:03}-{name}").mkdir()
            return folder


def known_folders() -> dict[str, Path]:
    """By id. Of several with one id, this has the last."""
    return {folder.name: folder for folder in _known()}


def _known() -> list[Path]:
    """The shipped scenarios, and those in ./scenarios, which win where the ids are the same."""
    own = folders_in(Path("scenarios"))
    names = {folder.name for folder in own}
    shipped = (folder for folder in folders_in(locations.shipped_scenarios()) if folder.name not in names)
    return sorted([*shipped, *own], key=lambda folder: folder.name)


def find_folders(selectors: Sequence[str]) -> list[Path]:
    """Turn ids, leading numbers and paths into scenario folders. No selector means every known one."""
    if not selectors:
        return _known()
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
    """Name what looks like a scenario in a folder of scenarios, and is not taken for one."""
    real = {folder.resolve() for folder in taken}
    for root in map(Path, selectors or ["scenarios"]):
        if not os.path.isdir(root) or root.resolve() in real:  # noqa: PTH112
            continue
        for path in _children(root):
            if _holds_a_scenario(path):
                yield f"{path} is left out. Move it into a folder of its own, as {FILE_NAME}."
        for outer in folders_in(root):
            for inner in (inner for inner in folders_in(outer) if inner.resolve() not in real):
                yield f"{inner} is left out, as it is one of the files of {outer}. Move it, or name it."


def is_searched(folder: Path) -> bool:
    """Whether scenarios are looked for in a folder that nobody has named. Those left out hold copies."""
    if folder.name.startswith(".") or folder.name in _NEVER_SEARCHED or _RESULT.match(folder.name):
        return False
    beside = ("../pyproject.toml", "../setup.py") * (folder.name in _OUTPUTS)
    return not any(os.path.lexists(folder / name) for name in (*_MARKS_OF_A_COPY, *beside))


def _select(selector: str) -> list[Path]:
    path = Path(selector)
    if os.path.isfile(selector):  # noqa: PTH113 - Path.is_file raises on a name that is too long.
        if path.name != FILE_NAME:
            step = "Rename it" if _has_nearly_the_name(path.name) else "Move it into one"
            raise UsageError(f"{path}: a scenario is a folder with a file called {FILE_NAME}. {step}.")
        return [path.parent]
    is_folder = os.path.isdir(selector)  # noqa: PTH112
    if is_folder and (folders := [path] if (path / FILE_NAME).is_file() else folders_in(path)):
        return folders
    known = _known()
    named = [folder for folder in known if folder.name == selector]
    numbered = [folder for folder in known if selector.isdecimal() and _number(folder.name) == int(selector)]
    if len(found := named or numbered) == 1:
        return found
    if len(ids := [folder.name for folder in found]) > len(set(ids)):
        raise UsageError(f"{selector!r} could be {' or '.join(map(str, found))}. Give its folder.")
    if found:
        raise UsageError(f"{selector!r} could be {' or '.join(ids)}. Give the whole id.")
    if is_folder and misnamed_file(path):
        return [path]
    if is_folder:
        raise UsageError(f"{path}: neither this folder nor those in it have a {FILE_NAME}. Try `repro list`.")
    ids = [folder.name for folder in known]
    containing = [name for name in ids if selector in name]
    raise UsageError(f"There is no scenario {selector!r}. {suggest(selector, containing or ids)}")


def folders_in(root: Path, within: tuple[Path, ...] = ()) -> list[Path]:
    """At any depth. Those with a misnamed file too: loading one says what is wrong with it."""
    found, within = [], (*within, root.resolve())
    for path in filter(os.path.isdir, _children(root)):
        if os.path.lexists(path / FILE_NAME):
            found.append(path)
        elif is_searched(path) and path.resolve() not in within:
            # Deeper down, other tools have files of such names.
            file = misnamed_file(path)
            found += [path] * bool(file and (len(within) == 1 or _reads_as_a_scenario(file)))
            found += folders_in(path, within)
    return found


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
    return file.suffix.lower() == ".toml" and os.path.isfile(file) and _reads_as_a_scenario(file)  # noqa: PTH113


def _reads_as_a_scenario(file: Path) -> bool:
    try:
        with file.open("rb") as stream:
            text = stream.read(1_000_000)
    except OSError:
        return False
    return b"[[steps]]" in text and (b"[success]" in text or b"[symptom]" in text)


def _number(scenario_id: str) -> int | None:
    leading = scenario_id.replace("_", "-").partition("-")[0]
    return int(leading) if leading.isdecimal() else None
