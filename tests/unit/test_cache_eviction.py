"""Building entries of the cache whole, and evicting them."""

import itertools
import os
import shutil
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from harness.environment.cache.budget import budget_from_environment
from harness.environment.cache.store import Cache
from harness.environment.index.uv import DiskFullError
from harness.errors import SetupError, UsageError
from harness.progress import Progress

SIZE = 400_000


class Rig:
    """A cache with room for two entries and a half, and a uv that only notes what it is asked."""

    def __init__(self, root):
        self.root = root
        self.uv = Mock(packages=root / "packages")
        self.cache = Cache(root, 2.5 * SIZE, self.uv, Progress())
        self.built = []
        self._clock = itertools.count(1)

    def build(self, folder):
        self.built.append(folder.name)
        (folder / "data").write_bytes(os.urandom(SIZE))

    def open(self, key, build=None, size=SIZE // 3):
        return self.cache.entry("environments", key, build or self.build, {f"{key}==1": size, "shared==1": 1})

    def use(self, *keys, **options):
        for key in keys:
            with self.open(key, **options) as folder:
                os.utime(folder / "complete.json", (0, next(self._clock)))  # File times are too coarse.

    @property
    def kept(self):
        return sorted(folder.name for folder in self.root.glob("environments/*"))

    @property
    def cleaned(self):
        return [name for call in self.uv.run.call_args_list for name in call.args[0][2:]]


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path)


def test_the_least_recently_used_goes_with_the_packages_that_only_it_needs(rig):
    rig.use("a", "b", "a", "c")
    assert (rig.built, rig.kept, rig.cleaned) == (["a", "b", "c"], ["a", "c"], ["b"])


def test_an_entry_in_use_stays_however_old_it_is(rig):
    with rig.open("a") as folder:
        os.utime(folder / "complete.json", (0, 0))
        rig.use("b", "c")
    assert rig.kept == ["a", "c"]


@pytest.mark.parametrize("error", [SetupError("failed"), KeyboardInterrupt()])
def test_a_build_that_fails_leaves_nothing(rig, error):
    with pytest.raises(type(error)):
        rig.use("a", build=Mock(side_effect=error))
    assert rig.kept == []


def test_what_a_killed_build_left_is_not_trusted(rig):
    (rig.root / "environments/a").mkdir(parents=True)
    (rig.root / "environments/a/half").touch()
    rig.use("a")
    assert rig.built == ["a"]
    assert not (rig.root / "environments/a/half").exists()


def test_a_disk_that_fills_during_a_build_costs_old_entries_and_then_is_an_error(rig):
    rig.use("a")
    rig.use("b", build=Mock(side_effect=[DiskFullError("full"), None]))
    assert rig.kept == ["b"]
    with pytest.raises(DiskFullError):
        rig.use("c", build=Mock(side_effect=DiskFullError("full")))
    assert rig.kept == []
    assert {"c", "shared"} <= set(rig.cleaned)


def test_a_build_that_cannot_fit_is_not_begun(rig, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=10**10, free=10**9))
    with pytest.raises(SetupError, match=r"Not enough disk space.*has 1.0 GB free"):
        rig.use("a", size=3 * 10**9)
    assert rig.built == []


@pytest.mark.parametrize("text", ["40GB", "-1", "nan", "inf", "1,5"])
def test_a_budget_that_is_no_number_of_gigabytes_is_refused(monkeypatch, text):
    monkeypatch.setenv("REPRO_CACHE_GB", text)
    with pytest.raises(UsageError, match="REPRO_CACHE_GB"):
        budget_from_environment()
