"""Where the shipped rules put a cell on real devices, and which runners they refuse."""

import datetime
import platform
from dataclasses import replace

import pytest
from packaging.version import Version

from harness import locations
from harness.cli.previews import present_plan
from harness.environment.index.uv import UnresolvableError
from harness.environment.lock import Lock, LockedPackage
from harness.environment.resolver import today
from harness.environment.runners import RunnerRules, cuda_of
from harness.errors import SetupError, UsageError
from harness.progress import Progress
from harness.run.cell import Cell
from harness.run.placement import find_route
from harness.run.preflight import Preflight, UnsupportedDeviceError
from harness.run.preview import Previewer, services_assuming, total_disk, total_download
from harness.sandbox.assumed import assumed_machine
from harness.sandbox.devices import Machine
from harness.sandbox.toolchain import find_toolchain
from harness.scenario.versions import Target
from tests.support.evidence import load_text, versions
from tests.support.scenarios import script_scenario, table

RULES = RunnerRules.load(locations.shipped_images())
CUDA_13 = {"torch": "2.11.0", "triton": "3.6.0", "nvidia_cuda_runtime": "13.0.96"}
SAMPLING = versions(vllm="0.21.0", flashinfer_python="0.6.8", **CUDA_13)
TOOLS = {"nvcc": "13.0", "cc": "", "c++": ""}


@pytest.fixture(autouse=True)
def _shipped(monkeypatch, tmp_path):
    monkeypatch.setenv("REPRO_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("REPRO_IMAGES", raising=False)
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")


@pytest.fixture
def cell(tmp_path):
    def make(target, command="true", **fields):
        kind = "ascend" if "ascend" in target else "cuda"
        text = script_scenario(command, table("variants.real", hardware={"kind": kind}))
        return Cell(load_text(tmp_path, text), "real", Target.parse(target), **fields)

    return make


def route_on(runner, cell, lock=None):
    """`lock` stands for what the index would give: a lock's versions, or an error."""
    services = services_assuming(runner, Progress())

    def resolve(_):
        if isinstance(lock, Exception):
            raise lock
        packages = tuple(LockedPackage(name, version, (), 0) for name, version in lock.items())
        return Lock("", "3.11", "x86_64", None, packages)

    if lock is not None:
        services.lock = resolve
    return find_route(cell, services)


def preflight(cell, runner="h100", **driver):
    inventory = replace(assumed_machine(runner, RULES).inventory(cell.hardware.kind), **driver)
    return Preflight(cell, Machine({cell.hardware.kind: lambda: inventory}), RULES)


def plugin(version):
    return f"vllm=={Version(version).base_version} vllm-ascend=={version}"


@pytest.mark.parametrize(
    ("packages", "cuda"),
    [
        ({"nvidia_cuda_runtime_cu12": "12.8.90"}, "12.8"),
        (
            {"nvidia_cuda_runtime_cu12": "12.9", "nvidia_cuda_runtime": "13.0", "nvidia_cuda_cupti": "13"},
            "13.0",
        ),
        ({"torch": "2.11.0+cu129", "nvidia_cuda_runtime": "13.0"}, "12.9"),
        ({"torch": "2.11.0+cpu"}, "None"),
    ],
)
def test_a_locks_cuda_is_that_of_its_torch(packages, cuda):
    assert str(cuda_of(versions(**packages))) == cuda


@pytest.mark.parametrize(
    ("runtime", "driver", "words"),
    [
        ("13.0", {"driver": "570.86.15"}, "needs driver 580 or newer, and this machine's is 570.86.15"),
        ("13.0", {"cuda": "12.8"}, "for CUDA 12.8"),
        ("14.0", {"driver": "600.1", "cuda": "13.4"}, "CUDA 14, which needs a newer driver"),
        ("12.8", {"driver": "470.57.02"}, "needs driver 525"),
    ],
)
def test_a_driver_that_is_too_old_is_refused(cell, runtime, driver, words):
    with pytest.raises(SetupError, match=words):
        preflight(cell("vllm==9"), **driver).check_devices(versions(nvidia_cuda_runtime=runtime))


@pytest.mark.parametrize(
    "driver",
    [{}, {"driver": "unknown"}, {"driver": "580.65.06", "cuda": "13.0"}, {"driver": "535.1", "cuda": "13.0"}],
    ids=["silent", "unreadable", "an older minor release", "forward compatibility"],
)
def test_a_driver_that_may_do_is_not_refused(cell, driver):
    assert preflight(cell("vllm==9"), **driver).check_devices(versions(nvidia_cuda_runtime="13.2")) == []


def test_the_driver_is_checked_before_an_official_image_is_pulled(cell):
    services = services_assuming("h100", Progress())
    services.machine = preflight(chosen := cell("sglang==1.0.1"), driver="570.1").machine
    with pytest.raises(SetupError, match="needs driver 580"):
        find_route(chosen, services)


def test_a_card_that_the_wheels_lack_is_refused_unless_it_is_unknown(cell):
    with pytest.raises(UnsupportedDeviceError, match=r"<10, and the NVIDIA B200 has 10\.0"):
        route_on("b200", cell("vllm==0.7.2"))
    assert route_on("b200", cell("vllm==0.10.2")).lock
    (gpu,) = assumed_machine("t4", RULES).inventory("cuda").devices
    with pytest.raises(UnsupportedDeviceError, match="Volta"):
        preflight(cell("vllm==9"), devices=(replace(gpu, capability="7.0"),)).check_devices(SAMPLING)
    assert preflight(cell("vllm==9"), devices=(replace(gpu, capability=None),)).check_devices(SAMPLING) == []


@pytest.mark.parametrize(
    ("found", "words"),
    [
        ({"cc": "", "c++": ""}, "nvcc of CUDA 13, and this machine has none. Install it and set CUDA_HOME"),
        ({**TOOLS, "nvcc": "12.4"}, "has that of CUDA 12.4"),
        ({"nvcc": "13.1", "c++": ""}, "takes gcc"),
    ],
)
def test_a_compiler_that_the_release_needs_must_be_there(cell, found, words):
    with pytest.raises(SetupError, match=words):
        preflight(cell("vllm==0.21.0")).check_toolchain(SAMPLING, found, None)


def test_a_compiler_that_it_may_do_without_is_only_a_note(cell):
    without = {"cc": "", "c++": ""}
    turned_off = preflight(cell("vllm==0.21.0", "VLLM_USE_FLASHINFER_SAMPLER=0 vllm serve"))
    assert len(turned_off.check_toolchain(SAMPLING, without, None)) == 1
    plain = preflight(cell("vllm==0.35.0"))
    (note,) = plain.check_toolchain(SAMPLING | versions(vllm="0.35.0"), without, "mine:1")
    assert "the base image mine:1 has none" in note
    assert plain.check_toolchain(SAMPLING, {**TOOLS, "nvcc": ""}, None) == []


def test_an_ascend_cell_needs_no_nvcc_for_cudas_packages_in_its_lock(cell):
    assert preflight(cell(plugin("0.21.0")), "910b").check_toolchain(SAMPLING, {"cc": ""}, None) == []


@pytest.mark.parametrize(
    ("command", "wishes", "needs"),
    [
        ("true", {}, ()),
        ("true", {"backend": "venv"}, ("nvcc on the host",)),
        ("true", {"base_image": "mine"}, ("nvcc in the base image",)),
        ("VLLM_USE_FLASHINFER_SAMPLER=0 true", {"backend": "venv"}, ()),
    ],
)
def test_a_plan_names_the_nvcc_that_the_runner_must_bring(cell, command, wishes, needs):
    preview = Previewer(services_assuming("h100", Progress())).preview(
        cell("vllm==0.21.0", command, **wishes)
    )
    assert preview.needs == ("driver 580 or newer", *needs)


@pytest.mark.parametrize(
    ("wishes", "words"),
    [({"image": "official"}, "No official image"), ({"backend": "docker", "confine": True}, "in Docker")],
)
def test_a_plan_refuses_for_a_commit_what_a_run_would(cell, wishes, words):
    services = services_assuming("h100", Progress())
    services.pin_latest = lambda cell: cell  # It would fetch the commit.
    preview = Previewer(services).preview(cell("vllm@" + "a" * 40, **wishes))
    assert (preview.status, words in preview.reason) == ("error", True)


def test_a_plan_does_not_say_that_a_commit_takes_nothing(cell, capsys):
    services = services_assuming("h100", Progress())
    services.pin_latest = lambda cell: cell
    present_plan([Previewer(services).preview(cell("vllm@" + "a" * 40))], as_json=False)
    assert capsys.readouterr().out.count("what a commit's environment takes") == 4


@pytest.mark.parametrize(
    ("release", "cann", "fits"),
    [
        ("0.13.0rc1", "8.3.RC1", True),
        ("0.13.0rc2", "8.3.RC2", False),
        ("0.9.1rc1", "8.5.0", False),
        ("0.99.0", "9.1.0", False),
        ("0.99.0", "12.0.0", True),
    ],
)
def test_cann_must_be_of_the_plugins_series(cell, release, cann, fits):
    check = preflight(chosen := cell(plugin(release)), "910b").check_toolchain
    if fits:
        assert check(chosen.target.versions, {"cann": cann}, None) == []
    else:
        with pytest.raises(SetupError, match="goes with CANN"):
            check(chosen.target.versions, {"cann": cann}, None)
    assert "is not known" in check(chosen.target.versions, {}, None)[0]


def test_the_toolchain_is_found_by_the_cells_variables(tmp_path):
    (tmp_path / "aarch64-linux").mkdir()
    (tmp_path / "aarch64-linux/ascend_toolkit_install.info").write_text("innerversion=V1\nversion=8.2.RC1\n")
    (tmp_path / "clang").touch(0o755)
    variables = dict.fromkeys(("PATH", "CUDA_HOME", "ASCEND_HOME_PATH"), str(tmp_path))
    assert find_toolchain(variables) == {"cc": "", "cann": "8.2.RC1"}


def test_nvcc_is_added_for_the_locks_cuda_where_kernels_are_compiled(cell):
    assert route_on("h100", cell("vllm==0.21.0")).toolkit.image.startswith("nvidia/cuda:13.0.")
    assert route_on("h100", cell("vllm==0.7.2")).toolkit is None
    assert route_on("h100", cell("vllm==0.21.0", base_image="mine")).toolkit is None
    coming = versions(vllm="9", flashinfer_python="2", nvidia_cuda_runtime="14.1.7")
    assert route_on("h100", cell("vllm==9"), coming).toolkit.image.startswith("nvidia/cuda:14.1.0-devel")


@pytest.mark.parametrize(
    ("runner", "target", "lock", "tag"),
    [
        ("h100", "sglang==9.0", UnresolvableError("gone"), "sglang:v9.0"),
        ("h100", "vllm==9.0", UnresolvableError("gone"), "vllm-openai:v9.0"),
        ("910b", plugin("0.35.0rc1"), None, ":v0.35.0rc1"),
        ("910b", plugin("9.0rc1"), UnresolvableError("gone"), ":v9.0rc1"),
        ("910b", plugin("9.0rc1"), {}, ":v9.0rc1"),
        ("a3:2", plugin("9.0rc1"), None, ":v9.0rc1-a3"),
        ("310p", plugin("0.18.0"), None, ":v0.18.0-310p"),
    ],
)
def test_latest_can_always_be_placed(cell, runner, target, lock, tag):
    route = route_on(runner, cell(target, as_of=today()), lock)
    assert (route.image.endswith(tag), route.lock) == (True, None)


@pytest.mark.parametrize(
    ("target", "wishes", "error"),
    [
        ("sglang==9.0", {"as_of": datetime.date(2025, 1, 1)}, UnresolvableError("gone")),
        ("sglang==9.0", {"image": "built"}, UnresolvableError("gone")),
        ("sglang==9.0", {"backend": "venv"}, UnresolvableError("gone")),
        ("sglang==9.0 torch==1.0", {}, UnresolvableError("gone")),
        ("sglang==9.0", {}, SetupError("The index does not answer.")),
    ],
)
def test_the_official_image_does_not_stand_in_for_everything(cell, target, wishes, error):
    with pytest.raises(SetupError) as raised:
        route_on("h100", cell(target, **wishes), error)
    assert raised.value is error


@pytest.mark.parametrize(
    ("runner", "release", "wishes"),
    [
        ("a3:2", "0.9.2rc1", {}),
        ("a3:2", "0.9.0rc2", {"image": "official"}),
        ("310p", "0.9.0rc2", {}),
        ("310p", "0.9.1", {}),
        ("a3:2", "0.13.0rc1", {"backend": "venv"}),
    ],
)
def test_a_chip_that_a_release_has_no_build_for_is_skipped(cell, runner, release, wishes):
    preview = Previewer(services_assuming(runner, Progress())).preview(cell(plugin(release), **wishes))
    assert (preview.status, "It does not run on" in preview.reason) == ("skipped", True)


def test_an_image_with_another_vllm_is_not_pulled(cell):
    route = route_on("910b", cell("vllm==0.9.1 vllm-ascend==0.9.0rc2"))
    assert route.image.endswith("cann:8.1.rc1-910b-ubuntu22.04-py3.11")
    assert route_on("910b", cell("vllm==0.14.1 vllm-ascend==0.14.0rc1")).image.endswith(":v0.14.0rc1")


def test_what_cells_share_is_counted_once(cell):
    preview = Previewer(services_assuming("h100:8", Progress())).preview
    one, other = preview(cell("vllm==0.7.2")), preview(cell("vllm==0.7.3"))
    assert total_download([one, one]) == sum(one.route.lock.sizes.values())
    assert total_disk([one]) < total_disk([one, other]) < 1.5 * total_disk([one])
    assert (one.devices, one.needs) == ("1 x NVIDIA H100 80GB HBM3", ("driver 525.60.13 or newer",))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("h10:8", "Did you mean 'h100'"),
        ("h100:0", "PROFILE:COUNT"),
        ("h100:x", "PROFILE:COUNT"),
        ("", "Choose"),
    ],
)
def test_a_runner_that_cannot_be_assumed_is_bad_usage(text, words):
    with pytest.raises(UsageError, match=words):
        assumed_machine(text, RULES)
