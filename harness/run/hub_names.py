"""Make models answer to their Hub ids within a cell, offline: as a Hub cache in its home folder."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path


def lay_out_hub(models: Mapping[str, str], home: Path) -> None:
    """`models` are paths, by `ORG/NAME` or `ORG/NAME@REVISION`."""
    for source, path in models.items():
        name, _, revision = source.partition("@")
        folder = home / ".cache/huggingface/hub" / "--".join(["models", *name.split("/")])
        is_commit = re.fullmatch("[0-9a-f]{40}", revision)
        commit = revision if is_commit else hashlib.sha1(source.encode()).hexdigest()
        (folder / "snapshots").mkdir(parents=True, exist_ok=True)
        (folder / "snapshots" / commit).symlink_to(path)
        # A revision also serves as `main`, unless a model is named so.
        for reference in {"main", revision.strip("/") or "main"}:
            file = folder / "refs" / reference
            if ".." not in reference and (reference == (revision or "main") or not file.exists()):
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(commit)
