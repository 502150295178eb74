"""Which packages a cell gets: dates, pins, recipes and locks."""

import datetime
import shutil

import pytest

from tests.support.scenarios import script_scenario, table

REPORTED = table("versions", reported="engine==1.0")
IMPORTS = script_scenario("python -c 'import engine, dep'", REPORTED)


@pytest.fixture
def project(project):
    publish = project.index.publish
    publish("engine==1.0", "2024-03-01T08:00:00", requires=["dep"])
    publish("dep==1", "2024-01-01")
    publish("dep==2", "2024-03-01T23:59:59")
    publish("dep==3", "2024-03-02T00:00:00")
    publish("dep==4", "2024-09-01")
    return project


def test_dependencies_stand_as_at_the_end_of_the_day_of_the_newest_package(project):
    project.index.publish("plugin==1.0", "2024-03-02")
    project.variables["TZ"] = "Asia/Shanghai"
    alone, both = project.run_text(IMPORTS, "--at", "engine==1.0", "--at", "plugin==1.0 engine==1.0").cells
    assert (alone["verdict"], alone.pins) == ("passed", ["dep==2", "engine==1.0"])
    assert (both["target"], both.pins[0]) == ("engine==1.0 plugin==1.0", "dep==3")


def test_another_day_moves_dependencies_but_not_the_target_or_exact_pins(project):
    project.index.publish("tool==1", "2024-01-01")
    project.index.publish("tool==2", "2025-01-01")
    project.index.publish("late==1", "2025-01-01")
    environment = table("environment", add=["tool", "late==1"], as_of="2024-12-01")
    text = script_scenario("true", REPORTED, environment)
    assert project.run_text(text).cell.pins == ["dep==4", "engine==1.0", "late==1", "tool==1"]
    earlier = project.run_text(text, "--as-of", "2024-02-01").cell
    assert earlier.pins == ["dep==1", "engine==1.0", "late==1", "tool==1"]


def test_latest_is_the_newest_real_release_with_the_dependencies_of_today(project):
    project.index.publish("engine==1.1", "2024-03-01", requires=["dep"])
    project.index.publish("engine==1.2", "2024-04-01", yanked=True)
    project.index.publish("engine==2.0rc1", "2024-05-01")
    cell = project.run_text(IMPORTS, "--at", "engine==latest").cell
    assert (cell["target"], cell.pins) == ("engine==1.1", ["dep==4", "engine==1.1"])
    assert datetime.date.fromisoformat(cell.result["lock"]["as_of"]).year > 2024


def test_the_latest_plugin_brings_the_engine_that_is_paired_with_it(project):
    project.index.publish("engine==1.1", "2024-03-01")
    project.index.publish("plugin==1.0.post1", "2024-03-01")
    pairing = table("[pairings]", leader="plugin", follower="engine", same_number=True)
    (project.images / "pairings.toml").write_text(f"format = 1\n{pairing}")
    assert (
        project.run_text(IMPORTS, "--at", "plugin==latest").cell["target"] == "engine==1.0 plugin==1.0.post1"
    )


def test_a_cpu_only_build_is_taken_only_if_it_is_asked_for(project):
    project.index.publish("dep==9", "2023-01-01")
    project.index.publish("dep==9+cpu", "2023-01-01")
    project.index.publish("engine==5", "2024-01-01", requires=["dep==9"])
    project.index.publish("engine==6", "2024-01-01", requires=["dep==9+cpu"])
    cells = project.run_text(IMPORTS, "--at", "engine==5", "--at", "engine==6").cells
    assert [(cell.pins[0], cell["verdict"]) for cell in cells] == [
        ("dep==9", "passed"),
        ("dep==9+cpu", "passed"),
    ]


def test_an_index_without_upload_times_is_not_taken_to_be_old(project):
    project.index.publish("engine==3.0", None, requires=["dep"])
    cell = project.run_text(IMPORTS, "--at", "engine==3.0").cell
    assert cell["verdict"] == "error"
    assert "no upload time" in cell["reason"]


def test_a_range_may_name_a_dependency(project):
    versions = table("versions", reported="engine==1.0", affected=["engine<2 dep==2"], applies=["dep<4"])
    text = script_scenario("echo BUG", versions)
    cell = project.run_text(text).cell
    assert (cell["verdict"], cell["expected"]) == ("reproduced", "reproduced")
    assert project.run_text(text, "--as-of", "2024-12-01").verdicts == ["not-applicable"]


def test_recipes_leave_out_override_add_and_set_variables_by_range(project):
    project.index.publish("engine==2.0", "2024-03-01", requires=["dep==0.5", "kernels"])
    project.index.publish("tool==1")
    project.recipes("""
        [[recipes]]
        why = "Its pins are gone."
        when = ["engine>=2"]
        leave_out = ["kernels"]
        override = ["dep==4"]
        add = ["tool"]
        env = { MODE = "recipe" }
    """)
    text = script_scenario("echo $MODE", REPORTED)
    old, new = project.run_text(text, "--matrix", "--at", "engine==2.0").cells
    assert (old.pins, old.log()) == (["dep==2", "engine==1.0"], "\n")
    assert (new.pins, new.log()) == (["dep==4", "engine==2.0", "tool==1"], "recipe\n")


def test_failing_for_want_of_what_a_recipe_left_out_is_an_error(project):
    project.recipes('[[recipes]]\nwhy = "It is gone."\nwhen = ["engine"]\nleave_out = ["dep"]')
    cell = project.run_text(IMPORTS).cell
    assert cell["verdict"] == "error"
    assert "needs dep, which a recipe leaves out" in cell["reason"]


def test_a_recipe_builds_from_the_sdist_with_its_own_requirements(project):
    sdist = {"common.txt": "dep<2\n", "examples/demo.py": "import built_with; print(built_with.VARIABLES)"}
    project.index.publish("engine==2.0", "2024-03-01", requires=["kernels"], sdist=sdist)
    project.recipes("""
        [[recipes]]
        why = "Its wheel needs kernels."
        when = ["engine"]
        from_sdist.engine = { requirements = ["missing.txt", "common.txt"], env = { BUILD_DEVICE = "empty" } }
    """)
    text = script_scenario("python {{ source('engine') }}/examples/demo.py")
    cell = project.run_text(text, "--at", "engine==2.0").cell
    assert cell.pins == ["dep==1", "engine==2.0"]
    assert cell.log() == "{'BUILD_DEVICE': 'empty', 'TORCH_DEVICE_BACKEND_AUTOLOAD': '0'}\n"


def test_a_shipped_lock_has_hashes_and_no_url_and_runs_keep_to_it(project):
    folder = project.scenario("imports", IMPORTS)
    assert project.repro("lock", folder).code == 0
    (lock,) = project.images.glob("locks/*.txt")
    assert lock.read_text().count("--hash=sha256:") == 2
    assert "://" not in lock.read_text()
    assert project.environments == []
    shutil.rmtree(project.cache)
    project.index.publish("dep==2.5", "2024-02-01")
    assert project.run(folder).cell.lock == lock.read_text()


def test_a_warm_run_needs_no_network(project):
    project.index.publish("engine==2.0", sdist={"demo.txt": "demo"})
    project.hub.publish("org/model")
    text = script_scenario(
        "cat {{ model }}/config.json {{ source('engine') }}/demo.txt",
        table("versions", reported="engine==2.0"),
        table("variants.only", model="org/model"),
    )
    assert project.run_text(text).verdicts == ["passed"]
    project.index.requests.clear()
    project.hub.requests.clear()
    assert project.run_text(text).cell.log() == "{}demo"
    assert project.index.requests == project.hub.requests == []
