"""The format of a lock, and where locks are looked for."""

import datetime
from dataclasses import replace
from unittest.mock import Mock

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from harness.environment.lock import Lock, LockedPackage
from harness.environment.locks import Locks
from harness.environment.recipes import Recipes
from harness.environment.request import LockRequest
from harness.errors import SetupError
from harness.progress import Progress
from harness.scenario.format import Environment
from harness.scenario.versions import Target
from tests.support import REPOSITORY

DEP = LockedPackage("dep", Version("2.0+cpu"), ("sha256:aa", "sha256:bb"), 10)
ENGINE = LockedPackage("engine", Version("1.0"), ("sha256:cc",), 0, {"DEVICE": "empty"})
LOCK = Lock("engine==1.0", "3.11", "x86_64", datetime.date(2024, 3, 1), (DEP, ENGINE))
REQUEST = LockRequest.make(Target.parse("engine==1.0"), "cpu", Environment(), Recipes(()))


def test_a_lock_is_read_back_as_written_with_any_line_end():
    assert Lock.parse(LOCK.text()) == Lock.parse(LOCK.text().replace("\n", "\r\n")) == LOCK


def test_a_lock_cut_off_at_any_line_is_refused():
    lines = LOCK.text().splitlines(keepends=True)
    for count in range(len(lines)):
        with pytest.raises(ValueError, match=r"format|missing"):
            Lock.parse("".join(lines[:count]))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("format: 1", "format: 2", "has format 2"), ("engine==1.0 --hash", "engine --hash", "damaged")],
)
def test_a_newer_or_damaged_lock_is_refused(old, new, message):
    with pytest.raises(ValueError, match=message):
        Lock.parse(LOCK.text().replace(old, new))


def test_the_digest_follows_what_is_installed_and_nothing_else():
    assert replace(LOCK, target="other==1", as_of=None).digest == LOCK.digest
    changed = [
        replace(LOCK, python="3.12"),
        replace(LOCK, architecture="aarch64"),
        replace(LOCK, packages=(replace(DEP, hashes=("sha256:dd",)), ENGINE)),
        replace(LOCK, packages=(DEP, replace(ENGINE, build_env=None))),
    ]
    assert len({lock.digest for lock in (LOCK, *changed)}) == 5


def test_shipped_locks_hold_their_targets_and_no_url():
    files = list(REPOSITORY.glob("images/locks/*.txt"))
    assert files
    for file in files:
        lock = Lock.parse(file.read_text())
        assert "://" not in file.read_text()
        assert lock.provisional_on is None
        for pin in map(Requirement, lock.target.split()):
            assert lock.versions[pin.name] in pin.specifier


@pytest.fixture
def locks(tmp_path):
    for name in ("shipped", "cached"):
        (tmp_path / name).mkdir()
    return Locks(tmp_path / "shipped", tmp_path / "cached", Mock(resolve=Mock(return_value=LOCK)), Progress())


def test_a_lock_is_resolved_once_and_a_shipped_one_wins(locks):
    assert locks.get(REQUEST) == locks.get(REQUEST) == LOCK
    assert locks.resolver.resolve.call_count == 1
    (locks.shipped / REQUEST.file_name).write_text(replace(LOCK, packages=(ENGINE,)).text())
    assert locks.get(REQUEST).packages == (ENGINE,)


@pytest.mark.parametrize("text", ["damaged", replace(LOCK, provisional_on=LOCK.as_of).text()])
def test_a_cached_lock_that_is_damaged_or_from_an_unfinished_day_is_resolved_again(locks, text):
    (locks.cached / REQUEST.file_name).write_text(text)
    assert locks.get(REQUEST) == LOCK


def test_a_damaged_shipped_lock_is_not_replaced_silently(locks):
    (locks.shipped / REQUEST.file_name).write_text("damaged")
    with pytest.raises(SetupError, match="repro lock --refresh"):
        locks.get(REQUEST)
