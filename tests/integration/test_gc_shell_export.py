"""`repro gc`, `repro shell` and `repro export`, without Docker."""

import os
import shutil
import subprocess
import sys

from tests.support import REPOSITORY
from tests.support.exported import run_script
from tests.support.machine import processes_with
from tests.support.project import PATIENCE
from tests.support.scenarios import (
    chat,
    chat_scenario,
    scenario_text,
    script_scenario,
    serve,
    step,
    success,
    table,
)


def test_gc_shows_the_cache_and_then_frees_it(project):
    project.index.publish("engine==1.0", files={"large.txt": os.urandom(1_000_000).hex()})
    project.run_text(script_scenario("true"), "--at=engine==1.0")
    (stranger := project.cache / "environments/not-ours").mkdir()

    shown, freed = project.repro("gc", "--dry-run", "--json").json, project.repro("gc")

    assert [(entry["label"], entry["freed"]) for entry in shown["entries"]] == [("engine==1.0", False)]
    assert shown["bytes_after"] > 2_000_000
    assert (freed.code, "freed" in freed.out) == (0, True)
    assert project.environments == [stranger]
    assert not list(project.cache.rglob("large.txt"))


def test_a_shell_has_the_cells_environment_and_its_printed_commands_work(project):
    project.index.publish("engine==1.0")
    parts = table("versions", reported="engine==1.0"), table("environment", env={"SHARED": "a b"})
    steps = (
        step(id="one", run='echo "$SHARED, $OWN" # a remark', env={"OWN": "it's"}),
        step(id="two", run="ls"),
    )
    folder = project.scenario("one", scenario_text(*parts, *steps, success("true")))
    commands = project.repro("shell", folder).out
    (typed := project.root / "typed").write_text(
        f"{commands}\npython -c 'import engine; print(engine.VERSION)'\nexit 4"
    )
    project.prefix = ["sh", "-c", '"$@" < "$0"', str(typed)]

    outcome = project.repro("shell", folder)

    assert (outcome.code, outcome.out.splitlines()[-3:]) == (4, ["a b, it's", "scenario.toml", "1.0"])


def test_a_shell_on_a_terminal_takes_ctrl_c_and_leaves_nothing_behind(project):
    word, (ours, theirs) = os.urandom(6).hex(), os.openpty()
    command = [sys.executable, "-m", "harness", "shell", project.scenario("one", script_scenario("true"))]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)

    def expect(text):
        seen = b""
        while text not in seen:
            seen += os.read(ours, 4096)

    with subprocess.Popen(command, cwd=project.folder, env=project.environ, **streams) as shell:
        os.close(theirs)
        expect(b"(repro) $ ")
        sleeper = "python -c 'import time; print(6 * 7000); time.sleep(3600)'"
        os.write(ours, f"{sleeper} {word} > /dev/null & {sleeper}\n".encode())
        expect(b"42000\r\n")
        os.write(ours, b"\x03")
        expect(b"(repro) $ ")
        os.write(ours, b"exit 9\n")
        assert shell.wait(PATIENCE) == 9
    os.close(ours)
    assert processes_with(word) == []


def run_exported(project, text):
    assert project.repro("export", project.scenario("one", text), "--out=out").code == 0
    return run_script(project.folder / "out")


def test_users_text_stays_text_in_an_export(project):
    nasty = "'''\"\"\" ``` \\ {% x %} 中文"
    text = script_scenario('printf "%s\\n" "$TEXT"', table("environment", env={"TEXT": nasty}))

    done = run_exported(project, text.replace("A test", "```"))

    assert (done.returncode, f"script | {nasty}\n" in done.stdout) == (0, True)
    assert "````text\n```\n" in (project.folder / "out/README.md").read_text()


def test_an_export_of_a_real_variant_says_how_to_pass_devices_and_model(project):
    project.index.publish("engine==1.0")
    variant = table("variants.real", hardware={"kind": "cuda", "count": 2}, model="org/large")
    folder = project.scenario("one", chat_scenario("bug", table("versions", reported="engine==1.0"), variant))

    assert project.repro("export", folder, "--variant=real").code == 0

    out = project.folder / "reproduce-one"
    assert sorted(path.name for path in out.iterdir()) == [
        "Dockerfile",
        "README.md",
        "judge",
        "repro_matrix.pth",
        "reproduce.py",
        "requirements.txt",
        "scenario",
    ]
    assert all(words in (out / "README.md").read_text() for words in ("--gpus=2", "hf download org/large"))
    assert "engine==1.0 --hash=sha256:" in (out / "requirements.txt").read_text()


def test_an_export_never_overwrites(project):
    folder = project.scenario("one", script_scenario("true"))
    shutil.copytree(folder, project.folder / "out")

    outcome = project.repro("export", folder, "--out=out")

    assert (outcome.code, "exists already" in outcome.err) == (2, True)
    assert [path.name for path in (project.folder / "out").iterdir()] == ["scenario.toml"]


def test_an_exported_script_leaves_measures_and_stops_as_the_steps_do(project):
    text = scenario_text(
        serve("trickle", port=8731),
        chat(leave_after=0.2),
        step(id="size", memory="server"),
        step(stop="server"),
        serve(id="second", port=8731),
        chat(id="control"),
        success("true"),
    )

    done = run_exported(project, text)

    assert (done.returncode, "control | 200" in done.stdout) == (0, True), done.stdout
    assert float(done.stdout.split("server holds ")[1].split()[0]) > 1


def test_gc_leaves_a_folder_named_packages_that_is_not_ours(project):
    (project.cache / "packages").mkdir(parents=True)
    (project.cache / "packages/thesis.txt").write_text("mine")

    outcome = project.repro("gc")

    assert (outcome.code, "not ours" in outcome.err) == (3, True)
    assert (project.cache / "packages/thesis.txt").read_text() == "mine"


def test_an_export_holds_no_credential_and_no_path_of_this_machine(project, tmp_path):
    (model := tmp_path / "weights").mkdir()
    project.variables["HF_TOKEN"] = "hf_not_a_real_one"
    text = script_scenario(
        "echo redis://user:pw4x@127.0.0.1/", table("variants.one", model="../../../weights")
    )
    files = {"start.sh": "TOKEN=hf_not_a_real_one x some_other_secret", ".env": "KEY=some_other_secret"}

    warnings = " ".join(project.repro("export", project.scenario("one", text, files)).err.split())

    assert all(words in warnings for words in ("masked with * in reproduce.py", "is not copied", ".env"))
    paths = map(str, (model.parent, REPOSITORY, sys.prefix))
    private = [*map(str.encode, ["user:pw4x", "hf_not_a_real_one", "some_other_secret", *paths])]
    written = [path for path in (project.folder / "reproduce-one").rglob("*") if path.is_file()]
    assert [path for path in written if any(map(path.read_bytes().__contains__, private))] == []


def test_a_step_that_misses_a_file_with_credentials_gives_no_verdict(project):
    folder = project.scenario("one", script_scenario(". ./.env"), {".env": "KEY=some_secret"})
    assert project.repro("export", folder, "--out=out").code == 0

    done = run_script(project.folder / "out")

    assert (done.returncode, "The steps may use .env" in done.stdout) == (3, True)


def test_an_export_finds_its_models_wherever_it_is_and_never_blames_the_engine_for_a_missing_one(project):
    text = script_scenario(
        "cat {{ model }}/config.json weights/config.json", table("variants.one", model="./weights")
    )
    folder = project.scenario("one", text, {"weights/config.json": "{}"})
    assert project.repro("export", folder, "--out=an export").code == 0
    out = project.folder / "an export"

    missing = run_script(out)
    shutil.copytree(folder / "weights", out / "models/model")

    assert (missing.returncode, "models/model is missing" in missing.stdout) == (3, True)
    assert run_script(out).returncode == 0
