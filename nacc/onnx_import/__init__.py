"""Reads a trained network from an ONNX file into the DAG."""

import os
from pathlib import Path

from nacc.errors import NaccError
from nacc.frontend.expression import Expression, Operand


def onnx(path: str | os.PathLike[str], x: Operand, output: str | None = None) -> Expression:
    """The network's output for `x`, which is reshaped to the network's input.

    `output` chooses among several outputs, and may also name a tensor inside the network.
    """
    if not isinstance(path, str | os.PathLike) or not isinstance(output, str | None):
        raise NaccError(
            "onnx takes a path, a value and optionally the name of an output",
            'Write, say, onnx("net.onnx", x) or onnx("net.onnx", x, output="logits").',
        )
    try:
        from nacc.onnx_import.network import read_network
        from nacc.onnx_import.translate import translate
    except ModuleNotFoundError as error:
        raise NaccError(
            f"reading ONNX files needs the onnx extra ({error})",
            'Install it with pip install "onnx>=1.24".',
        ) from None
    return translate(read_network(Path(path)), x, output)
