"""Our images count towards the cache's budget, and nothing else is ever removed."""

import os

from harness.sandbox.docker.containers import JOB_LABEL
from harness.sandbox.docker.engine import keeping
from tests.support.project import eventually
from tests.support.scenarios import script_scenario, table


def image_ids(api):
    return {image["Id"] for image in api.images(all=True)}


def test_gc_frees_our_images_but_not_one_in_use_or_the_base(project, base, api):
    project.index.publish("idle==1.0")
    project.index.publish("busy==1.0")
    idle = project.run_text(script_scenario("true"), "--at=idle==1.0", "--base-image", base).cell
    waiting = project.scenario("waiting", script_scenario("while [ ! -e go ]; do sleep 0.05; done"))
    running = project.start("run", "--json", waiting, "--at=busy==1.0", "--base-image", base)
    (log,) = eventually(lambda: list(project.cache.glob("work/cell-*/logs/script.log")))

    entries = project.repro("gc", "--json").json["entries"]
    (log.parents[1] / "scratch/go").touch()
    busy = project.finish(running).cell

    freed = {entry["label"]: entry["freed"] for entry in entries if entry["kind"] == "images"}
    assert (freed["idle==1.0"], freed["busy==1.0"], busy["verdict"]) == (True, False, "passed")
    assert idle.result["image"]["id"] not in image_ids(api)
    assert {busy.result["image"]["id"], api.inspect_image(base)["Id"]} <= image_ids(api)


def test_the_budget_evicts_images_during_a_matrix(project, base, api):
    for version in ("1.0", "2.0", "3.0"):
        project.index.publish(f"engine=={version}", files={"large.txt": os.urandom(2_000_000).hex()})
    project.variables["REPRO_CACHE_GB"] = "0.001"
    versions = table("versions", reported="engine==1.0", matrix=["engine==2.0", "engine==3.0"])

    outcome = project.run_text(script_scenario("true", versions), "--matrix", "--base-image", base)

    assert outcome.verdicts == ["passed"] * 3
    assert [cell.result["image"]["id"] in image_ids(api) for cell in outcome.cells] == [False, False, True]


def test_an_image_removed_by_hand_is_built_again(project, base, api):
    first = project.run_text(script_scenario("true"), "--base-image", base).cell
    api.remove_image(first.result["image"]["name"])

    assert project.run_text(script_scenario("true"), "--base-image", base).verdicts == ["passed"]


def test_a_container_that_was_created_but_never_started_is_swept(project, base, api, containers):
    (project.cache / "work").mkdir(parents=True)
    api.create_container(base, ["true"], labels={JOB_LABEL: str(project.cache / "work/cell-killed")})
    stranger = api.create_container(base, ["true"])["Id"]

    project.run_text(script_scenario("true"), "--base-image", base)

    assert containers() == []
    assert api.inspect_container(stranger)["State"]["Status"] == "created"
    api.remove_container(stranger)


def test_gc_keeps_an_image_that_a_run_with_another_cache_has_opened(project, base, api, monkeypatch):
    image = project.run_text(script_scenario("true"), "--base-image", base).cell.result["image"]
    monkeypatch.setenv("REPRO_LEASES", project.environ["REPRO_LEASES"])

    with keeping(image["name"].rpartition(":")[2]):
        project.repro("gc")

    assert image["id"] in image_ids(api)


def test_cut_bytecode_is_removed_and_gives_no_verdict(project, base):
    project.index.publish("engine==1.0")
    text, where = script_scenario("python -c 'import engine'"), ("--at=engine==1.0", "--base-image", base)
    assert project.run_text(text, *where).verdicts == ["passed"]
    (file,) = project.cache.glob("images/*/bytecode/**/engine.*.pyc")
    os.truncate(file, 30)

    cell = project.run_text(text, *where).cell

    assert cell["verdict"] == "passed"
    assert any(f"{file.name} was cut short" in note for note in cell.result["notes"])
