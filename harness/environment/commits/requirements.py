"""What a commit's package asks for, in the form that the resolver takes."""

import email
import re
import zipfile
from collections.abc import Iterable
from email.message import Message
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from harness.environment.commits.build import CommitBuild
from harness.errors import SetupError


def read_metadata(wheel: Path) -> Message:
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            if re.fullmatch(r"[^/]+\.dist-info/METADATA", name):
                return email.message_from_string(archive.read(name).decode(errors="replace"))
    raise SetupError(f"{wheel.name} has no metadata. Choose another commit.")


def select(listed: Iterable[str], extras: Iterable[str], build: CommitBuild) -> tuple[str, ...]:
    """Those that hold for these extras and this Python. An extra may ask for others of the same package."""
    try:
        requirements = [Requirement(text) for text in listed]
    except InvalidRequirement as error:
        raise SetupError(f"{build} has a requirement that cannot be read: {error}") from None
    python = build.python.split(".")
    facts = {
        "python_version": ".".join(python[:2]),
        "python_full_version": ".".join([*python, "0"][:3]),
        "platform_machine": build.architecture,
    }
    wanted, chosen = ["", *extras], set()
    for extra in wanted:  # It grows meanwhile.
        for item in requirements:
            if item.marker and not item.marker.evaluate({**facts, "extra": extra}):
                continue
            if canonicalize_name(item.name) == build.name:
                wanted += sorted(item.extras - set(wanted))
            else:
                unmarked = Requirement(str(item))
                unmarked.marker = None
                chosen.add(str(unmarked))
    return tuple(sorted(chosen))
