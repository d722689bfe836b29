"""Reading ONNX files. Importing onnx is slow, so modules that a cached start loads import this one lazily."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, numpy_helper
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from ugvseg.errors import UgvsegError
from ugvseg.networks.sessions import wrap_errors

EXPORT_OPSET = 17
"""The opset of the networks that training writes: the newest that TensorRT 8.6 supports."""


def parse_onnx(content: bytes, path: Path) -> ModelProto:
    """Parse the content of the ONNX file at `path`, without its external weights."""
    with wrap_errors(f"{path} is not a readable ONNX file"):
        return onnx.load_from_string(content)


def read_onnx(path: Path, permitted_files: Sequence[Path]) -> ModelProto:
    """Read an ONNX file and its external weights, which must be in `permitted_files`."""
    with wrap_errors(f"{path} is not a readable ONNX file"):
        proto = onnx.load(path, load_external_data=False)
        external_tensors = filter(uses_external_data, proto.graph.initializer)
        locations = {ExternalDataInfo(tensor).location for tensor in external_tensors}
    unknown_locations = locations - {permitted_file.name for permitted_file in permitted_files}
    if unknown_locations:
        raise UgvsegError(
            f"{path} stores weights in {min(unknown_locations)!r}; they must be in the ONNX file, "
            "or in a file in the same directory whose name ends in .data"
        )
    with wrap_errors(f"the external weights of {path} are corrupt"):
        onnx.load_external_data_for_model(proto, str(path.parent))
    if not proto.graph.node:
        raise UgvsegError(f"{path} contains no nodes; export the network again")
    return proto


def get_initializers(graph: GraphProto) -> dict[str, NDArray[Any]]:
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
