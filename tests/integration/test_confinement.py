"""What a confined step can see and change. Every file that a step tries is one that the test has made."""

import json
import subprocess

import pytest

from tests.support.machine import require_namespaces, works
from tests.support.project import Project
from tests.support.scenarios import chat_scenario, scenario_text, script_scenario, step, success, table

CONFINED = table("environment", confined=True)
ENGINE = table("versions", reported="engine==1.0")
AS_ANOTHER_USER = ("unshare", "--user", "--map-user=1234", "--map-group=1234")
LOOK_AROUND = """
import json, os, subprocess, sys, engine

def works(action, *arguments):
    try:
        action(*arguments)
    except OSError:
        return False
    return True

root, model = sys.argv[1:]
folders = {
    "scratch": ".", "home": os.environ["HOME"], "temporary": os.environ["TMPDIR"], "model": model,
    "environment": os.path.dirname(engine.__file__), "job": "..", "logs": "../logs", "root": root,
}
theirs = ["home/secret", "project/secret", "project/reports", "cache/packages", "cache/locks"]
status = dict(line.split(":") for line in open("/proc/self/status") if line.startswith(("Cap", "NoNew")))
print(json.dumps({
    "writable": [name for name, folder in folders.items() if works(open, f"{folder}/written", "w")],
    "seen": [name for name in theirs if os.path.exists(f"{root}/{name}")],
    "of_the_job": os.listdir(".."),
    "can_write_log": works(open, "../logs/script.log", "a"),
    "can_move_notes": works(os.rename, "../emulator/emulator.jsonl", "../emulator/moved"),
    "can_reach_driver": works(os.readlink, "/proc/1/fd/1"),
    "status": {name: int(value, 16) for name, value in status.items()},
    "writable_settings": [path for path in ("/proc/sys", "/sys/devices", "/usr", "/etc", "/dev/null")
                          if not os.statvfs(path).f_flag & os.ST_RDONLY],
    "names": {folder: os.listdir(folder) for folder in ("/", "/etc", "/dev")},
    "nests": subprocess.run(["unshare", "--user", "true"], capture_output=True).returncode == 0,
    "config": open(f"{model}/config.json").read(),
}))
"""


@pytest.fixture(autouse=True, scope="module")
def _namespaces():
    require_namespaces()


@pytest.fixture(scope="module")
def shared(module_project):
    module_project.index.publish("engine==1.0", files={"helper.py": "VALUE = 'installed'\n"})
    (module_project.root / "home/secret").write_text('"mine"')
    return module_project


@pytest.fixture(scope="module", params=[(), AS_ANOTHER_USER], ids=["this user", "another user"])
def seen(request, tmp_path_factory, preloaded):
    if request.param and not works(*request.param, "unshare", "--user", "--map-root-user", "true"):
        pytest.skip("this machine refuses user namespaces")
    with Project(tmp_path_factory.mktemp("confined"), preloaded) as project:
        project.prefix = request.param
        project.index.publish("engine==1.0")
        for folder in (project.root / "home", project.folder):
            (folder / "secret").write_text("mine")
        model = table("variants.only", model="./weights")
        text = script_scenario(f"python look.py {project.root} {{{{ model }}}}", ENGINE, model)
        files = {"look.py": LOOK_AROUND, "weights/config.json": "{}"}
        cell = project.run_text(text, "--confine", files=files).cell
        assert (cell["verdict"], cell.result["confined"]) == ("passed", True)
        return json.loads(cell.log())


def test_a_step_writes_its_own_folders_alone(seen):
    assert seen["writable"] == ["scratch", "home", "temporary"]
    assert seen["writable_settings"] == []


def test_a_step_sees_its_model_and_nothing_of_the_user(seen):
    assert (seen["config"], seen["seen"]) == ("{}", [])
    assert not {"run", "mnt", "srv"} & set(seen["names"]["/"])
    assert not {"shadow", "ssh", "sudoers", "pip.conf"} & set(seen["names"]["/etc"])
    plain = "fd full null ptmx pts random shm stderr stdin stdout tty urandom zero"
    assert set(seen["names"]["/dev"]) <= set(plain.split())


def test_the_evidence_is_out_of_reach(seen):
    assert not {"job.json", "events.jsonl"} & set(seen["of_the_job"])
    assert not (seen["can_write_log"] or seen["can_move_notes"] or seen["can_reach_driver"])


def test_a_step_has_no_capability_and_can_gain_none(seen):
    assert {name for name, value in seen["status"].items() if value} == {"NoNewPrivs"}
    assert not seen["nests"]


def test_links_lead_neither_the_driver_nor_the_host_outside(shared):
    secret = shared.root / "home/secret"
    # One of the driver's descriptors is of the job's folder.
    plant = (
        f"ln -s {secret} result.json; ln -s {secret.parent} $HOME; ln -s {secret.parent} $TMPDIR;"
        f"ln -s {secret} ../followed-plant/secret.new;"
        "for n in $(seq 3 9); do ln -s /proc/self/fd/$n/logs/first.log ../followed-plant/$n.new;"
        "ln -s /proc/self/fd/$n/logs logs$n; done;"
        "python -c 'print(\"redirected\")' > out.log 2>&1; echo planted"
    )
    removing = [step(run="true", result=f"logs{number}/first.log") for number in range(3, 10)]
    text = scenario_text(
        CONFINED,
        step(id="first", run="echo kept"),
        step(id="plant", run=plant, result="result.json"),
        *removing,
        table("symptom", log="^BUG"),
        success("plant.exit_code == 0"),
    )

    cell = shared.run_text(text).cell

    assert cell["verdict"] == "passed"
    assert (cell.log("first"), sorted(cell.log("plant").split())) == ("kept\n", ["planted", "redirected"])
    assert "mine" not in json.dumps(cell.evidence)
    assert secret.read_text() == '"mine"'


def test_the_host_compiles_what_a_cell_used_and_takes_none_of_its_bytecode(shared):
    spoil = (
        "import helper, marshal; head = open(helper.__cached__, 'rb').read(16); "
        "open(helper.__cached__, 'wb').write(head + marshal.dumps(compile('VALUE = 0', '', 'exec')))"
    )
    show = "python -B -c 'import helper, os; print(helper.VALUE, os.path.exists(helper.__cached__))'"

    cells = shared.run_each(
        {
            "901-spoil": script_scenario(f'python -c "{spoil}"; {show}', ENGINE, CONFINED),
            "902-confined": script_scenario(show, ENGINE, CONFINED),
            "903-plain": script_scenario(show, ENGINE),
        }
    )

    assert [cell.log() for cell in cells.values()] == ["0 True\n", "installed True\n", "installed True\n"]


def test_verdicts_are_as_ever_but_for_what_the_confinement_causes(shared):
    home = shared.root / "home"
    deep = "import os\nfor _ in range(1200): os.mkdir('d'); os.chdir('d')"
    hanging = scenario_text(
        CONFINED,
        step(id="script", run="python -c 'import time; time.sleep(60)'", timeout=0.7),
        table("symptom", when=["script.timed_out"]),
        success("script.exit_code == 0"),
        table("versions", affected=["*"]),
    )
    texts = {
        "911-bug": chat_scenario("bug", CONFINED, table("versions", affected=["*"])),
        "912-healthy": chat_scenario("none", table("variants.only.environment", confined=True)),
        "913-reads": script_scenario(f"python -c \"open('{home}/secret')\"", CONFINED),
        "914-writes": script_scenario("python -c \"open('../written', 'w')\"", CONFINED),
        "915-fails": script_scenario(
            "python -c \"open('absent')\"", CONFINED, table("versions", broken=["*"])
        ),
        "916-prefix": script_scenario(f"PYTHONPYCACHEPREFIX={home} python -c 'import json'", CONFINED),
        "917-deep": script_scenario(f'python -c "{deep}"', CONFINED),
        "918-hangs": hanging,
    }

    cells = shared.run_each(texts)

    verdicts = ["reproduced", "passed", "error", "error", "other-failure", "passed", "passed", "reproduced"]
    assert [cell["verdict"] for cell in cells.values()] == verdicts
    assert f"looked for {home}/secret" in cells["913-reads"]["reason"]
    assert cells["918-hangs"].evidence["steps"]["script"]["stacks"][0]["text"]
    assert [path.name for path in home.iterdir()] == ["secret"]
    assert not list((shared.cache / "work").glob("cell-*"))


def test_the_users_files_come_in_neither_as_a_model_nor_through_a_link(shared):
    model = shared.root / "real-model"
    model.mkdir()
    (model / "config.json").write_text('{"model_type": "llama"}')
    linking = shared.scenario("923-link", script_scenario("true", CONFINED))
    (linking / ".git").mkdir()  # It is not copied under its own name.
    (linking / ".git/secret").symlink_to(shared.root / "home/secret")
    (linking / "data").symlink_to(".git")
    texts = {
        f"92{number}-model": script_scenario(
            "ls {{ model }}/*", CONFINED, table("variants.only", model=source)
        )
        for number, source in enumerate(["~/", str(shared.images), str(model)])
    }

    cells = shared.run_each({**texts, linking.name: script_scenario("true", CONFINED)})

    assert [cell["verdict"] for cell in cells.values()] == ["error", "error", "passed", "error"]
    assert not list(cells[linking.name].folder.rglob("data"))


def test_a_warm_start_keeps_nothing_through_a_link(shared):
    shared.recipes('[[recipes]]\nwhy = "A test"\nwhen = ["engine"]\nkeeps = ["kept/*"]')
    command = f"mkdir -p ~/kept; echo own > ~/kept/own; ln -s {shared.root}/home/secret ~/kept/link"

    assert shared.run_text(script_scenario(command, ENGINE, CONFINED)).verdicts == ["passed"]

    (start,) = (shared.cache / "starts").iterdir()
    assert json.loads(start.read_text()) == {"kept/own": "own\n"}


def test_resume_takes_no_result_that_was_not_confined(shared):
    folder = shared.scenario("930-resume", script_scenario("true"))
    paths = [
        shared.run(folder, "--resume", *flag).cell["path"] for flag in ([], ["--confine"], ["--confine"])
    ]
    assert paths[0] != paths[1] == paths[2]


def test_a_shell_a_held_cell_and_the_debugger_are_confined_too(shared):
    typed = f"test -e {shared.root}/home/secret; echo missing=$?\n"
    folder = shared.scenario("931-attended", script_scenario("python -c 'breakpoint(); exit(1)'"))
    for command, first in ((["shell"], ""), (["run", "--debug", "--hold"], "continue\n")):
        process = shared.start(*command, folder, "--confine", stdin=subprocess.PIPE)
        out = shared.finish(process, first + typed).out
        assert "missing=1" in out
        assert ("(Pdb)" in out) == bool(first)


def test_bisect_and_verify_confine_each_of_their_cells(shared):
    shared.index.publish("engine==2.0", "2024-02-01")
    is_new = 'python -c \'import engine; print("BUG" * (engine.VERSION == "2.0"))\''
    folder = shared.scenario(
        "932-search", script_scenario(f"test ! -e {shared.root}/home && {is_new}", ENGINE)
    )

    search = shared.repro("bisect", folder, "--good", "engine==1.0", "--bad", "engine==2.0", "--confine")
    check = shared.repro("verify", folder, "--before", "engine==2.0", "--after", "engine==1.0", "--confine")

    assert (search.code, check.code) == (0, 0)
    assert "--confine" in search.out


def test_nothing_runs_where_the_kernel_refuses(project):
    project.refuse_namespaces()
    mark = project.root / "ran"

    cell = project.run_text(script_scenario(f"touch {mark}", CONFINED)).cell

    assert cell["verdict"] == "error"
    assert "cannot confine a cell" in cell["reason"]
    assert not mark.exists() and not project.environments
    assert "cannot confine" in " ".join(project.repro("doctor").out.split())


def test_docker_is_refused(shared):
    cell = shared.run_text(script_scenario("true", CONFINED), "--backend", "docker").cell
    assert (cell["verdict"], "cannot run in Docker" in cell["reason"]) == ("error", True)
