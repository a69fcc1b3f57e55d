import os
import sys
import tracemalloc

import numpy as np
import pytest
from onnx import TensorProto, helper

from nacc.errors import NaccError
from nacc.frontend import declare
from nacc.onnx_import import network as network_module
from nacc.onnx_import import onnx
from nacc.onnx_import.translate import OPERATORS
from tests.onnx_import.networks import model, save

HUGE = 16_000


def refusal(path, shape=(4,), **options):
    """The error's text, after checking that little memory went into finding it."""
    tracemalloc.start()
    try:
        with pytest.raises(NaccError) as caught:
            onnx(path, declare.input("x", shape), **options)
        assert tracemalloc.get_traced_memory()[1] < 150e6
    finally:
        tracemalloc.stop()
    return str(caught.value)


@pytest.mark.parametrize(
    ("body", "weights", "words"),
    [
        (
            "[act] a = Round(x)  y = Sign(a)",
            {},
            "the Round node 'act' is not supported, nor is 'Sign'",
        ),
        ("y = vendor.Relu(x)", {}, "the vendor.Relu node at position 0 is not supported"),
        ("y = Relu<slope=0.5>(x)", {}, "slope"),
        ('y = LeakyRelu<alpha="big">(x)', {}, "alpha"),
        ("y = Add(x)", {}, "the Add node"),
        ("y = Add(x, later)  later = Neg(x)", {}, "'later' is used before it is made"),
        ("y = Neg(x)  y = Abs(x)", {}, "'y' is made twice"),
        ("y = Cast<to=7>(x)", {}, "a cast of this value to int64"),
        ("y = Reshape(x, x)", {}, "must be a constant"),
        ("y = Less(x, x)", {}, "no branches"),
        ('y = Pad<mode="mirror">(x, p)', {"p": [0] * 6}, "mode='mirror' is not supported"),
        ("a, y = MaxPool<kernel_shape=[2]>(x)", {}, "further output 'y'"),
        ("y = MaxPool<kernel_shape=[2], pads=[2,2]>(x)", {}, "nothing but padding"),
        ("y = Conv(x, W)", {"W": (1, 3, 2)}, "do not fit"),
        ("y = Gather(x, i)", {"i": [7]}, "7 is not a position"),
        ("y = Mul(x, W)", {"W": np.float32("inf")}, "infinite"),
        ("y = Mul(x, W)", {"W": np.float32("nan")}, "NaN"),
        ("y = Mul(x, W)", {"W": np.int8(1)}, "unsupported type int8"),
    ],
)
def test_unsupported_or_wrong_nodes_are_named(body, weights, words, tmp_path):
    message = refusal(save(model(body, (1, 1, 4), **weights), tmp_path))
    assert message.startswith("net.onnx: ")
    assert words in message


def test_an_attribute_of_the_schema_that_is_not_read(tmp_path, monkeypatch):
    monkeypatch.setitem(OPERATORS, "LeakyRelu", OPERATORS["Relu"])
    path = save(model("y = LeakyRelu<alpha=0.5>(x)", (4,)), tmp_path)
    assert "the attribute alpha is not supported" in refusal(path)


@pytest.mark.parametrize(
    ("declared", "given", "words"),
    [
        ((1, 4), (5,), "One example has 4 numbers"),
        ((1, 4), (3, 4), "batch size is fixed"),
        (("N", "M"), (4,), "Several lengths are open"),
        ((1 << 40, 1 << 40), (4,), "over the limit"),
    ],
)
def test_value_that_does_not_fit(declared, given, words, tmp_path):
    assert words in refusal(save(model("y = Relu(x)", declared), tmp_path), given)


def test_several_inputs_or_outputs(tmp_path):
    network = model("y = Relu(x)  z = Neg(x)", (4,))
    extra = helper.make_tensor_value_info("z", TensorProto.FLOAT, (4,))
    network.graph.output.append(extra)
    assert "The outputs are 'y', 'z'" in refusal(save(network, tmp_path))
    assert "no tensor is named 'w'" in refusal(save(network, tmp_path), output="w")
    network.graph.input.append(extra)
    assert "it has 2 inputs" in refusal(save(network, tmp_path), output="y")


@pytest.mark.parametrize("opset", [6, 999])
def test_opsets_out_of_range(opset, tmp_path):
    assert f"uses opset {opset}" in refusal(save(model("y = Relu(x)", (4,), opset), tmp_path))


@pytest.mark.parametrize(
    ("body", "weights"),
    [
        ("c = ConstantOfShape(s)  d = Exp(c)  y = Add(x, d)", {"s": [HUGE, HUGE]}),
        ("c = Add(a, b)  y = Add(x, c)", {"a": (HUGE, 1), "b": (HUGE,)}),
        ("c = MatMul(a, b)  y = Add(x, c)", {"a": (HUGE, 1), "b": (1, HUGE)}),
        ("c = Range(a, b, d)  y = Add(x, c)", {"a": 0, "b": HUGE**2, "d": 1}),
        ("c = Tile(a, s)  y = Add(x, c)", {"a": (HUGE,), "s": [HUGE]}),
        ("c = Gather(a, i)  y = Add(x, c)", {"a": (1, HUGE), "i": [0] * HUGE}),
        ("y = Expand(x, s)", {"s": [HUGE, HUGE, 4]}),
        ("y = Pad(x, p)", {"p": [0] * 5 + [10**10]}),
        ('y = Pad<mode="edge">(x, p)', {"p": [0] * 5 + [HUGE**2]}),
        ("y = MaxPool<kernel_shape=[100000000], pads=[99999999,99999999]>(x)", {}),
    ],
)
def test_small_files_that_ask_for_huge_arrays(body, weights, tmp_path):
    assert "over the limit" in refusal(save(model(body, (1, 1, 4), **weights), tmp_path))


@pytest.mark.parametrize("shape", [(HUGE, HUGE), (1 << 40, 1 << 40), (-4,), (3,)])
def test_weights_that_claim_another_shape(shape, tmp_path):
    network = model("y = Add(x, b)", (4,), b=(4,))
    network.graph.initializer[0].dims[:] = shape
    assert "the Add node" in refusal(save(network, tmp_path))


def with_external_weights(folder, shape=(4,), **entries):
    network = model("y = Add(x, b)", (4,))
    tensor = network.graph.initializer.add(name="b", data_type=TensorProto.FLOAT, dims=shape)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    (folder / "net.onnx").write_bytes(network.SerializeToString())
    return folder / "net.onnx"


def test_weights_are_read_beside_the_model_and_nowhere_else(tmp_path):
    folder, outside = tmp_path / "model", tmp_path / "outside.data"
    folder.mkdir()
    outside.write_bytes(bytes(16))
    (folder / "link.data").symlink_to(outside)
    for location in ("../outside.data", outside, "link.data", ""):
        assert "not beside the model" in refusal(with_external_weights(folder, location=location))


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ({"location": "absent.data"}, "there is no file"),
        ({"offset": 4}, "lies outside"),
        ({"offset": -4}, "lies outside"),
        ({"offset": "start"}, "cannot be read"),
        ({"length": 8}, "needs 16 bytes"),
        ({"shape": (HUGE, HUGE)}, "lies outside"),
    ],
)
def test_external_weights_that_are_not_there(entries, words, tmp_path):
    (tmp_path / "w.data").write_bytes(bytes(16))
    assert words in refusal(with_external_weights(tmp_path, **{"location": "w.data", **entries}))


def test_files_that_are_not_models(tmp_path):
    path = tmp_path / "net.onnx"
    assert "there is no file" in refusal(path)
    assert "there is no file" in refusal(tmp_path)
    for content in (b"", b"PK\x03\x04 a checkpoint", b"version https://git-lfs"):
        path.write_bytes(content)
        assert "is not an ONNX model" in refusal(path)
    os.truncate(path, network_module.FILE_BYTES + 1)
    assert "over the limit" in refusal(path)


def test_damaged_files_are_read_or_refused(tmp_path):
    body = """c = Conv<pads=[1,1], group=2>(x, W, b)
        p = Pad<mode="edge">(c, margins)
        m = AveragePool<kernel_shape=[2], pads=[1,0], auto_pad="NOTSET">(p)
        k = Constant<value=int64[2] {1, -1}>()
        f = Reshape(m, k)
        y = Softmax<axis=1>(f)"""
    network = model(body, (1, 2, 2), W=(2, 1, 2), b=(2,), margins=[0, 0, 1, 0, 0, 1])
    sound, path = np.frombuffer(network.SerializeToString(), np.uint8), tmp_path / "net.onnx"
    generator, refused = np.random.default_rng(0), 0
    for _ in range(1000):
        damaged = sound.copy()
        damaged[generator.integers(sound.size)] = generator.integers(256)
        path.write_bytes(damaged)
        try:
            onnx(path, declare.input("x", 4))
        except NaccError:
            refused += 1
    assert 500 < refused < 1000


def test_missing_extra_names_the_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "nacc.onnx_import.network")
    assert 'pip install "onnx>=1.24"' in refusal(tmp_path / "net.onnx")
