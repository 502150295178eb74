"""Git repositories of a small package, `engine`, whose build needs nothing from an index."""

import datetime
import hashlib
import json
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from tests.support.scenarios import scenario_text, step, success, table

HEALTHY = "print('healthy')\n"
BUG = "print('BUG')\n"
CRASH = "raise OSError('something else')\n"

# It copies engine/, and "compiles" kernel.c, if there is one. Each build adds a line to $BUILD_LOG.
_BACKEND = """\
import json, os, pathlib, zipfile

def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    about = json.loads(pathlib.Path("about.json").read_text())
    if "BUILD_LOG" in os.environ:
        with open(os.environ["BUILD_LOG"], "a") as log:
            log.write("built\\n")
    if os.path.exists("unbuildable"):
        raise SystemExit("the compiler gave up")
    files = {str(path): path.read_bytes() for path in pathlib.Path("engine").rglob("*.py")}
    if os.path.exists("kernel.c"):
        files["engine/_kernel.so"] = pathlib.Path("kernel.c").read_bytes()
    info = f"engine-{about['version']}.dist-info"
    lines = ["Metadata-Version: 2.2", "Name: engine", f"Version: {about['version']}"]
    files[f"{info}/METADATA"] = "\\n".join([*lines, *(f"Requires-Dist: {r}" for r in about["requires"]), ""])
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
    files[f"{info}/RECORD"] = "".join(f"{path},,\\n" for path in (*files, f"{info}/RECORD"))
    name = f"engine-{about['version']}-py3-none-any.whl"
    with zipfile.ZipFile(os.path.join(wheel_directory, name), "w") as archive:
        for path, data in files.items():
            archive.writestr(path, data)
    return name
"""
_BUILD_SYSTEM = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


def engine_scenario(*parts: str, run: str = "python -c 'import engine'") -> str:
    """It passes if the command prints `healthy`, and reproduces on `BUG`."""
    checks = table("symptom", log="^BUG"), success("'healthy' in script.log")
    return scenario_text(*parts, step(id="script", run=run), *checks)


def about(*requires: str, version: str = "1.0") -> dict[str, str]:
    return {"about.json": json.dumps({"version": version, "requires": requires})}


def behaving(code: str) -> dict[str, str]:
    return {"engine/core.py": code}


def engine_files(*, states_version: bool = True) -> dict[str, str]:
    project = '[project]\nname = "engine"\n' + (
        'version = "1.0"\n' if states_version else 'dynamic = ["version"]\n'
    )
    return {
        "pyproject.toml": _BUILD_SYSTEM + project,
        "backend.py": _BACKEND,
        "engine/__init__.py": "from engine import core\n",
        **behaving(HEALTHY),
        **about(),
    }


class Repository:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        self.folder = folder
        self.day = datetime.date(2024, 6, 1)
        """Of the commits that follow."""
        self.git("init", "--quiet", "--initial-branch=main")

    def git(self, *arguments: str | Path, variables: Mapping[str, str] | None = None) -> str:
        who = {"NAME": "Ada", "EMAIL": "ada@example.invalid", "DATE": f"{self.day}T12:00:00Z"}
        identity = {
            f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in who.items()
        }
        inherited = {
            name: value for name, value in (variables or os.environ).items() if not name.startswith("GIT_")
        }
        finished = subprocess.run(
            ["git", *arguments],
            cwd=self.folder,
            env={**inherited, **identity, "GIT_CONFIG_GLOBAL": os.devnull, "GIT_OPTIONAL_LOCKS": "0"},
            capture_output=True,
            text=True,
            check=False,
        )
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return finished.stdout.strip()

    def write(self, files: Mapping[str, str | None]) -> None:
        """None removes a file."""
        for name, text in files.items():
            path = self.folder / name
            if text is None:
                path.unlink()
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text)

    def commit(self, subject: str, files: Mapping[str, str | None] | None = None) -> str:
        """With no files, it changes a module that does nothing."""
        self.write(files or {"engine/notes.py": f"# {subject}\n"})
        self.git("add", "--all")
        self.git("commit", "--quiet", "--message", subject)
        return self.git("rev-parse", "HEAD")

    def merge(self, branch: str, subject: str) -> str:
        self.git("merge", "--quiet", "--no-ff", "--message", subject, branch)
        return self.git("rev-parse", "HEAD")

    def at(self, revision: str) -> str:
        return f"engine @ git+{self.folder.as_uri()}@{revision}"

    def fingerprint(self) -> dict[Path, tuple[str, int]]:
        """Of every file, git's own included."""
        files = (path for path in self.folder.rglob("*") if path.is_file())
        return {
            path: (hashlib.sha256(path.read_bytes()).hexdigest(), path.stat().st_mtime_ns) for path in files
        }
