"""An exported script gives the verdict that `repro run` gives, and no verdict when it cannot judge."""

import shutil
import signal
import subprocess
import sys

import pytest

from tests.support.exported import run_script, start_script
from tests.support.machine import processes_with
from tests.support.project import PATIENCE
from tests.support.scenarios import expecting, scenario_text, script_scenario, step, success, table

EXIT_CODES = {"passed": 0, "reproduced": 1, "other-failure": 2, "error": 3}
ODD_SERVER = r"""
import http.server, os, sys, threading, time, traceback

def allocate():
    raise ValueError("bad block")

def log_failure():
    try:
        allocate()
    except ValueError:
        traceback.print_exc()

STREAM = b"200 OK\r\nContent-Type: text/event-stream\r\n\r\n"
STREAM += b'data: {"choices": [{"delta": {"content": "a"}}]}\n\n'
ANSWERS = {
    "/400": b"400 Bad Request\r\n\r\n{}",
    "/short": b"200 OK\r\nContent-Length: 100\r\n\r\n{",
    "/redirect": b"302 Found\r\nLocation: /health\r\n\r\n",
    "/error-event": STREAM + b'data: {"error": {"message": "dead"}}\n\ndata: [DONE]\n\n',
    "/half-event": STREAM + b'data: {"cho',
    "/metrics": b"200 OK\r\n\r\n# TYPE waiting gauge\nwaiting 3\n",
}

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/print":
            print("NaN in logits")
        if self.path == "/hang":
            time.sleep(3600)
        self.wfile.write(b"HTTP/1.0 " + ANSWERS.get(self.path, b"200 OK\r\n\r\n{}"))
        if self.path == "/die":
            os._exit(1)
        if self.path == "/error-event":
            threading.Timer(0.05, log_failure).start()

http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""
FILES = {
    "odd.py": ODD_SERVER,
    "interleaved.txt": (
        "Traceback (most recent call last):\n" * 2
        + '  File "e.py", line 2, in allocate\n  File "e.py", line 5, in other\n'
        + "ValueError: bad block\nKeyError: 7\n"
    ),
    "bug.txt": 'Traceback (most recent call last):\n File "e", line 2, in allocate\nValueError: bad block\n',
}
TRACEBACK = table("symptom", exception="ValueError", message="bad block", function="allocate")
EMULATED = table("variants.one", hardware={"kind": "cuda", "emulated": True})
LACK = "import repro_emulator.journal as journal; journal.note_lack('a kernel')"


def asking(path, symptom=TRACEBACK, healthy="chat.status == 200", **keys):
    server = step(id="server", serve="exec python odd.py {{ port }}")
    return server, step(id="chat", request=path, **keys), symptom, success(healthy)


def running(command, symptom=TRACEBACK, *before):
    return *before, step(id="job", run=command), symptom, success("job.exit_code == 0")


def when(condition):
    return table("symptom", when=[condition])


# Where two verdicts are given, the judge's own tests say which it is.
CASES = {
    "healthy": ("passed", asking("/")),
    "http-400": ("other-failure", asking("/400")),
    "short-body": ("other-failure", asking("/short")),
    "redirect": ("other-failure", asking("/redirect")),
    "error-event": ("reproduced", asking("/error-event")),
    "half-event": ("other-failure", asking("/half-event", healthy="not chat.failed")),
    "dies-after-answer": ("other-failure", asking("/die")),
    "when-only": ("reproduced", asking("/metrics", when("chat.metrics.waiting == 3"))),
    "unflushed-print": ("reproduced", asking("/print", table("symptom", log="^NaN"))),
    "hang": ("reproduced", asking("/hang", when("'do_GET' in chat.stacks"), timeout=0.2)),
    "output-redirected": (
        "reproduced",
        running("python -c 'print(open(\"bug.txt\").read())' > job.log 2>&1"),
    ),
    "failed-helper": ("error", running("cat bug.txt", TRACEBACK, step(run="false", helper=True))),
    "interleaved": ("other-failure reproduced", running("cat interleaved.txt")),
    "stops-early": ("reproduced", running("cat bug.txt; sleep 3600")),
    "when-is-false": (
        "passed",
        running("echo BUG", table("symptom", log="BUG", when=["job.exit_code == 5"])),
    ),
    "command-not-found": ("error other-failure", running("pyhton x.py", when("job.exit_code != 0"))),
    "emulator-lack": ("error", running(f'python -c "{LACK}"; cat bug.txt', TRACEBACK, EMULATED)),
}
# One copy of the judge serves all, which saves compiling it for each.
EXPORT_ALL = """
import pathlib, sys
from harness.export import folder
from harness.run import Bench, Selection, select_cells
from harness.scenario import load_scenario

def share_judge(copy):
    copy.mkdir()
    (copy / "launcher.py").write_bytes((shared / "launcher.py").read_bytes())
    for name in ("harness", "libraries"):
        (copy / name).symlink_to(shared / name)

folder.carry_judge(shared := pathlib.Path("judge").absolute())
folder.carry_judge, bench = share_judge, Bench()
for cell in select_cells([load_scenario(pathlib.Path(path)) for path in sys.argv[1:]], Selection(), bench):
    folder.export_cell(cell, bench, shared.parent / "exports" / cell.scenario.id, shared.parent / "reports")
"""


def export_each(project, texts):
    folders = [project.scenario(name, text, FILES) for name, text in texts.items()]
    command = [sys.executable, "-c", EXPORT_ALL, *folders]
    subprocess.run(command, cwd=project.folder, env=project.environ, check=True, timeout=PATIENCE)
    return project.folder / "exports"


@pytest.fixture(scope="module")
def texts():
    return {
        name: scenario_text(expecting(verdicts.split()[0]), *parts)
        for name, (verdicts, parts) in CASES.items()
    }


@pytest.fixture(scope="module")
def cells(module_project, texts):
    return module_project.run_each(texts, FILES)


@pytest.fixture(scope="module")
def exports(module_project, texts):
    def every_other(name):
        """A bug that shows in the second attempt. Only a file outside the scenario outlasts the first."""
        mark = module_project.root / name
        return f"test ! -e own && touch own && if test -e {mark}; then echo BUG; else touch {mark}; fi"

    slowdown = table("slowdown", measure="job.seconds", baseline="engine==1.0")
    module_project.index.publish("engine==2.0")
    others = {
        "attempts": script_scenario(every_other("attempts"), "attempts = 3"),
        "surprise": script_scenario(every_other("surprise"), expecting("reproduced")),
        "slowdown": scenario_text(table("versions", reported="engine==2.0"), *running("true", slowdown)),
        "endless": script_scenario(f"while echo {module_project.root.name}-endless; do sleep 0.05; done"),
    }
    return export_each(module_project, texts | others)


@pytest.mark.parametrize("name", CASES)
def test_the_script_and_the_harness_agree(name, cells, exports):
    verdict, done = cells[name]["verdict"], run_script(exports / name)

    assert done.returncode == EXIT_CODES[verdict]
    assert done.stdout.splitlines()[-1] == f"== {verdict}: {cells[name]['reason']}"
    assert verdict in CASES[name][0].split()


@pytest.mark.parametrize("name", ["attempts", "surprise"])
def test_further_attempts_are_made_each_with_fresh_files(name, exports):
    done = run_script(exports / name)

    assert (done.returncode, "The attempts: passed, reproduced\n" in done.stdout) == (1, True)


def test_a_slowdown_is_measured_and_gets_no_verdict_without_its_baseline(exports):
    done = run_script(exports / "slowdown")

    assert (done.returncode, "job.seconds is 0." in done.stdout, "engine==1.0" in done.stdout) == (
        3,
        True,
        True,
    )


@pytest.mark.parametrize(("ending", "code"), [("signal", 130), ("closed pipe", 141)])
def test_a_script_that_is_cut_short_gives_no_verdict_and_leaves_no_process(
    ending, code, exports, module_project
):
    with start_script(exports / "endless") as script:
        next(line for line in script.stdout if line.startswith("script | "))
        script.send_signal(signal.SIGTERM) if ending == "signal" else script.stdout.close()

        assert script.wait(PATIENCE) == code
    assert processes_with(f"{module_project.root.name}-endless") == []


@pytest.mark.parametrize(
    ("lost", "advice"),
    [
        ("judge/launcher.py", "Copy the whole folder"),
        ("judge/libraries", "--prepare"),
        ("judge/harness", "--prepare"),
        ("scenario/scenario.toml", "scenario.toml"),
    ],
)
def test_a_damaged_folder_gives_no_verdict(lost, advice, exports, tmp_path):
    shutil.copytree(exports / "stops-early", tmp_path / "copy", symlinks=True)
    (tmp_path / "copy" / lost).unlink()

    done = run_script(tmp_path / "copy")

    assert (done.returncode, advice in done.stdout) == (3, True)


def test_a_private_file_that_a_script_sources_is_asked_for(project):
    files = {".env": "MODE=bug\n", "go.sh": ". ./.env 2>/dev/null\ntest $MODE = bug && echo BUG\n"}
    folder = project.scenario("private", script_scenario("sh go.sh"), files)
    assert project.repro("export", folder, "--out", "exported").code == 0

    done = run_script(project.folder / "exported")

    assert (done.returncode, "may use .env" in done.stdout) == (3, True)


def test_an_unknown_option_gives_no_verdict(exports):
    assert run_script(exports / "healthy", "--quick").returncode == 3


def test_the_folder_carries_nothing_that_only_setting_a_cell_up_needs(exports):
    judge = exports.parent / "judge"
    pins = (judge / "requirements.txt").read_text()

    assert [name for name in ("pydantic==", "numpy", "uv", "docker", "hub", "requests") if name in pins] == [
        "pydantic=="
    ]
    assert not {path.name for path in (judge / "harness").iterdir()} & {"cache", "cli", "index", "report"}
