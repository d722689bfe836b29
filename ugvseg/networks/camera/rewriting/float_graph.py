"""Converting a model's ONNX file to the canonical float32 graph from which each runtime derives its own."""

from collections.abc import Iterable, Sequence

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto, helper, numpy_helper

from ugvseg.errors import UgvsegError
from ugvseg.networks.camera.images import InputShape
from ugvseg.networks.camera.rewriting.builder import assign_repeated_field, remove_unused_nodes
from ugvseg.networks.card import Card
from ugvseg.networks.model import CARD_FILE, Model
from ugvseg.networks.onnx_files import read_onnx
from ugvseg.networks.sessions import simplify_graph, wrap_errors

MIN_OPSET = 13
"""The first opset with per-channel quantization scales."""
MIN_PROBABILITY = 1e-4
"""The lower bound of a probability before its logarithm. It is a normal (not subnormal) number in FP16."""


def read_graph(model: Model) -> ModelProto:
    """Read the ONNX file unmodified."""
    model.check_weights_unchanged()
    return read_onnx(model.network_path, model.network_files)


def build_float_graph(model: Model, *, output_features: bool = False) -> ModelProto:
    """Validate the network against its card and simplify it.

    The result has one float32 image input and one float32 output: the logits or, with `output_features`, the features.
    """
    proto = read_graph(model)
    graph = proto.graph
    initializer_names = {tensor.name for tensor in graph.initializer}
    assign_repeated_field(graph.input, [value for value in graph.input if value.name not in initializer_names])
    _convert_fp16_to_float32(graph)
    _check_input(model, graph)
    output_name = _get_features_name(model, graph) if output_features else _get_output_name(model, graph)
    if model.card.output_kind == "probabilities" and not output_features:
        output_name = _append_logarithm(graph, output_name)
    assign_repeated_field(graph.output, [helper.make_tensor_value_info(output_name, TensorProto.FLOAT, [None] * 4)])
    remove_unused_nodes(graph)

    with wrap_errors(f"onnxruntime cannot load {model.network_path}"):
        proto = _upgrade_opset(proto)
        proto = onnx.load_from_string(simplify_graph(proto.SerializeToString()))
    used_domains = {node.domain for node in proto.graph.node}
    assign_repeated_field(proto.opset_import, [opset for opset in proto.opset_import if opset.domain in used_domains])
    del proto.graph.value_info[:]
    return proto


def get_input_shape(proto: ModelProto, card: Card) -> InputShape:
    batch_size, _, height, width = _get_dimensions(proto.graph.input[0])
    return InputShape(batch_size, height, width, card.size_multiple)


def _convert_fp16_to_float32(graph: GraphProto) -> None:
    """Convert every FP16 tensor and cast, so that each runtime can choose its own precisions.

    onnxruntime has a converter for the opposite direction only.
    """
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in (*graph.initializer, *(attribute.t for attribute in attributes)):
        if tensor.data_type == TensorProto.FLOAT16:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    for value in (*graph.input, *graph.output, *graph.value_info):
        if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == TensorProto.FLOAT16:
            attribute.i = TensorProto.FLOAT
        if attribute.HasField("g"):
            _convert_fp16_to_float32(attribute.g)


def _append_logarithm(graph: GraphProto, probabilities_name: str) -> str:
    """Append the nodes that convert probabilities to logits, and return the name of the logits."""
    floor_name = f"{probabilities_name}/floor"
    clamped_name = f"{probabilities_name}/positive"
    logits_name = f"{probabilities_name}/log"
    graph.initializer.append(numpy_helper.from_array(np.array(MIN_PROBABILITY, np.float32), floor_name))
    graph.node.append(helper.make_node("Max", [probabilities_name, floor_name], [clamped_name]))
    graph.node.append(helper.make_node("Log", [clamped_name], [logits_name]))
    return logits_name


def _upgrade_opset(proto: ModelProto) -> ModelProto:
    if not any(opset.domain == "" and opset.version < MIN_OPSET for opset in proto.opset_import):
        return proto
    upgraded = onnx.version_converter.convert_version(proto, MIN_OPSET)
    min_ir_version = helper.find_min_ir_version_for([helper.make_opsetid("", MIN_OPSET)])
    upgraded.ir_version = max(upgraded.ir_version, min_ir_version)
    return upgraded


def _check_input(model: Model, graph: GraphProto) -> None:
    image = _find_tensor(model, "input", model.card.input, graph.input)
    if len(graph.input) > 1:
        raise model.create_card_mismatch_error(
            f"the image must be the only input, but the graph has the inputs {_format_names(graph.input)}"
        )
    shape = _get_dimensions(image)
    if len(shape) != 4 or shape[1] not in (3, None) or not _is_float32(image):
        raise model.create_card_mismatch_error(
            f"the input must be float (batch, 3, height, width), not {_format_type(image)}"
        )


def _get_output_name(model: Model, graph: GraphProto) -> str:
    """Return the card's `output`, after validating the tensor's type and its shape, if the graph declares one."""
    output = _find_tensor(model, "output", model.card.output, graph.output)
    shape = _get_dimensions(output)
    class_count = len(model.classes)
    has_valid_shape = not shape or (len(shape) == 4 and shape[1] in (class_count, None))
    if not (_is_float32(output) and has_valid_shape):
        raise model.create_card_mismatch_error(
            f"for {class_count} classes the output must be float (batch, {class_count}, height, width), "
            f"not {_format_type(output)}"
        )
    return output.name


def _get_features_name(model: Model, graph: GraphProto) -> str:
    if model.card.dropout is None:
        raise UgvsegError(f"{model.directory / CARD_FILE} defines no `dropout`, so the model has no features to sample")
    return _find_tensor(model, "dropout.features", model.card.dropout.features, graph.output).name


def _find_tensor(model: Model, card_key: str, name: str, values: Sequence[ValueInfoProto]) -> ValueInfoProto:
    for value in values:
        if value.name == name:
            return value
    raise model.create_card_mismatch_error(f"`{card_key}` is {name!r}, but the graph has {_format_names(values)}")


def _get_dimensions(value: ValueInfoProto) -> list[int | None]:
    return [dim.dim_value if dim.dim_value > 0 else None for dim in value.type.tensor_type.shape.dim]


def _is_float32(value: ValueInfoProto) -> bool:
    return value.type.tensor_type.elem_type == TensorProto.FLOAT


def _format_names(values: Iterable[ValueInfoProto]) -> str:
    return ", ".join(repr(value.name) for value in values)


def _format_type(value: ValueInfoProto) -> str:
    element_type = TensorProto.DataType.Name(value.type.tensor_type.elem_type).lower()
    return f"{element_type} ({', '.join(str(size or '?') for size in _get_dimensions(value))})"
