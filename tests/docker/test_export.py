"""An exported folder builds and runs with Docker alone."""

import os

import pytest

from tests.support.scenarios import chat_scenario, table


@pytest.mark.parametrize(("fault", "code"), [("bug", 1), ("none", 0)])
def test_an_exported_folder_agrees_with_the_harness(project, base, api, fault, code):
    project.index.publish("engine==1.0")
    folder = project.scenario("chat", chat_scenario(fault, table("versions", reported="engine==1.0")))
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

    assert exit_code == code, output
    assert ("The symptom shows in the logs." in output) == (project.run(folder).verdicts == ["reproduced"])
