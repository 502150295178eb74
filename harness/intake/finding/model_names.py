"""The model that a report names, and its Hub id where that is clear."""

import re
from collections.abc import Mapping, Sequence

from harness.intake import marks
from harness.intake.knowledge import Family

_HUB_ID = re.compile(r"[A-Za-z0-9][\w-]{0,95}/\w[\w.-]{0,95}", re.ASCII)
_CACHED = re.compile(r"models--([\w-]+?)--([\w.-]+)", re.ASCII)
_FOLDER_NAMES = re.compile(
    r"(?i)models?|data|weights?|checkpoints?|ckpts?|outputs?|path|home|mnt|hf|my\w*|your\w*|x+"
)
_LOGGED = re.compile(r"""\bmodel(?:_path|_tag)?'?(?:=|: )'([^'\s]{1,300})'""")
_NAME = re.compile(r"(?<![\w.-])[A-Za-z][\w.-]{3,80}+", re.ASCII)
_MOST_NAMES = 20_000


def hub_id(name: str, families: Sequence[Family], mounts: Mapping[str, str] | None = None) -> str | None:
    name = name.rstrip("/")
    if cached := _CACHED.search(name[:500]):
        return found if _HUB_ID.fullmatch(found := f"{cached[1]}/{cached[2]}") else None
    parts = name.replace("___", ".").split("/")  # ModelScope's cache spells dots so.
    family = family_of(parts[-1], families)
    if _HUB_ID.fullmatch(name) and not _FOLDER_NAMES.fullmatch(parts[0]):
        return name
    if family:
        return f"{family.publisher}/{parts[-1]}"
    publishers = {family.publisher for family in families}
    if len(parts) > 1 and parts[-2] in publishers and _HUB_ID.fullmatch(found := "/".join(parts[-2:])):
        return found
    return hub_id(mounts[name], families) if mounts and name in mounts else None


def family_of(name: str, families: Sequence[Family]) -> Family | None:
    """Only a published name counts, so that `Qwen2.5-7B-my-finetune` is not taken for one."""
    last = name.rstrip("/").rpartition("/")[2]
    if not (last.isascii() and len(last) < 96):
        return None
    return next((family for family in families if family.names.fullmatch(last)), None)


def is_blank(name: str) -> bool:
    return bool(marks.variables_in(name.rstrip("/").rpartition("/")[2])) or not name.strip("./ ")


def find_model(text: str, families: Sequence[Family]) -> str | None:
    """For a report with no command: the model in the engine's log, or the only one that the text names."""
    if logged := _LOGGED.search(text):
        return logged[1]
    words = (found[0].rstrip(".") for found, _ in zip(_NAME.finditer(text), range(_MOST_NAMES), strict=False))
    named = {word for word in set(words) if "-" in word and family_of(word, families)}
    return named.pop() if len(named) == 1 else None
