"""A result outlasts an interruption, a closed pipe, a full disk, a fault of ours and an odd name."""

import json
import os
import signal
import subprocess
import sys

import pytest

from harness.results.reading import read_results
from tests.support.machine import UNSHARE, works
from tests.support.project import PATIENCE, eventually
from tests.support.scenarios import expecting, script_scenario

FAULTY_JUDGE = """
import harness.run.attempt as attempt, os
judge = attempt.judge
def faulty(scenario, evidence):
    if scenario.id == "dies":
        os._exit(1)
    if scenario.id in ("MemoryError", "RecursionError", "KeyError"):
        raise eval(scenario.id)
    return judge(scenario, evidence)
attempt.judge = faulty
"""


def stored(project):
    reading = read_results([project.results])
    assert reading.left_out == []
    return [item.result for item in reading.results]


def python(project, *arguments, **streams):
    streams = streams or {"capture_output": True}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=project.folder, env=project.environ, timeout=PATIENCE, **streams)


def second_time(project, command):
    """A scenario that passes, which is a surprise, and on its second run only does `command`."""
    count = project.root / "count"
    script = f"echo >> {count}; if [ $(wc -l < {count}) = 2 ]; then {command}; fi"
    return project.scenario("surprise", script_scenario(script, expecting("reproduced")))


def test_a_fault_of_ours_is_one_cells_error(project):
    for name in ("KeyError", "MemoryError", "RecursionError", "sound"):
        project.scenario(name, script_scenario("echo said"))
    main = f"{FAULTY_JUDGE}\nfrom harness.cli.main import main\nmain()"
    assert python(project, "-c", main, "run", "-n", "2", "scenarios").returncode == 3
    results = {item.result.scenario: item for item in read_results([project.results]).results}
    assert results.pop("sound").result.verdict == "passed"
    assert len(results) == 3
    for name, item in results.items():
        assert (item.result.verdict, name in item.result.reason) == ("error", True)
        assert (item.folder / "attempts/1/script.log").read_text() == "said\n"


def test_pytest_stores_the_cell_of_a_dead_worker_and_can_do_without_confirming(project):
    (project.folder / "conftest.py").write_text(FAULTY_JUDGE)
    project.scenario("dies", script_scenario("true"))
    project.scenario("surprise", script_scenario("true", expecting("reproduced")))
    project.scenario("misnamed", script_scenario("true"))
    (file := project.folder / "scenarios/misnamed/scenario.toml").rename(file.with_name("Scenario.toml"))
    options = ("-p", "harness.plugin", "-n", "1", "--repro-no-confirm")
    printed = python(project, "-m", "pytest", *options, "scenarios").stdout.decode()
    assert "1 failed, 2 errors" in printed
    assert "must be called exactly scenario.toml" in printed
    found = [(result.scenario, result.verdict, len(result.attempts)) for result in stored(project)]
    assert found == [("dies", "error", 0), ("surprise", "passed", 1)]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_a_finished_attempt_outlasts_the_interruption_of_the_next(project, number):
    folder = second_time(project, f"touch {project.root}/waits; sleep 3600")
    process = project.start("run", "--json", folder)
    eventually(lambda: (project.root / "waits").exists() or process.poll() is not None)
    process.send_signal(number)
    outcome = project.finish(process)
    (result,) = stored(project)
    assert (result.verdict, result.unfinished, len(result.attempts)) == ("passed", True, 1)
    assert "Not confirmed" in result.reason
    if number == signal.SIGTERM:
        assert (outcome.code, outcome.verdicts) == (130, ["passed"])
        assert project.run(folder, "--resume", "--no-confirm").cell["reused"]
        cell = project.run(folder, "--resume").cell
        assert (cell["reused"], cell.result["unfinished"], len(cell.result["attempts"])) == (False, False, 2)
        assert "Not confirmed" not in cell["reason"]


@pytest.mark.parametrize("filling", ["", "> reports/filler"], ids=["by its log", "for good"])
def test_a_finished_attempt_outlasts_a_full_disk(project, filling):
    project.results.mkdir()
    mount = f"mount -t tmpfs -o size=500k tmpfs {project.results}"
    if not works(*UNSHARE, "--mount", "sh", "-c", mount):
        pytest.skip("this machine refuses to mount a tmpfs in a private namespace")
    script = f'{mount} && "$@"; cp -r reports/cells kept'
    project.prefix = [*UNSHARE, "--mount", "sh", "-c", script, "sh"]
    folder = second_time(project, f"cd {project.folder}; yes | head -c 1000000 {filling}; true")
    outcome = project.run(folder)
    assert (outcome.cell["verdict"], "Not confirmed" in outcome.cell["reason"]) == ("passed", True)
    (kept,) = read_results([project.folder / "kept"]).results
    assert (kept.result.verdict, kept.result.unfinished, kept.result.deciding_number) == ("passed", True, 1)


@pytest.mark.parametrize(
    ("arguments", "stream", "sink", "code"),
    [
        ("run scenarios --git-bisect", "stderr", "pipe", 141),
        ("check scenarios", "stdout", "pipe", 141),
        ("run scenarios --json --git-bisect", "stdout", "/dev/full", 128),
        ("--help", "stdout", "/dev/full", 3),
        ("nonsense", "stderr", "pipe", 2),
    ],
)
def test_output_that_cannot_be_written_is_no_verdict(module_project, arguments, stream, sink, code):
    module_project.scenario("passes", script_scenario("true"))
    before = len(stored(module_project))
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe, open("/dev/full", "w") as full:  # noqa: PTH123
        streams = {stream: pipe if sink == "pipe" else full}
        assert python(module_project, "-m", "harness", *arguments.split(), **streams).returncode == code
    new = [result.verdict for result in stored(module_project)[before:]]
    assert new == ["passed"] * arguments.startswith("run")


@pytest.mark.parametrize("fault", ["EOFError", "BrokenPipeError(32, 'Broken pipe')", "SystemExit(1)"])
def test_no_fault_exits_with_the_code_of_a_verdict(project, fault):
    main = f"""
import harness.scenario.catalog
def faulty(*_): raise {fault}
harness.scenario.catalog.find_folders = faulty
from harness.cli.main import main
main()
"""
    assert python(project, "-c", main, "list").returncode == 3


def test_odd_names_and_private_files(project):
    token, odd = "a-token-of-no-known-shape", os.fsdecode(b"caf\xe9")
    files = {".env": f"MY_TOKEN={token}\nMODEL=org/model\n", odd: "", "data/.netrc": "password hunter22\n"}
    command = f"cat .env data/.netrc; grep -q {token[:7]} .env && echo BUG"
    folder = project.scenario(odd, script_scenario(command, expecting("reproduced")), files)
    results = project.folder / f"reports-{odd}"
    outcome = project.run(folder, "--results", results)
    cell = outcome.cell
    assert (outcome.code, cell["verdict"], cell["scenario"]) == (0, "reproduced", r"caf\xe9")
    assert "MODEL=org/model" in cell.log()
    assert ".env, data/.netrc" in outcome.err
    assert ".env, data/.netrc" in json.dumps(cell.result["notes"])
    assert (results / "site/index.html").exists()
    kept = b"".join(file.read_bytes() for file in results.rglob("*") if file.is_file())
    assert token.encode() not in kept
    assert b"hunter22" not in kept


def test_two_scenarios_with_one_id_are_refused_together_and_two_rows_in_a_report(project):
    first = project.scenario("a/bug", script_scenario("echo BUG"))
    second = project.scenario("b/bug", script_scenario("true"))
    refused = project.repro("run", first, second)
    assert (refused.code, "both have the id 'bug'" in refused.err) == (2, True)
    (project.results / "result.json").parent.mkdir()
    for folder in (first, second):
        (project.results / "result.json").write_text(project.run(folder).out)
    report = project.repro("report", "--format", "json")
    assert report.err == ""
    assert [(cell["scenario"], cell["verdict"]) for cell in report.json["cells"]] == [
        ("bug (scenarios/a/bug)", "reproduced"),
        ("bug (scenarios/b/bug)", "passed"),
    ]
