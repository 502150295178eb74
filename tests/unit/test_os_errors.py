"""What the user reads when the operating system refuses."""

import errno

import pytest

from harness.errors import explain_os_error


@pytest.mark.parametrize(
    ("path", "start"),
    [("reports", "No at reports. "), (None, "No. "), (".", "No at {here}. "), ("..", "No at {above}. ")],
)
def test_the_path_is_named_so_that_it_can_be_read(path, start, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    message = explain_os_error(OSError(errno.EACCES, "No", path))
    assert message.startswith(start.format(here=tmp_path, above=tmp_path.parent))
