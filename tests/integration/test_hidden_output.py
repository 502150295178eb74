"""What a command sends to a file, to /dev/null or through a filter is still evidence."""

import pytest

from tests.support.scenarios import SYMPTOM, chat, expecting, scenario_text, step, success, table

FILES = {
    "bug.py": "import sys\nprint('BUG', file=getattr(sys, sys.argv[1]))\nprint('last')\n",
    "crash.py": "print('last')\nraise SystemExit(3)\n",
    "start.sh": "set -e\nstart() {\n  python bug.py stderr &> \"$1\"\n}\nstart 'a b.txt'\nrm 'a b.txt'\n",
    "launch.py": (
        "import subprocess, sys\n"
        "child = 'import os, time\\nos.write(2, b\"BUG\\\\n\")\\ntime.sleep(300)'\n"
        "subprocess.run([sys.executable, '-c', child], stderr=open('engine.txt', 'a'))\n"
    ),
    "printf.py": "import ctypes, time\nctypes.CDLL(None).printf(b'BUG\\n')\ntime.sleep(300)\n",
    "stale.log": "BUG\n",
}
SCRIPTS = {
    "python bug.py stderr > f 2>&1": "reproduced",
    "python bug.py stdout >> f": "reproduced",
    "python bug.py stderr &> f": "reproduced",
    "python bug.py stderr 2>/dev/null": "reproduced",
    "python bug.py stdout >/dev/null 2>&1": "reproduced",
    "python bug.py stderr |& grep last": "reproduced",
    "python bug.py stdout | tail -1": "reproduced",
    "nohup python bug.py stderr > f 2>&1 &": "reproduced",
    "mkdir d; cd d; F=f; exec >$F 2>&1; python ../bug.py stderr": "reproduced",
    'bash -c "python bug.py stderr &> $HOME/f"': "reproduced",
    "for p in bug.py 'crash.py'; do python $p stdout > f; done; true": "reproduced",
    "python - <<'E' | tail -1\nprint('BUG', 1 > 2)\nprint()\nE": "reproduced",
    "sh start.sh": "reproduced",
    "python launch.py": "reproduced",
    "bash -c 'for ((i=0; i<1; i++)); do python bug.py stderr 2>/dev/null; done'": "reproduced",
    "bash -c 'function go { python bug.py stderr 2>/dev/null; }; go'": "reproduced",
    'D=.; sh "$D/start.sh"': "reproduced",
    "mkdir d; cp bug.py d; cd d; sh ../start.sh": "reproduced",
    "python printf.py": "reproduced",
    "python crash.py 2>&1 | tee f": "other-failure",
    "bash -o pipefail -c 'python crash.py | grep -q last'": "other-failure",
    "echo BUG > f; python bug.py stdout > body.json; grep -q BUG f body.json": "passed",
    "python -V >> stale.log 2>&1; python -V > stale.log; grep -c Python stale.log": "passed",
    "python crash.py | grep -q last": "passed",
    "python crash.py 2>&1 | grep last": "passed",
    "cat stale.log | wc -l": "passed",
    "python bug.py stdout > prompts.txt; python -V": "passed",
    "python bug.py stdout | grep -v BUG": "passed",
    "bash -c 'python crash.py | cat; test ${PIPESTATUS[0]} = 3'": "passed",
    "python -c 'while True: print(1)' | head -1": "passed",
    "python -c 'print(\"x\\n\" * 99999)' | head -1": "passed",
}
UNSEEN = [
    "x=$(python bug.py stderr 2>&1)",
    "eval 'python bug.py stderr 2>/dev/null'",
    "bash -c 'python bug.py stderr 2> >(wc -l)'",
]
SERVERS = [
    "python server.py {{ port }} bug > server.log 2>&1",
    "nohup python server.py {{ port }} bug &> server.log &\necho $! > pid",
    "python server.py {{ port }} bug 2>&1 | grep -v x | tail",
]


def script(command, verdict):
    checks = table("symptom", log="^BUG"), success("script.exit_code == 0")
    return scenario_text(expecting(verdict), step(id="script", run=command, timeout=60), *checks)


def server(command):
    steps = step(id="server", serve=command), chat()
    return scenario_text(expecting("reproduced"), *steps, SYMPTOM, success("chat.status == 200"))


@pytest.fixture(scope="module")
def cells(module_project):
    texts = {command: script(command, verdict) for command, verdict in SCRIPTS.items()}
    texts |= {command: server(command) for command in SERVERS}
    texts |= {command: script(command, "passed") for command in UNSEEN}
    texts["value"] = scenario_text(
        step(id="count", run="python bug.py stdout | wc -l"), success("count.log | int == 2")
    )
    ran = module_project.run_each({f"s{at}": text for at, text in enumerate(texts.values())}, FILES)
    return {command: ran[f"s{at}"] for at, command in enumerate(texts)}


@pytest.mark.parametrize(("command", "verdict"), SCRIPTS.items())
def test_a_scripts_output_and_exit_code_are_seen_and_its_data_is_not(cells, command, verdict):
    assert cells[command]["verdict"] == verdict, cells[command].log()


@pytest.mark.parametrize("command", SERVERS)
def test_a_servers_traceback_is_seen_once(cells, command):
    assert cells[command]["verdict"] == "reproduced"
    assert cells[command].log("server").count("AttributeError: ") == 1


@pytest.mark.parametrize("command", UNSEEN)
def test_output_that_cannot_be_seen_is_named_in_the_result(cells, command):
    assert "may not get all the output of" in cells[command]["reason"]
    assert "bug.py" in cells[command]["reason"]


def test_check_names_output_that_cannot_be_seen(project):
    project.scenario("hidden", script(UNSEEN[0], "passed"), {"bug.py": FILES["bug.py"]})
    assert "may not get all the output of" in project.repro("check", "hidden").err


def test_a_log_that_a_check_takes_for_a_value_is_left_alone(cells):
    assert cells["value"]["verdict"] == "passed"
