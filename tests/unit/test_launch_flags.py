"""A scenario's own flags win over those of `serve_command()` and `device_flags()`."""

import dataclasses

import pytest

from harness.environment.recipes import Recipes
from harness.scenario.launch import Launch
from harness.scenario.planning import Facts, installed_among, make_plan
from tests.support import REPOSITORY
from tests.support.evidence import load_text, versions
from tests.support.scenarios import scenario_text, step, success, table

OURS = "{{ device_flags('vllm') }}"
SMALL = Launch("start", "--max-model-len 1024 --quiet", aliases={"-len": "--max-model-len"})


def planned(tmp_path, command, launch=SMALL, **keys):
    variant = table("variants.one", model="tiny:llama", vars={"flags": "--max-model-len 9"})
    scenario = load_text(tmp_path, scenario_text(variant, step(run=command, **keys), success("true")))
    facts = Facts(installed_among({}), str, "/model", launches={"vllm": launch})
    return make_plan(scenario, "one", facts).steps[0]


@pytest.mark.parametrize(
    "command",
    [
        "start --max-model-len 9 OURS",
        "start OURS --max-model-len 9",
        "start --max-model-len=9 OURS",
        "start --max_model_len 9 OURS",
        "start --max-model 9 OURS",
        "start -len 9 OURS",
        "start -len9 OURS",
        "start '--max-model-len' 9 OURS",
        "start {{ flags }} OURS",
        "start --max-model-len 9 \\\n  OURS",
        "start --max-model-len 9 --host $(hostname; true) 2>&1 OURS",
        "start --max-model-len 9 --stop ';' --json '{\"a\": \"|\"}' OURS",
        "start $GIVEN OURS",
        "start ${UNSET:---max-model-len 9} OURS",
        "export MORE='--max-model-len 9'; start ${MORE} OURS",
        'SMALL="OURS"\nstart --max-model-len 9 $SMALL',
        'sh -c "start --max-model-len 9 OURS"',
        "answer=$(start --max-model-len 9 OURS)",
        "cat <<'END'\nIt's text\nEND\nstart --max-model-len 9 OURS --name 'm'",
        "start --config sizes.yaml OURS",
    ],
)
def test_a_flag_of_the_same_command_wins_wherever_it_stands(tmp_path, command):
    rendered = planned_with_config(tmp_path, command.replace("OURS", OURS))
    assert rendered == command.replace("OURS", "--quiet").replace("{{ flags }}", "--max-model-len 9")


@pytest.mark.parametrize(
    "command",
    [
        "other --max-model-len 9; start OURS",
        "other --max-model-len 9 && start OURS",
        "other --max-model-len 9\nstart OURS",
        "start OURS | other --max-model-len 9",
        "start OURS # --max-model-len 9",
        "start OURS --prompt 'say --max-model-len 9'",
        "start OURS --max-model-length-penalty 9 --max 9",
        "start OURS '$GIVEN'",
        "start OURS --config missing.yaml",
        "start OURS --config scenario.toml",
    ],
)
def test_other_commands_and_other_flags_take_nothing_away(tmp_path, command):
    assert planned_with_config(tmp_path, command.replace("OURS", OURS)) == command.replace(
        "OURS", SMALL.flags
    )


def planned_with_config(tmp_path, command):
    planned(tmp_path, "true")
    (file,) = tmp_path.rglob("scenario.toml")
    file.with_name("sizes.yaml").write_text("max_model_len: 9\n")
    return planned(tmp_path, command, env={"GIVEN": "--max-model-len 9"}).command


def test_each_command_of_a_step_is_settled_by_itself(tmp_path):
    command = "{{ serve_command('vllm') }} --no-quiet & {{ serve_command('vllm') }} -len 9"
    assert planned(tmp_path, command).command == (
        "start /model --port 8000 --max-model-len 1024 --no-quiet & start /model --port 8000 --quiet -len 9"
    )


def test_sglangs_cache_holds_the_context_that_a_scenario_asks_for(tmp_path):
    launch = Recipes.load(REPOSITORY / "images").launches(versions(sglang="0.4.6"), "emulated")["sglang"]
    assert "--max-total-tokens 8200" in launch.flags_beside(["--context-length", "8192"], tmp_path)


def test_our_flags_may_reach_the_command_through_a_variable(tmp_path):
    assert planned(tmp_path, "start -len 9 $SMALL", env={"SMALL": OURS}).env == {"SMALL": "--quiet"}


@pytest.mark.parametrize(
    ("theirs", "length", "batch", "sequences", "blocks"),
    [
        ("--served-model-name m", 1024, 1024, 8, 128),
        ("--max-model-len 64", None, 1024, 8, 128),
        ("--max-model-len 4096", None, 4096, 8, 512),
        ("--max-model-len 4K --block-size 8", None, 4096, 8, 1024),
        ("--max-model-len auto", None, None, 8, None),
        ("--max-model-len $UNKNOWN", None, None, 8, None),
        ("--max-num-seqs 2048", 1024, 2048, None, 2049),
        ("--long-prefill-token-threshold 2048", 2048, 2048, 8, 256),
        ("--num-gpu-blocks-override 50", 1024, 1024, 8, None),
        ("--kv-cache-memory-bytes 1000", 1024, 1024, 8, None),
    ],
)
def test_our_sizes_for_vllm_never_contradict_the_scenarios(
    tmp_path, theirs, length, batch, sequences, blocks
):
    names = ["--max-model-len", "--max-num-batched-tokens", "--max-num-seqs", "--num-gpu-blocks-override"]

    def spelled(*values):
        return " ".join(f"{name} {value}" for name, value in zip(names, values, strict=True) if value)

    shipped = Recipes.load(REPOSITORY / "images").launches(versions(vllm="0.11.0"), "emulated")["vllm"]
    launch = dataclasses.replace(shipped, flags=spelled(1024, 1024, 8, 128))
    command = planned(tmp_path, f"start {theirs} {OURS}", launch).command
    assert command == f"start {theirs} {spelled(length, batch, sequences, blocks)}"
