"""The graph for CPU inference: uint8 NHWC input, float32 NHWC output, and integer operators wherever possible.

Each node whose operator and calibrated ranges permit it is lowered to an integer NHWC node. Other nodes are copied, and
a tensor is converted between its integer and float forms only if a node reads it in the other form.

onnxruntime 1.32's `quantize_static` measured worse on the starter with KITTI images, on AVX2. Its graph is 13% slower,
with a float input, transposes and unfolded first layers. It changes 25% of the float labels with 8-bit weights, which
saturate, and 8.6% with `reduce_range`, against 2.6% here.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, helper

from ugvseg.networks.camera.rewriting.builder import GraphBuilder, Operand, get_attributes, iterate_input_names
from ugvseg.networks.camera.rewriting.convolution import Convolution
from ugvseg.networks.camera.rewriting.float_graph import get_input_shape
from ugvseg.networks.card import Card
from ugvseg.networks.model import Int8Calibration
from ugvseg.networks.sessions import PIXEL_INPUT_NAME

MAX_FOLDED_LAYER_CHANNELS = 32
"""Width folding accelerates a first layer with at most this many output channels."""
FOLD_FACTORS = (4, 8, 16)
TO_NHWC = (0, 2, 3, 1)
TO_NCHW = (0, 3, 1, 2)


@dataclass(frozen=True)
class QuantizedTensor:
    """An NHWC uint8 tensor that represents scale * (value - zero_point)."""

    name: str
    scale: float
    zero_point: int
    is_raw_rgb: bool = False
    """The values are RGB pixels, so a convolution that reads them must also apply the card's normalisation."""

    @classmethod
    def from_range(cls, minimum: float, maximum: float) -> "QuantizedTensor":
        """Return an unnamed tensor whose encoding covers the range, extended to include zero."""
        minimum = min(minimum, 0)
        maximum = max(maximum, 0)
        scale = max(maximum - minimum, 1e-6) / 255
        return cls("", scale, round(-minimum / scale))

    @property
    def encoding(self) -> tuple[Operand, Operand]:
        return np.float32(self.scale), np.uint8(self.zero_point)

    @property
    def operands(self) -> tuple[Operand, ...]:
        return self.name, *self.encoding


def build_cpu_graph(float_proto: ModelProto, card: Card, calibration: Int8Calibration | None) -> ModelProto:
    """Lower a canonical float graph. If `calibration` is None, only its input and output change."""
    return _CpuLowering(float_proto, card, calibration).lower_graph()


class _CpuLowering:
    """Each `_lower_*` method emits the integer form of a node, and returns whether that replaces the float node."""

    def __init__(self, proto: ModelProto, card: Card, calibration: Int8Calibration | None) -> None:
        self._nodes = proto.graph.node
        self._output_name = proto.graph.output[0].name
        self._card = card
        self._input_shape = get_input_shape(proto, card)
        self._builder = GraphBuilder(proto)
        self._add_node = self._builder.add_node
        self._ranges = dict(calibration.ranges if calibration else {})
        self._float_layers = set(calibration.float_layers if calibration else ())
        self._consumer_counts = Counter(name for node in self._nodes for name in iterate_input_names(node))
        self._consumer_counts[self._output_name] += 1
        self._relu_output_by_input = {node.input[0]: node.output[0] for node in self._nodes if self._is_relu(node)}
        # The tensors that exist so far in each form, by their names in the float graph.
        self._quantized_tensors: dict[str, QuantizedTensor] = {}
        self._float_tensors = set(self._builder.constants)
        self._exclude_float_layer_inputs()

    def lower_graph(self) -> ModelProto:
        self._add_pixel_input()
        lowerings: dict[str, Callable[[NodeProto], bool]] = {
            "Conv": self._lower_conv,
            "Add": self._lower_add,
            "Relu": self._is_fused_activation,
            "Clip": self._is_fused_activation,
            "Concat": self._lower_concat,
            "MaxPool": self._lower_max_pool,
            "AveragePool": self._lower_average_pool,
            "GlobalAveragePool": self._lower_global_mean,
            "ReduceMean": self._lower_global_mean,
            "Resize": self._lower_resize,
            "Shape": self._lower_shape,
        }
        for node in self._nodes:
            lower_node = lowerings.get(node.op_type) if self._ranges else None
            if lower_node is None or not lower_node(node):
                self._copy_float_node(node)
        # onnxruntime cancels this transpose against the one that follows the last integer node.
        self._ensure_float_form(self._output_name)
        output_name = self._add_node("Transpose", self._output_name, perm=TO_NHWC)
        pixel_shape = [self._input_shape.batch_size, self._input_shape.height, self._input_shape.width, 3]
        return self._builder.build_model(
            helper.make_tensor_value_info(PIXEL_INPUT_NAME, TensorProto.UINT8, pixel_shape),
            [helper.make_tensor_value_info(output_name, TensorProto.FLOAT, [None] * 4)],
        )

    def _is_relu(self, node: NodeProto) -> bool:
        """A Clip with minimum 0, such as ReLU6, also counts: its calibrated range enforces its maximum."""
        if node.op_type == "Clip" and len(node.input) > 1:
            return bool(self._builder.constants.get(node.input[1]) == 0)
        return node.op_type == "Relu"

    def _exclude_float_layer_inputs(self) -> None:
        """Keep the producer of a float layer's input in float too, since the layer's error may come from that input."""
        float_inputs = {node.input[0] for node in self._nodes if node.input and node.output[0] in self._float_layers}
        relu_inputs = {name for name, output in self._relu_output_by_input.items() if output in float_inputs}
        for name in float_inputs | relu_inputs:
            self._ranges.pop(name, None)

    def _get_pixel_statistics(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return the card's mean and standard deviation, scaled to pixel values of 0 to 255."""
        return 255 * np.array(self._card.mean, np.float32), 255 * np.array(self._card.std, np.float32)

    def _add_pixel_input(self) -> None:
        """Define both forms of the float graph's input in terms of the uint8 pixels."""
        mean, std = self._get_pixel_statistics()
        planes = self._add_node("Transpose", PIXEL_INPUT_NAME, perm=TO_NCHW)
        if self._card.channel_order == "bgr":
            planes = self._add_node("Gather", planes, np.array([2, 1, 0]), axis=1)
        planes = self._add_node("Cast", planes, to=TensorProto.FLOAT)
        centred = self._add_node("Sub", planes, mean[:, None, None])
        self._add_node("Mul", centred, 1 / std[:, None, None], output_name=self._card.input)
        self._float_tensors.add(self._card.input)
        # Padding uses one zero point for all channels, so it is set to the grey level nearest to the mean colour.
        zero_point = int(np.clip(mean.mean().round(), 0, 255))
        self._quantized_tensors[self._card.input] = QuantizedTensor(PIXEL_INPUT_NAME, 1, zero_point, is_raw_rgb=True)

    def _copy_float_node(self, node: NodeProto) -> None:
        for name in iterate_input_names(node):
            self._ensure_float_form(name)
        self._builder.nodes.append(node)
        self._float_tensors.update(node.output)

    def _ensure_float_form(self, name: str) -> None:
        if name not in self._float_tensors and name in self._quantized_tensors:
            nhwc_name = self._add_node("DequantizeLinear", *self._quantized_tensors[name].operands)
            self._define_float_form(name, nhwc_name)

    def _define_float_form(self, name: str, nhwc_name: str) -> None:
        self._add_node("Transpose", nhwc_name, perm=TO_NCHW, output_name=name)
        self._float_tensors.add(name)

    def _get_quantized_activation(self, name: str) -> QuantizedTensor | None:
        """Return the tensor's existing integer form, unless that is raw RGB."""
        tensor = self._quantized_tensors.get(name)
        return tensor if tensor and not tensor.is_raw_rgb else None

    def _ensure_quantized_form(self, name: str) -> QuantizedTensor:
        if name not in self._quantized_tensors:
            target = QuantizedTensor.from_range(*self._ranges[name])
            nhwc_name = self._add_node("Transpose", name, perm=TO_NHWC)
            quantized_name = self._add_node("QuantizeLinear", nhwc_name, *target.encoding)
            self._quantized_tensors[name] = replace(target, name=quantized_name)
        return self._quantized_tensors[name]

    def _select_output(self, node: NodeProto) -> tuple[str, QuantizedTensor]:
        """Return the name and encoding of a node's output. A following ReLU is fused, as saturation at zero."""
        name = node.output[0]
        relu_name = self._relu_output_by_input.get(name)
        if relu_name is not None and relu_name in self._ranges and self._consumer_counts[name] == 1:
            return relu_name, QuantizedTensor.from_range(0, self._ranges[relu_name][1])
        return name, QuantizedTensor.from_range(*self._ranges[name])

    def _is_fused_activation(self, node: NodeProto) -> bool:
        return node.output[0] in self._quantized_tensors

    def _lower_conv(self, node: NodeProto) -> bool:
        conv = Convolution.from_node(node, self._builder.constants)
        is_calibrated = node.input[0] in self._ranges and node.output[0] in self._ranges
        if conv is None or not is_calibrated or node.output[0] in self._float_layers:
            return False
        source = self._ensure_quantized_form(node.input[0])
        if source.is_raw_rgb:
            if conv.groups > 1:
                return False
            conv = self._fuse_normalisation(conv, source.zero_point)
        if node.output[0] == self._output_name and conv.is_pointwise:
            self._add_classifier(conv, source)
        else:
            name, target = self._select_output(node)
            self._quantized_tensors[name] = self._add_convolution(conv, source, target)
        return True

    def _fuse_normalisation(self, conv: Convolution, zero_point: int) -> Convolution:
        mean, std = self._get_pixel_statistics()
        conv = conv.fuse_input_affine(1 / std, (zero_point - mean) / std)
        return replace(conv, weight=conv.weight[:, ::-1]) if self._card.channel_order == "bgr" else conv

    def _add_classifier(self, conv: Convolution, source: QuantizedTensor) -> None:
        """Convert the int32 accumulators directly to float, since 8-bit logits would have ties."""
        weight, weight_scales = conv.quantize_weights(source.scale)
        input_scale, input_zero_point = source.encoding
        nhwc_name = self._add_node(
            "com.microsoft.MatMulIntegerToFloat",
            source.name,
            weight[:, :, 0, 0].T,
            input_scale,
            weight_scales,
            input_zero_point,
            np.zeros(len(weight_scales), np.int8),
            conv.bias,
        )
        self._define_float_form(self._output_name, nhwc_name)

    def _add_convolution(self, conv: Convolution, source: QuantizedTensor, target: QuantizedTensor) -> QuantizedTensor:
        """Add an integer convolution, with the width folded into the channels if that is faster."""
        channel_count = len(conv.bias)
        should_fold = source.name == PIXEL_INPUT_NAME and channel_count <= MAX_FOLDED_LAYER_CHANNELS
        folding = self._find_width_folding(conv) if should_fold else None
        if folding is None:
            return replace(target, name=self._add_qlinear_conv(conv, source, target))
        fold_factor, folded_conv = folding
        folded_input = self._add_node("Reshape", source.name, np.array([0, 0, -1, 3 * fold_factor]))
        folded_output = self._add_qlinear_conv(folded_conv, replace(source, name=folded_input), target)
        return replace(target, name=self._add_node("Reshape", folded_output, np.array([0, 0, -1, channel_count])))

    def _find_width_folding(self, conv: Convolution) -> tuple[int, Convolution] | None:
        """Return the smallest fold factor that enables onnxruntime's direct kernel, and the folded convolution.

        That kernel needs a multiple of 4 input channels and a multiple of 8 output channels.
        """
        width_multiple = self._input_shape.width or self._input_shape.size_multiple
        for fold_factor in FOLD_FACTORS:
            folded_conv = conv.fold_width(fold_factor)
            if folded_conv and width_multiple % fold_factor == 0 and len(folded_conv.bias) % 8 == 0:
                return fold_factor, folded_conv
        return None

    def _add_qlinear_conv(self, conv: Convolution, source: QuantizedTensor, target: QuantizedTensor) -> str:
        weight, weight_scales = conv.quantize_weights(source.scale)
        return self._add_node(
            "com.microsoft.QLinearConv",
            *source.operands,
            weight,
            weight_scales,
            np.zeros(len(weight_scales), np.int8),
            *target.encoding,
            np.rint(conv.bias / weight_scales / source.scale).astype(np.int32),
            channels_last=1,
            strides=conv.strides,
            dilations=conv.dilations,
            group=conv.groups,
            auto_pad=conv.auto_pad,
            pads=conv.pads if conv.auto_pad == b"NOTSET" else None,
        )

    def _lower_add(self, node: NodeProto) -> bool:
        left, right = map(self._get_quantized_activation, node.input)
        if left is None or right is None or node.output[0] not in self._ranges:
            return False
        name, target = self._select_output(node)
        sum_name = self._add_node("com.microsoft.QLinearAdd", *left.operands, *right.operands, *target.encoding)
        self._quantized_tensors[name] = replace(target, name=sum_name)
        return True

    def _lower_concat(self, node: NodeProto) -> bool:
        sources = list(filter(None, map(self._get_quantized_activation, node.input)))
        if len(sources) < len(node.input) or node.output[0] not in self._ranges:
            return False
        name, target = self._select_output(node)
        operands = [operand for source in sources for operand in source.operands]
        nhwc_axis = TO_NCHW[get_attributes(node)["axis"]]
        concatenated_name = self._add_node("com.microsoft.QLinearConcat", *target.encoding, *operands, axis=nhwc_axis)
        self._quantized_tensors[name] = replace(target, name=concatenated_name)
        return True

    def _lower_max_pool(self, node: NodeProto) -> bool:
        source = self._get_quantized_activation(node.input[0])
        outputs_indices = len(node.output) > 1
        if source is None or outputs_indices:
            return False
        attributes = get_attributes(node)
        attributes.pop("storage_order", None)
        pooled_name = self._add_node("com.microsoft.NhwcMaxPool", source.name, **attributes)
        self._quantized_tensors[node.output[0]] = replace(source, name=pooled_name)
        return True

    def _lower_average_pool(self, node: NodeProto) -> bool:
        source = self._quantized_tensors.get(node.input[0])
        attributes = get_attributes(node)
        dilations = attributes.pop("dilations", ())
        if source is None or any(dilation != 1 for dilation in dilations):
            return False
        if not source.is_raw_rgb:
            pooled_name = self._add_node(
                "com.microsoft.QLinearAveragePool", *source.operands, *source.encoding, channels_last=1, **attributes
            )
            self._quantized_tensors[node.output[0]] = replace(source, name=pooled_name)
            return True
        has_auto_pad = attributes.get("auto_pad", b"NOTSET") != b"NOTSET"
        if any(attributes.get("pads", ())) or attributes.get("ceil_mode") or has_auto_pad:
            return False
        # With three channels, a box filter convolution is faster than QLinearAveragePool.
        box = np.ones(attributes["kernel_shape"], np.float32)
        weight = np.eye(3, dtype=np.float32)[:, :, None, None] * box / box.sum()
        box_filter = Convolution(weight, np.zeros(3, np.float32), tuple(attributes.get("strides", (1, 1))))
        self._quantized_tensors[node.output[0]] = self._add_convolution(box_filter, source, source)
        return False  # The float node is also copied, so that a float consumer reads exact, normalised values.

    def _lower_global_mean(self, node: NodeProto) -> bool:
        source = self._get_quantized_activation(node.input[0])
        if source is None:
            return False
        if node.op_type == "ReduceMean":
            attributes = get_attributes(node)
            axes = self._builder.constants.get(node.input[1], ()) if len(node.input) > 1 else attributes.get("axes", ())
            if {axis % 4 for axis in axes} != {2, 3} or not attributes.get("keepdims", 1):
                return False
        mean_name = self._add_node(
            "com.microsoft.QLinearGlobalAveragePool", *source.operands, *source.encoding, channels_last=1
        )
        self._quantized_tensors[node.output[0]] = replace(source, name=mean_name)
        return True

    def _lower_resize(self, node: NodeProto) -> bool:
        source = self._get_quantized_activation(node.input[0])
        attributes = get_attributes(node)
        is_unsupported = (
            "axes" in attributes
            or attributes.get("antialias")
            or attributes.get("coordinate_transformation_mode") == b"tf_crop_and_resize"
            or attributes.get("mode") == b"cubic"
        )
        if source is None or is_unsupported:
            return False
        scales_and_sizes = [self._permute_resize_argument(name) for name in node.input[2:]]
        if attributes.get("mode") != b"linear":
            resized_name = self._add_node("Resize", source.name, "", *scales_and_sizes, **attributes)
            self._quantized_tensors[node.output[0]] = replace(source, name=resized_name)
            return True
        # onnxruntime's integer interpolation truncates, which biases the logits, and is three times slower than float.
        dequantized_name = self._add_node("DequantizeLinear", *source.operands)
        resized_name = self._add_node("Resize", dequantized_name, "", *scales_and_sizes, **attributes)
        if node.output[0] == self._output_name or node.output[0] not in self._ranges:
            self._define_float_form(node.output[0], resized_name)
        else:
            name, target = self._select_output(node)
            quantized_name = self._add_node("QuantizeLinear", resized_name, *target.encoding)
            self._quantized_tensors[name] = replace(target, name=quantized_name)
        return True

    def _permute_resize_argument(self, name: str) -> str:
        """Reorder `scales` or `sizes` to NHWC. Return "" if it is omitted, which older opsets do by an empty tensor."""
        is_empty = name in self._builder.constants and self._builder.constants[name].size == 0
        if not name or is_empty:
            return ""
        return self._add_node("Gather", name, np.array(TO_NHWC))

    def _lower_shape(self, node: NodeProto) -> bool:
        source = self._quantized_tensors.get(node.input[0])
        if source is None:
            return False
        attributes = get_attributes(node)
        nhwc_axes = np.array(TO_NCHW[attributes.get("start") : attributes.get("end")], np.int64)
        nhwc_shape_name = self._add_node("Shape", source.name)
        self._add_node("Gather", nhwc_shape_name, nhwc_axes, output_name=node.output[0])
        self._float_tensors.add(node.output[0])
        return True
