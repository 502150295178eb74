"""Sharing environments between runs, and keeping them within the budget and the disk."""

import os
import signal

import pytest

from harness.files import disk_usage
from tests.support.machine import UNSHARE, works
from tests.support.project import eventually
from tests.support.scenarios import script_scenario, table

SIZE = 4_000_000
IMPORTS = "python -c 'import engine'"


def publish_large(project, count):
    for number in range(1, count + 1):
        project.index.publish(f"engine=={number}", files={"weights.bin": bytes([number]) * SIZE})
    return table("versions", matrix=[f"engine=={number}" for number in range(1, count + 1)])


def installed_versions(project):
    found = project.cache.glob("environments/*/venv/lib/*/site-packages/engine-*.dist-info")
    return sorted(path.stem.removeprefix("engine-") for path in found)


def on_small_disk(project, size):
    """Put the cache on a tmpfs that only the command sees."""
    project.cache.mkdir()
    mount = f"mount -t tmpfs -o size={size} tmpfs {project.cache}"
    if not works(*UNSHARE, "--mount", "sh", "-c", mount):
        pytest.skip("this machine refuses to mount a tmpfs in a private namespace")
    project.prefix = [*UNSHARE, "--mount", "sh", "-c", f'{mount} && exec "$@"', "sh"]


def test_runs_that_want_the_same_environment_build_it_once(project):
    folder = project.scenario("imports", script_scenario(IMPORTS, publish_large(project, 1)))
    outcomes = list(map(project.finish, [project.start("run", "--json", folder) for _ in range(3)]))
    assert [outcome.verdicts for outcome in outcomes] == [["passed"]] * 3
    assert sum("Installing" in outcome.err for outcome in outcomes) == 1
    assert len(project.environments) == 1


def test_a_matrix_evicts_its_oldest_environments_and_their_packages(project):
    budget = 4 * SIZE
    project.variables["REPRO_CACHE_GB"] = str(budget / 1e9)
    outcome = project.run_text(script_scenario(IMPORTS, publish_large(project, 5)), "--matrix")
    assert outcome.verdicts == ["passed"] * 5
    assert installed_versions(project) in (["5"], ["4", "5"])
    assert disk_usage(project.cache) <= budget


def test_an_environment_in_use_is_never_evicted(project):
    project.variables["REPRO_CACHE_GB"] = "0"
    versions = publish_large(project, 3)
    started, go = project.root / "started", project.root / "go"
    waits = f"touch {started}; until [ -e {go} ]; do sleep 0.02; done; {IMPORTS}"
    waiting = project.start("run", "--json", project.scenario("waits", script_scenario(waits, versions)))
    eventually(lambda: started.exists() or waiting.poll() is not None)
    project.variables["REPRO_LEASES"] = str(project.root / "others")  # Or, without namespaces, it would wait.
    others = project.run_text(script_scenario(IMPORTS), "--at", "engine==2", "--at", "engine==3")
    assert others.verdicts == ["passed", "passed"]
    assert installed_versions(project) == ["1", "3"]
    go.touch()
    assert project.finish(waiting).verdicts == ["passed"]


def test_a_matrix_larger_than_the_disk_finishes(project):
    on_small_disk(project, 3 * SIZE)
    outcome = project.run_text(script_scenario(IMPORTS, publish_large(project, 4)), "--matrix")
    assert outcome.verdicts == ["passed"] * 4


def test_a_full_disk_is_an_error_and_the_next_cell_still_runs(project):
    on_small_disk(project, SIZE // 2)
    publish_large(project, 1)
    project.index.publish("engine==2", files={"weights.bin": bytes(SIZE)}, tells_size=False)
    project.index.publish("engine==3")
    project.scenario("1-installs", script_scenario(IMPORTS, table("versions", reported="engine==1")))
    project.scenario("2-of-unknown-size", script_scenario(IMPORTS, table("versions", reported="engine==2")))
    project.scenario("3-fills", script_scenario(f"head -c {SIZE} /dev/zero > large"))
    project.scenario("4-fits", script_scenario(IMPORTS, table("versions", reported="engine==3")))
    outcome = project.run("scenarios")
    assert outcome.verdicts == ["error", "error", "error", "passed"]
    assert all("disk" in cell["reason"] for cell in outcome.cells[:3])


def test_a_failed_install_leaves_nothing_that_a_later_run_trusts(project):
    folder = project.scenario("imports", script_scenario(IMPORTS, publish_large(project, 1)))
    assert project.repro("lock", folder).code == 0
    (name, whole), *_ = project.index.files.items()
    project.index.files[name] = whole.replace(b"VERSION", b"version")
    failed = project.run(folder)
    assert (failed.cell["verdict"], failed.code) == ("error", 3)
    assert "Could not install engine==1" in failed.cell["reason"]
    assert project.environments == []
    project.index.files[name] = whole
    assert project.run(folder).verdicts == ["passed"]


def test_an_install_that_was_killed_is_done_again(project):
    started = project.root / "started"
    backend = f"""
import os, time
if not os.path.exists({str(started)!r}):
    open({str(started)!r}, "w").close()
    time.sleep(3600)
def build_wheel(folder, *_, **__):
    import glob, shutil
    return os.path.basename(shutil.copy(glob.glob("*.whl")[0], folder))
"""
    project.index.publish("engine==1", sdist={"backend.py": backend, "none.txt": ""})
    project.recipes("""
        [[recipes]]
        why = "Its build takes long."
        when = ["engine"]
        from_sdist.engine = { requirements = ["none.txt"] }
    """)
    folder = project.scenario("imports", script_scenario(IMPORTS, table("versions", reported="engine==1")))
    process = project.start("run", folder)
    eventually(lambda: started.exists() or process.poll() is not None)
    os.kill(process.pid, signal.SIGKILL)
    project.finish(process)
    assert len(project.environments) == 1
    assert project.run(folder).verdicts == ["passed"]
