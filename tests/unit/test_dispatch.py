"""Which node gets a cell, and what becomes of it when nodes fail. Ray itself is in tests/cluster."""

import threading
from collections import Counter

import pytest

from harness.errors import SetupError, UsageError
from harness.loading import load_scenario
from harness.results.model import StoredResult
from harness.results.reading import read_results
from harness.results.writing import ResultStore
from harness.run.cell import Cell
from harness.run.cluster.dispatch import Dispatch, HostLostError
from harness.run.cluster.joining import join_cluster
from harness.run.cluster.nodes import ClusterMachine, Node, choose_team
from harness.run.cluster.parcels import Parcel, Piece, pack, unpack
from harness.run.resume import EarlierResults
from harness.run.services import Services
from harness.sandbox.devices import Device, Inventory
from harness.scenario.format import Hardware
from harness.scenario.versions import Target
from tests.support.scenarios import script_scenario, table

CPU, GPU = Hardware(), Hardware(kind="cuda")


def node(name, cpus=1, gpus=(), offered=None):
    """`gpus` are sizes in gigabytes."""
    devices = tuple(Device("cuda", f"GPU-{n}", n, f"G{size}", size * 10**9, 0) for n, size in enumerate(gpus))
    resources = {"CPU": cpus, "GPU": len(gpus) if offered is None else offered}
    return Node(name, name, resources, {"cuda": Inventory(devices), "ascend": Inventory()}, machine=name)


def chosen(nodes, hardware, environment="", apart=False):
    return [item for item, _ in choose_team(nodes, hardware, environment, apart=apart)]


@pytest.mark.parametrize(
    ("offer", "hardware", "demand"),
    [
        ({}, CPU, {"CPU": 1}),
        ({"cpus": 0}, CPU, None),
        ({"cpus": 8}, Hardware(kind="cuda", count=2, emulated=True), {"CPU": 2}),
        ({"gpus": [80, 80, 80]}, Hardware(kind="cuda", count=2), {"CPU": 1, "GPU": 2}),
        ({"gpus": [24]}, Hardware(kind="cuda", memory_gb=40), None),
        ({"gpus": [24, 80]}, Hardware(kind="cuda", memory_gb=40), {"CPU": 1, "GPU": 2}),
        ({"gpus": [80], "offered": 0}, GPU, None),
        ({"offered": 1}, GPU, None),
        ({"gpus": [80]}, Hardware(kind="ascend"), None),
    ],
)
def test_what_is_asked_of_a_node(offer, hardware, demand):
    assert node("one", **offer).demand(hardware) == demand


def test_a_cell_goes_where_its_environment_is_and_spares_devices():
    nodes = with_gpu, plain, warm = node("gpu", gpus=[80]), node("plain"), node("warm")
    warm.environments.add("mine")
    assert chosen(nodes, CPU, "mine") == [warm]
    assert chosen(nodes, CPU, "other") == [plain]
    with_gpu.taken["CPU"] = 1
    assert chosen(nodes, GPU, "mine") == []


def test_a_cell_gets_all_its_hosts_or_none_and_they_are_alike():
    nodes = c, _, a, twin = [
        node("c", gpus=[80]),
        node("small", gpus=[24]),
        node("a", gpus=[80]),
        node("twin"),
    ]
    twin.machine, two = a.machine, Hardware(kind="cuda", hosts=2)
    assert chosen(nodes, two) == [a, c]
    assert chosen([a, twin], Hardware(hosts=2)) == [a, twin]
    assert chosen([a, twin], Hardware(hosts=2), apart=True) == []
    assert ClusterMachine(nodes).why_not_held(two) is None
    assert "has only 2" in ClusterMachine(nodes).why_not_held(Hardware(kind="cuda", hosts=3))
    c.architecture = "aarch64"
    assert chosen(nodes, two) == []
    c.architecture, a.taken["GPU"] = "", 1
    assert chosen(nodes, two) == []


class Stage:
    """A roster and a sender. `dying` nodes die with their cell; `failing` ones only lose it."""

    def __init__(self, root, nodes, dying=(), failing=()):
        self.root, self.nodes, self._dying, self._failing = root, nodes, dying, failing
        self.sent, self.notes, self.overfull = [], [], False
        self._lock = threading.Lock()

    def refresh(self):
        pass

    def run(self, cell, team, notes):
        node = team[0][0]
        with self._lock:
            self.sent.append(node.name)
            self.overfull |= any(count > node.resources[name] for name, count in dict(node.taken).items())
            if node.name in self._dying:
                self.nodes = [other for other in self.nodes if other is not node]
        if node.name in (*self._dying, *self._failing):
            raise (HostLostError if team[1:] else SetupError)("it broke")
        self.notes += notes
        return StoredResult(None, None)

    def dispatch(self, *kinds, hosts=1):
        services = Services()
        services.machine = ClusterMachine(list(self.nodes))
        store, cells = ResultStore(self.root / "results", services.redactor), []
        for number, kind in enumerate(kinds):
            (folder := self.root / f"{number}-cell").mkdir()
            text = script_scenario("true", table("variants.one", hardware={"kind": kind, "hosts": hosts}))
            (folder / "scenario.toml").write_text(text)
            cells.append(Cell(load_scenario(folder), "one", Target()))
        finished = sorted(
            Dispatch(self, self, services, store, EarlierResults()).run(cells, None), key=lambda pair: pair[0]
        )
        assert [index for index, _ in finished] == list(range(len(kinds)))
        return [stored.result for stored in read_results([store.root]).results]


@pytest.fixture(autouse=True)
def _own_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("REPRO_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("REPRO_IMAGES", str(tmp_path / "images"))


def test_no_node_is_given_more_than_it_has(tmp_path):
    stage = Stage(tmp_path, [node("gpu", cpus=4, gpus=[80]), node("plain", cpus=2)])
    stage.dispatch(*["cpu", "cuda"] * 6)
    assert (len(stage.sent), stage.overfull) == (12, False)
    assert all(item.taken == Counter() for item in stage.nodes)


def test_cells_of_several_hosts_give_back_every_node(tmp_path):
    stage = Stage(tmp_path, [node(name) for name in "abc"])
    stage.dispatch(*["cpu"] * 5, hosts=2)
    assert (len(stage.sent), stage.overfull) == (5, False)
    assert all(item.taken == Counter() for item in stage.nodes)


def test_a_cell_that_loses_a_host_is_an_error_and_is_not_handed_on(tmp_path):
    stage = Stage(tmp_path, [node(name) for name in "abc"], dying=["a"])
    (result,) = stage.dispatch("cpu", hosts=2)
    assert (result.verdict, stage.sent) == ("error", ["a"])


def test_a_cell_that_no_node_holds_is_skipped_and_never_sent(tmp_path):
    stage = Stage(tmp_path, [node("plain")])
    (result,) = stage.dispatch("cuda")
    assert (result.verdict, stage.sent) == ("skipped", [])


def test_a_cell_moves_on_from_a_node_that_fails(tmp_path):
    stage = Stage(tmp_path, [node("bad"), node("good")], failing=["bad"])
    assert stage.dispatch("cpu") == []
    assert (stage.sent, stage.notes) == (
        ["bad", "good"],
        ["No result came back from the node bad: it broke."],
    )


def test_a_cell_that_fails_everywhere_is_one_error(tmp_path):
    stage = Stage(tmp_path, [node("bad")], failing=["bad"])
    (result,) = stage.dispatch("cpu")
    assert (result.verdict, stage.sent) == ("error", ["bad"] * 3)


def test_cells_whose_last_node_died_are_errors_and_not_skips(tmp_path):
    stage = Stage(tmp_path, [node("gpu", gpus=[80]), node("plain")], dying=["gpu"])
    assert [result.verdict for result in stage.dispatch("cuda", "cuda", "cpu")] == ["error", "error"]


@pytest.mark.parametrize("address", ["", "local", "ray://head:10001", "head", "head:99999"])
def test_only_a_running_clusters_address_is_taken(address):
    with pytest.raises(UsageError, match="HOST:PORT"):
        join_cluster(address, Services())


def test_a_folder_arrives_as_it_left_in_parcels_of_bounded_size(tmp_path):
    (source := tmp_path / "source" / "empty").mkdir(parents=True)
    files = {"log": bytes(range(256)) * 50_000, "nothing": b"", "tool": b"#!/bin/sh"}
    for name, data in files.items():
        (source.parent / name).write_bytes(data)
    (source.parent / "tool").chmod(0o755)
    parcels = list(pack(source.parent))
    copy = unpack(parcels, tmp_path / "copy")
    assert {name: (copy / name).read_bytes() for name in files} == files
    assert (copy / "empty").is_dir()
    assert [name for name in files if (copy / name).stat().st_mode & 0o100] == ["tool"]
    assert max(sum(len(piece.data or b"") for piece in parcel.pieces) for parcel in parcels) <= 8_000_000


def test_a_parcel_stays_within_its_folder(tmp_path):
    with pytest.raises(ValueError, match="outside"):
        Parcel((Piece("../escaped", b""),)).unpack(tmp_path / "copy")
