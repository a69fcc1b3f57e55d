"""An ONNX file and its weights. Nothing is allocated on the word of the file alone."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from nacc import limits
from nacc.errors import NaccError
from nacc.files.zipped import unzipped_bytes
from nacc.ir import build

FILE_BYTES = 1 << 28
# What a network may compute from its own constants, beyond one number for each byte on disk.
SPARE_ELEMENTS = 1 << 23
OLDEST_OPSET = 7

STANDARD_DOMAINS = ("", "ai.onnx")
REAL_TYPES = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)
WHOLE_TYPES = (TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL)
EXPORT_AGAIN = "The file is damaged or incomplete. Export or copy it again."


@dataclass(frozen=True, eq=False)
class OnnxFile:
    path: Path
    graph: onnx.GraphProto
    opset: int
    file_bytes: int


def read_network(path: Path) -> OnnxFile:
    if _file_size(path) > FILE_BYTES:
        raise NaccError(
            f"{path.name} is over the limit of {FILE_BYTES:,} bytes",
            "Save it with its weights in an external data file.",
        )
    content = unzipped_bytes(path, FILE_BYTES)
    try:
        model = onnx.ModelProto.FromString(content)
    except DecodeError, UnicodeDecodeError:
        model = onnx.ModelProto()
    opsets = [entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS]
    if not model.graph.output or not model.opset_import:
        raise NaccError(
            f"{path.name} is not an ONNX model, or is damaged",
            "Export the network again, for example with torch.onnx.export.",
        )
    opset, newest = max(opsets, default=OLDEST_OPSET), onnx.defs.onnx_opset_version()
    if not OLDEST_OPSET <= opset <= newest:
        raise NaccError(
            f"{path.name} uses opset {opset}, and only {OLDEST_OPSET} to {newest} can be read",
            "Export it for another opset, or for a newer one upgrade the onnx package.",
        )
    return OnnxFile(path.absolute(), model.graph, opset, len(content))


def _file_size(path: Path) -> int:
    try:
        if path.is_file():
            return path.stat().st_size
    except (OSError, ValueError) as error:
        raise NaccError(f"cannot read {path}: {error}") from None
    raise NaccError(f"there is no file {path}", "Check the name and the folder.")


def type_name(element_type: int) -> str:
    names = {number: name for name, number in TensorProto.DataType.items()}
    return str(names.get(element_type, element_type)).lower()


@dataclass
class Store:
    """Reads a network's tensors, and keeps its constants in proportion to its files."""

    network: OnnxFile
    spent: int = 0
    data_files: dict[Path, int] = field(default_factory=dict)

    def reserve(self, elements: int) -> None:
        self.spent += elements
        on_disk = self.network.file_bytes + sum(self.data_files.values())
        allowed = min(SPARE_ELEMENTS + on_disk, limits.STORED_ELEMENTS)
        if self.spent > allowed:
            raise NaccError(
                f"the network's constants would take {self.spent:,} numbers, "
                f"over the limit of {allowed:,} for files of this size",
                "If the file is sound, export it with its constants folded.",
            )

    def read(self, tensor: TensorProto) -> NDArray[Any]:
        shape = tuple(tensor.dims)
        if tensor.data_type not in REAL_TYPES + WHOLE_TYPES:
            raise NaccError(
                f"the tensor {tensor.name!r} has the unsupported type "
                f"{type_name(tensor.data_type)}",
                "Export the network in floating point, without quantization.",
            )
        if min(shape, default=0) < 0:
            raise NaccError(f"the tensor {tensor.name!r} has a negative length", EXPORT_AGAIN)
        build.check_size(shape)
        try:
            if tensor.data_location == TensorProto.EXTERNAL:
                return self._read_external(tensor).reshape(shape)
            array = numpy_helper.to_array(tensor)
        except (ValueError, TypeError, OSError) as error:
            raise NaccError(
                f"the tensor {tensor.name!r} of shape {shape} cannot be read: {error}", EXPORT_AGAIN
            ) from None
        self.reserve(array.size)
        return array

    def _read_external(self, tensor: TensorProto) -> NDArray[Any]:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, folder = entries.get("location", ""), self.network.path.parent.resolve()
        path = (folder / location).resolve()
        if path.parent != folder or Path(location).is_absolute():
            raise NaccError(
                f"the weights {tensor.name!r} are in {location!r}, which is not beside the model",
                "Keep the data file itself, not a link to it, in the model's folder.",
            )
        self.data_files[path] = _file_size(path)
        element = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        count, offset = math.prod(tensor.dims), int(entries.get("offset", 0))
        length = count * element.itemsize
        if int(entries.get("length", length)) != length:
            raise ValueError(f"it needs {length:,} bytes, not {entries['length']}")
        if not 0 <= offset <= self.data_files[path] - length:
            raise ValueError(f"it lies outside {path.name}")
        self.reserve(count)
        return np.fromfile(path, element, count, offset=offset)
