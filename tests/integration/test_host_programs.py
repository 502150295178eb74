"""A venv cell must not run the host's copy of a program that its environment lacks."""

import subprocess
from contextlib import nullcontext
from unittest.mock import Mock

from harness.run.variables import cell_variables
from harness.sandbox import venv
from harness.sandbox.job import Job
from harness.scenario.format import Hardware


def test_only_python_programs_of_the_locks_packages_are_hidden(tmp_path, monkeypatch):
    host, own = tmp_path / "host", tmp_path / "own"
    scripts = {
        host / "engine": "#!/usr/bin/python3\n",
        host / "pip": "#!/bin/sh\n'''exec' '/long path/python' \"$0\"\n",
        host / "ray": "#!/usr/bin/python3\n",
        own / "ray": "#!/bin/sh\necho own",
        host / "curl": "#!/bin/sh\necho host",
    }
    for file, text in scripts.items():
        file.parent.mkdir(exist_ok=True)
        file.write_text(text)
        file.chmod(0o755)
    monkeypatch.setattr(venv, "_SYSTEM_PATH", str(host))
    environment = Mock(python=own / "python", bytecode=tmp_path / "bytecode")
    sandbox = Mock(start=lambda *_: nullcontext())
    runtime = venv.VenvRuntime(environment, sandbox, tmp_path, packages=["engine", "ray", "curl"])
    job = Job(tmp_path, tmp_path)

    with runtime.start(job):
        variables = cell_variables(job, Hardware(), [], runtime.variables([]))
        done = subprocess.run(
            "engine; pip; ray; curl", shell=True, env=variables, capture_output=True, text=True
        )

    assert done.stdout == "own\nhost\n"
    assert done.stderr == "engine: not found in the environment\npip: not found in the environment\n"
