"""Tests on a real Ray cluster. They need the extra `ray`, and a network of nothing but loopback."""

import importlib.util

import pytest

from tests.cluster.nodes import Cluster, on_loopback_only
from tests.support.project import Project


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    if not on_loopback_only() or not importlib.util.find_spec("ray"):
        pytest.skip("run these with `nox -s cluster`, which makes a network namespace for Ray")
    with Project(tmp_path_factory.mktemp("cluster")) as project, Cluster(project) as made:
        yield made


@pytest.fixture(autouse=True)
def _one_run_at_a_time(cluster, monkeypatch):
    """A failed test's run would keep its node from the next."""
    started, start = [], cluster.project.start
    monkeypatch.setattr(cluster.project, "start", lambda *words: started.append(start(*words)) or started[-1])
    yield
    for process in started:
        process.kill()
