"""A commit or a local checkout as the target of `repro run`."""

import base64
import sys

import pytest

from tests.support.distributions import make_wheel
from tests.support.loopback import Answer, LoopbackServer
from tests.support.repositories import (
    BUG,
    CRASH,
    HEALTHY,
    Repository,
    about,
    behaving,
    engine_files,
    engine_scenario,
)
from tests.support.scenarios import table


class FileServer(LoopbackServer):
    """Serves a folder, which is all that git's plain HTTP protocol needs."""

    def __init__(self, folder, credentials=None):
        self.folder, self.credentials = folder, credentials
        super().__init__()

    def answer(self, path, headers):
        if (
            self.credentials
            and headers.get("Authorization") != f"Basic {base64.b64encode(self.credentials).decode()}"
        ):
            return Answer(401, headers={"WWW-Authenticate": "Basic"})
        file = self.folder / path.partition("?")[0].lstrip("/")
        if (index := file / "index.html").is_file():
            return Answer(200, index.read_bytes(), {"Content-Type": "text/html"})
        return Answer(200, file.read_bytes()) if file.is_file() else Answer(404)


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "my engine")


@pytest.fixture
def builds(project):
    log = project.root / "builds"
    log.touch()
    project.variables["BUILD_LOG"] = str(log)
    return lambda: len(log.read_text().splitlines())


def run_at(project, text, *targets):
    return project.run_text(text, *(word for target in targets for word in ("--at", target)))


def test_a_commit_runs_beside_releases_with_the_dependencies_of_its_day_and_no_expectation(
    project, repository
):
    project.index.publish("dep==1", "2024-01-01")
    project.index.publish("dep==2", "2024-07-01")
    project.index.publish("fast==1")
    project.index.publish("plugin==1", requires=["engine"])
    requires = about("dep", "engine[inner]; extra == 'all'", "fast; extra == 'inner'", "gone; extra == 'no'")
    commit = repository.commit("Start", engine_files(states_version=False) | requires | behaving(BUG))
    repository.git("tag", "v2.5")
    repository.commit("Mend it", behaving(HEALTHY))
    text = engine_scenario(
        table("versions", reported="engine==2.5", applies=["engine>=2.5,<3"]),
        run="echo {{ installed('engine==2.5') }}; "
        "cat {{ source('engine') }}/engine/core.py; python -m engine.core",
    )
    outcome = run_at(project, text, f"plugin==1 engine[all]@git+{repository.folder.as_uri()}@main~1")
    cell = outcome.cell
    assert (outcome.code, cell["verdict"], cell["expected"]) == (0, "reproduced", None)
    assert cell["target"] == f"engine[all]@git+{repository.folder.as_uri()}@{commit} plugin==1"
    assert cell.pins == ["dep==1", "fast==1", "plugin==1"]
    assert commit in cell.lock and "://" not in cell.lock
    assert cell.log().startswith(f"True\n{BUG}")


def test_a_checkout_runs_as_it_stands_and_is_never_touched(project, repository, builds):
    head = repository.commit("Start", engine_files() | behaving(BUG) | {".gitignore": "unbuildable\n"})
    text = engine_scenario()
    clean = run_at(project, text, str(repository.folder)).cell
    repository.write({**behaving("from engine import fix\n"), "engine/fix.py": HEALTHY, "unbuildable": ""})
    before = repository.fingerprint()
    changed = run_at(project, text, f"engine @ {repository.folder}").cell
    assert repository.fingerprint() == before
    assert (clean["verdict"], changed["verdict"]) == ("reproduced", "passed")
    assert clean["target"].endswith(head) and f"{head}+changes." in changed["target"]

    (repository.folder / "engine/fix.py").touch()
    repository.write({"reports/cells/20240101T000000Z_x/lock.txt": "", "reports/site/index.html": ""})
    assert (
        run_at(project, text, str(repository.folder), changed["target"]).cell["target"] == changed["target"]
    )
    assert builds() == 2
    repository.write({"engine/fix.py": CRASH})
    assert run_at(project, text, str(repository.folder)).verdicts == ["other-failure"]


def test_a_plain_folder_with_no_stated_version_is_built_to_learn_it(project, tmp_path):
    for name, text in (engine_files(states_version=False) | about(version="3.1")).items():
        (tmp_path / "plain" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "plain" / name).write_text(text)
    cell = run_at(project, engine_scenario(table("versions", applies=["engine<3"])), "../plain").cell
    assert cell["verdict"] == "not-applicable"
    assert "counts as engine 3.1" in cell["reason"]


def test_requirements_and_compiled_parts_are_reused_until_they_change(project, repository, builds):
    project.index.publish("dep==1")
    project.index.publish("other==1")
    listing = "python -c 'import engine, os; print(*sorted(os.listdir(engine.__path__[0])), sep=\",\")'"
    commits = [
        repository.commit("Start", engine_files() | about("dep") | {"kernel.c": "1", "engine/old.py": ""}),
        repository.commit(
            "Python", behaving(BUG) | {"engine/old.py": None, "engine/new.py": "", "docs/a": ""}
        ),
        repository.commit("Kernel", {"kernel.c": "2"}),
        repository.commit("Requirements", about("dep", "other")),
    ]
    outcome = run_at(project, engine_scenario(run=listing), *map(repository.at, commits))
    assert outcome.verdicts == ["passed", "reproduced", "reproduced", "reproduced"]
    assert outcome.cells[1].log() == "BUG\n__init__.py,_kernel.so,core.py,new.py\n"
    assert builds() == 3
    assert outcome.err.count("Installing the requirements") == 2
    assert outcome.cells[3].pins == ["dep==1", "other==1"]


def test_a_module_that_the_build_reads_is_never_laid_over_an_older_build(project, repository):
    files = engine_files() | {"kernel.c": "", "engine/generate.py": "1"}
    files["backend.py"] = files["backend.py"].replace('Path("kernel.c")', 'Path("engine/generate.py")')
    commits = repository.commit("Start", files), repository.commit("Change", {"engine/generate.py": "2"})
    read = "python -c 'import engine; print(open(engine.__path__[0] + \"/_kernel.so\").read())'"
    outcome = run_at(project, engine_scenario(run=read), *map(repository.at, commits))
    assert [cell.log() for cell in outcome.cells] == ["healthy\n1\n", "healthy\n2\n"]


def test_a_commit_that_overwrites_a_dependencys_file_leaves_the_shared_environment_alone(project, repository):
    project.index.publish("dep==1", files={"engine/extra.py": HEALTHY})
    first = repository.commit("Start", engine_files() | about("dep") | {"engine/extra.py": BUG})
    second = repository.commit("Leave it to dep", {"engine/extra.py": None})
    text = engine_scenario(run="python -m engine.extra")
    verdicts = [run_at(project, text, repository.at(commit)).cell["verdict"] for commit in (first, second)]
    assert verdicts == ["reproduced", "passed"]


def test_a_prebuilt_wheel_is_taken_where_there_is_one(project, repository, builds):
    """In each of the forms that vLLM has had: on an index, under a placeholder, and named as its release."""
    repository.commit("Start", {f"python/{name}": text for name, text in engine_files().items()})
    places = {
        "engine/engine-1.1.dev3-py3-none-any.whl": "1.1.dev3",
        "engine-9.0.0.dev-py3-none-any.whl": "1.1.dev2+gabc",
        "engine-1.0-py3-none-any.whl": "1.0",
    }
    commits = [repository.commit("Next", {"python/kernel.c": place}) for place in (*places, "none")]
    for commit, (place, version) in zip(commits, places.items(), strict=False):
        (file := project.root / "wheels" / commit / place).parent.mkdir(parents=True)
        file.write_bytes(make_wheel("engine", version, files={"engine.py": f"print('healthy {version}')"})[1])
        if "/" in place:
            file.with_name("index.html").write_text(f"<a href='{file.name}'>{file.name}</a>")
    with FileServer(project.root / "wheels") as server:
        files = ("", "/engine-9.0.0.dev-py3-none-any.whl", "/engine-{version}-py3-none-any.whl")
        urls = [f"http://{server.address}/{{commit}}{file}" for file in files]
        rule = table(
            "[builds]", package="engine", subdirectory="python", wheels=urls[0], older_wheels=urls[1:]
        )
        (project.images / "commits.toml").write_text(f"format = 1\n{rule}")
        outcome = run_at(project, engine_scenario(), *map(repository.at, commits))
    assert [cell.log().split()[1:] for cell in outcome.cells] == [*([text] for text in places.values()), []]
    assert builds() == 1


def test_credentials_in_a_url_are_used_and_never_kept(project, repository):
    commit = repository.commit("Start", engine_files())
    repository.git("update-server-info")
    with FileServer(repository.folder, b"ada:very-secret") as server:
        outcome = run_at(
            project, engine_scenario(), f"engine @ git+http://ada:very-secret@{server.address}/.git"
        )
    assert outcome.cell["verdict"] == "passed"
    assert outcome.cell["target"] == f"engine@git+http://{server.address}/.git@{commit}"
    kept = (path for root in (project.results, project.cache) for path in root.rglob("*") if path.is_file())
    assert [path for path in kept if b"very-secret" in path.read_bytes()] == []
    assert "very-secret" not in outcome.out + outcome.err


def test_an_unknown_revision_is_bad_input_and_a_failed_build_an_error(project, repository):
    repository.commit("Start", engine_files() | {"unbuildable": ""})
    unknown = run_at(project, engine_scenario(), repository.at("nowhere"))
    assert (unknown.code, "has no revision 'nowhere'" in unknown.err) == (2, True)
    failed = run_at(project, engine_scenario(), repository.at("main"))
    assert (failed.code, failed.cell["verdict"]) == (3, "error")
    assert "the compiler gave up" in failed.cell["reason"]


def test_git_bisect_run_finds_the_commit(project, repository):
    first = repository.commit("Start", engine_files())
    repository.commit("Something else")
    repository.commit("Break the build", {"pyproject.toml": "not toml"})
    repository.commit("Mend the build", engine_files())
    culprit = repository.commit("Bring the bug", behaving(BUG))
    scenario = project.scenario("900-test", engine_scenario(table("versions", reported="engine==1.0")))
    repository.git("bisect", "start", culprit, first)
    command = [sys.executable, "-m", "harness", "run", scenario, "--at", ".", "--git-bisect"]
    assert f"{culprit} is the first bad commit" in repository.git(
        "bisect", "run", *command, variables=project.environ
    )
    assert "# skip: " in repository.git("bisect", "log")


@pytest.mark.parametrize("change", [{"engine/sizes.py": "BLOCK = 2"}, {"engine/tools/__init__.py": None}])
def test_what_a_generator_imports_and_what_makes_a_package_are_built(project, repository, builds, change):
    files = {
        "kernel.c": "",
        "CMakeLists.txt": "python csrc/generate.py",
        "csrc/generate.py": "from engine import tools, layout",
        "engine/layout.py": "from .sizes import BLOCK",
        "engine/sizes.py": "BLOCK = 1",
        "engine/tools/__init__.py": "",
        "engine/tools/cli.py": "",
    }
    if "engine/sizes.py" not in change:
        del files["CMakeLists.txt"]
    commits = [
        repository.commit("Start", engine_files() | files),
        repository.commit("Python alone"),
        repository.commit("Change", change),
    ]
    outcome = run_at(project, engine_scenario(), *map(repository.at, commits))
    assert (outcome.verdicts, builds()) == (["passed"] * 3, 2)


@pytest.mark.parametrize("arguments", [[], ["--at", "../my engine", "--matrix"]])
def test_git_bisect_is_stopped_if_a_release_would_be_judged(project, repository, arguments):
    repository.commit("Start", engine_files())
    project.index.publish("engine==1.0")
    scenario = project.scenario("900-test", engine_scenario(table("versions", reported="engine==1.0")))
    outcome = project.repro("run", scenario, "--git-bisect", *arguments)
    assert (outcome.code, "--at ." in outcome.err, project.environments) == (128, True, [])
