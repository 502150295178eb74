"""Which of a model's files are downloaded."""

import pytest

from harness.environment.models.hub import wanted_files


def test_copies_of_the_weights_are_left_out():
    kept = ["config.json", "model-00001-of-00002.safetensors", "modeling_x.py"]
    copies = [
        "pytorch_model-00001-of-00002.bin",
        "consolidated.00.pth",
        "q4.gguf",
        "tf_model.h5",
        "original/a",
    ]
    assert wanted_files([*kept, *copies]) == kept


@pytest.mark.parametrize(
    "names",
    [
        ["pytorch_model.bin"],
        ["model.safetensors", "spk_dict.pt", "mm_projector.bin"],
        ["model.safetensors", "2_Dense/pytorch_model.bin"],
        ["pytorch_model.bin", "vision/model.safetensors", "adapter_model.safetensors"],
    ],
)
def test_weights_that_have_no_copy_are_kept(names):
    assert wanted_files(names) == names
