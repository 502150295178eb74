"""Find scenarios by id or path. It imports little, so that listing and completing them is quick."""

import os
from collections.abc import Sequence
from pathlib import Path

from harness import locations
from harness.errors import UsageError, suggest

FILE_NAME = "scenario.toml"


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


def _select(selector: str) -> list[Path]:
    path = Path(selector)
    if os.path.isfile(selector):  # noqa: PTH113 - Path.is_file raises on a name that is too long.
        if path.name != FILE_NAME:
            raise UsageError(
                f"{path}: a scenario is a folder with a file called {FILE_NAME}. Move it into one."
            )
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
    if is_folder:
        raise UsageError(f"{path}: neither this folder nor those in it have a {FILE_NAME}. Try `repro list`.")
    containing = [name for name in known if selector in name]
    raise UsageError(f"There is no scenario {selector!r}. {suggest(selector, containing or known)}")


def _folders_in(root: Path) -> list[Path]:
    return sorted(file.parent for file in root.glob(f"*/{FILE_NAME}"))


def _number(scenario_id: str) -> int | None:
    leading = scenario_id.replace("_", "-").partition("-")[0]
    return int(leading) if leading.isdecimal() else None
