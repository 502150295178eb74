"""Evidence of hangs, loads, disconnects and leaks, from a small server that has each fault."""

from tests.support.scenarios import chat, expecting, scenario_text, serve, step, success, table

HOUR = 3600
STREAMED = {"stream": True}
NEVER_ACCEPTS = (
    "import socket, time; s = socket.create_server(('127.0.0.1', {{ port }}), backlog=1); time.sleep(1e6)"
)


def until_open_streams(count):
    """A step that waits until server.py has so many."""
    url = "'http://127.0.0.1:{{ port }}/metrics'"
    page = f"__import__('urllib.request').request.urlopen({url}).read()"
    return step(run=f"python -c \"while not {page}.endswith(b' {count}\\n'): pass\"")


PASSING = {
    "a-stream-is-joined-and-timed": scenario_text(
        serve(),
        chat(json=STREAMED),
        success("chat.content == 'Apple' and not chat.cut", "0 < chat.first_token_seconds <= chat.seconds"),
    ),
    "a-cut-stream-is-known": scenario_text(
        serve("cut-stream"),
        chat(json=STREAMED, may_fail=True),
        success("chat.cut and chat.failed and not chat.done and chat.content == 'Ap'"),
    ),
    "a-load-counts-its-failures": scenario_text(
        serve("every-fourth"),
        chat(json=STREAMED, count=20, concurrency=5),
        success(
            "chat.failed == 5 and chat.failed_share == 0.25",
            "0 < chat.first_token.p50 <= chat.latency.p50 <= chat.latency.p99 <= chat.seconds",
        ),
    ),
    "a-client-leaves": scenario_text(
        serve("trickle"),
        chat(leave_after=0.3),
        until_open_streams(0),
        success("chat.left and not (chat.failed or chat.cut or chat.timed_out or chat.done)"),
    ),
    "a-client-leaves-before-any-answer": scenario_text(
        serve("hang"),
        chat(leave_after=0.1, count=2),
        success("chat.responses | map(attribute='left') | list == [true, true] and chat.failed == 0"),
    ),
    "a-client-leaves-a-server-whose-queue-is-full": scenario_text(
        step(id="server", serve=f'exec python -c "{NEVER_ACCEPTS}"', ready=False, may_fail=True),
        chat(leave_after=0.1, count=4),
        success("chat.responses | selectattr('left') | rejectattr('timed_out') | list | length == 4"),
    ),
    "a-request-runs-beside-later-steps": scenario_text(
        serve("--together 2"),
        chat(id="first", background=True),
        chat(id="second"),
        success("first.content == 'Apple' and second.content == 'Apple'"),
    ),
    "metrics-are-numbers": scenario_text(
        serve("trickle"),
        chat(background=True, may_fail=True, count=3, concurrency=3),
        until_open_streams(3),
        step(id="page", request="/metrics"),
        step(stop="server"),
        success("page.metrics.open == 3 and page.samples[0].labels.kind == 'stream'", "chat.failed == 3"),
    ),
    "a-background-request-keeps-its-timeout": scenario_text(
        serve("hang"),
        chat(background=True, timeout=0.1, may_fail=True),
        step(id="later", run="until grep -q responses ../events.jsonl; do sleep 0.05; done"),
        success("chat.timed_out and later.exit_code == 0"),
    ),
    "memory-is-that-of-the-whole-tree": scenario_text(
        serve("leak"),
        serve(id="other"),
        step(id="before", memory="server"),
        chat(to="server", count=3),
        step(id="after", memory="server"),
        step(id="apart", memory="other"),
        success(
            "60 < after.mb - before.mb < 120 and apart.mb < 40", "after.processes - before.processes == 3"
        ),
    ),
    "a-control-takes-a-stopped-servers-port": scenario_text(
        serve("empty", port=8123),
        chat(),
        step(id="end", stop="server"),
        serve(id="second", port=8123),
        chat(id="control"),
        success("chat.content == '' and control.content == 'Apple'", "server.alive and not end.timed_out"),
    ),
    "what-a-stopped-server-prints-is-no-evidence-and-it-is-killed-if-need-be": scenario_text(
        step(
            id="server", serve="trap 'echo BUG' TERM; (trap '' TERM; exec python server.py {{ port }}) & wait"
        ),
        step(id="end", stop="server", timeout=0.3),
        serve(id="second", port="{{ 8000 }}"),
        table("symptom", log="BUG"),
        success("end.timed_out and second.alive"),
    ),
    "a-hung-request-keeps-the-servers-stack": scenario_text(
        serve("hang"),
        chat(timeout=1, may_fail=True),
        success("chat.timed_out and 'in do_POST' in chat.stacks and 'server.py' in chat.stacks"),
    ),
    "a-line-for-each-run-of-a-benchmark": scenario_text(
        step(id="bench", run="for n in 1 2; do echo '{\"n\": '$n'}'; done > out", result="out"),
        success("bench.json[-1].n == 2"),
    ),
    "a-reply-that-is-not-json": scenario_text(
        serve("not-json"), chat(), success("chat.json is undefined and '<html>' in chat.text")
    ),
    "a-reply-of-a-gigabyte": scenario_text(
        serve("gigabyte"), chat(), success("chat.bytes == 1000000000 and chat.truncated and not chat.failed")
    ),
}

ENDLESS = serve("endless"), chat(timeout=2)
OTHERS = {
    "a-stream-that-never-ends": (
        scenario_text(
            *ENDLESS, table("symptom", when=["chat.timed_out and chat.bytes"]), success("chat.done")
        ),
        "reproduced",
        "chat.timed_out",
    ),
    "another-bug-on-such-a-stream": (
        scenario_text(*ENDLESS, table("symptom", log="BUG"), success("chat.done")),
        "other-failure",
        "no whole answer within 2 s",
    ),
    "a-check-of-text-that-was-not-kept": (
        scenario_text(serve("gigabyte"), chat(), success("chat.json.choices")),
        "error",
        "too large to keep",
    ),
    "a-symptom-in-text-that-was-not-kept": (
        scenario_text(
            serve("gigabyte"),
            chat(),
            table("symptom", when=["'x' in chat.text"]),
            success("chat.status == 200"),
        ),
        "error",
        "too large to keep",
    ),
    "a-dead-server-has-no-memory": (
        scenario_text(
            serve("die", may_fail=True),
            chat(may_fail=True),
            step(wait=HOUR),
            step(id="after", memory="server"),
            success("after.mb < 1000"),
        ),
        "other-failure",
        "after.mb is missing",
    ),
    "stopping-does-not-hide-a-death": (
        scenario_text(serve("quit"), chat(), step(wait=HOUR), step(stop="server"), success("chat.content")),
        "other-failure",
        "'server' exited with code 0",
    ),
}


def test_the_evidence_is_as_the_steps_promise(project):
    cells = project.run_each(PASSING)
    assert {name: cell["reason"] for name, cell in cells.items() if cell["verdict"] != "passed"} == {}
    gigabyte = cells["a-reply-of-a-gigabyte"].folder / "attempts/1/evidence.json"
    assert gigabyte.stat().st_size < 20_000


def test_verdicts_on_such_evidence(project):
    cells = project.run_each({name: text + expecting(verdict) for name, (text, verdict, _) in OTHERS.items()})
    for name, (_, verdict, reason) in OTHERS.items():
        assert (cells[name]["verdict"], reason in cells[name]["reason"]) == (verdict, True), cells[name]


OUTLIVES_ITS_FIRST_THREAD = """
import ctypes, signal, socket, sys, threading, time
listening = socket.create_server(("127.0.0.1", int(sys.argv[1])))
def end(*_):
    threading.Thread(target=time.sleep, args=[1]).start()
    ctypes.CDLL(None).pthread_exit(None)
signal.signal(signal.SIGTERM, end)
signal.pause()
"""


def test_a_stopped_server_has_let_go_of_its_port_though_its_first_thread_ended_earlier(project):
    text = scenario_text(
        step(id="first", serve="exec python threads.py 8123", port=8123, ready=False),
        step(stop="first"),
        serve(port=8123),
        chat(),
        success("chat.content == 'Apple'"),
    )
    cell = project.run_each({"threads": text}, {"threads.py": OUTLIVES_ITS_FIRST_THREAD})["threads"]
    assert cell["verdict"] == "passed", cell["reason"]


HOLDS_THE_LOCK = """
import ctypes, os
def wait_in_c():
    while True:
        ctypes.PyDLL(None).pause()
def in_child():
    wait_in_c()
in_child() if os.fork() == 0 else wait_in_c()
"""


def test_every_python_process_of_a_hung_script_gives_its_stack(project):
    text = scenario_text(
        step(id="script", run="sleep 3600 & python stuck.py", timeout=3),
        table("symptom", when=["script.timed_out and 'wait_in_c' in script.stacks"]),
        success("true"),
    )
    cell = project.run_each({"hang": text + expecting("reproduced")}, {"stuck.py": HOLDS_THE_LOCK})["hang"]

    stacks = cell.evidence["steps"]["script"]["stacks"]
    assert cell["verdict"] == "reproduced"
    assert sorted(("wait_in_c" in item["text"], "in_child" in item["text"]) for item in stacks) == [
        (True, False),
        (True, True),
    ]
    assert any("in in_child" in page.read_text() for page in project.results.glob("site/cells/*.html"))
