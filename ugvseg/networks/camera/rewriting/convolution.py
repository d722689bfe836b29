"""The parameters of a convolution, equivalent transformations of them, and their INT8 quantization."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto

from ugvseg.networks.camera.rewriting.builder import get_attributes

MAX_PAIR_SUM = 126
"""The limit on the sum of two adjacent weights. Rounding adds at most 2, and 128 * 255 fits in int16."""
MAX_QUANTIZED_BIAS = 2**30
MIN_SCALE = 1e-12


@dataclass(frozen=True)
class Convolution:
    weight: NDArray[np.float32]
    """(output channels, input channels / groups, kernel height, kernel width)."""
    bias: NDArray[np.float32]
    strides: tuple[int, ...] = (1, 1)
    pads: tuple[int, ...] = (0, 0, 0, 0)
    """Top, left, bottom, right."""
    dilations: tuple[int, ...] = (1, 1)
    groups: int = 1
    auto_pad: bytes = b"NOTSET"

    @classmethod
    def from_node(cls, node: NodeProto, constants: Mapping[str, NDArray[Any]]) -> "Convolution | None":
        """Return None unless `node` is a two-dimensional convolution with constant float32 weights."""
        parameter_names = [name for name in node.input[1:] if name]
        if node.op_type != "Conv" or any(name not in constants for name in parameter_names):
            return None
        weight = constants[parameter_names[0]]
        if weight.ndim != 4 or weight.dtype != np.float32:
            return None
        attributes = get_attributes(node)
        return cls(
            weight=weight,
            bias=constants[parameter_names[1]] if len(parameter_names) > 1 else np.zeros(len(weight), np.float32),
            strides=tuple(attributes.get("strides", cls.strides)),
            pads=tuple(attributes.get("pads", cls.pads)),
            dilations=tuple(attributes.get("dilations", cls.dilations)),
            groups=attributes.get("group", cls.groups),
            auto_pad=attributes.get("auto_pad", cls.auto_pad),
        )

    @property
    def is_pointwise(self) -> bool:
        return self.weight.shape[2:] == self.strides == (1, 1) and not any(self.pads) and self.groups == 1

    def fuse_input_affine(self, gains: NDArray[np.floating], offsets: NDArray[np.floating]) -> "Convolution":
        """Return the convolution of x that equals this convolution of gains * x + offsets, except at the padding.

        `gains` and `offsets` have one value per input channel.
        """
        weight = self.weight * gains[:, None, None]
        bias = self.bias + self.weight.sum((2, 3)) @ offsets
        return replace(self, weight=weight, bias=bias)

    def fold_width(self, fold_factor: int) -> "Convolution | None":
        """Return the equivalent convolution on an input whose width is folded into its channels, if there is one.

        Each group of `fold_factor` adjacent pixels becomes one pixel, which in NHWC is a reshape without a copy.
        A layer with few channels then fills the vector registers, at the cost of multiplying by some zero weights.
        """
        output_channels, input_channels, kernel_height, kernel_width = self.weight.shape
        row_stride, column_stride = self.strides
        top, left, bottom, right = self.pads
        has_same_padding = kernel_width - column_stride <= left + right < kernel_width
        has_default_geometry = self.dilations == (1, 1) and self.auto_pad == b"NOTSET"
        if fold_factor % column_stride or not has_same_padding or not has_default_geometry:
            return None
        outputs_per_group = fold_factor // column_stride
        folded_left = math.ceil(left / fold_factor)
        folded_right = max(0, math.ceil((kernel_width - column_stride - left) / fold_factor))
        padded_width = (folded_left + 1 + folded_right) * fold_factor
        kernels = np.zeros(
            (outputs_per_group, output_channels, kernel_height, padded_width, input_channels), np.float32
        )
        for output_index in range(outputs_per_group):
            start = folded_left * fold_factor + output_index * column_stride - left
            kernels[output_index, :, :, start : start + kernel_width] = self.weight.transpose(0, 2, 3, 1)
        weight = kernels.reshape(outputs_per_group * output_channels, kernel_height, -1, fold_factor * input_channels)
        return Convolution(
            weight=weight.transpose(0, 3, 1, 2),
            bias=np.tile(self.bias, outputs_per_group),
            strides=(row_stride, 1),
            pads=(top, folded_left, bottom, folded_right),
        )

    def quantize_weights(self, input_scale: float) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
        """Return INT8 weights that cannot saturate on any CPU, and the scale of each output channel.

        Without VNNI, x86 adds the products of two adjacent weights in int16. Limiting the sum of each such pair loses
        half as much precision as limiting every weight to 7 bits.
        """
        rows = self.weight.transpose(0, 2, 3, 1).reshape(len(self.weight), -1)
        pair_sums = rows[:, 1:] + rows[:, :-1]
        weight_scales = np.abs(np.hstack([rows, pair_sums])).max(1) / MAX_PAIR_SUM
        # A channel with near-zero weights needs a larger scale for its quantized bias to fit in int32.
        bias_scales = np.abs(self.bias) / input_scale / MAX_QUANTIZED_BIAS
        scales = np.maximum(weight_scales, bias_scales).clip(MIN_SCALE, None)
        weight = round_preserving_sums(self.weight / scales[:, None, None, None])
        return weight.astype(np.int8), scales.astype(np.float32)


def round_preserving_sums(weight: NDArray[np.floating]) -> NDArray[np.floating]:
    """Round (outputs, inputs, ...) weights so that the errors cancel within each kernel and each output channel.

    Adjacent activations are correlated, and non-negative after a ReLU, so a non-zero mean error would bias the output.
    """
    kernels = weight.reshape(*weight.shape[:2], -1)
    kernel_sums = kernels.sum(2)
    rounded_kernel_sums = _round_to_totals(kernel_sums, np.rint(kernel_sums.sum(1)))
    return _round_to_totals(kernels, rounded_kernel_sums).reshape(weight.shape)


def _round_to_totals(values: NDArray[np.floating], totals: NDArray[np.floating]) -> NDArray[np.floating]:
    """Round by the largest remainder method, so that the last axis sums to `totals`."""
    floors = np.floor(values)
    remainder_ranks = np.argsort(np.argsort(floors - values, kind="stable"), kind="stable")
    round_up_counts = totals - floors.sum(-1)
    return np.asarray(floors + (remainder_ranks < round_up_counts[..., None]))
