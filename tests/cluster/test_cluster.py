import signal
import uuid

import pytest

from tests.cluster.nodes import ADDRESS
from tests.support.hosts import FETCH, SHARE, lasting, on_hosts, processes_marked
from tests.support.machine import processes_with
from tests.support.project import eventually
from tests.support.scenarios import (
    chat_scenario,
    expecting,
    scenario_text,
    script_scenario,
    step,
    success,
    table,
)


def variant(name, **hardware):
    return table(f"variants.{name}", hardware=hardware)


def stored(folder):
    return sorted(folder.glob("cells/*/result.json"))


def held_scenario(project, name, *parts):
    """A scenario whose cell waits for a file, with a word by which to find its process."""
    word, gate = uuid.uuid4().hex, project.root / f"gate-{name}"
    text = script_scenario(f"until [ -e {gate} ]; do sleep 0.1; done; echo {word}", *parts)
    return project.scenario(name, text), word, gate


def await_cell(process, word):
    """Give the id of a held cell's process."""
    found = eventually(lambda: processes_with(word) or process.poll() is not None)
    assert process.poll() is None, process.communicate()
    return found[0]


def test_files_travel_out_and_results_come_back(cluster, tmp_path):
    project = cluster.project
    project.index.publish("engine==1.0")
    project.recipes('[[recipes]]\nwhy = "A test."\nwhen = ["engine"]\nenv = { FROM_RECIPE = "yes" }')
    script = "#!/bin/sh\necho $FROM_RECIPE; head -c 9000000 /dev/zero | tr '\\0' x; echo; env\n"
    versions = table("versions", reported="engine==1.0")
    folders = [
        project.scenario("100-files", script_scenario("tools/say", versions), {"tools/say": script}),
        project.scenario("101-bug", chat_scenario("bug", expecting("reproduced"))),
        project.scenario("102-fine", chat_scenario()),
    ]
    (folders[0] / "tools/say").chmod(0o755)

    outcome = cluster.run(*folders, "--results", tmp_path)

    assert (outcome.code, outcome.verdicts) == (0, ["passed", "reproduced", "passed"])
    assert {cell.result["machine"]["host"] for cell in outcome.cells} == {"head", "second", "npu"}
    first, long_line, variables = outcome.cells[0].log().split("\n", 2)
    assert (first, long_line == "x" * 9_000_000) == ("yes", True)
    assert "RAY_" not in variables
    assert outcome.cells[0].pins == ["engine==1.0"]
    assert not project.environments

    again = cluster.run(*folders, "--results", tmp_path, "--resume")
    assert [cell["path"] for cell in again.cells] == [cell["path"] for cell in outcome.cells]
    assert len(stored(tmp_path)) == 3


def test_a_cell_cannot_reach_our_ray(cluster, tmp_path):
    knock = f"import socket, sys; sys.exit(socket.socket().connect_ex(('127.0.0.1', {ADDRESS[-4:]})) == 0)"
    folder = cluster.project.scenario("110-knock", script_scenario("python knock.py"), {"knock.py": knock})
    assert cluster.run(folder, "--results", tmp_path).verdicts == ["passed"]


def test_variants_are_chosen_for_the_cluster_and_what_no_node_holds_is_skipped(cluster, tmp_path):
    show = "echo devices=$ASCEND_RT_VISIBLE_DEVICES"
    variants = {
        "120-one": [variant("gpu", kind="cuda"), variant("npu", kind="ascend"), variant("cpu", kind="cpu")],
        "121-both": [variant("npu", kind="ascend", count=2)],
        "122-too-many": [variant("npu", kind="ascend", count=3)],
        "123-too-large": [variant("npu", kind="ascend", memory_gb=100)],
        "124-gpu": [variant("gpu", kind="cuda")],
    }
    folders = [cluster.project.scenario(name, script_scenario(show, *variants[name])) for name in variants]

    outcome = cluster.run(*folders, "--backend", "venv", "--results", tmp_path)

    assert outcome.verdicts == ["passed", "passed", "skipped", "skipped", "skipped"]
    one, both, too_many, *_ = outcome.cells
    assert (one["variant"], one.result["machine"]["host"], one.result["device_model"]) == (
        "npu",
        "npu",
        "910B3",
    )
    assert one.log() in ("devices=0\n", "devices=1\n")
    assert both.log() == "devices=0,1\n"
    assert "2 x 910B3" in too_many["reason"]


def test_a_cell_runs_on_several_nodes_and_one_that_needs_more_is_skipped(cluster, tmp_path):
    project = cluster.project
    project.index.publish("engine==1.0")
    steps = [
        table("versions", reported="engine==1.0"),
        step(host=1, run="echo {{ model }} > path; cat {{ model }}/config.json"),
        step(id="files", host=1, serve=SHARE, ready="/path"),
        step(
            id="script",
            run=f"test ! -e path && {FETCH} {{{{ hosts[1] }}}}:{{{{ port }}}} path && cat $(cat path)/*",
        ),
        success("script.exit_code == 0"),
    ]
    model = {"weights/config.json": "{}\n"}
    texts = {
        "125-apart": scenario_text(on_hosts(2), 'model = "./weights"', *steps),
        "126-own": scenario_text(
            on_hosts(2), 'model = "./weights"', table("environment", network=True), *steps
        ),
        "127-four": scenario_text(on_hosts(4), 'model = "./weights"', *steps),
        "128-npus": scenario_text(on_hosts(2, kind="ascend"), 'model = "./weights"', *steps),
    }

    outcome = cluster.run(*(project.scenario(*item, model) for item in texts.items()), "--results", tmp_path)

    assert outcome.verdicts == ["passed", "passed", "skipped", "skipped"]
    apart, own, four, _ = outcome.cells
    assert apart.log() == own.log() == "{}\n"
    assert "10.64.0.1 - - " in apart.log("files")
    assert "Two of the hosts have one address" in own["reason"]
    assert "the cluster has only 3" in four["reason"]


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_the_end_of_the_command_ends_its_cells(cluster, tmp_path, number, code):
    folder, word, _ = held_scenario(cluster.project, "130-held")
    process = cluster.project.start("run", folder, "--ray", ADDRESS, "--results", tmp_path)
    await_cell(process, word)

    process.send_signal(number)

    assert cluster.project.finish(process).code == code
    eventually(lambda: not processes_with(word))
    assert stored(tmp_path) == []


def test_a_local_checkout_is_refused(cluster, tmp_path):
    (checkout := tmp_path / "checkout").mkdir()
    (checkout / "pyproject.toml").write_text('[project]\nname = "engine"\nversion = "1.0"')
    outcome = cluster.run(cluster.project.scenario("134-local", script_scenario("true")), "--at", checkout)
    assert outcome.code == 2
    assert "does not travel" in outcome.err


def test_a_wrong_token_is_an_error_with_a_next_step(cluster, tmp_path, monkeypatch):
    (tmp_path / "token").write_text("0" * 64)
    monkeypatch.setitem(cluster.project.variables, "RAY_AUTH_TOKEN_PATH", str(tmp_path / "token"))
    outcome = cluster.run(cluster.project.scenario("135-token", script_scenario("true")))
    assert outcome.code == 3
    assert "cannot be joined" in outcome.err


def test_a_cell_whose_node_dies_runs_again_elsewhere_and_is_recorded_once(cluster, tmp_path):
    project = cluster.project
    held = [held_scenario(project, f"14{number}-held") for number in range(3)]
    process = project.start(
        "run", *(item[0] for item in held), "--json", "--ray", ADDRESS, "--results", tmp_path
    )
    words = {cluster.node_of(await_cell(process, word)): word for _, word, _ in held}

    cluster.kill("second")
    eventually(lambda: not processes_with(words["second"]))
    for _, _, gate in held:
        gate.touch()
    outcome = project.finish(process)

    assert (outcome.code, outcome.verdicts) == (0, ["passed"] * 3)
    assert len(stored(tmp_path)) == 3
    (moved,) = [cell for cell in outcome.cells if words["second"] in cell.log()]
    assert moved.result["machine"]["host"] != "second"
    assert len(moved.result["attempts"]) == 1
    assert "No result came back from the node second" in moved.result["notes"][0]


def test_a_lost_host_is_an_error_and_leaves_nothing_on_the_others(cluster, tmp_path):
    project, mark = cluster.project, uuid.uuid4().hex
    cluster.start("third")
    folder = project.scenario("145-hosts", lasting(mark, hosts=3))
    process = project.start("run", folder, "--json", "--ray", ADDRESS, "--results", tmp_path)
    eventually(lambda: len(processes_marked(mark)) == 2 or process.poll() is not None)

    cluster.kill("third")
    outcome = project.finish(process)

    assert (outcome.code, outcome.verdicts) == (3, ["error"])
    assert "was lost" in outcome.cell["reason"]
    eventually(lambda: not processes_marked(mark))


def test_losing_the_only_node_that_holds_a_cell_is_an_error(cluster, tmp_path):
    project = cluster.project
    folder, word, _ = held_scenario(project, "150-held", variant("npu", kind="ascend"))
    process = project.start(
        "run", folder, "--json", "--backend=venv", "--ray", ADDRESS, "--results", tmp_path
    )
    await_cell(process, word)

    cluster.kill("npu")
    outcome = project.finish(process)

    assert (outcome.code, outcome.verdicts) == (3, ["error"])
    assert outcome.cell["reason"].count("No result came back from the node npu") == 1
    assert len(stored(tmp_path)) == 1


def test_losing_the_head_is_an_error_and_no_surprise(cluster, tmp_path):
    folder, word, _ = held_scenario(cluster.project, "160-held")
    process = cluster.project.start("run", folder, "--ray", ADDRESS, "--results", tmp_path)
    await_cell(process, word)

    cluster.kill("head")

    assert cluster.project.finish(process).code == 3
    eventually(lambda: not processes_with(word))
