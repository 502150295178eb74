"""How an exported script finds a traceback."""

import pytest

from harness.export.script_parts import shows

LOG = """\
Traceback (most recent call last):
  File "queue.py", line 168, in get
    raise Empty
_queue.Empty
Traceback (most recent call last):
  File "main.py", line 2, in load
ValidationError: 1 validation error for Config
size
  Input should be a valid integer
Traceback (most recent call last):
  File "main.py", line 9, in save
OSError: no room
""".splitlines()


@pytest.mark.parametrize(
    ("symptom", "is_found"),
    [
        (("queue.Empty", None, "get"), True),
        (("Empty", None, "load"), False),
        (("ValidationError", "valid integer", "load"), True),
        (("ValidationError", "no room", None), False),
        ((None, "no room", "save"), True),
    ],
)
def test_any_name_and_a_message_of_several_lines(symptom, is_found):
    assert shows(LOG, *symptom) == is_found


@pytest.mark.parametrize(
    ("prefix", "later", "is_found"),
    [
        ("", "INFO no room yet", False),
        ("", "[2025-03-01 10:00:00] no room yet", False),
        ("", "KeyError: no room", False),
        ("(pid=1) ", "(pid=2) no room", False),
        ("ERROR 10:00:00 [core.py:1] ", "ERROR 10:00:00 [core.py:1] no room", True),
    ],
)
def test_what_is_logged_after_another_failure_is_not_its_message(prefix, later, is_found):
    lines = [f'{prefix}  File "main.py", line 9, in save', f"{prefix}OSError: something else", later]
    assert shows(lines, "OSError", "no room", "save") == is_found
