"""Commits in targets and locks, pairings, and the ends of a search."""

from types import SimpleNamespace

import pytest
from packaging.version import Version

from harness import locations
from harness.bisect import ends
from harness.bisect.axes import Companions
from harness.environment.commits.project import BuildRules
from harness.environment.lock import Lock, LockedCommit, LockedPackage
from harness.environment.recipes import Pairings
from harness.errors import UsageError
from harness.scenario.versions import Target

PAIRINGS = Pairings.load(locations.shipped_images())
INDEX = SimpleNamespace(release=lambda name, version: SimpleNamespace(version=version))
REPORTED = Target.parse("vllm==0.9.1 vllm-ascend==0.9.0rc2")


@pytest.mark.parametrize(
    ("text", "spelled"),
    [
        ("vllm @ /src/my vllm vllm-ascend == 0.9.1", "vllm@file:///src/my%20vllm vllm-ascend==0.9.1"),
        ("a==1 B[y, x]@git+https://h.example/b.git@v1.0", "a==1 b[x,y]@git+https://h.example/b.git@v1.0"),
        ("b @ git+https://me:p@ss@h.example/b?token=t", "b@git+https://h.example/b@HEAD"),
        ("b @ git+ssh://git@h.example/b@fix/it#subdirectory=python", None),
        ("/src/vllm", "file:///src/vllm"),
        ("git+file:///src/b@main~2 a==1", "git+file:///src/b@main~2 a==1"),
    ],
)
def test_a_commit_has_one_spelling_with_no_credentials(text, spelled):
    target = Target.parse(text)
    assert str(target) == str(Target.parse(str(target))) == (spelled or text.replace(" ", ""))
    assert "p@ss" not in repr(target) and not target.follows_latest


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a @ /x b @ /y", "only one package"),
        ("a @ /x a==1", "twice"),
        ("a @ https://h.example/a.whl", "not a repository"),
        ("a @ git+ftp://h.example/a", "cannot fetch"),
        ("a @ git+https://h.example/a@", "revision after @ is missing"),
        ("a @ git+https://h.example/a#subdirectory=../b", "outside the repository"),
    ],
)
def test_what_names_no_one_commit_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        Target.parse(text)


def test_locks_of_two_commits_differ_and_share_the_rest():
    dep = LockedPackage("dep", Version("1"), ("sha256:aa",), 1)
    own = (LockedPackage("a", Version("1"), (), 0, commit=LockedCommit(digit * 40, "m")) for digit in "12")
    one, other = (Lock("a", "3.11", "x86_64", None, (package, dep)) for package in own)
    assert Lock.parse(one.text()) == one
    assert one.digest != other.digest
    assert one.without_commit.digest == other.without_commit.digest


@pytest.mark.parametrize(
    ("plugin", "at", "engine"),
    [("0.9.2rc1", "", "0.9.2"), ("0.8.5rc1", "", "0.8.5.post1"), ("0.9.2rc1", "vllm==1", "1")],
)
def test_vllm_follows_its_plugin_unless_it_is_held(plugin, at, engine):
    companions = Companions.of("vllm-ascend", REPORTED, Target.parse(at), PAIRINGS)
    (pin,) = Target.parse(f"vllm-ascend=={plugin}").pins
    assert str(companions.around(pin)) == f"vllm=={engine} vllm-ascend=={plugin}"


@pytest.mark.parametrize(
    ("good", "bad"), [("0.9.2rc1", "0.9.0rc2"), ("vllm==0.9.2 vllm-ascend==0.9.2rc1", str(REPORTED))]
)
def test_the_plugin_is_what_moves(good, bad):
    releases = ends.parse(good, bad, REPORTED, PAIRINGS, INDEX)
    assert (releases.name, releases.finds_fix) == ("vllm-ascend", True)


@pytest.mark.parametrize(
    ("good", "bad", "message"),
    [
        ("a==1", "b==2", "different packages"),
        ("a==1 b==1", "a==2 b==2", "differ in several"),
        ("a==1", "main", "different kinds"),
        ("1234abc", "main", "pass --repo"),
        ("a>=1", "a==2", "not a pinned package"),
        ("2024-01-01", "2024-01-01", "are the same"),
        ("2024-02-30", "2024-01-01", "not a day"),
        ("2024-01-01", "2999-01-01", "has not come yet"),
    ],
)
def test_ends_that_span_no_axis_are_refused(good, bad, message):
    with pytest.raises(UsageError, match=message):
        ends.parse(good, bad, REPORTED, PAIRINGS, INDEX)


def test_only_a_real_gpu_takes_vllms_prebuilt_wheels():
    rules = BuildRules.load(locations.shipped_images())
    assert "{commit}" in rules.find("vllm", "cuda").wheels
    assert rules.find("vllm", "emulated").wheels is None
    assert (rules.subdirectories("sglang"), rules.subdirectories("")) == (["python", ""], ["", "python"])
