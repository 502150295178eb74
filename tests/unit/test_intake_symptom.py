"""The symptom is the cause, it holds for the report's own log, and it does not hold for another bug."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.intake.finding.symptom import find_quoted_exception, find_symptom
from harness.tracebacks.scanner import find_tracebacks

AFTERMATH = [
    "vllm.engine.async_llm_engine.AsyncEngineDeadError: Task finished unexpectedly.",
    "RuntimeError: Engine process failed to start. See stack trace for the root cause.",
    "openai.InternalServerError: Error code: 500",
    "asyncio.exceptions.CancelledError",
    "EOFError",
]
CAUSE = "KeyError: 'the_missing_weight'"


def traceback(last, function="pick", source="x = table[name]", prefix=""):
    lines = [
        "Traceback (most recent call last):",
        f'  File "/env/site-packages/vllm/a.py", line 7, in {function}',
        f"    {source}",
        '  File "/env/site-packages/torch/b.py", line 9, in library_call',
        "    return go()",
        last,
    ]
    return "".join(f"{prefix}{line}\n" for line in lines)


def holds(symptom, log):
    keys = (symptom.exception, symptom.message, symptom.function)
    return any(item.matches(*keys) for item in find_tracebacks(log)) and bool(
        re.search(symptom.log or "", log)
    )


@settings(max_examples=60)
@given(
    st.permutations([CAUSE, *AFTERMATH]),
    st.sampled_from(["", "ERROR 01-02 03:04:05 [core.py:1] ", "(Worker pid=12) ", "box-1  | "]),
    st.booleans(),
)
def test_the_cause_is_found_wherever_it_stands(order, prefix, flat):
    log = "".join(traceback(last, prefix=prefix) for last in order)
    symptom = find_symptom(re.sub(r"(?m)^ +| +(?= )", "", log) if flat else log)
    assert (symptom.exception, symptom.message, symptom.function) == (
        "KeyError",
        "'the_missing_weight'",
        "pick",
    )


@pytest.mark.parametrize("last", AFTERMATH)
def test_what_follows_any_crash_is_no_symptom(last):
    assert (find_symptom(traceback(last)), find_quoted_exception(last)) == (None, None)


@pytest.mark.parametrize(
    ("link", "expected"),
    [
        ("During handling of the above exception, another exception occurred:", "ValueError"),
        ("The above exception was the direct cause of the following exception:", "KeyError"),
    ],
)
def test_in_a_chain_an_exception_that_was_merely_caught_is_passed_over(link, expected):
    log = f"{traceback(CAUSE)}\n{link}\n\n{traceback('ValueError: no such layer', 'load')}"
    assert find_symptom(log).exception == expected


def test_a_warning_gives_way_to_an_error():
    log = traceback("ImportError: no flash", prefix="WARNING 01-02 03:04:05 ") + traceback(CAUSE)
    assert find_symptom(log).exception == "KeyError"


@pytest.mark.parametrize(
    ("reported", "same", "other"),
    [
        (
            "RuntimeError: shape '[4, 128]' is invalid for input of size 98304",
            "RuntimeError: shape '[2, 64]' is invalid for input of size 77",
            "RuntimeError: view '[2, 64]' is invalid for input of size 77",
        ),
        (
            "OSError: cannot map /home/u/cache/a.bin at 0x7f00aa",
            "OSError: cannot map /tmp/b/c.bin at 0x11",
            "OSError: cannot open /tmp/b/c.bin at 0x11",
        ),
        (
            "AttributeError: 'A' object has no attribute 'b'. Did you mean: 'c'?",
            "AttributeError: 'A' object has no attribute 'b'",
            "AttributeError: 'A' object has no attribute 'bb'",
        ),
    ],
)
def test_only_what_differs_between_machines_is_left_open(reported, same, other):
    symptom = find_symptom(traceback(reported))
    assert [holds(symptom, traceback(last)) for last in (reported, same, other)] == [True, True, False]


@pytest.mark.parametrize("last", ["AssertionError", "IndexError: list index out of range"])
def test_an_error_that_says_little_is_tied_to_its_line_of_source(last):
    symptom = find_symptom(traceback(last, "forward", "assert sizes[0] > 1"))
    assert holds(symptom, traceback(last, "forward", "assert sizes[0] > 1"))
    assert not holds(symptom, traceback(last, "forward", "assert names[0]"))


def test_a_common_message_with_no_frame_is_no_symptom():
    assert find_quoted_exception("I get IndexError: list index out of range") is None


@settings(max_examples=100)
@given(
    st.lists(st.sampled_from([*"'[](),: ", "word", "size", "12345", "3", "0x1f", "/a/b", "1.5 GiB", "错"]))
)
def test_a_symptom_holds_for_the_log_that_it_came_from(pieces):
    log = traceback(f"ValueError: {''.join(pieces)}")
    assert holds(find_symptom(log), log)
