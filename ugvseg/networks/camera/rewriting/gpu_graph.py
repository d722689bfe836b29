"""The graph from which TensorRT builds an engine, with the precision of each layer stated explicitly.

TensorRT 11 has no precision flags and 8.6 has no FP16 scales. The only form that both accept has float32 Q/DQ pairs
for the INT8 layers and casts for the FP16 layers. The pairs are inserted where TensorRT fuses them: on the inputs of
weighted layers and on residual connections, never on a layer's output. They are symmetric, and biases stay in float.

onnxruntime 1.32's tools measured worse on the starter with KITTI images. `quantize_static` changes 6.6% of the float
labels, against 3.3% here. For a mixed-precision graph `convert_float_to_float16` inserts 232 casts, and reducing them
to the 16 inserted here takes 7 s.
"""

import copy
from collections.abc import Collection, Mapping

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto

from ugvseg.networks.camera.rewriting.builder import GraphBuilder, assign_repeated_field, get_attributes
from ugvseg.networks.camera.rewriting.convolution import MIN_SCALE, round_preserving_sums
from ugvseg.networks.model import Int8Calibration
from ugvseg.networks.onnx_files import get_initializers

INT8_MAX = 127
FP16_MAX = 65504
MIN_ACTIVATION_RANGE = 1e-6
OUTPUT_CHANNEL_AXES = {"Conv": 0, "ConvTranspose": 1, "MatMul": 1}
"""The operators of weighted layers, and the weight axis that has per-channel scales."""
INT8_CONSUMER_OPERATORS = {"Add", "AveragePool", "GlobalAveragePool", "Resize"}
"""These read the INT8 form of a tensor if it has one, so that its producer need not also write a float form."""
FP16_SAFE_OPERATORS = {"Add", "AveragePool", "Concat", "LeakyRelu", "MaxPool", "Mul", "Relu", "Resize", "Sigmoid"}
"""These run in FP16 if their inputs do. Large reductions and exponentials are excluded, since they can overflow."""


def find_weighted_layers(proto: ModelProto) -> list[str]:
    """Return the output names of the layers that TensorRT can run in INT8."""
    initializers = get_initializers(proto.graph)

    def is_supported(node: NodeProto) -> bool:
        weight = initializers.get(node.input[1])
        expected_rank = 2 if node.op_type == "MatMul" else 4
        if weight is None or weight.dtype != np.float32 or weight.ndim != expected_rank:
            return False
        return node.op_type != "ConvTranspose" or get_attributes(node).get("group", 1) == 1

    return [node.output[0] for node in proto.graph.node if node.op_type in OUTPUT_CHANNEL_AXES and is_supported(node)]


def build_gpu_graph(float_proto: ModelProto, calibration: Int8Calibration | None, *, fp16: bool = True) -> ModelProto:
    """Convert the layers that `calibration` permits to INT8, and the others to FP16 unless `fp16` is false."""
    weighted_layers = set(find_weighted_layers(float_proto))
    ranges = calibration.ranges if calibration else {}
    int8_layers = {
        node.output[0]
        for node in float_proto.graph.node
        if node.output[0] in weighted_layers and node.input[0] in ranges
    }
    if calibration:
        int8_layers.difference_update(calibration.float_layers)
    proto = _insert_qdq_nodes(float_proto, int8_layers, ranges)
    return _insert_fp16_casts(proto, weighted_layers - int8_layers) if fp16 else proto


def _insert_qdq_nodes(
    proto: ModelProto, int8_layers: set[str], ranges: Mapping[str, tuple[float, float]]
) -> ModelProto:
    builder = GraphBuilder(proto)
    nodes = [copy.copy(node) for node in proto.graph.node]
    int8_tensors = {node.input[0] for node in nodes if node.output[0] in int8_layers}
    # TensorRT fuses an Add into the layer that produces one of its inputs, if the other input is INT8.
    int8_tensors |= {node.input[1] for node in nodes if node.op_type == "Add" and set(node.input) <= int8_layers}
    int8_tensors.intersection_update(ranges)
    dequantized_names: dict[str, str] = {}

    def quantize_activation(name: str) -> str:
        if name not in dequantized_names:
            dequantized_names[name] = _add_activation_qdq(builder, name, ranges[name])
        return dequantized_names[name]

    for node in nodes:
        if node.output[0] in int8_layers:
            node.input[0] = quantize_activation(node.input[0])
            node.input[1] = _add_weight_qdq(builder, node.input[1], OUTPUT_CHANNEL_AXES[node.op_type])
        elif node.op_type in INT8_CONSUMER_OPERATORS:
            input_names = [quantize_activation(name) if name in int8_tensors else name for name in node.input]
            assign_repeated_field(node.input, input_names)
        builder.nodes.append(node)
    return builder.build_model(proto.graph.input[0], proto.graph.output)


def _add_activation_qdq(builder: GraphBuilder, name: str, value_range: tuple[float, float]) -> str:
    minimum, maximum = value_range
    scale = np.float32(max(abs(minimum), abs(maximum), MIN_ACTIVATION_RANGE) / INT8_MAX)
    zero_point = np.int8(0)
    quantized_name = builder.add_node("QuantizeLinear", name, scale, zero_point)
    return builder.add_node("DequantizeLinear", quantized_name, scale, zero_point)


def _add_weight_qdq(builder: GraphBuilder, name: str, channel_axis: int) -> str:
    weight = np.moveaxis(builder.constants[name], channel_axis, 0)
    channel_maxima = np.abs(weight).max(tuple(range(1, weight.ndim)), keepdims=True)
    scales = (channel_maxima / INT8_MAX).clip(MIN_SCALE, None)
    # TensorRT 8.6 accepts only float weights and quantizes them itself. Exact multiples of the scale are unchanged.
    rounded_weight = np.moveaxis(round_preserving_sums(weight / scales) * scales, 0, channel_axis).astype(np.float32)
    scales = scales.ravel().astype(np.float32)
    zero_points = np.zeros(scales.size, np.int8)
    quantized_name = builder.add_node("QuantizeLinear", rounded_weight, scales, zero_points, axis=channel_axis)
    return builder.add_node("DequantizeLinear", quantized_name, scales, zero_points, axis=channel_axis)


def _insert_fp16_casts(proto: ModelProto, fp16_layers: Collection[str]) -> ModelProto:
    builder = GraphBuilder(proto, name_prefix="half")
    fp16_names: dict[str, str] = {}
    computed_in_fp16: set[str] = set()

    def cast_to_fp16(name: str) -> str:
        if name not in fp16_names:
            fp16_name = fp16_names[name] = f"{name}/half"
            if name in builder.constants:
                builder.constants[fp16_name] = builder.constants[name].clip(-FP16_MAX, FP16_MAX).astype(np.float16)
            else:
                builder.add_node("Cast", name, to=TensorProto.FLOAT16, output_name=fp16_name)
        return fp16_names[name]

    for node in map(copy.copy, proto.graph.node):
        output_name = node.output[0]
        # The other inputs of Resize specify its geometry, and keep their types.
        data_inputs = node.input[:1] if node.op_type == "Resize" else list(filter(None, node.input))
        is_fp16_safe = node.op_type in FP16_SAFE_OPERATORS and len(node.output) == 1
        inherits_fp16 = is_fp16_safe and set(data_inputs) <= computed_in_fp16
        if output_name not in fp16_layers and not inherits_fp16:
            builder.nodes.append(node)
            continue
        assign_repeated_field(node.input, [cast_to_fp16(name) if name in data_inputs else name for name in node.input])
        node.output[0] = fp16_names[output_name] = f"{output_name}/half"
        computed_in_fp16.add(output_name)
        builder.nodes.append(node)
        # `build_model` removes this cast if no node reads the float32 form.
        builder.add_node("Cast", fp16_names[output_name], to=TensorProto.FLOAT, output_name=output_name)
    return builder.build_model(proto.graph.input[0], proto.graph.output)
