"""A kill for lack of memory is an error, by the kernel's word."""

import uuid
from pathlib import Path

import pytest

from harness.host import find_kill_counter
from tests.support.project import eventually
from tests.support.scenarios import script_scenario

LIMIT = 300_000_000


@pytest.fixture
def small_group():
    """A control group with little memory, within the one that the tests run in."""
    counter = find_kill_counter()
    if counter is None or not counter.is_relative_to("/sys"):
        pytest.skip("this machine has no memory control group")
    group = counter.parent / f"repro-test-{uuid.uuid4().hex}"
    try:
        group.mkdir()
    except OSError as error:
        pytest.skip(f"no control group can be made: {error.strerror}")
    try:
        limits = {
            "memory.limit_in_bytes": LIMIT,
            "memory.swappiness": 0,
            "memory.oom_control": 0,
            "memory.max": LIMIT,
            "memory.swap.max": 0,
        }
        present = {group / name: value for name, value in limits.items() if (group / name).exists()}
        if not present:
            pytest.skip("a new control group gets no memory limit here")
        for file, value in present.items():
            file.write_text(str(value))
        yield group
    finally:
        eventually(lambda: not Path(group, "cgroup.procs").read_text())
        group.rmdir()


def test_a_memory_kill_is_an_error_even_if_the_symptom_follows(project, small_group):
    project.prefix = ["sh", "-c", f'echo $$ > {small_group}/cgroup.procs && exec "$@"', "sh"]
    outcome = project.run_text(script_scenario(f"python -c 'b\"x\" * {2 * LIMIT}' || echo BUG"))
    assert (outcome.cell["verdict"], outcome.code) == ("error", 3)
    assert "lack of memory" in outcome.cell["reason"]
