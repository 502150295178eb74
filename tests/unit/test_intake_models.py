"""The emulated variant has each model that the report's command needs, and asks it what it is for."""

import pytest

from harness.intake.lookups import Lookups
from harness.scenario.planning import Facts, installed_among, make_plan
from harness.scenario.versions import Target
from tests.support.drafts import CRASH, REQUEST, SERVER, gaps, scenario, steps

TINY = "tiny:meta-llama/Llama-3.1-8B"


@pytest.mark.parametrize(
    ("flags", "role", "suffix"),
    [
        ("--speculative-model org/small", "draft", "draft"),
        ("""--speculative-config '{"model": "org/head", "method": "eagle3"}'""", "draft", "eagle3"),
        ("--enable-lora --lora-modules sql=/home/u/sql", "adapter", "lora"),
    ],
)
def test_a_model_that_a_flag_names_is_in_the_cell(flags, role, suffix):
    text = f"{SERVER} {flags}{REQUEST}{CRASH}"
    assert scenario(text).variants["emulated"].models == {role: f"{TINY}+{suffix}"}
    assert f"/{role[0]}" in steps(text, "emulated")["server"].command
    assert gaps(text) == ""


@pytest.mark.parametrize(
    ("model", "flag"),
    [
        ("org/unheard-of", "--image-token-id 4"),
        ("meta-llama/Llama-3.1-8B", "--load-format mistral"),
    ],
)
def test_a_flag_that_fits_only_the_real_model_is_left_out_as_a_gap(model, flag):
    text = f"vllm 0.9.1\nvllm serve {model} {flag}{REQUEST}{CRASH}"
    assert flag in steps(text)["server"].command
    assert flag not in steps(text, "emulated")["server"].command
    assert flag in gaps(text)


@pytest.mark.parametrize(
    ("task", "path"), [("score", "/v1/score"), ("embed", "/v1/embeddings"), ("classify", "/classify")]
)
def test_a_server_is_asked_what_its_task_is(task, path):
    text = f"{SERVER} --task {task}"
    assert {step.path for step in steps(text, "emulated").values() if hasattr(step, "path")} == {path}
    assert scenario(text).variants["emulated"].model == f"{TINY}+{task}"


@pytest.mark.parametrize(("weights", "model"), [(10**8, "org/ears"), (10**10, "tiny:org/ears")])
def test_a_small_model_is_used_as_it_is(weights, model):
    lookups = Lookups(config={"model_type": "whisper"}, weights=weights)
    made = scenario(f"vllm 0.9.1\nvllm serve org/ears{CRASH}", lookups)
    assert made.variants["emulated"].model == model
    assert "/v1/audio/transcriptions" in made.text


@pytest.mark.parametrize(
    ("release", "flags"),
    [("0.9.1", "--task embed --swap-space 1 --port"), ("0.35.0", "--runner pooling --convert embed --port")],
)
def test_a_flag_is_spelled_as_each_release_wants_it(release, flags):
    versions = Target.parse(f"vllm=={release}").versions
    facts = Facts(installed_among(versions), str, "/m", packages=versions)
    plan = make_plan(scenario(f"{SERVER} --task embed --swap-space 1"), "reported", facts)
    assert flags in " ".join(plan.steps[0].command.split())


@pytest.mark.parametrize(("model", "size"), [("meta-llama/Llama-3.1-8B", 3), ("org/unheard-of", 2)])
def test_a_pipeline_keeps_a_middle_stage_if_the_model_has_the_layers(model, size):
    made = scenario(f"vllm 0.9.1\nvllm serve {model} -pp 4").variants["emulated"]
    assert made.hardware.count == size
    assert "devices for the report's 4" in " ".join(made.doubts)


@pytest.mark.parametrize("sign", ["device_config=xpu", 'File "/x/vllm/tpu_worker.py", line 1', "HIP error"])
def test_a_report_from_another_kind_of_device_cannot_pass(sign):
    assert "neither CUDA nor Ascend" in gaps(f"{SERVER}{REQUEST}\n{sign}{CRASH}")
