"""Put a draft into a new folder. Nothing that exists is ever written to."""

import itertools
import re
import unicodedata
from pathlib import Path

from harness import locations
from harness.errors import UsageError
from harness.files import remove_tree
from harness.intake.drafting import Draft
from harness.scenario import load_scenario
from harness.scenario.format import FILE_NAME

_WORDS_IN_NAME = 6


def save_draft(draft: Draft, parent: Path) -> Path:
    """The folder takes the next number that no scenario here, or shipped, has."""
    if (parent / FILE_NAME).exists():
        raise UsageError(f"{parent} is a scenario already. For --out, name the folder that holds scenarios.")
    if parent.exists() and not parent.is_dir():
        raise UsageError(f"{parent} is a file. For --out, name the folder that holds scenarios.")
    parent.mkdir(parents=True, exist_ok=True)
    names = (path.name for root in (parent, locations.shipped_scenarios()) for path in root.glob("*"))
    taken = [int(found[0]) for name in names if (found := re.match(r"[0-9]{1,6}(?![^-_])", name))]
    for number in itertools.count(max(taken, default=-1) + 1):
        folder = parent / f"{number:03}-{_slug(draft)}"
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        break
    try:
        for name, text in draft.files.items():  # The scenario comes last, so a half-written folder is none.
            (folder / name).write_text(text, encoding="utf-8")
        load_scenario(folder)
    except BaseException:
        remove_tree(folder)
        raise
    return folder


def _slug(draft: Draft) -> str:
    title = re.sub("['\u0300-\u036f]", "", unicodedata.normalize("NFKD", draft.title).lower())
    words = dict.fromkeys(re.findall(r"[a-z0-9]+", f"{draft.engine or ''} {title}"))
    return "-".join(word[:20] for word in itertools.islice(words, _WORDS_IN_NAME)) or "report"
