"""`repro verify`, on checkouts, pull requests, patches and releases."""

import pytest

from tests.support.repositories import (
    BUG,
    CRASH,
    HEALTHY,
    Repository,
    about,
    behaving,
    engine_files,
    engine_scenario,
)
from tests.support.scenarios import scenario_text, step, success, table

FIX = f"--- a/engine/core.py\n+++ b/engine/core.py\n@@ -1 +1 @@\n-{BUG}+{HEALTHY}"
OF_A_RELEASE = {"engine/__init__.py": "from engine import core\n", **behaving(BUG)}


def new_file(path, text="x\n"):
    head = f"diff --git a/{path} b/{path}\nnew file mode 100644\n"
    return f"{head}--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+{text}"


@pytest.fixture
def bug(project):
    return project.scenario("900-bug", engine_scenario(table("versions", reported="engine==1")))


@pytest.fixture
def checkout(project, bug):
    """Commands run within it. Its main has the bug."""
    repository = Repository(project.root / "my engine")
    repository.commit("Start", engine_files() | behaving(BUG))
    project.folder = repository.folder
    return repository


def verify(project, *arguments):
    return project.repro("verify", "--json", *arguments)


def outcomes(outcome):
    return outcome.code, [item["outcome"] for item in outcome.json["scenarios"]]


def patch(project, text, encoding="utf-8"):
    (file := project.root / "fix.diff").write_bytes(text.encode(encoding))
    return file


def test_the_working_tree_is_held_against_its_merge_base_on_one_day_and_is_never_written_to(
    project, checkout, bug
):
    project.index.publish("dep==1", "2024-01-01")
    project.index.publish("dep==2", "2024-07-01")
    base = checkout.commit("Depend", about("dep"))
    checkout.commit("Main moves on, and hides the bug", behaving(HEALTHY))
    checkout.git("switch", "--quiet", "--create", "fix", base)
    checkout.day = checkout.day.replace(month=8)
    checkout.commit("Half of it")
    checkout.write(behaving(HEALTHY))
    project.folder, untouched = checkout.folder / "engine", checkout.fingerprint()

    outcome = verify(project, bug)

    assert (outcomes(outcome), outcome.json["status"]) == ((0, ["fixed"]), "verified")
    before, after = outcome.cells
    assert before["target"].endswith(base) and "+changes." in after["target"]
    assert before.pins == after.pins == ["dep==2"]
    assert "| 900-bug | reproduced | passed | Fixed |" in outcome.json["summary"]
    assert str(project.root) not in outcome.json["summary"]
    assert checkout.fingerprint() == untouched


def test_each_pair_of_verdicts_has_its_exit_code(project, checkout, bug):
    kinds = {"bug": BUG, "well": HEALTHY, "crash": CRASH}
    for name, code in (*kinds.items(), *((f"{name}2", code + "\n") for name, code in kinds.items())):
        checkout.commit(name, {**behaving(code), "engine/notes.py": f"# {name}"})
        checkout.git("tag", name)
    checkout.commit("No build", {"unbuildable": ""})
    checkout.git("tag", "unbuildable")
    wanted = {
        ("bug", "bug2"): (1, ["still-there"]),
        ("well", "bug"): (1, ["regression"]),
        ("bug", "crash"): (1, ["breaks"]),
        ("well", "well2"): (3, ["unknown"]),
        ("crash", "crash2"): (3, ["unknown"]),
        ("crash", "well"): (3, ["unknown"]),
        ("bug", "unbuildable"): (3, ["unknown"]),
    }
    got = {pair: outcomes(verify(project, bug, "--before", pair[0], "--after", pair[1])) for pair in wanted}
    assert got == wanted


def test_a_scenario_with_no_symptom_guards_the_rest_and_proves_no_fix(project, checkout, bug):
    project.folder = project.root / "project"
    text = scenario_text(step(id="s", run="python -c 'import engine.notes'"), success("s.exit_code == 0"))
    guard = project.scenario("901-guard", text)
    checkout.commit("Notes")
    checkout.write(behaving(HEALTHY))
    where = "--repo", checkout.folder
    assert outcomes(verify(project, bug, guard, *where)) == (0, ["fixed", "still-passes"])
    assert outcomes(verify(project, guard, *where)) == (3, ["still-passes"])
    checkout.write({"engine/notes.py": CRASH})
    assert outcomes(verify(project, bug, guard, *where)) == (1, ["fixed", "breaks"])


def test_a_pull_request_is_found_whether_open_merged_or_only_in_the_history(project, checkout, bug):
    start = checkout.git("rev-parse", "HEAD")
    checkout.git("switch", "--quiet", "--create", "fix")
    checkout.commit("Mend it", behaving(HEALTHY))
    checkout.git("update-ref", "refs/pull/7/head", checkout.commit("Tidy up"))
    checkout.git("switch", "--quiet", "main")
    checkout.commit("Main moves on", {"README.md": "x"})
    checkout.git("clone", "--quiet", checkout.folder, project.root / "clone")
    project.folder = project.root / "clone"

    while_open = verify(project, bug, "--pr", "7")
    checkout.merge("fix", "Merge pull request #7 from a/fix")
    merged = verify(project, bug, "--pr", "7")
    checkout.commit("Bring it back (#8)", behaving(BUG))

    for outcome in (while_open, merged):
        assert (outcomes(outcome), outcome.cells[0]["target"][-40:]) == ((0, ["fixed"]), start)
    assert outcomes(verify(project, bug, "--pr", "8", "--repo", checkout.folder)) == (1, ["regression"])


def test_a_patch_is_laid_over_the_checkouts_head(project, checkout, bug):
    untouched = checkout.fingerprint()
    assert outcomes(verify(project, bug, "--patch", patch(project, FIX))) == (0, ["fixed"])
    assert checkout.fingerprint() == untouched


def test_a_patch_is_laid_over_a_release_however_it_was_saved_and_leaves_the_release_as_it_was(project, bug):
    project.index.publish("engine==1", files=OF_A_RELEASE)
    spellings = [
        (new_file("tests/test_core.py") + "diff --git a/engine/core.py b/engine/core.py\n" + FIX, "utf-8"),
        (FIX.replace("\n", "\r\n"), "utf-16"),
        (FIX.replace("/engine/", "/python/engine/").rstrip(), "utf-8-sig"),
        (FIX.replace(" a/", " ").replace(" b/", " "), "utf-8"),
    ]
    for spelling in spellings:
        outcome = verify(project, bug, "--patch", patch(project, *spelling))
        assert outcomes(outcome) == (0, ["fixed"]), spelling
    before, after = outcome.cells
    assert (before["patch"], before.lock) == (None, after.lock)
    assert project.run(bug, "--patch", after.folder / "change.patch").cell["patch"] == after["patch"]
    assert project.run(bug, "--resume").verdicts == ["reproduced"]
    rows = project.repro("report", "--format", "json").json["cells"]
    assert [(row["changes"] is None, row["verdict"]) for row in rows] == [
        (True, "reproduced"),
        (False, "passed"),
    ]


def test_a_patch_that_a_release_can_take_only_in_part_is_not_blamed(project, bug):
    project.index.publish("engine==1", files=OF_A_RELEASE)
    outcome = verify(
        project, bug, "--patch", patch(project, new_file("engine/more.py") + new_file("setup.py"))
    )
    assert (outcomes(outcome), outcome.json["scenarios"][0]["left_out"]) == ((3, ["unknown"]), ["setup.py"])


def test_two_releases_get_one_days_dependencies_and_what_they_ask_for_differently_is_told(project, bug):
    project.index.publish("dep==1", "2024-01-01")
    project.index.publish("dep==2", "2024-03-01")
    project.index.publish("extra==1")
    project.index.publish("engine==1", "2024-02-01", requires=["dep"], files=OF_A_RELEASE)
    project.index.publish(
        "engine==2", "2024-04-01", requires=["dep", "extra"], files=OF_A_RELEASE | behaving(HEALTHY)
    )
    outcome = verify(project, bug, "--after", "engine==2")
    assert (outcomes(outcome), outcome.cells[0].pins) == ((0, ["fixed"]), ["dep==2", "engine==1"])
    assert outcome.json["scenarios"][0]["different_dependencies"] == ["extra 1 added"]


def test_bad_input_is_refused_with_the_next_step_before_anything_is_built(project, checkout, bug):
    project.index.publish("engine==1", files=OF_A_RELEASE)
    project.variables["BUILD_LOG"] = str(project.root / "builds")
    other = Repository(project.root / "other")
    other.commit("Start", {"pyproject.toml": '[project]\nname = "other"\nversion = "1"\n'})
    stale, plain, release = FIX.replace("BUG", "OLD"), project.root / "home", ("--before", "engine==1")
    guard = project.root / "guard"
    guard.mkdir()
    (guard / "scenario.toml").write_text(engine_scenario(table("variants.small")))
    cases = [
        (checkout.folder, (), None, "Make the change first"),
        (checkout.folder, ("--pr", "99"), None, "has no pull request 99"),
        (checkout.folder, ("--before", "nowhere"), None, "has no revision 'nowhere'"),
        (checkout.folder, ("--after", plain, *release), None, "has no pyproject.toml"),
        (checkout.folder, ("--repo", plain), None, "not a git repository"),
        (checkout.folder, ("--patch", "absent.diff"), None, "Name a file"),
        (checkout.folder, (), stale, "does not apply to the commit"),
        (checkout.folder, (), "<html>", "does not apply"),
        (plain, release, stale, "does not apply to engine==1"),
        (plain, release, new_file("docs/x.md"), "changes no file"),
        (plain, release, new_file("engine/x.py") + new_file("csrc/k.cu"), "has to be compiled"),
        (plain, release, new_file("engine/../../x.py"), "does not apply"),
        (plain, release, FIX + "Only in b/engine: new.py\n", "diff -ruN"),
        (plain, (*release, "--at", "engine==2"), FIX, "a side names it too"),
        (plain, (guard, "--variant", "default"), None, "has no variant"),
        (plain, (), None, "is not a git checkout"),
        (other.folder, (), None, "This is a checkout of other"),
    ]
    for project.folder, arguments, text, message in cases:
        outcome = verify(project, bug, *arguments, *(("--patch", patch(project, text)) if text else ()))
        assert (outcome.code, message in outcome.err) == (2, True), outcome.err
    assert (project.environments, (project.root / "builds").exists()) == ([], False)


def test_a_plugins_commit_brings_the_engine_that_it_names_in_run_verify_and_bisect(project, checkout, bug):
    for version in ("1.0", "2.0", "3.0"):
        project.index.publish(f"host=={version}")
    (project.images / "pairings.toml").write_text(
        'format = 1\n[[pairings]]\nleader = "engine"\nfollower = "host"\nsame_number = true\n'
        "stated = [{ file = 'tag' }, { file = 'Dockerfile', pattern = '^ARG TAG=(\\S+)' }]\n"
    )
    bad = checkout.commit("Name it", {"Dockerfile": "FROM x\nARG TAG=v2.0\n"})
    good = checkout.commit("Mend it", {"tag": "v3.0rc1\n"} | behaving(HEALTHY))
    checkout.commit("Follow a branch", {"tag": None, "Dockerfile": "ARG TAG=main\n"})
    results = "--results", project.results

    run = project.run(bug, *results, "--at", checkout.at(bad), "--at", checkout.at(good), "--at", ".")
    assert [cell.pins for cell in run.cells] == [["host==2.0"], ["host==3.0"], ["host==1.0"]]
    for words in ("host==2.0, which the commit names in Dockerfile", "3.0rc1, which the", "names no release"):
        assert words in run.err
    assert [cell.pins for cell in verify(project, bug, "--after", good).cells] == [["host==3.0"]] * 2
    search = project.repro(
        "bisect", bug, *results, "--repo", ".", "--bad", bad, "--good", good, "--no-confirm"
    )
    assert (search.code, "host 2.0 to 3.0" in search.out, "to confirm" in search.err) == (0, True, False)


def test_a_commit_whose_last_tag_is_old_counts_as_the_release_of_the_engine_that_it_names(project, checkout):
    project.index.publish("host==3.0")
    (project.images / "pairings.toml").write_text(
        'format = 1\n[[pairings]]\nleader = "engine"\nfollower = "host"\nsame_number = true\n'
        'stated = [{ file = "tag" }]'
    )
    checkout.git("tag", "v1.0")
    checkout.commit("Move on", engine_files(states_version=False) | {"tag": "v3.0\n"})
    project.folder = project.root / "project"
    text = engine_scenario(table("versions", reported="engine==2", applies=["engine>=2,<3.0rc1"]))
    assert project.run_text(text, "--at", checkout.folder).verdicts == ["passed"]


def test_a_fix_that_a_release_branch_had_already_is_not_put_down_to_the_change(project, checkout, bug):
    checkout.git("switch", "--quiet", "--create", "v1-dev")
    checkout.commit("Backport the fix", behaving(HEALTHY))
    checkout.git("switch", "--quiet", "--detach")
    checkout.git("update-ref", "refs/pull/5/head", checkout.commit("Docs", {"README.md": "x"}))
    checkout.git("switch", "--quiet", "main")
    checkout.git("clone", "--quiet", "--branch=v1-dev", checkout.folder, project.root / "clone")
    project.folder = project.root / "clone"
    (project.folder / "README.md").write_text("y")
    for arguments in (("--pr", "5"), ("--pr", "5", "--base", "origin/v1-dev"), ()):
        assert outcomes(verify(project, bug, *arguments)) == (3, ["unknown"])
    assert outcomes(verify(project, bug, "--base", "main")) == (0, ["fixed"])


def test_a_shallow_checkout_works_once_it_is_deepened(project, checkout, bug):
    checkout.git("switch", "--quiet", "--create", "fix")
    checkout.commit("Mend it", behaving(HEALTHY))
    checkout.git("switch", "--quiet", "main")
    project.folder = project.root / "clone"
    checkout.git(
        "clone",
        "--quiet",
        "--depth=1",
        "--branch=fix",
        "--no-single-branch",
        checkout.folder.as_uri(),
        project.folder,
    )
    assert "git fetch --unshallow" in verify(project, bug).err
    checkout.git("-C", project.folder, "fetch", "--quiet", "--unshallow")
    assert outcomes(verify(project, bug)) == (0, ["fixed"])


def test_every_part_of_a_series_counts_and_so_does_a_file_that_leaves_the_package(project, bug):
    project.index.publish("engine==1", files=OF_A_RELEASE)
    move = "diff --git a/engine/core.py b/docs/c.py\nrename from engine/core.py\nrename to docs/c.py\n"
    (second := project.root / "second.diff").write_text(move)
    outcome = verify(project, bug, "--patch", patch(project, FIX), "--patch", second)
    assert outcomes(outcome) == (1, ["breaks"])
