"""One shape of log at a time. Generated logs are in test_tracebacks_generated.py."""

import time
import tracemalloc

import pytest

from harness.tracebacks.model import Frame
from harness.tracebacks.scanner import Scanner, find_tracebacks

HEADER = "Traceback (most recent call last):"
MISSING_RANK = "AttributeError: 'Core' object has no attribute 'rank'"


def frame(function, source="step()"):
    return [f'  File "/srv/engine.py", line 7, in {function}', f"    {source}"]


def traceback(*functions, ending=MISSING_RANK):
    return [HEADER, *(line for function in functions for line in frame(function)), *ending.split("\n")]


def behind(prefix, lines):
    return [prefix + line for line in lines]


def flat(lines):
    return [line.lstrip() for line in lines]


def find(*lines):
    return find_tracebacks("".join(f"{line}\n" for line in lines))


def summary(*lines):
    return [(t.exception, [f.function for f in t.frames]) for t in sorted(find(*lines), key=lambda t: t.line)]


def matched(lines, exception=None, message=None, function=None):
    return any(found.matches(exception, message, function) for found in find(*lines))


def test_the_parts_of_a_traceback():
    (found,) = find("starting", *behind("\x1b[36m(Core pid=3)\x1b[0m ", traceback("serve", "<lambda>")))
    assert found.exception == "AttributeError"
    assert found.message == "'Core' object has no attribute 'rank'"
    assert found.frames == (Frame("/srv/engine.py", 7, "serve"), Frame("/srv/engine.py", 7, "<lambda>"))
    assert found.text == "\n".join(traceback("serve", "<lambda>"))
    assert found.line == 2


@pytest.mark.parametrize(
    ("exception", "message", "function", "expected"),
    [
        ("engine.errors.DeadError", "is gone", "serve", True),
        ("errors.DeadError", None, None, True),
        ("DeadError", None, None, True),
        (None, None, "load", True),
        ("Error", None, None, False),
        ("engine.errors", None, None, False),
        ("other.DeadError", None, None, False),
        ("DeadError", "is here", "serve", False),
        ("DeadError", "step()", None, False),
        ("DeadError", "is gone", "serv", False),
    ],
)
def test_matching(exception, message, function, expected):
    lines = traceback("serve", "load", ending="engine.errors.DeadError: the core is gone")
    assert matched(lines, exception, message, function) is expected


def test_the_time_may_change_from_line_to_line():
    lines = [f"ERROR 03-06 02:11:{9 + i:02} [core.py:9] {line}" for i, line in enumerate(traceback("a", "b"))]
    assert summary(*lines) == [("AttributeError", ["a", "b"])]


@pytest.mark.parametrize("process", ["", "(Actor pid=4) "])
@pytest.mark.parametrize("shape", [list, flat])
def test_a_header_after_a_message_with_bare_frames(process, shape):
    lines = [f"[2025-03-14 10:00:00 TP0] Scheduler hit an exception: {HEADER}", *traceback("a", "b")[1:]]
    (found,) = find("", *behind(process, shape(lines)))
    assert (found.line, found.text) == (2, "\n".join(traceback("a", "b")))


def test_a_prefixed_header_is_not_kept_by_a_bare_traceback_that_ends_first():
    prefixed = behind("(Core pid=3) ", traceback("b", ending="KeyError: 1"))
    assert summary(prefixed[0], *traceback("a"), *prefixed[1:]) == [
        ("KeyError", ["b"]),
        ("AttributeError", ["a"]),
    ]


def test_rays_remote_traceback_is_one_of_its_own():
    wrapper = (
        "ray.exceptions.RayTaskError(AttributeError): \x1b[36mray::Core.step()\x1b[39m (pid=8, ip=192.0.2.1)"
    )
    lines = [
        *traceback("get", ending=wrapper),
        *frame("remote"),
        "INFO: unrelated",
        *frame("inner"),
        MISSING_RANK,
    ]
    assert summary(*lines) == [
        ("ray.exceptions.RayTaskError(AttributeError)", ["get"]),
        ("AttributeError", ["remote", "inner"]),
    ]
    assert matched(lines, "RayTaskError", function="get")
    assert not matched(lines, "AttributeError", function="get")


def test_a_traceback_inside_a_message():
    lines = [*traceback("outer", ending=f"RuntimeError: a worker said: {HEADER}"), *traceback("inner")[1:]]
    assert summary(*lines) == [("RuntimeError", ["outer"]), ("AttributeError", ["inner"])]


def test_frames_with_no_header():
    assert summary(*traceback("a", "b")[1:]) == [("AttributeError", ["a", "b"])]


def test_a_stack_dump_lends_its_frames_to_nothing():
    dump = ["Stack (most recent call last):", *frame("dumped")]
    assert summary(*dump, "carrying on", MISSING_RANK) == []
    assert summary(*dump, "carrying on", *traceback("a")) == [("AttributeError", ["a"])]
    assert not matched([HEADER, *frame("a"), *dump, MISSING_RANK], function="dumped")


def test_a_syntax_error_has_a_place_but_no_frame():
    place = ['  File "/srv/bad.py", line 1', "    x = (", "        ^", "SyntaxError: '(' was never closed"]
    assert summary(*place) == [("SyntaxError", [])]
    assert summary(HEADER, *frame("load"), *place) == [("SyntaxError", ["load"])]


def test_colours_of_python_3_13():
    coloured = '  File \x1b[35m"/srv/a.py"\x1b[0m, line \x1b[35m3\x1b[0m, in \x1b[35mrun\x1b[0m'
    ending = "\x1b[1;35mKeyError\x1b[0m: \x1b[35m1\x1b[0m"
    assert summary("", HEADER, coloured, "    f(", "    ...<2 lines>...", "    )", ending) == [
        ("KeyError", ["run"])
    ]


@pytest.mark.parametrize("position", range(6))
@pytest.mark.parametrize("prefix", ["", "[rank0]: "])
def test_a_line_printed_over_a_progress_bar(prefix, position):
    lines = behind(prefix, traceback("a", "b"))
    bars = "\rLoading:   0%|  | 0/2 [00:00<?, ?it/s]\rLoading:  50%|# | 1/2 [00:01<00:01,  1.50s/it]"
    lines[position] = bars + lines[position]
    (found,) = find(*lines)
    assert (found.line, found.text) == (1, "\n".join(traceback("a", "b")))


def test_a_header_parted_from_its_prefix_by_a_bar_does_not_spoil_the_next_traceback():
    lines = behind("(Core pid=3) ", traceback("a"))
    lines[0] = f"(Core pid=3) \r 50%|# | 1/2 [00:01<00:01,  1.50it/s]{HEADER}"
    assert summary(*lines, *traceback("b")) == [("AttributeError", ["a"]), ("AttributeError", ["b"])]


@pytest.mark.parametrize(
    "source",
    ["x: int = f()", "else:", "self.Weight: Tensor = f()", "self.error: str = f()", "Result", "Foo(x)"],
)
@pytest.mark.parametrize("noise", [[], ["INFO: started"], ["Loading: shard 1"], ["config.json: 100%"]])
def test_source_and_noise_are_not_the_exception_when_indentation_is_lost(source, noise):
    place, code = frame("a", source)
    for middle in ([code, *noise], [*noise, code]):
        assert summary(*flat([HEADER, place, *middle, *frame("b"), *noise, MISSING_RANK])) == [
            ("AttributeError", ["a", "b"])
        ]


@pytest.mark.parametrize("shape", [list, flat])
@pytest.mark.parametrize(
    "ending",
    ["KeyboardInterrupt", "_queue.Empty", "socket.timeout: timed out", "Boom: x", "m.f.<locals>.Boom: x"],
)
def test_names_of_exceptions(ending, shape):
    lines = shape([*traceback("a", ending=ending), *traceback("b")])
    assert summary(*lines) == [(ending.partition(":")[0], ["a"]), ("AttributeError", ["b"])]


def test_a_name_that_the_source_raises_outranks_noise():
    assert summary(HEADER, *frame("a", "raise Boom(1)"), "Loading: shard 1", "Boom: 1") == [("Boom", ["a"])]


def test_workers_that_fail_alike_with_a_plain_name():
    assert summary(HEADER, HEADER, *frame("a"), *frame("a"), "Boom: 1", "Boom: 1") == [("Boom", ["a"])] * 2


def test_a_traceback_cut_short_has_no_exception():
    assert summary(HEADER, *frame("a"), "Killed") == []


@pytest.mark.parametrize("prefix", ["", "ERROR 03-06 02:11:09 [core.py:9] "])
@pytest.mark.parametrize(
    "message", ["no memory\nTry:\n  1. less\n\nGood luck", "the backend raised:\nKeyError: 3", "\nbelow"]
)
def test_a_message_of_several_lines(prefix, message):
    (found,) = find(*behind(prefix, traceback("a", ending=f"RuntimeError: {message}\n")))
    assert found.message == message


@pytest.mark.parametrize(
    ("ending", "after"),
    [
        (MISSING_RANK, "needle"),
        ("KeyError: 'a'", "needle"),
        ("NameError: name 'a' is not defined", "needle"),
        ("FileNotFoundError: [Errno 2] No such file", "needle"),
        ("AssertionError", "needle"),
        ("RuntimeError: no", "INFO:     needle"),
        ("RuntimeError: no", "[2025-03-14 10:00:00 TP0] needle"),
        ("RuntimeError: no", "(Core pid=3) needle"),
        ("RuntimeError: no", "/srv/a.py:3: UserWarning: needle"),
        ("RuntimeError: no", "ValueError: needle"),
        ("RuntimeError: no", "Process needle-1:"),
        ("RuntimeError: no", "INFO: done\nneedle"),
    ],
)
def test_what_follows_is_not_the_message(ending, after):
    (found,) = find(*traceback("a", ending=ending), after)
    assert found.message == ending.partition(": ")[2]


def test_a_later_record_of_the_same_logger_is_not_the_message():
    lines = behind("E 02:11:09 [a.py:9] ", traceback("a", ending="RuntimeError: no"))
    assert [found.message for found in find(*lines, "E 02:11:10 [a.py:9] needle")] == ["no"]


def test_frames_between_different_exceptions_behind_one_prefix_count_for_neither():
    lines = [HEADER, HEADER, *frame("a"), *frame("b"), "KeyError: 1", *frame("c"), MISSING_RANK]
    assert summary(*lines) == [("KeyError", []), ("AttributeError", ["c"])]
    assert not matched(lines, "KeyError", function="a")
    assert not matched(lines, "AttributeError", function="a")
    assert matched(lines, function="a")


def test_workers_whose_messages_differ_match_on_what_they_share():
    lines = [HEADER, HEADER, *frame("a"), *frame("b"), "OSError: full on GPU 0", "OSError: full on GPU 1"]
    assert matched(lines, "OSError", "full on GPU", "a")
    assert not matched(lines, "OSError", "GPU 0", "a")


def test_further_lines_of_interleaved_messages_count_only_if_all_have_them():
    lines = [HEADER, HEADER, *frame("a"), *frame("b"), "OSError: x", "OSError: x", "both", "both", "one"]
    assert [found.message for found in find(*lines)] == ["x\nboth", "x\nboth"]
    lines = [HEADER, *frame("a"), HEADER, "OSError: x", *frame("b"), "RuntimeError: y", "whose"]
    assert [found.message for found in find(*lines)] == ["x", "y"]


def test_an_unfinished_traceback_makes_frames_uncertain_until_it_is_given_up():
    cut = [HEADER, *frame("cut")]
    assert summary(*cut, *traceback("a")) == [("AttributeError", [])]
    assert summary(*cut, *["INFO: busy"] * 1000, *traceback("a")) == [("AttributeError", ["a"])]


def test_feed_holds_back_only_a_message_that_may_go_on():
    scanner = Scanner()
    assert len(scanner.feed("\n".join(traceback("a")) + "\n")) == 1
    assert scanner.feed("\n".join(traceback("b", ending="RuntimeError: no"))) == []
    assert [found.message for found in scanner.peek()] == ["no"]
    assert [found.message for found in scanner.feed(" luck\nat all\nINFO: done\n")] == ["no luck\nat all"]
    assert scanner.finish() == []


def test_both_ends_of_a_huge_line_are_read_however_it_arrives():
    text = "x" * 1_000_000 + "\n".join(traceback("a", ending="KeyError: start" + "y" * 1_000_000 + "end"))
    scanner = Scanner()
    fed = [found for i in range(0, len(text), 4096) for found in scanner.feed(text[i : i + 4096])]
    (found,) = find_tracebacks(text)
    assert fed + scanner.finish() == [found]
    assert found.matches("KeyError", "start", "a")
    assert found.message.endswith("end")


@pytest.mark.parametrize("filler", ["a", "1", " ", "a.", "\r", "\r1 [", "\x1b[", 'File "', "+-", "ray::"])
def test_huge_lines_take_no_time(filler):
    huge = filler * (1_000_000 // len(filler))
    started = time.process_time()
    found = find(HEADER, *frame("a"), f"!{huge}", f"OSError: {huge}", huge, huge + HEADER)
    assert time.process_time() - started < 2
    assert found[0].matches("OSError", None, "a")


@pytest.mark.parametrize(
    "chunk",
    [
        "x" * 100_000,
        f"{HEADER}\n" * 20,
        ("    " + "x" * 5000 + "\n") * 20,
    ],
    ids=["no newline", "headers", "source"],
)
def test_memory_is_bounded(chunk):
    scanner = Scanner()
    scanner.feed("\n".join([HEADER, *frame("a"), ""]))
    tracemalloc.start()
    try:
        for _ in range(300):
            scanner.feed(chunk)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 1_000_000
