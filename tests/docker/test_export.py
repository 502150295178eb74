"""An exported folder builds and runs with Docker alone."""

import os

import pytest

from tests.support.scenarios import chat_scenario, script_scenario, table


def run_exported(project, base, api, folder):
    assert project.repro("export", folder, "--base-image", base, "--out=out").code == 0
    dockerfile = project.folder / "out/Dockerfile"
    dockerfile.write_text(
        dockerfile.read_text().replace("WORKDIR", f"ENV PIP_INDEX_URL={project.index.url}\nWORKDIR", 1)
    )
    tag = f"repro-matrix-test-export:{os.urandom(4).hex()}"

    build = list(
        api.build(str(project.folder / "out"), tag=tag, network_mode="host", forcerm=True, decode=True)
    )
    assert "error" not in build[-1], build
    container = api.create_container(tag, host_config=api.create_host_config(network_mode="none"))["Id"]
    api.start(container)
    exit_code, output = api.wait(container)["StatusCode"], api.logs(container).decode()
    api.remove_container(container)
    api.remove_image(tag)
    return exit_code, output


@pytest.mark.parametrize(("fault", "code"), [("bug", 1), ("none", 0)])
def test_an_exported_folder_agrees_with_the_harness(project, base, api, fault, code):
    project.index.publish("engine==1.0")
    folder = project.scenario("chat", chat_scenario(fault, table("versions", reported="engine==1.0")))

    exit_code, output = run_exported(project, base, api, folder)

    assert exit_code == code, output
    assert f"== {project.run(folder).cell['verdict']}: " in output
    assert "not the folder's image" not in output


def test_the_judge_and_the_environment_under_test_see_nothing_of_each_other(project, base, api):
    project.index.publish("pydantic==0.1")
    look = (
        "import importlib.util as u, pydantic; assert pydantic.VERSION == '0.1' and not u.find_spec('jinja2')"
    )
    text = script_scenario(f'python -c "{look}"', table("versions", reported="pydantic==0.1"))

    exit_code, output = run_exported(project, base, api, project.scenario("apart", text))

    assert exit_code == 0, output


def test_a_release_with_no_lock_is_judged_in_its_official_image(project, base, api):
    project.index.publish("sglang==0.4.5")
    parts = table("versions", reported="sglang==0.4.5"), table("variants.one", hardware={"kind": "cuda"})
    folder = project.scenario("official", script_scenario("echo BUG", *parts))

    exit_code, output = run_exported(project, base, api, folder)

    assert (exit_code, "== reproduced: " in output) == (1, True), output
    assert not (project.folder / "out/requirements.txt").exists()


def test_an_emulated_cell_has_the_same_files_and_programs_in_an_image_and_in_an_export(project, base, api):
    project.index.publish("vendor-blas==1")
    project.index.publish("engine==1", sdist={"needs.txt": "vendor-blas", "csrc/bindings.cpp": "schemas"})
    project.recipes("""
        [[recipes]]
        why = "It has no wheel, and only a device can use its library."
        when = ["engine"]
        from_sdist.engine = { requirements = ["needs.txt"] }
        withhold.packages = ["vendor-*"]
    """)
    checks = [
        'cd "$VIRTUAL_ENV"/lib/*/site-packages',
        "test ! -e vendor_blas.py",
        "test -s repro_bindings/engine/csrc/bindings.cpp",
        "nvidia-smi --query-gpu=name --format=csv,noheader",
    ]
    variant = table("variants.one", hardware={"kind": "cuda", "emulated": True, "profile": "h100"})
    text = script_scenario(" && ".join(checks), table("versions", reported="engine==1"), variant)
    folder = project.scenario("light", text)

    cell = project.run(folder, "--base-image", base).cell
    assert (cell["verdict"], "H100" in cell.log()) == ("passed", True)
    exit_code, output = run_exported(project, base, api, folder)
    assert (exit_code, "H100" in output) == (0, True), output
