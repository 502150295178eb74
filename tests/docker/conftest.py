"""These tests need a Docker engine. `.ci/with-docker nox -s docker` starts a private one."""

import os

import pytest

from harness.errors import SetupError
from harness.sandbox.docker.containers import JOB_LABEL
from harness.sandbox.docker.engine import Engine
from tests.support.base_image import make_base_image
from tests.support.project import Project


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
