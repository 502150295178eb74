import pytest

from tests.support.preloaded import Preloaded
from tests.support.project import Project


@pytest.fixture(scope="session")
def preloaded():
    with Preloaded() as made:
        yield made


@pytest.fixture
def project(tmp_path, preloaded):
    with Project(tmp_path, preloaded) as made:
        yield made


@pytest.fixture(scope="module")
def module_project(tmp_path_factory, preloaded):
    """For the tests of a module that share one run, or one warm cache."""
    with Project(tmp_path_factory.mktemp("project"), preloaded) as made:
        yield made
