"""What an emulated cell installs and is given: in a venv, from an sdist or a commit, and in an export."""

import json

import pytest

from tests.support.repositories import Repository, about, engine_files
from tests.support.scenarios import script_scenario, table

RECIPES = """
[[recipes]]
why = "Only a device can use these."
when = ["vendor-blas"]

[recipes.withhold]
packages = ["vendor-*"]
keep = ["vendor-query"]
modules = ["blas"]
files.fast = ["fast_data/**/*.cu"]
"""
FROM_SDIST = """
[[recipes]]
why = "It has no wheel."
when = ["engine==2"]
from_sdist.engine = { requirements = ["needs.txt"] }
"""
REQUIRES = ["vendor-blas", "vendor-query", "fast"]
EMULATED = table("variants.emulated", hardware={"kind": "cuda", "emulated": True})
LIST_FILES = 'cd "$VIRTUAL_ENV"/lib/*/site-packages && find * -type f'
# The line that a build's backend gets, to say what it ran with.
NOTE_BUILD = """
import importlib.util, os, sys
with open(os.environ["BUILD_LOG"], "a") as log:
    found = [importlib.util.find_spec(name) is not None for name in ("vendor_blas", "vendor_query")]
    print("repro_emulator" in sys.modules, *found, file=log)
"""


@pytest.fixture(autouse=True)
def packages(project):
    project.index.publish("vendor-blas==1", files={"blas.py": ""})
    project.index.publish("vendor-query==1")
    project.index.publish("fast==1", files={"fast_data/a/kernel.cu": "", "fast_data/a/sizes.json": ""})
    project.index.publish("engine==1", requires=REQUIRES)
    project.recipes(RECIPES + FROM_SDIST)
    project.variables["BUILD_LOG"] = str(project.root / "builds")


def publish_sdist(project):
    backend = NOTE_BUILD + (
        "import glob, shutil\n"
        "def build_wheel(folder, config_settings=None, metadata_directory=None):\n"
        "    return os.path.basename(shutil.copy(glob.glob('*.whl')[0], folder))\n"
    )
    sources = {"csrc/torch_bindings.cpp": "a", "csrc/moe/pybind.cpp": "b", "csrc/kernel.cpp": "c"}
    project.index.publish(
        "engine==2", sdist={"needs.txt": "\n".join(REQUIRES), "backend.py": backend, **sources}
    )


def builds(project):
    return {line for line in (project.root / "builds").read_text().splitlines() if line != "built"}


def test_an_emulated_cell_withholds_what_a_cpu_cell_on_the_same_lock_installs(project):
    folder = project.scenario("one", script_scenario(LIST_FILES, EMULATED, table("variants.cpu")))
    payload = {"blas.py", "fast_data/a/kernel.cu"}

    light = project.run(folder, "--at=engine==1", "--variant=emulated").cell
    assert not [*project.cache.rglob("kernel.cu"), *project.cache.rglob("blas.py")]
    whole = project.run(folder, "--at=engine==1", "--variant=cpu").cell

    assert light.lock == whole.lock
    assert payload <= set(whole.log().split()) - set(light.log().split())
    assert {"vendor_query.py", "fast_data/a/sizes.json"} <= set(light.log().split())
    assert light.result["withheld"] == ["vendor-blas", "fast: fast_data/**/*.cu"]
    assert whole.result["withheld"] == []


def test_missing_a_withheld_module_is_an_error_unless_the_scenario_adds_its_package(project):
    versions = table("versions", reported="engine==1")
    adding = table("environment", add=["vendor-blas"])
    cells = project.run_each(
        {
            "ours": script_scenario("python -c 'import blas'", versions, EMULATED),
            "theirs": script_scenario("python -c 'import gone'", versions, EMULATED),
            "added": script_scenario("python -c 'import blas'", versions, adding, EMULATED),
        }
    )
    verdicts = {name: cell["verdict"] for name, cell in cells.items()}
    assert verdicts == {"ours": "error", "theirs": "other-failure", "added": "passed"}
    assert "needs blas, which an emulated cell does not install" in cells["ours"]["reason"]


def test_an_sdist_is_built_under_the_emulator_and_its_bindings_are_kept(project):
    publish_sdist(project)
    cell = project.run_text(script_scenario(LIST_FILES, EMULATED), "--at=engine==2").cell
    assert builds(project) == {"True False True"}
    assert {path for path in cell.log().split() if path.startswith("repro_bindings/")} == {
        "repro_bindings/engine/csrc/torch_bindings.cpp",
        "repro_bindings/engine/csrc/moe/pybind.cpp",
    }


def test_a_commit_is_built_under_the_emulator_and_has_its_own_bindings(project, tmp_path):
    files = engine_files() | about(*REQUIRES) | {"csrc/torch_bindings.cpp": "first", "kernel.c": ""}
    files["pyproject.toml"] = files["pyproject.toml"].replace("[]", json.dumps(REQUIRES))
    files["backend.py"] += NOTE_BUILD
    repository = Repository(tmp_path / "engine")
    commits = [
        repository.commit("Start", files),
        repository.commit("Change Python alone"),
        repository.commit("Change an operator", {"csrc/torch_bindings.cpp": "second"}),
    ]
    text = script_scenario(
        'cat "$VIRTUAL_ENV"/lib/*/site-packages/repro_bindings/engine/csrc/torch_bindings.cpp', EMULATED
    )
    cells = [project.run_text(text, "--at", repository.at(commit)).cell for commit in commits]
    assert [cell.log().strip() for cell in cells] == ["first", "first", "second"]
    assert builds(project) == {"True False True"}
    assert not list(project.cache.rglob("blas.py"))


def test_a_cell_has_the_device_of_its_profile_and_size(project):
    hardware = {"kind": "cuda", "emulated": True, "profile": "h100", "memory_gb": 12}
    command = "nvidia-smi --query-gpu=name,memory.total --format=csv,noheader,nounits"
    cell = project.run_text(script_scenario(command, table("variants.one", hardware=hardware))).cell
    name, mebibytes = cell.log().split(",")
    assert "H100" in name
    assert 11_000 < int(mebibytes) < 12_500
    assert cell.result["profile"] == cell.result["hardware"]["profile"] == "h100"


def test_an_export_withholds_the_same_and_carries_the_toolkit_and_the_bindings(project):
    publish_sdist(project)
    folder = project.scenario("one", script_scenario("true", EMULATED))
    assert project.repro("export", folder, "--at=engine==2", "--out=out").code == 0
    out = project.folder / "out"
    lines = (out / "requirements.txt").read_text().splitlines()
    assert [line.partition("==")[0] for line in lines if not line.startswith("#")] == ["fast", "vendor-query"]
    assert (out / "repro_bindings/engine/csrc/moe/pybind.cpp").read_text() == "b"
    assert (out / "toolkit/bin/nvcc").is_file()
    before_build = (out / "Dockerfile").read_text().partition("--no-build-isolation")[0]
    assert all(word in before_build for word in ("repro_matrix.pth", "/repro/toolkit/bin", "REPRO_EMULATOR"))
    assert str(project.root) not in (out / "Dockerfile").read_text() + (out / "reproduce.py").read_text()
