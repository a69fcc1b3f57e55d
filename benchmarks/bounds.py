"""Compares nacc's bounds with attained values, and with published methods on a trained classifier.

    python -m benchmarks.bounds [ACAS_FOLDER] [--time-limit 15] [--vnn FOLDER] [--only PATTERN]

The first folder holds .nac files that read ACAS Xu networks. With --vnn, the folder of VNN-COMP
2021's benchmarks, all 45 of those are run over property 1's box, and mnistfc's 256x2 over [0, 1].
"""

import argparse
import re
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Table
from scipy.ndimage import zoom
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

from benchmarks.timing import timed
from nacc.bounds.analysis import analyze
from nacc.frontend import declare, functions
from nacc.language import load_program
from nacc.language.vnnlib import read_specification
from nacc.onnx_import import onnx
from nacc.program.program import make_program

RADII = (0.003, 0.01, 0.02, 0.03, 0.1)


def trained_layers():
    """A 784-256-256-10 classifier of scikit-learn's digits at 28 by 28 pixels, and one image."""
    digits = load_digits()
    images = zoom(digits.images / 16, (1, 3.5, 3.5), order=1).reshape(-1, 784)
    model = MLPClassifier((256, 256), max_iter=40, tol=1e-2, n_iter_no_change=3, random_state=0)
    model.fit(images, digits.target)
    return list(zip(model.coefs_, model.intercepts_, strict=True)), images[0]


def classifier(layers, image, radius):
    """The first class's score, over the images within `radius` of `image` in every pixel."""
    values = declare.input("x", 784, lower=image - radius, upper=image + radius, start=image)
    for weights, bias in layers[:-1]:
        values = functions.relu(values @ weights + bias)
    return make_program((values @ layers[-1][0] + layers[-1][1])[0])


def first_outputs(folder):
    networks = sorted((folder / "acasxu").glob("*.onnx"))
    (posed,) = read_specification(networks[0], folder / "acasxu" / "prop_1.vnnlib")
    boxes = dict.fromkeys(networks, posed.region[:2])
    boxes[folder / "mnistfc" / "mnist-net_256x2.onnx"] = np.zeros(784), np.ones(784)
    for path, (lower, upper) in boxes.items():
        x = declare.input("x", len(lower), lower=lower, upper=upper, start=(lower + upper) / 2)
        yield path.stem, make_program(onnx(path, x).reshape(-1)[0])


def eclipse_fast(layers):
    """The closed form of Xu and Sivaranjani's ECLipsE-Fast, a global constant, for that score."""
    inverse = np.eye(784)
    for weights, _ in layers[:-1]:
        gram = weights.T @ inverse @ weights
        multiplier = 2 / np.linalg.eigvalsh(gram)[-1]
        inverse = np.linalg.inv(multiplier * np.eye(len(gram)) - multiplier**2 / 4 * gram)
    score = layers[-1][0][:, 0]
    return np.sqrt(score @ inverse @ score)


def row(program, time_limit):
    seconds, report = timed(lambda: analyze(program, time_limit=time_limit))
    ranges = ("{:.4g}, {:.4g}".format(*ends) for ends in (report.range, report.range_attained))
    slopes = (report.recursive.lipschitz, report.lipschitz, report.lipschitz_attained)
    return (
        *ranges,
        *(f"{slope:.4g}" for slope in slopes),
        f"{report.effort.boxes:,}",
        f"{seconds:.1f}",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("acas", type=Path, nargs="?")
    parser.add_argument("--time-limit", type=float)
    parser.add_argument("--vnn", type=Path)
    parser.add_argument("--only", type=re.compile, default="")
    arguments = parser.parse_args()
    files = sorted(arguments.acas.glob("*.nac")) if arguments.acas else []
    programs = {path.stem: load_program(path) for path in files}
    layers, image = trained_layers()
    programs |= {f"digits, {radius}": classifier(layers, image, radius) for radius in RADII}
    programs |= first_outputs(arguments.vnn) if arguments.vnn else {}
    programs = {name: each for name, each in programs.items() if arguments.only.search(name)}
    columns = ("circuit", "range", "attained", "recursive L", "L", "attained", "boxes", "seconds")
    table = Table(*columns, caption=f"ECLipsE-Fast on the classifier: {eclipse_fast(layers):.4g}")
    # A first run builds the compiled code, which later runs find on disk.
    for program in programs.values():
        analyze(program, time_limit=0.5)
    for name, program in programs.items():
        table.add_row(name, *row(program, arguments.time_limit))
    Console(width=150).print(table)


if __name__ == "__main__":
    main()
