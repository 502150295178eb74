"""What a cell can see and change."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.support.machine import require_namespaces, works
from tests.support.project import Project
from tests.support.scenarios import chat_scenario, script_scenario, table

LOOK_AROUND = """
import json, os, socket, sys, engine

def can_write(folder):
    try:
        open(os.path.join(folder, "written"), "w").close()
    except OSError:
        return False
    return True

with socket.socket() as probe:
    reaches_host = probe.connect_ex(("127.0.0.1", int(sys.argv[2]))) == 0
places = {
    "environment": os.path.dirname(engine.__file__), "model": sys.argv[1],
    "scratch": ".", "home": os.environ["HOME"], "temporary": os.environ["TMPDIR"],
}
print(json.dumps({
    "interfaces": [name for _, name in socket.if_nameindex()],
    "reaches_host": reaches_host,
    "found_at_home": os.listdir(os.environ["HOME"]),
    "found_in_scratch": sorted(os.listdir()),
    "writable": [name for name, folder in places.items() if can_write(folder)],
    "processes": sum(name.isdigit() for name in os.listdir("/proc")),
    "variables": dict(os.environ),
    "bytecode": engine.__cached__,
    "harness_is_importable": __import__("importlib.util").util.find_spec("harness") is not None,
}))
"""
AS_ANOTHER_USER = ("unshare", "--user", "--map-user=1234", "--map-group=1234")


def look_around(project, *parts):
    project.index.publish("engine==1.0")
    port = project.index.address.partition(":")[2]
    text = script_scenario(
        f"python look.py {{{{ model }}}} {port}",
        table("versions", reported="engine==1.0"),
        table("variants.only", model="./weights"),
        *parts,
    )
    files = {"look.py": LOOK_AROUND, "weights/config.json": "{}"}
    outcome = project.run_text(text, "--attempts", "2", files=files)
    assert outcome.verdicts == ["passed"]
    return json.loads(outcome.cell.log(attempt=2)), outcome


@pytest.fixture(scope="module")
def seen(module_project):
    require_namespaces()
    module_project.variables |= {"MY_SETTING": "1", "HF_TOKEN": "hf_abcdefgh", "CUDA_VISIBLE_DEVICES": "3"}
    return look_around(module_project)[0]


def test_a_cell_has_a_loopback_of_its_own(seen):
    assert "lo" in seen["interfaces"]
    assert not [name for name in seen["interfaces"] if name.startswith(("eth", "en", "wl"))]
    assert not seen["reaches_host"]


def test_a_cell_sees_its_own_processes_only(seen):
    assert seen["processes"] <= 3  # The driver, the shell and Python.


def test_the_environment_and_the_model_are_read_only(seen):
    assert seen["writable"] == ["scratch", "home", "temporary"]


def test_bytecode_is_cached_all_the_same(seen):
    assert Path(seen["bytecode"]).is_file()


def test_each_attempt_starts_from_a_fresh_home_and_a_fresh_copy(seen, module_project):
    assert seen["found_at_home"] == []
    assert seen["found_in_scratch"] == ["look.py", "scenario.toml", "weights"]
    assert list(module_project.folder.glob("scenarios/**/written")) == []


def test_nothing_of_the_user_leaks_in(seen):
    variables = seen["variables"]
    assert not {"MY_SETTING", "HF_TOKEN", "PIP_INDEX_URL", "PYTHONPATH", "REPRO_CACHE"} & set(variables)
    assert (variables["CUDA_VISIBLE_DEVICES"], variables["HF_HUB_OFFLINE"]) == ("", "1")
    assert not seen["harness_is_importable"]


def test_a_scenario_may_ask_for_the_network(project):
    seen, _ = look_around(project, table("environment", network=True))
    assert seen["reaches_host"]
    assert "HF_HUB_OFFLINE" not in seen["variables"]


def test_a_user_who_is_not_root_gets_the_same_sandbox(project):
    require_namespaces()
    if os.geteuid() == 0:
        if not works(*AS_ANOTHER_USER, "unshare", "--user", "--map-root-user", "--net", "true"):
            pytest.skip("this machine refuses user namespaces")
        project.prefix = AS_ANOTHER_USER
    seen, outcome = look_around(project)
    assert outcome.cell.result["isolated"]
    assert (seen["writable"], seen["reaches_host"]) == (["scratch", "home", "temporary"], False)


def test_without_namespaces_cells_run_on_free_ports_and_say_so(project):
    project.refuse_namespaces()
    folder = project.scenario("chat", chat_scenario())
    for process in [project.start("run", "--json", folder) for _ in range(2)]:
        outcome = project.finish(process)
        result = outcome.cell.result
        assert (result["verdict"], result["isolated"]) == ("passed", False)
        assert "refuses namespaces" in outcome.err
        assert "Operation not permitted" in result["notes"][0]
        assert outcome.cell.evidence["plan"]["steps"][0]["port"] != 8000


def test_a_port_that_something_else_holds_is_an_error_and_not_an_answer(project):
    project.refuse_namespaces()
    port = project.index.address.partition(":")[2]
    cell = project.run_text(chat_scenario().replace('id = "server"', f'id = "server"\nport = {port}')).cell
    assert cell["verdict"] == "error"
    assert f"Port {port}, for 'server', is taken" in cell["reason"]


def test_paths_may_hold_spaces_and_chinese(tmp_path):
    with Project(tmp_path / "我的 项目") as project:
        project.index.publish("engine==1.0", sdist={"例子 1.txt": "来自 sdist\n"})
        project.hub.publish("org/model", {"config.json": "来自 hub\n"})
        text = script_scenario(
            "python -c 'import engine' && cat {{ model }}/config.json {{ source('engine') }}/例子* '数据 1'",
            table("versions", reported="engine==1.0"),
            table('variants."小 号"', model="org/model"),
        )
        folder = project.scenario("007-中文 场景", text, {"数据 1": "来自 scenario\n"})
        cell = project.run(folder, "--results", "结果 1").cell
        assert (cell["scenario"], cell["variant"], cell["verdict"]) == ("007-中文 场景", "小 号", "passed")
        assert cell.log() == "来自 hub\n来自 sdist\n来自 scenario\n"
        assert (project.folder / "结果 1/site/index.html").is_file()


def test_a_stored_scenario_runs_again_once_the_original_is_gone(project):
    first = project.run_text(script_scenario("cat log.txt"), files={"log.txt": "BUG\n"}).cell
    shutil.rmtree(project.folder / "scenarios")
    again = project.run(first.folder / "scenario").cell
    assert (again["scenario"], again["verdict"]) == (first["scenario"], "reproduced")
    assert again.result["scenario_digest"] == first.result["scenario_digest"]
