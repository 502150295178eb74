"""Packed weights decode to the seeded ones. Each decoder here is written from its format's description."""

import json

import numpy
import pytest

from harness.environment.models import companions
from harness.environment.models.checkpoint import Checkpoint, seeded_matrix
from harness.environment.models.packing import quantise
from harness.environment.models.schemes import config_for
from harness.environment.models.spelling import parse_option

ROWS, COLUMNS = 160, 384
MODULE = "model.layers.0.mlp.up_proj"
PLAIN = ("lm_head", "model.embed_tokens", "model.layers.0.mlp.gate", "visual.blocks.0.mlp.fc1")
WEIGHT = seeded_matrix(MODULE, (ROWS, COLUMNS), COLUMNS)


def base():
    weights = {f"{name}.weight": WEIGHT.copy() for name in (MODULE, *PLAIN)}
    return Checkpoint({"torch_dtype": "bfloat16"}, weights)


def packed(config):
    checkpoint = base()
    quantise(checkpoint, config_for(parse_option(config)[1]) if isinstance(config, str) else config)
    own = {name.removeprefix(f"{MODULE}."): item for name, item in checkpoint.weights.items()}
    return own, checkpoint


def fields(words, bits):
    numbers = (int.from_bytes(row.tobytes(), "little") for row in numpy.ascontiguousarray(words))
    count = words.shape[1] * 32 // bits
    return numpy.array([[number >> (bits * at) & (2**bits - 1) for at in range(count)] for number in numbers])


def stretched(scales, rows=1, columns=COLUMNS):
    return numpy.kron(scales.astype(float), numpy.ones((rows, columns)))[:ROWS, :COLUMNS]


@pytest.mark.parametrize("group", [128, 32])
def test_awq(group):
    own, _ = packed(f"awq:group={group}")
    order = [word * 8 + place for word in range(ROWS // 8) for place in (0, 4, 1, 5, 2, 6, 3, 7)]
    values, zeros = (fields(own[name], 4)[:, order].T for name in ("qweight", "qzeros"))
    assert len(numpy.unique(zeros)) > 1 and len(numpy.unique(own["scales"])) > 1
    assert ((values - stretched(zeros, 1, group)) * stretched(own["scales"].T, 1, group) == WEIGHT).all()


@pytest.mark.parametrize(("bits", "settings", "error"), [(4, "", 0), (8, ":desc_act=true", 0), (3, "", 0.4)])
def test_gptq(bits, settings, error):
    own, _ = packed(f"gptq:bits={bits}{settings}")
    zeros, groups = fields(own["qzeros"], bits) + 1, own["g_idx"]
    decoded = (fields(own["qweight"].T, bits) - zeros[groups].T) * own["scales"][groups].T
    assert (decoded - WEIGHT).std() <= error * WEIGHT.std()


def test_fp8():
    own, _ = packed("fp8:activations=static")
    assert (own["weight"].astype(float) * own["weight_scale"] == WEIGHT).all() and own["input_scale"] > 0
    own, _ = packed("fp8:scales=block")
    assert own["weight"].dtype.name == "float8_e4m3fn" and len(numpy.unique(own["weight_scale_inv"])) > 1
    assert (own["weight"].astype(float) * stretched(own["weight_scale_inv"], 128, 128) == WEIGHT).all()


@pytest.mark.parametrize(
    ("scheme", "block"),
    [("w4a16", (1, 128)), ("w8a16", (1, 128)), ("w8a8", ()), ("fp8", ()), ("fp8-block", (128, 128))],
)
def test_compressed_tensors(scheme, block):
    own, checkpoint = packed(f"compressed-tensors:scheme={scheme}")
    if scheme.endswith("a16"):
        values = fields(own["weight_packed"], bits := int(scheme[1])) - 2 ** (bits - 1)
    else:
        values = own["weight"].astype(float)
    assert (values * stretched(own["weight_scale"], *block) == WEIGHT).all()
    assert set(checkpoint.config["quantization_config"]["ignore"]) == set(PLAIN) - {"model.embed_tokens"}


@pytest.mark.parametrize("nested", [False, True])
def test_bitsandbytes(nested):
    own, _ = packed(config_for(parse_option("bnb")[1]) | {"bnb_4bit_use_double_quant": nested})
    state, largest = json.loads(own["weight.quant_state.bitsandbytes__nf4"].tobytes()), own["weight.absmax"]
    if nested:
        outer = own["weight.nested_absmax"][numpy.arange(len(largest)) // 256]
        largest = own["weight.nested_quant_map"][largest] * outer + state["nested_offset"]
    codes = numpy.hstack([own["weight"] // 16, own["weight"] % 16]).reshape(-1, state["blocksize"])
    decoded = (own["weight.quant_map"][codes] * largest[:, None]).reshape(state["shape"])
    assert (decoded - WEIGHT).std() < 0.1 * WEIGHT.std()


def test_ascend():
    own, checkpoint = packed("w8a8")
    inputs = numpy.random.RandomState(0).normal(size=COLUMNS)
    steps = numpy.rint(inputs / own["input_scale"].astype(float) + own["input_offset"].astype(float))
    product = (own["weight"].astype(int) @ steps + own["quant_bias"]) * own["deq_scale"]
    assert abs(product - WEIGHT @ inputs).max() < 0.1
    described = checkpoint.files["quant_model_description.json"]
    assert (described[f"{MODULE}.weight"], described["lm_head.weight"]) == ("W8A8", "FLOAT")


def test_experts_in_one_tensor_are_packed_as_mxfp4_and_refused_otherwise():
    name = "model.layers.0.mlp.experts.down_proj"
    stack = seeded_matrix(name, (2, 64, 8), 64)
    quantise(checkpoint := Checkpoint({}, {name: stack}), {"quant_method": "mxfp4"})
    blocks, scales = (checkpoint.weights[f"{name}_{end}"] for end in ("blocks", "scales"))
    table = numpy.outer([1, -1], [0, 0.5, 1, 1.5, 2, 3, 4, 6]).flatten()
    values = table[numpy.stack([blocks % 16, blocks // 16], axis=-1)].reshape(2, 8, 2, 32)
    assert ((values * 2.0 ** (scales[..., None] - 127.0)).reshape(2, 8, 64) == stack.swapaxes(1, 2)).all()
    with pytest.raises(ValueError, match="lie in one tensor"):
        quantise(Checkpoint({}, {name: stack}), {"quant_method": "fp8"})


def test_a_configs_own_exceptions_are_kept():
    config = {"quant_method": "fp8", "activation_scheme": "dynamic", "ignored_layers": ["up_proj"]}
    with pytest.raises(ValueError, match="none of its layers"):
        packed(config)


def test_a_list_of_the_quantised_modules_is_kept_and_so_is_the_data_type():
    config = {"quant_method": "gptq", "bits": 4, "group_size": 128}
    own, checkpoint = packed(config | {"modules_in_block_to_quantize": [["mlp.up_proj"]]})
    assert (own["scales"].dtype.name, checkpoint.config["torch_dtype"]) == ("bfloat16", "bfloat16")
    with pytest.raises(ValueError, match="none of its layers"):
        packed(config | {"modules_in_block_to_quantize": [["mlp.down_proj"]]})


def test_groups_that_devices_cannot_share_are_refused():
    checkpoint = Checkpoint({}, {"model.layers.0.mlp.down_proj.weight": WEIGHT})
    with pytest.raises(ValueError, match="whole groups of 128 on 2 devices"):
        quantise(checkpoint, config_for(parse_option("awq")[1]), devices=2)


def test_an_adapter_fits_the_modules_that_it_names():
    adapter = companions.lora(base(), parse_option("lora:rank=4")[1], "base")
    assert {name: item.shape for name, item in adapter.weights.items()} == {
        f"base_model.model.{MODULE}.lora_A.weight": (4, COLUMNS),
        f"base_model.model.{MODULE}.lora_B.weight": (ROWS, 4),
    }
    with pytest.raises(ValueError, match="Did you mean 'up_proj'"):
        companions.lora(base(), parse_option("lora:modules=upproj")[1], "base")
