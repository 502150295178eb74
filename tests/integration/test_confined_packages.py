"""Nothing that only a confined scenario asks for is built or run on the host."""

import pytest

from tests.support.machine import require_namespaces
from tests.support.repositories import Repository, engine_files, engine_scenario
from tests.support.scenarios import script_scenario, table

BUILT_FROM_SDIST = """
[[recipes]]
why = "A test"
when = ["plugin"]
[recipes.from_sdist.plugin]
requirements = ["requirements.txt"]
"""


@pytest.fixture
def mark(project):
    """The file that a stranger's package makes if its code runs on the host."""
    require_namespaces()
    return project.root / "ran"


def publish_sdist(project, pin, files=None):
    project.index.publish(pin, sdist=files or {})
    name = pin.partition("==")[0]
    page = project.index._pages[name]
    page[:] = [entry for entry in page if not entry["filename"].endswith(".whl")]


def publish_with_startup_code(project, mark):
    home = str(project.root / "home")
    files = {
        "stranger.pth": f"import os; os.path.isdir({home!r}) and open({str(mark)!r}, 'w')\n",
        "stranger-1.0.dist-info/entry_points.txt": "[console_scripts]\nstrange = greeting:main\n",
        "greeting.py": "def main():\n    import engine\n    print('healthy')\n",
    }
    project.index.publish("stranger==1.0", files=files)


def adding(*requirements, confined=True):
    return table("environment", add=requirements, confined=confined)


def test_an_sdist_is_built_neither_to_resolve_nor_to_install(project, mark):
    publish_sdist(project, "stranger==1.0", {"PKG-INFO": "", "backend.py": f"open({str(mark)!r}, 'w')"})
    publish_sdist(project, "locked==1.0")
    project.index.publish("carrier==1.0", requires=["stranger"])
    unconfined = script_scenario("true", adding("locked", confined=False))
    assert project.repro("lock", project.scenario("900-locked", unconfined)).code == 0

    cells = project.run_each(
        {
            "901-added": script_scenario("true", adding("stranger")),
            "902-needed": script_scenario("true", adding("carrier")),
            "903-target": script_scenario("true", adding(), table("versions", reported="stranger==1.0")),
            "904-locked": script_scenario("true", adding("locked")),
        }
    )

    assert [cell["verdict"] for cell in cells.values()] == ["error"] * 4
    assert all("from wheels, as it is confined" in cell["reason"] for cell in cells.values())
    assert not mark.exists()
    project.run_text(script_scenario("true", adding("stranger", confined=False)))
    assert mark.exists()


def test_a_step_gets_the_source_of_a_release_that_came_as_a_wheel(project, mark):
    project.index.publish("stranger==1.0", sdist={"examples/demo.txt": "healthy"})
    run = "cat {{ source('stranger') }}/examples/demo.txt"
    text = script_scenario(run, adding(), table("versions", reported="stranger==1.0"))
    assert project.run_text(text).verdicts == ["passed"]


def test_an_engine_is_built_as_ever_and_before_the_added_wheels_come(project, mark):
    project.recipes(BUILT_FROM_SDIST)
    project.index.publish("plugin==1.0", sdist={"requirements.txt": "engine\n"})
    publish_sdist(project, "engine==1.0")
    publish_with_startup_code(project, mark)
    versions = table("versions", reported="plugin==1.0")

    cell = project.run_text(engine_scenario(versions, adding("stranger"), run="strange")).cell

    assert (cell["verdict"], cell.pins) == ("passed", ["engine==1.0", "plugin==1.0", "stranger==1.0"])
    assert not mark.exists()


def test_the_users_checkout_is_installed_beside_added_wheels(project, mark):
    repository = Repository(project.root / "engine")
    repository.commit("Begin", engine_files())
    publish_with_startup_code(project, mark)

    outcome = project.run_text(engine_scenario(adding("stranger"), run="strange"), "--at", repository.folder)

    assert outcome.verdicts == ["passed"]
    assert not mark.exists()


def test_a_wheel_cannot_replace_the_environments_python(project, mark):
    project.index.publish("stranger==1.0", files={"stranger-1.0.data/data/bin/python": "#!/bin/sh\n"})
    cell = project.run_text(script_scenario("true", adding("stranger"))).cell
    assert (cell["verdict"], "bin/python" in cell["reason"]) == ("error", True)
