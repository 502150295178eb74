import pytest

from tests.support.project import Project


@pytest.fixture
def project(tmp_path):
    with Project(tmp_path) as made:
        yield made


@pytest.fixture(scope="module")
def module_project(tmp_path_factory):
    """For the tests of a module that share one run, or one warm cache."""
    with Project(tmp_path_factory.mktemp("project")) as made:
        yield made
