"""Imported networks under the language, the kernels and new data."""

import numpy as np
import pytest

import nacc
from tests.onnx_import.networks import model, run_nacc, save

BODY = """c = Conv<pads=[1,0,1,1], group=2, dilations=[2,1]>(x, W, b)
    r = LeakyRelu(c)
    m = MaxPool<kernel_shape=[3,2], strides=[2,2], pads=[1,1,1,0], ceil_mode=1>(r)
    a = AveragePool<kernel_shape=[2,2], pads=[0,1,1,0]>(m)
    logits = Flatten(a)
    y = LogSoftmax(logits)"""


@pytest.fixture
def path(tmp_path):
    return save(model(BODY, ("N", 2, 5, 4), W=(2, 1, 2, 2), b=(2,)), tmp_path)


def test_kernel_of_an_imported_network(path):
    source = path.with_name("net.nac")
    source.write_text('input x[40]\noutput onnx("net.onnx", x)[0, 3]')
    point, direction = np.random.default_rng(2).normal(size=(2, 40))
    value, gradient = nacc.load(source).compile().value_and_grad(point)
    below, at, above = (run_nacc(path, point + t * direction)[0, 3] for t in (-1e-6, 0, 1e-6))
    assert value == pytest.approx(at, rel=1e-12)
    assert gradient @ direction == pytest.approx((above - below) / 2e-6, rel=1e-6)


def test_new_rows_pass_through_without_the_file(path):
    rows = np.random.default_rng(3).normal(size=(5, 40))
    expected = run_nacc(path, rows + 0.5, "logits")
    y = nacc.onnx(path, nacc.data("X", rows[:2]) + nacc.input("shift", start=0.5), "logits")
    path.unlink()
    np.testing.assert_allclose(nacc.Circuit(y.sum()).value(y, new={"X": rows}), expected)
