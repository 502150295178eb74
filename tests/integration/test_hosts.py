"""A cell of several hosts, emulated on one machine."""

import json
import os
import signal

import pytest

from tests.support.hosts import FETCH, SHARE, lasting, on_hosts, processes_marked, two_hosts
from tests.support.project import eventually
from tests.support.scenarios import SYMPTOM, chat, expecting, scenario_text, serve, step, success, table

FACTS = """
import json, os, socket, sys
with socket.socket(type=socket.SOCK_DGRAM) as probe:
    probe.connect(("192.0.2.1", 9))
    outward = probe.getsockname()[0]
json.dump({
    "address": sys.argv[1], "outward": outward, "named": socket.gethostbyname(socket.gethostname()),
    "name": socket.gethostname(), "interfaces": [name for _, name in socket.if_nameindex()],
    "number": os.environ["REPRO_HOST"],
}, open("facts.json", "w"))
"""


@pytest.mark.parametrize("confined", [False, True])
def test_each_host_has_an_address_and_files_of_its_own_and_reaches_the_others(project, confined):
    private = '/tmp/only-here /dev/shm/only-here "$TMPDIR/only-here" "$HOME/only-here" only-here'
    text = scenario_text(
        table("environment", confined=confined),
        on_hosts(3),
        *(
            step(id=f"facts{n}", host=n, run=f"python facts.py {{{{ hosts[{n}] }}}}", result="facts.json")
            for n in range(3)
        ),
        step(host=1, run=f'touch {private}; echo "$TMPDIR/only-here" "$PWD/only-here" > paths'),
        step(host=1, run="head -c 30000000 /dev/urandom > large; sha256sum large > sums"),
        step(id="files", host=1, serve=SHARE, port=8000, ready="/paths"),
        step(id="same_port", host=2, serve=SHARE + " --bind {{ hosts[2] }}", port=8000, ready="/"),
        step(
            host=2,
            run="".join(f"{FETCH} {{{{ hosts[1] }}}}:8000 {name} && " for name in ("large", "sums", "paths"))
            + f"sha256sum -c sums && for path in {private} $(cat paths); do test ! -e $path || exit 1; done",
        ),
        step(id="beside", request="/sums", to="files"),
        step(id="afar", request="/sums", to="files", host=0),
        success("beside.status == 200", "afar.text == beside.text", "hosts | length == 3"),
    )

    cell = project.run_text(text, files={"facts.py": FACTS}).cell

    assert cell["verdict"] == "passed", cell["reason"]
    facts = [json.loads(cell.evidence["steps"][f"facts{n}"]["result"]) for n in range(3)]
    assert all(item["address"] == item["outward"] == item["named"] for item in facts)
    assert len({item["address"] for item in facts}) == len({item["name"] for item in facts}) == 3
    assert [(item["number"], item["interfaces"]) for item in facts] == [(n, ["lo", "eth0"]) for n in "012"]
    clients = {line.split()[0] for line in cell.log("files").splitlines() if "GET /sums" in line}
    assert clients == {"127.0.0.1", facts[0]["address"], facts[2]["address"]}
    assert cell.result["hardware"]["hosts"] == 3
    assert not os.path.exists("/tmp/only-here")  # noqa: PTH110


def test_what_happens_on_another_host_is_judged_as_on_the_first(project):
    healthy = success("chat.status == 200")
    worker = {"id": "worker", "port": False, "host": 1}
    journal = json.dumps({"lacks": "a kernel", "logs": {"script.log": 0}, "time": 0})
    emulated = on_hosts(2, kind="cuda", emulated=True)
    cells = project.run_each(
        {
            "901-bug": two_hosts(expecting("reproduced"), serve("bug", host=1), chat(), SYMPTOM, healthy),
            "902-portless": two_hosts(
                serve(),
                step(**worker, serve="echo waiting; exec sleep 3600"),
                chat(),
                step(id="held", memory="worker"),
                step(id="ended", stop="worker"),
                success(
                    "chat.status == 200",
                    "held.processes == 1",
                    "'waiting' in worker.log",
                    "not ended.timed_out",
                ),
            ),
            "903-dies": two_hosts(
                expecting("other-failure"),
                step(id="server", serve="exec sleep 3600"),
                step(**worker, serve="echo last words; exit 7"),
                success("server.ready"),
            ),
            "904-hangs": two_hosts(
                expecting("reproduced"),
                step(id="script", host=1, run="python stuck.py", timeout=3),
                table("symptom", when=["script.timed_out"]),
                success("script.exit_code == 0"),
            ),
            "905-loopback": two_hosts(
                serve(host=1), chat(host=0, may_fail=True), success("chat.status is none")
            ),
            "906-lacks": scenario_text(
                emulated,
                step(
                    id="script", host=1, run=f"echo '{journal}' >> $REPRO_EMULATOR_JOURNAL; echo BUG; false"
                ),
                table("symptom", log="^BUG"),
                success("script.exit_code == 0"),
            ),
        },
        files={"stuck.py": "import time\ndef wait_for_peer(): time.sleep(3600)\nwait_for_peer()"},
    )

    verdicts = [cell["verdict"] for cell in cells.values()]
    assert verdicts == ["reproduced", "passed", "other-failure", "reproduced", "passed", "error"]
    assert "'worker' exited with code 7" in cells["903-dies"]["reason"]
    assert cells["903-dies"].log("worker") == "last words\n"
    (stack,) = cells["904-hangs"].evidence["steps"]["script"]["stacks"]
    assert stack["host"] == 1
    assert "wait_for_peer" in stack["text"]
    assert "The emulator lacks a kernel" in cells["906-lacks"]["reason"]


@pytest.mark.parametrize("victim", ["host 0", "host 1", "harness"])
def test_a_lost_host_is_an_error_and_leaves_nothing_running(project, victim):
    mark = str(project.root)
    running = project.start("run", "--json", project.scenario("900-test", lasting(mark)))
    eventually(lambda: len(processes_marked(mark)) == 2)

    marked = processes_marked(mark)
    os.kill(running.pid if victim == "harness" else marked[int(victim[-1])].driver, signal.SIGKILL)
    outcome = project.finish(running)

    if victim == "harness":
        eventually(lambda: not processes_marked(mark))
    else:
        assert (outcome.code, outcome.cell["verdict"]) == (3, "error")
        assert ("Host 1 was lost" if victim == "host 1" else "The driver ended") in outcome.cell["reason"]
        assert not processes_marked(mark)


def test_what_one_machine_cannot_give_is_said_before_anything_runs(project):
    steps = step(id="script", run="true"), success("script.exit_code == 0")
    cells = project.run_each(
        {
            "901-real": scenario_text(on_hosts(2, kind="cuda"), *steps),
            "902-many": scenario_text(on_hosts(17), *steps),
            "903-network": two_hosts(table("environment", network=True), *steps),
        }
    )

    assert [cell["verdict"] for cell in cells.values()] == ["skipped", "skipped", "error"]
    assert all("--ray" in cell["reason"] for cell in cells.values())
    assert "2 hosts with 1 CUDA device each" in cells["901-real"]["reason"]
