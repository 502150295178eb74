"""Engine, release, device and model, from the ways in which reports give them."""

import datetime

import pytest
from packaging.version import Version

from harness.intake.drafting.draft import make_draft
from harness.intake.finding.findings import examine
from harness.intake.finding.setup import hub_id
from harness.intake.knowledge import load_knowledge
from harness.intake.lookups import Lookups, Published
from harness.intake.reading import parse_report

DAYS = {
    "vllm": {"0.6.0": "01-10", "0.6.1": "02-10", "0.6.1.post1": "02-12", "0.7.0": "04-10", "0.7.1": "05-10"},
    "vllm-ascend": {"0.6.1rc1": "02-20", "0.7.0rc1": "04-20", "0.7.0rc2": "04-20", "0.7.1rc1": "06-01"},
    "sglang": {"0.3.0": "01-01", "0.3.1": "02-01"},
}
INDEX = Lookups(
    {
        name: [
            Published(Version(number), datetime.date.fromisoformat(f"2025-{day}"))
            for number, day in days.items()
        ]
        for name, days in DAYS.items()
    }
)


def find(text):
    return examine(parse_report(text), load_knowledge())


def draft(text, lookups=INDEX):
    return make_draft(find(text), lookups, load_knowledge())


@pytest.mark.parametrize(
    ("text", "target"),
    [
        ("[conda] vllm-nccl-cu12 2.18.1\nvLLM Version: 0.6.1@0a1b2c3d", "vllm==0.6.1"),
        ("Since vllm 0.6.0 I wonder.\nvLLM Version    : 0.6.1.post1+cu118", "vllm==0.6.1.post1"),
        ("torch    2.5.1\nvllm     0.7.0", "vllm==0.7.0"),
        ("pip install 'vllm==0.7.0'", "vllm==0.7.0"),
        ("image: mirror.example/vllm/vllm-openai:v0.7.1", "vllm==0.7.1"),
        ("INFO vLLM API server version 0.7.1", "vllm==0.7.1"),
        ("我的vllm版本是0.7.0。", "vllm==0.7.0"),
        ("vllm 0.6.0 works, but vllm 0.7.0 does not work.", "vllm==0.7.0"),
        ("vllm hangs after upgrading to 0.7.1", "vllm==0.7.1"),
        ("I went from vllm 0.6.0 to vllm 0.7.0.", "vllm==0.7.0"),
        ("I upgraded vLLM from 0.6.0 to 0.7.0.", "vllm==0.7.0"),
        ("This did not happen in vllm 0.6.0. Now I have vllm 0.7.0.", "vllm==0.7.0"),
        ("vllm 0.7.0\nquay.io/ascend/vllm-ascend:v0.7.0rc1-a3", "vllm==0.7.0 vllm-ascend==0.7.0rc1"),
        ("sglang: 0.3.1\nvllm: 0.6.0\nvllm and vllm", "sglang==0.3.1"),
        ("lmsysorg/sglang:v0.3.0-cu124", "sglang==0.3.0"),
        ("vllm 0.7.0\nvllm_ascend 0.7.0rc1", "vllm==0.7.0 vllm-ascend==0.7.0rc1"),
    ],
)
def test_a_release_is_taken_as_it_is(text, target):
    made = draft(text)
    assert (str(made.target), [note for note in made.notes if note.topic == "version"]) == (target, [])


@pytest.mark.parametrize(
    ("text", "target"),
    [
        ("vLLM Version: 0.6.2.dev3+gabcdef1", "vllm==0.6.1.post1"),
        ("vLLM Version: 0.6.2.dev300+gabcdef1.d20250405", "vllm==0.7.0"),
        ("vLLM Version: 0.6.2.dev300+gabcdef1\nINFO 04-05 10:00:00 up", "vllm==0.7.0"),
        ("vLLM Version: 0.1.dev1+gabcdef1.d20250509", "vllm==0.7.1"),
        ("vLLM Version: 0.7.0rc1", "vllm==0.7.0"),
        ("vllm 0.9.9", "vllm==0.7.1"),
        ("sglang main\n[2025-01-29 10:00:00] up", "sglang==0.3.1"),
        ("vllm 0.7.1, vllm-ascend main\nINFO 05-30 10:00:00 up", "vllm==0.7.1 vllm-ascend==0.7.1rc1"),
        ("vllm 0.7.1, vllm-ascend main", "vllm==0.7.1 vllm-ascend==0.7.0rc2"),
        ("vllm 0.7.1.dev9 and vllm-ascend 0.6.1rc2.dev5+g1.d20250418", "vllm==0.7.0 vllm-ascend==0.7.0rc2"),
    ],
)
def test_a_build_becomes_the_nearest_release_and_says_so(text, target):
    made = draft(text)
    assert str(made.target) == target
    assert "which is not a release" in made.files["scenario.toml"]


@pytest.mark.parametrize(
    ("build", "release"),
    [("0.6.2.dev3", "0.6.1"), ("0.6.1.post2.dev3", "0.6.1.post1"), ("0.7.0rc2.dev1", "0.7.0rc1")],
)
def test_with_no_index_a_build_becomes_the_tag_before_it(build, release):
    made = draft(f"vLLM Version: {build}", Lookups())
    assert str(made.target) == f"vllm=={release}"
    assert "could not be looked up" in made.files["scenario.toml"]


@pytest.mark.parametrize(
    "text", ["vllm hangs with Python 3.11", "vllm/vllm-openai:latest", "vllm 1.5B model"]
)
def test_a_version_is_never_invented(text):
    made = draft(text)
    assert made.target is None
    assert "version" in made.missing


@pytest.mark.parametrize(
    ("text", "kind", "count"),
    [
        ("GPU 7: NVIDIA H20\nvllm serve a/b", "cuda", 1),
        ("GPU 0: NVIDIA H20\nNot tried on vllm-ascend.\nvllm serve a/b -tp=2 -pp 3", "cuda", 6),
        ("On a 910B: vllm serve a/b -dp 8 --data-parallel-size-local 2 -tp 2", "ascend", 4),
        ("python -m sglang.launch_server --model a/b --tp 2 --dp 2", None, 4),
        ("CUDA_VISIBLE_DEVICES=3 vllm serve a/b\nCUDA_VISIBLE_DEVICES=3 vllm serve a/b --port 1", "cuda", 1),
        ("from vllm import LLM\nLLM('a/b', tensor_parallel_size=4)", None, 4),
        ("Is CUDA available: True\nROCM used to build PyTorch: 6.2\nvllm serve a/b", "other", 1),
        ("vllm on an A100", "cuda", None),
    ],
)
def test_the_hardware_is_what_the_command_needs(text, kind, count):
    assert (find(text).kind, draft(text).device_count) == (kind, count)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("someone/their-model", "someone/their-model"),
        ("/data/Qwen3-8B/", "Qwen/Qwen3-8B"),
        ("models/Llama-3.1-8B", "meta-llama/Llama-3.1-8B"),
        ("/root/.cache/modelscope/hub/Qwen/Qwen2___5-7B", "Qwen/Qwen2.5-7B"),
        ("/hub/models--some--thing/snapshots/1a", "some/thing"),
        ("/data/Qwen3-8B-my-finetune", None),
        ("output/checkpoint-500", None),
    ],
)
def test_a_path_becomes_a_hub_id_only_where_the_name_is_clear(name, expected):
    assert hub_id(name, load_knowledge().families) == expected
