"""Proves how far every pixel of a digit may move before an ONNX classifier changes its answer.

Needs the onnx extra. The classifier is fitted here, so that the example needs no model file.
"""

import tempfile
from pathlib import Path

import numpy as np
import onnx

import nacc
from nacc.reports.numbers import at_least, at_most


def save_classifier(images, labels, path):
    """Random relu features, and a last layer fitted by least squares."""
    generator = np.random.default_rng(0)
    first = generator.normal(0, 0.125, (64, 96))
    bias = generator.normal(0, 0.25, 96)
    last = np.linalg.lstsq(np.maximum(images @ first + bias, 0), np.eye(10)[labels])[0]
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        classifier (float[N, 64] image) => (float[N, 10] scores) {
            sums = Gemm(image, first, bias)
            features = Relu(sums)
            scores = MatMul(features, last)
        }""")
    for name, weights in {"first": first, "bias": bias, "last": last}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(weights), name))
    onnx.save(model, path)


def margin(path, image, label, radius):
    """The right class's lead over the next best, on the images within `radius` in each pixel."""
    lower, upper = np.clip([image - radius, image + radius], 0, 1)
    x = nacc.input("x", 64, lower=lower, upper=upper, start=image)
    scores = nacc.onnx(path, x)[0]
    return nacc.Circuit(nacc.min(scores[label] - scores[np.arange(10) != label]))


table = np.genfromtxt(Path(__file__).parent / "data" / "digits.csv", delimiter=",", skip_header=1)
images, labels = table[:, :64] / 16, table[:, 64].astype(int)
with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "digits.onnx"
    save_classifier(images[1:], labels[1:], path)
    for radius in (0.02, 0.2):
        report = margin(path, images[0], labels[0], radius).analyze()
        proven, attained = report.range[0], report.range_attained[0]
        answer = "robust" if proven > 0 else "not robust" if attained < 0 else "undecided"
        print(
            f"radius {radius}: {answer}; the least margin is between "
            f"{at_most(proven)} and {at_least(attained)}"
        )
