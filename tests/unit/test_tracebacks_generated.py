"""Tracebacks from the real `traceback` module, decorated and interleaved as in an engine's log."""

import linecache
import re
import traceback
from dataclasses import dataclass

from hypothesis import given, settings
from hypothesis import strategies as st

from harness.judge.attempt import judge
from harness.judge.evidence import StepRecord, plain_text
from harness.tracebacks.scanner import Scanner, find_tracebacks
from tests.support.evidence import load_text, make_evidence
from tests.support.scenarios import scenario_text, step, success, table

seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)

FUNCTIONS = ["load", "step", "sample", "decode"]
FAILURES = {
    "None.rank": ("AttributeError", "attribute 'rank'"),
    "None.dtype": ("AttributeError", "attribute 'dtype'"),
    "{}['layer']": ("KeyError", "'layer'"),
    "raise RuntimeError('no memory\\nTry less')": ("RuntimeError", "no memory"),
    "raise __import__('queue').Empty('drained')": ("Empty", "drained"),
}
PREFIXES = [
    "",
    "ERROR 03-06 02:11:09 [engine.py:139] ",
    "[2025-03-14 10:00:00 TP0] ",
    "[rank1]: ",
    "[rank10]: ",
    "\x1b[1;36m(EngineCore_0 pid=3)\x1b[0;0m ",
    "(EngineCore_0 pid=3) ERROR 03-06 02:11:09 [engine.py:139] ",
    "\x1b[36m(Actor pid=7, ip=192.0.2.1)\x1b[0m (VllmWorkerProcess pid=12) ",
]
NOISE = [
    "INFO 03-06 02:11:09 [metrics.py:5] Running: 0 reqs",
    'INFO:     192.0.2.1:80 - "GET /health HTTP/1.1" 200 OK',
    "(Other pid=99) ValueError: not in a traceback",
    "\r 50%|#  | 1/2 [00:01<00:01,  1.00it/s]",
]


def printed(source):
    """The lines that Python prints for a program that fails."""
    name = f"/srv/program_{len(linecache.cache)}.py"
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    try:
        exec(compile(source, name, "exec"), {})
    except Exception as error:
        lines = traceback.format_exception(type(error), error, error.__traceback__.tb_next)
        return "".join(lines).splitlines()
    finally:
        del linecache.cache[name]
    raise AssertionError("the program did not fail")


@dataclass(frozen=True)
class Crash:
    functions: list[str]
    failure: str

    def lines(self):
        bodies = [f"x: int = 1 + {callee}()" for callee in self.functions[1:]] + [self.failure]
        definitions = [
            f"def {name}():\n    {body}\n" for name, body in zip(self.functions, bodies, strict=True)
        ]
        return printed("".join(definitions) + f"{self.functions[0]}()\n")

    def symptoms(self):
        return {(*FAILURES[self.failure], function) for function in self.functions}


crashes = st.builds(
    Crash, st.lists(st.sampled_from(FUNCTIONS), min_size=1, unique=True), st.sampled_from(list(FAILURES))
)
randoms = st.randoms(use_true_random=True)


def decorate(lines, prefix, flat):
    return [prefix + (line.lstrip() if flat else line) for line in lines]


def interleave(random, writers):
    """Merge at random, line by line or in bursts, keeping each writer's order."""
    queues = [list(lines) for lines in (*writers, random.choices(NOISE, k=4))]
    burst = random.choice([1, 3, 10])
    merged = []
    while queues := [queue for queue in queues if queue]:
        queue, count = random.choice(queues), random.randint(1, burst)
        merged += queue[:count]
        del queue[:count]
    newline = random.choice(["\n", "\r\n"])
    return "".join(line + newline for line in merged)


def symptoms_in(tracebacks):
    candidates = {(*raised, function) for raised in FAILURES.values() for function in FUNCTIONS}
    return {symptom for symptom in candidates if any(found.matches(*symptom) for found in tracebacks)}


@seeded
@given(st.dictionaries(st.sampled_from(PREFIXES), crashes, min_size=1, max_size=4), st.booleans(), randoms)
def test_processes_with_their_own_prefixes_are_told_apart(writers, flat, random):
    log = interleave(random, [decorate(crash.lines(), prefix, flat) for prefix, crash in writers.items()])
    found = find_tracebacks(log)
    assert symptoms_in(found) == set().union(*(crash.symptoms() for crash in writers.values()))
    assert sorted([frame.function for frame in each.frames] for each in found) == sorted(
        ["<module>", *crash.functions] for crash in writers.values()
    )


@seeded
@given(
    st.lists(st.tuples(st.sampled_from(PREFIXES[:2]), crashes), min_size=2, max_size=4),
    st.booleans(),
    randoms,
)
def test_a_shared_prefix_never_gives_a_false_match_even_midway(writers, flat, random):
    outputs = [decorate(crash.lines(), prefix, flat) for prefix, crash in writers]
    for rank, (lines, (prefix, _)) in enumerate(zip(outputs, writers, strict=True)):
        if not prefix and random.random() < 0.5:
            lines[0] = f"[2025-03-14 10:00:00 TP{rank}] Scheduler hit an exception: {lines[0]}"
    log = interleave(random, outputs)
    true = set().union(*(crash.symptoms() for _, crash in writers))
    assert len(find_tracebacks(log)) == len(writers)
    assert symptoms_in(find_tracebacks(log)) <= true
    assert symptoms_in(find_tracebacks(log[: random.randrange(len(log))])) <= true


@seeded
@given(crashes, st.integers(2, 8), st.sampled_from(PREFIXES), st.booleans(), randoms)
def test_workers_that_fail_alike_at_once_match(crash, workers, prefix, flat, random):
    found = find_tracebacks(interleave(random, [decorate(crash.lines(), prefix, flat)] * workers))
    assert len(found) == workers
    assert symptoms_in(found) == crash.symptoms()


@seeded
@given(st.lists(st.tuples(st.sampled_from(PREFIXES), crashes), min_size=1, max_size=3), randoms)
def test_chunks_and_peeking_change_nothing(writers, random):
    log = interleave(random, [decorate(crash.lines(), prefix, False) for prefix, crash in writers])
    cuts = sorted(random.choices(range(len(log)), k=6))
    scanner, fed = Scanner(), []
    for start, end in zip([0, *cuts], [*cuts, len(log)], strict=True):
        fed += scanner.feed(log[start:end])
        assert fed + scanner.peek() == find_tracebacks(log[:end])
    assert fed + scanner.finish() == find_tracebacks(log)


FAMILY = """
def cause():
    {}['layer']
def effect():
    try:
        cause()
    except KeyError as error:
        raise RuntimeError('effect') from error
def recurse(depth):
    return recurse(depth - 1) if depth else None.rank
def caught(function, *args):
    try:
        function(*args)
    except Exception as error:
        return error
def inner():
    raise ExceptionGroup('inner', [caught(recurse, 9), OSError('never raised')])
def outer():
    raise ExceptionGroup('outer', [caught(effect), caught(inner)])
try:
    outer()
except Exception:
    raise ValueError('last')
"""


@seeded
@given(st.sampled_from(PREFIXES), st.booleans(), randoms)
def test_chains_and_groups_are_separate_tracebacks(prefix, flat, random):
    found = find_tracebacks(interleave(random, [decorate(printed(FAMILY), prefix, flat)]))
    found.sort(key=lambda each: each.line)
    assert [(each.exception, each.message, [frame.function for frame in each.frames]) for each in found] == [
        ("ExceptionGroup", "outer (2 sub-exceptions)", ["<module>", "outer"]),
        ("KeyError", "'layer'", ["effect", "cause"]),
        ("RuntimeError", "effect", ["caught", "effect"]),
        ("ExceptionGroup", "inner (2 sub-exceptions)", ["caught", "inner"]),
        ("AttributeError", "'NoneType' object has no attribute 'rank'", ["caught", *["recurse"] * 3]),
        ("ValueError", "last", ["<module>"]),
    ]


@seeded
@given(crashes, st.sampled_from(PREFIXES))
def test_text_is_what_python_printed(crash, prefix):
    lines = crash.lines()
    (found,) = find_tracebacks("\n".join(decorate(lines, prefix, flat=False)))
    assert found.text == "\n".join(lines)


def mistreat(random, lines):
    """Colour a process's lines, glue bars to them, and lose some from either end."""
    if random.random() < 0.4:
        lines = [re.sub(r"\w+", lambda word: f"\x1b[1;35m{word[0]}\x1b[0m", line) for line in lines]
    bars = ["", "", "", "", "\rFetching 45%", "\r3/4 shards ", NOISE[-1]]
    lines = [random.choice(bars) + line for line in lines] if random.random() < 0.4 else lines
    start, end = sorted(random.choices(range(len(lines) + 1), k=2))
    return random.choice([lines, lines, lines[start:], lines[:end], lines[:start] + lines[end:]])


@settings(seeded, max_examples=400)
@given(st.lists(st.tuples(st.sampled_from(PREFIXES), crashes), min_size=1, max_size=4), crashes, randoms)
def test_a_cell_never_passes_with_the_symptom_in_its_log_nor_reproduces_without(
    tmp_path_factory, writers, stranger, random
):
    wanted = random.choice([stranger, *(crash for _, crash in writers)])
    exception, message, function = random.choice(sorted(wanted.symptoms()))
    outputs = [decorate(crash.lines(), prefix, random.random() < 0.2) for prefix, crash in writers]
    log = interleave(random, [mistreat(random, lines) for lines in outputs])
    log = random.choice([log, log, log[: random.randint(0, len(log))]])
    symptom = table("symptom", exception=exception, message=message, function=function)
    text = scenario_text(step(id="job", run="true"), symptom, success("job.exit_code == 0"))
    (folder := tmp_path_factory.getbasetemp() / "generated").mkdir(exist_ok=True)
    scenario = load_text(folder, text)
    record = StepRecord(started=0, ended=1, exit_code=0)

    verdict = judge(scenario, make_evidence(scenario, {"job": record}, {"job": log})).verdict

    is_there = exception in plain_text(log) and message in plain_text(log)
    assert verdict in (("reproduced", "other-failure") if is_there else ("passed",))
