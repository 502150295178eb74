"""Files beside a scenario that hold credentials. Steps get them, and nothing that is kept or sent on does."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from harness.scenario.snapshot import snapshot_files

_NAMES = re.compile(
    r"""
      (.*\.)?env | \.env[._~-].* | \.envrc | [._]netrc
    | \.(pypirc|npmrc|pgpass|htpasswd|git-credentials|s3cfg)
    | id_(rsa|dsa|ecdsa|ed25519)(_sk)? | kubeconfig | .*\.(key|p12|pfx|jks|keystore|ppk|token|secret)
    | \.?((hf|huggingface|github|access|auth|api)[-_])?token(\.txt)? | stored_tokens
    | \.?(credentials|secrets?|api[-_]?keys?)(\.(json|toml|ya?ml|ini|txt))?
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_TEMPLATES = (".example", ".sample", ".template", ".dist")
_FOLDERS = frozenset({".ssh", ".aws", ".azure", ".kube", ".docker", ".gnupg", ".huggingface", ".secrets"})
_PRIVATE_KEY = re.compile(rb'^[ \t]*("private_key": ")?-----BEGIN [A-Z ]*PRIVATE KEY', re.MULTILINE)
_PROGRAMS = (
    ".py",
    ".sh",
    ".toml",
)  # A key within one is a test's own, and the scenario is nothing without it.
_HEAD = 65_536

_SECRET = re.compile(
    rb"""
      (?i: (?:token|secret|passw(?:or)?d|[_-]pass|key|auth|credentials?) (?:[_-]\w{0,40})?
           ["']?[ \t]*[=:][ \t]* )
        (?: "([^"\n]+)" | '([^'\n]+)' | (\S+) )
    | \bpassword[ \t]+(\S+)
    | ://[^\s/:@]*:([^\s/]+)@
    | \b((?:hf_|gh[pousr]_|sk-)[\w-]{12,})
    | ^([\w+/-]{16,}=*)\r?$
    """,
    re.VERBOSE | re.MULTILINE,
)
_NO_SECRET = re.compile(rb"[\d.]+|[$/~].*")


def private_files(snapshot: Path) -> list[Path]:
    return [file for file in snapshot_files(snapshot) if _is_private(file, file.relative_to(snapshot))]


def secrets_in(files: list[Path]) -> Iterator[str]:
    """The values to mask, should a step print them. Plain settings, such as a model's name, are none."""
    for file in files:
        for match in _SECRET.finditer(_head(file)):
            if not _NO_SECRET.fullmatch(value := match[match.lastindex or 0]):
                yield os.fsdecode(value)


def describe_left_out(files: list[Path], snapshot: Path) -> str:
    names = ", ".join(str(file.relative_to(snapshot)) for file in files)
    return (
        f"Left out of the scenario's copy, for fear of credentials: {names}. To run the copy, add your own."
    )


def leave_out_private(snapshot: Path) -> str | None:
    """Remove them from a snapshot, and give the sentence that says so."""
    files = private_files(snapshot)
    for file in files:
        file.unlink()
    return describe_left_out(files, snapshot) if files else None


def _is_private(file: Path, name: Path) -> bool:
    if file.is_symlink():  # It leads to a local model.
        return False
    if _FOLDERS.intersection(name.parts[:-1]):
        return True
    if _NAMES.fullmatch(name.name):
        return not name.name.lower().endswith(_TEMPLATES)
    return name.suffix not in _PROGRAMS and _PRIVATE_KEY.search(_head(file)) is not None


def _head(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(_HEAD)
