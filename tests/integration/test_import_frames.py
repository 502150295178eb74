"""Import reads the releases' own files: to find the one that printed a traceback, and what it may pin."""

import json

import pytest

BODY = "def pick(name):\n    return table[name]\n"
REPORT = """It fails

{version}

    vllm serve some/model

Traceback (most recent call last):
  File "/env/site-packages/vllm/table.py", line {line}, in {function}
    return table[name]
KeyError: 'the_lost_weight'
"""


@pytest.fixture(scope="module")
def shelf(module_project):
    index = module_project.index
    for blank, version in enumerate(("0.9.0", "0.9.1", "0.9.2")):
        files = {"vllm/__init__.py": "", "vllm/table.py": "\n" * 10 * blank + BODY}
        index.publish(f"vllm=={version}", files=files, uploaded=f"2025-0{blank + 2}-01")
    index.publish("transformers==4.0.0", uploaded="2025-01-01")
    index.publish(
        "transformers==4.1.0", files={"transformers/models/qwen3/__init__.py": ""}, uploaded="2025-09-01"
    )
    module_project.hub.publish("some/model", {"config.json": json.dumps({"model_type": "qwen3"})})
    return module_project


@pytest.mark.parametrize(
    ("version", "line", "function", "target", "note"),
    [
        ("", 12, "pick", "vllm==0.9.1", "frames fit the source of 0.9.1"),
        ("vllm 0.9.2.dev7", 22, "pick", "vllm==0.9.2", "frames fit the source of 0.9.2"),
        ("vllm 0.9.0", 22, "pick", "vllm==0.9.0", "but its frames fit the source of 0.9.2"),
        ("vllm 0.9.0", 2, "gone", "vllm==0.9.0", "frames fit no release"),
        ("vllm 0.9.0\ntransformers==4.1.0.dev0", 2, "pick", "vllm==0.9.0 transformers==4.1.0", "lacks qwen3"),
    ],
)
def test_the_frames_choose_the_release(shelf, version, line, function, target, note):
    (shelf.folder / "report").write_text(REPORT.format(version=version, line=line, function=function))
    found = shelf.repro("import", "report", "--json").json
    assert set(found["target"].split()) == set(target.split())
    assert note in " ".join(found["notes"])
