"""Copy a scenario's folder, so that a cell neither changes it nor sees it change."""

import os
import re
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from harness.files import digest_files
from harness.scenario.catalog import FILE_NAME
from harness.scenario.format import Scenario
from harness.scenario.planning import COMPARE, COMPARISON_FILE

_CLUTTER = frozenset({"__pycache__", ".git", ".venv", ".nox"})


def take_snapshot(scenario: Scenario, copy: Path, left_out: Collection[Path]) -> None:
    """Copy the files, and link to local models. `left_out` are folders of ours that may lie within."""
    models = model_paths(scenario)
    for path in walk(scenario.folder, closed=models, left_out=left_out):
        destination = copy / path.relative_to(scenario.folder)
        if path.resolve() in models and path != scenario.folder:
            destination.symlink_to(path.resolve())
        elif path.is_dir():
            destination.mkdir(parents=True)
        elif path.is_file():
            shutil.copyfile(path, destination)
            destination.chmod(0o755 if os.access(path, os.X_OK) else 0o644)
    (copy / FILE_NAME).write_text(scenario.text, encoding="utf-8")
    if COMPARE in scenario.text:
        shutil.copyfile(Path(__file__).with_name("comparison.py"), copy / COMPARISON_FILE)


def model_paths(scenario: Scenario) -> set[Path]:
    """Where each model of each variant is, if it is a local one."""
    models = (model for variant in scenario.variants.values() for model in variant.all_models.values())
    return {(scenario.folder / model).resolve() for model in models}


def snapshot_files(copy: Path) -> list[Path]:
    return sorted(Path(parent, name) for parent, _, names in os.walk(copy) for name in names)


def snapshot_digest(copy: Path) -> str:
    return digest_files(copy, snapshot_files(copy))


def walk(folder: Path, closed: Collection[Path], left_out: Collection[Path]) -> Iterator[Path]:
    """Links are followed, so that no step can write through one; but not back up the tree."""
    yield folder
    for path in sorted(folder.iterdir()):
        real = path.resolve()
        if path.name in _CLUTTER or real in left_out or folder.resolve().is_relative_to(real):
            continue
        if path.is_dir() and real not in closed:
            yield from walk(path, closed, [*left_out, folder.resolve()])
        else:
            yield path


# Files beside a scenario that hold credentials. Steps get them, and nothing that is kept or sent on does.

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
      (?i: (?:token|secret|passw(?:or)?d|passphrase|[_-]pass|[_-]pwd?\b|key|auth|credentials?)
           (?:[_-]\w{0,40})? ["']?[ \t]*[=:][ \t]* )
        (?: "([^"\n]+)" | '([^'\n]+)' | (\S+) )
    | \bpassword[ \t]+(\S+)
    | ://[^\s/:@]*:([^\s/]+)@
    | \b((?:hf_|gh[pousr]_|sk-)[\w-]{12,})
    | ^([\w+/-]{16,}=*)\r?$
    """,
    re.VERBOSE | re.MULTILINE,
)
_NO_SECRET = re.compile(rb"[\d.]+|[$/~].*")
_KEY_OF_DATA = re.compile(  # As in SORT_KEY=max_tokens.
    rb"""(?i:\b(?!\w*(?:api|access|auth|secret|private))\w+_key)=["']?[a-z]+(?:_[a-z]+)+["']?(?!\S)"""
)
_ANY_VALUE = re.compile(rb"""^(?:export )?\w+ *= *["']?([^\s"']{8,})["']?(?: +#.*)?\r?$""", re.MULTILINE)
_SETTING = re.compile(  # A number, a path, a flag, an address, a model, or words.
    rb"[\d.,:]+|[$/~.-].*|\w+://.*|[\w.-]+/[\w.-]+|(?:(?:[A-Z]++|[A-Z]?[a-z]++|\d)\d{0,3}+(?:[_.,:-]|$))+"
)
_LOADS_DOTENV = r"dotenv|decouple|\benvirons\b|env.file|pipenv"


def private_files(snapshot: Path) -> list[Path]:
    return [file for file in snapshot_files(snapshot) if _is_private(file, file.relative_to(snapshot))]


def secrets_in(files: list[Path], public: str = "") -> Iterator[str]:
    """The values to mask, should a step print them. Plain settings, such as a model's name, are none.

    Under a name that tells nothing, a value is a secret if it reads like no setting and is not in `public`.
    """
    for head in (_KEY_OF_DATA.sub(b"", _head(file)) for file in files):
        odd = (value for value in _ANY_VALUE.findall(head) if not _SETTING.fullmatch(value))
        found = secrets_among(head)
        yield from dict.fromkeys([*found, *(text for text in map(os.fsdecode, odd) if text not in public)])


def secrets_among(settings: bytes) -> list[str]:
    """The values that a name or a prefix shows to be secret."""
    named = (match[match.lastindex or 0] for match in _SECRET.finditer(_KEY_OF_DATA.sub(b"", settings)))
    return [os.fsdecode(value) for value in named if not _NO_SECRET.fullmatch(value)]


def public_text(snapshot: Path) -> str:
    """The start of each file that is kept."""
    private = private_files(snapshot)
    files = (file for file in snapshot_files(snapshot) if file not in private and not file.is_symlink())
    return "\n".join(os.fsdecode(_head(file)) for file in files)


def is_used(name: Path, text: str) -> bool:
    """Whether `text` names a private file, or a library that loads it unasked."""
    word = next((part for part in name.parts if part in _FOLDERS), name.name)
    by_pattern = rf"|(?:[*}}]|\$\w+){re.escape(name.suffix)}\b" * bool(name.suffix)
    if word.startswith(".env"):
        by_pattern += rf"|\.env[.*$]|{_LOADS_DOTENV}"
    return re.search(rf"(?<![\w.]){re.escape(word)}(?!\w){by_pattern}", text) is not None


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
