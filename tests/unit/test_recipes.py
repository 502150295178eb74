"""What the recipes under images/engines ask of a lock."""

import datetime

import pytest

from harness.environment.lock import Lock
from harness.environment.recipes import Recipe, Recipes
from harness.environment.request import LockRequest
from harness.errors import UsageError
from harness.scenario.format import Environment
from harness.scenario.versions import Target
from tests.support import REPOSITORY
from tests.support.evidence import versions

IMAGES = REPOSITORY / "images"
SHIPPED = Recipes.load(IMAGES)
ASCEND = "vllm==0.9.1 vllm-ascend==0.9.0rc2"


def requested(target, device="emulated", architecture="x86_64", **environment):
    return LockRequest.make(Target.parse(target), device, Environment(**environment), SHIPPED, architecture)


def test_a_release_that_no_scenario_lists_gets_the_recipes_of_its_range():
    assert requested("vllm==0.5.4").leave_out == ("pyairports",)
    assert requested("vllm==0.8.0").override == ("xgrammar==0.1.17",)
    assert str(requested("sglang==0.4.1").target) == "sglang[srt]==0.4.1"


def test_any_other_package_gets_none():
    request = requested("flask==3.0.0")
    assert not any((request.add, request.override, request.leave_out, request.from_sdist))


def test_a_real_device_keeps_what_the_emulator_stands_in_for():
    emulated, real = requested(ASCEND), requested(ASCEND, "ascend")
    assert "torch-npu" in set(emulated.leave_out) - set(real.leave_out)
    assert real.from_sdist["vllm"].env == {"VLLM_TARGET_DEVICE": "empty"}


def test_the_plugin_alone_is_refused_with_what_to_add():
    with pytest.raises(UsageError, match="Add vllm==VERSION"):
        requested("vllm-ascend==0.9.0rc2")


def test_what_the_user_pins_wins_over_a_recipe():
    assert requested("vllm==0.8.0", add=["xgrammar==0.1.18"]).override == ("xgrammar==0.1.18",)
    assert "torch==2.5.1" in set(requested(ASCEND).add) - set(requested(f"{ASCEND} torch==2.6.0").add)
    assert requested("vllm==0.5.4", add=["pyairports"]).leave_out == ()
    assert requested("vllm==0.5.4", python="3.10").python == "3.10"


def test_only_exact_pins_ignore_the_date():
    request = requested("flask==3.0.0", add=["Exact_One==1", "loose>=1", "series==1.*"])
    assert request.exact_names == {"flask", "exact-one"}


def test_all_that_changes_a_lock_changes_its_name():
    requests = [
        requested(ASCEND),
        requested(ASCEND, "ascend"),
        requested(ASCEND, architecture="aarch64"),
        requested(ASCEND, python="3.10"),
        requested(ASCEND, add=["ray"]),
        requested(ASCEND, as_of=datetime.date(2025, 1, 1)),
    ]
    assert len({request.file_name for request in requests}) == len(requests)
    assert requested(ASCEND, env={"A": "1"}).file_name == requests[0].file_name


def test_variables_follow_dependencies_too():
    assert SHIPPED.variables(versions(ray="2.10"), "cpu")["RAY_DEDUP_LOGS"] == "0"


def test_an_emulated_cell_gets_none_of_nvidias_libraries_but_all_that_engines_import():
    file = min(IMAGES.glob("locks/vllm-0.35.0.x86_64.*.txt"), key=lambda lock: lock.stat().st_size)
    locked = Lock.parse(file.read_text()).versions
    withheld = set(SHIPPED.withheld(locked).packages)
    assert {"nvidia-cublas", "nvidia-nccl-cu13", "nvidia-cuda-nvcc", "nvidia-cudnn-cu13"} <= withheld
    imported = {"nvidia-ml-py", "nvidia-cutlass-dsl", "flashinfer-python", "cuda-bindings", "tilelang"}
    assert imported <= set(locked) - withheld
    assert "nvidia-cublas" not in SHIPPED.withheld(locked, wanted={"nvidia-cublas"}).packages


@pytest.mark.parametrize("pattern", ["/etc/*", "fast/../../*", "*/data", "*"])
def test_withheld_files_lie_within_a_package(pattern):
    with pytest.raises(ValueError, match="must start with a folder of the package"):
        Recipe.model_validate({"why": "A test.", "when": [], "withhold": {"files": {"fast": [pattern]}}})


def test_a_slip_in_a_recipe_names_file_and_key(tmp_path):
    (tmp_path / "engines").mkdir()
    (tmp_path / "engines/x.toml").write_text('format = 1\n[[recipes]]\nwhy = "w"\nwhen = []\nleaveout = []')
    with pytest.raises(UsageError, match=r"x.toml: recipes\[0\].leaveout: .*'leave_out'"):
        Recipes.load(tmp_path)


def test_a_later_recipe_changes_or_takes_back_a_flag_and_unless_spares_a_range():
    def recipe(when, **keys):
        return Recipe.model_validate({"why": "A test.", "when": [when], **keys})

    recipes = Recipes(
        (
            recipe("engine", serve={"engine": "start"}, flags={"engine": {"-a": True, "-b": 0, "-c": "x"}}),
            recipe("engine>=2", unless=["plugin"], flags={"engine": {"-a": False, "-c": '{"on": 1}'}}),
        )
    )

    def flags(**installed):
        return recipes.launches(versions(**installed), "emulated")["engine"].flags

    assert flags(engine="1") == flags(engine="2", plugin="1") == "-a -b 0 -c x"
    assert flags(engine="2") == """-b 0 -c '{"on": 1}'"""


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_a_real_model_on_a_real_device_is_given_no_flags(engine):
    installed = versions(**{engine: "0.4.3"})
    real, emulated = (SHIPPED.launches(installed, device)[engine] for device in ("cuda", "emulated"))
    assert (real.command, real.flags, bool(emulated.flags)) == (emulated.command, "", True)


@pytest.mark.parametrize(
    ("installed", "device", "given", "flags"),
    [
        ({"vllm": "0.7.2"}, "cuda", "", "--num-gpu-blocks-override 20000 --swap-space 1"),
        ({"vllm": "0.35.0"}, "cuda", "--block-size 8", "--num-gpu-blocks-override 39322"),
        ({"vllm": "0.35.0"}, "cuda", "--gpu-memory-utilization 0.3", ""),
        ({"vllm": "0.23.0", "vllm_ascend": "0.23.0"}, "ascend", "", "--num-gpu-blocks-override 2500"),
        ({"sglang": "1.0.1"}, "cuda", "", "--max-total-tokens 320000"),
        ({"sglang": "1.0.1"}, "cuda", "--max-total-tokens 512", ""),
    ],
)
def test_a_tiny_model_does_not_fill_a_real_device(tmp_path, installed, device, given, flags):
    (launch,) = SHIPPED.launches(versions(**installed), device, tiny_models=True).values()
    assert launch.flags_beside(given.split(), tmp_path) == flags
