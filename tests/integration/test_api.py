"""The public API, from a program of its own."""

import inspect
import json
import subprocess
import sys
import textwrap

import harness
from tests.support import REPOSITORY
from tests.support.scenarios import script_scenario, table

BY_VERSION = "python -c \"import importlib.metadata as m; print('BUG' * (m.version('engine') >= '3'))\""


def run_program(project, source):
    """Give the JSON that the program prints."""
    command = [sys.executable, "-c", "import harness, json, sys\n" + textwrap.dedent(source)]
    done = subprocess.run(command, cwd=project.folder, env=project.environ, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def test_a_program_runs_bisects_and_reports(project):
    for version in "1234":
        project.index.publish(f"engine=={version}")
    versions = table("versions", reported="engine==4", affected=["engine>=3"])
    project.scenario("900-toy", script_scenario(BY_VERSION, versions))

    seen = run_program(
        project,
        """
        scenario, live = harness.load_scenario("900"), []
        results = harness.reproduce("900", at=["engine==4", "engine<2"], on_result=live.append)
        (again,) = harness.reproduce(scenario, resume=True)
        search = harness.find_culprit(scenario, good="engine==1", bad="engine==4")
        print(json.dumps({
            "verdicts": [[result.target, result.verdict] for result in results],
            "log": (results[0].folder / "attempts/1/script.log").read_text(),
            "live": live == results,
            "reused": again.reused,
            "culprit": [search.status, search.after],
            "stored": sorted({result.target for result in harness.load_results()}),
            "files": [harness.write_report().name, harness.write_report(format="junit", out="xml").name],
        }))
        """,
    )

    assert seen == {
        "verdicts": [["engine==4", "reproduced"], ["engine==1", "passed"]],
        "log": "BUG\n",
        "live": True,
        "reused": True,
        "culprit": ["found", "engine==3"],
        "stored": ["engine==1", "engine==2", "engine==3", "engine==4"],
        "files": ["index.html", "junit.xml"],
    }


def test_a_program_imports_a_report(project):
    project.index.publish("vllm==0.9.1")
    (project.folder / "report.md").write_text(
        "# It crashes\nvLLM Version: 0.9.1\n```\nvllm serve org/m\n```\n"
    )
    source = """
        found = harness.import_report("report.md")
        print(json.dumps([found.target, found.commands, harness.load_scenario(found.path).document.title]))
    """
    assert run_program(project, source) == ["vllm==0.9.1", ["vllm serve org/m"], "It crashes"]


def test_bad_input_raises_a_usage_error(project):
    project.scenario("one", script_scenario("true"))
    source = """
        def refusal(function, *arguments, **keywords):
            try:
                function(*arguments, **keywords)
            except harness.UsageError as error:
                return str(error)

        print(json.dumps([
            refusal(harness.reproduce, "absent"),
            refusal(harness.reproduce, "one", as_of="May"),
            refusal(harness.reproduce, "one", workers=0),
            refusal(harness.reproduce, "one", backend="podman"),
            refusal(harness.load_results, "absent"),
            refusal(harness.write_report, format="pdf"),
        ]))
    """
    said = ("no scenario 'absent'", "--as-of", "at least 1", "venv", "not a folder", "markdown")
    refusals = run_program(project, source)
    assert [text in refusal for text, refusal in zip(said, refusals, strict=True)] == [True] * len(said)


def test_a_program_written_for_an_earlier_release_still_runs(project):
    project.scenario("one", script_scenario("echo BUG"))
    source = """
        from pathlib import Path
        from harness.results import ResultStore
        from harness.run import Bench, Earlier, Selection, run_cell, select_cells
        from harness.scenario import find_folders, load_scenario

        bench = Bench()
        (cell,) = select_cells([load_scenario(*find_folders(["one"]))], Selection(), bench=bench)
        store = ResultStore(Path("reports").absolute(), bench.redactor)
        with bench.venv_backend.open(bench.lock(cell)) as runtime:
            assert runtime.weakness == runtime.isolation_warning
        print(json.dumps(run_cell(cell, bench=bench, store=store, earlier=Earlier()).result.verdict))
    """
    assert run_program(project, source) == "reproduced"


def test_importing_the_package_loads_nothing_else(project):
    source = "print(json.dumps([name for name in sys.modules if name.startswith(('harness', 'pydantic'))]))"
    assert run_program(project, source) == ["harness"]


def test_the_manual_has_every_public_name_and_argument():
    page = (REPOSITORY / "docs/python.md").read_text()
    functions = filter(inspect.isfunction, (getattr(harness, name) for name in harness.__all__))
    arguments = {name for function in functions for name in inspect.signature(function).parameters}
    assert [name for name in sorted({*harness.__all__, *arguments}) if name not in page] == []
