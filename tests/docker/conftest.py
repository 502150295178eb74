"""These tests need a Docker engine. `.ci/with-docker nox -s docker` starts a private one."""

import os
import shutil

import pytest

from harness.errors import SetupError
from harness.sandbox.docker.containers import JOB_LABEL
from harness.sandbox.docker.engine import Engine
from tests.support import REPOSITORY
from tests.support.base_image import make_base_image
from tests.support.project import Project
from tests.support.scenarios import table


@pytest.fixture(scope="session")
def api():
    try:
        return Engine().api
    except SetupError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def base(api):
    name = f"repro-matrix-test-base:{os.urandom(4).hex()}"
    make_base_image(api, name)
    yield name
    api.remove_image(name, force=True)


@pytest.fixture
def project(tmp_path, api):
    with Project(tmp_path) as made:
        yield made
        made.variables.pop("DOCKER_HOST", None)
        made.repro("gc")


@pytest.fixture
def containers(api, project):
    """Lists the containers of this test's cells."""

    def find():
        found = api.containers(all=True, filters={"label": JOB_LABEL})
        return [item for item in found if item["Labels"][JOB_LABEL].startswith(str(project.root))]

    return find


@pytest.fixture
def official(project, base, api):
    """An image with engine 1.0 and an entrypoint that would never end, which both releases' tags name."""
    repository = f"repro-matrix-test-official-{os.urandom(4).hex()}"
    install = (
        "import pathlib, site; folder = pathlib.Path(site.getsitepackages()[0], 'engine-1.0.dist-info'); "
        "folder.mkdir(parents=True); (folder / 'METADATA').write_text('Name: engine\\nVersion: 1.0')"
    )
    container = api.create_container(base, ["python3", "-c", install], network_disabled=True)["Id"]
    api.start(container)
    api.wait(container)
    api.commit(
        container, repository, "v1.0", changes=['ENTRYPOINT ["sleep", "3600"]', "ENV TOOLKIT=/opt/kit"]
    )
    api.remove_container(container)
    api.tag(f"{repository}:v1.0", repository, "v2.0")
    shutil.copytree(REPOSITORY / "images/docker", project.images / "docker")
    everywhere = {"when": ["engine"], "devices": ["cpu"]}
    (project.images / "docker/images.toml").write_text(
        table("[bases]", **everywhere, image=base)
        + "\n"
        + table("[official]", **everywhere, image=repository + ":v{version}", default=True)
    )
    for version in ("1.0", "2.0"):
        project.index.publish(f"engine=={version}")
    yield repository
    for version in ("1.0", "2.0"):
        api.remove_image(f"{repository}:v{version}")
