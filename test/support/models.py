"""Small ONNX models with random weights, in the forms that other frameworks export."""

import dataclasses

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ugvseg.networks.camera.int8_calibration import calibrate_int8
from ugvseg.networks.camera.runtimes.engines import generate_noise_image
from ugvseg.networks.card import Card, write_card
from ugvseg.networks.model import load_model

CLASSES = [{"name": name, "colour": (60 * index, 0, 0)} for index, name in enumerate(["road", "wall", "bush", "car"])]
IMAGES = [generate_noise_image(64, 96, seed) for seed in range(8)]


class RandomGraph:
    """An ONNX graph that is built one node at a time, with reproducible random weights."""

    def __init__(self, dtype=np.float32):
        self.nodes = []
        self._initializers = []
        self._dtype = dtype
        self._rng = np.random.default_rng(0)

    def add_node(self, op_type, *operands, name=None, **attributes):
        """Append a node and return its output name. An operand is a tensor name or a constant array."""
        input_names = [operand if isinstance(operand, str) else self._add_constant(operand) for operand in operands]
        name = name or f"{op_type}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, input_names, [name], **attributes))
        return name

    def generate_weights(self, *shape):
        """Sample with He initialization. A bias has no fan-in, so 50 is used."""
        fan_in = np.prod(shape[1:] or 50)
        return self._rng.normal(0, np.sqrt(2 / fan_in), shape).astype(self._dtype)

    def add_conv(self, input_name, input_channels, output_channels, kernel_size=3, stride=1, **attributes):
        group_channels = input_channels // attributes.get("group", 1)
        weight = self.generate_weights(output_channels, group_channels, kernel_size, kernel_size)
        bias = self.generate_weights(output_channels)
        if "auto_pad" not in attributes:
            attributes["pads"] = [kernel_size // 2] * 4
        return self.add_node("Conv", input_name, weight, bias, strides=[stride] * 2, **attributes)

    def save_model(self, directory, shape=("n", 3, "h", "w"), opset=17, external=False, **card_fields):
        """Write and load a model whose output is that of the last node. `external` stores the weights separately."""
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(self._dtype))
        output_name = self.nodes[-1].output[0]
        inputs = [helper.make_tensor_value_info("image", element_type, shape)]
        outputs = [helper.make_tensor_value_info(output_name, element_type, None)]
        graph = helper.make_graph(self.nodes, "test", inputs, outputs, self._initializers)
        proto = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", opset)])
        directory.mkdir(parents=True, exist_ok=True)
        onnx.save(proto, directory / "network.onnx", save_as_external_data=external, location="network.onnx.data")
        card = Card(**{"name": "test", "classes": CLASSES, "output": output_name} | card_fields)
        write_card(card, directory / "card.yaml")
        return load_model(directory)

    def _add_constant(self, value):
        name = f"constant{len(self._initializers)}"
        self._initializers.append(numpy_helper.from_array(value, name))
        return name


def build_conv_graph(dtype=np.float32):
    """Return a graph of three convolutions, with an output stride of 4."""
    graph = RandomGraph(dtype)
    features = graph.add_node("Relu", graph.add_conv("image", 3, 16, stride=2))
    features = graph.add_node("Relu", graph.add_conv(features, 16, 16, stride=2))
    graph.add_conv(features, 16, len(CLASSES), kernel_size=1)
    return graph


def build_mixed_operator_graph():
    """Return a graph in which operators with an integer form alternate with operators without one."""
    graph = RandomGraph()
    fine = graph.add_conv("image", 3, 8, stride=2)
    fine = graph.add_node("Clip", fine, np.array(0, np.float32), np.array(2, np.float32))
    fine = graph.add_node("Concat", fine, graph.add_conv(fine, 8, 8, kernel_size=1), axis=1)
    fine = graph.add_node("MaxPool", fine, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)

    coarse = graph.add_node("AveragePool", "image", kernel_shape=[2, 2], strides=[2, 2])
    coarse = graph.add_conv(coarse, 3, 16, kernel_size=5, stride=2)
    coarse = graph.add_node("Relu", graph.add_node("Add", coarse, fine))
    coarse = graph.add_node("Add", coarse, graph.add_node("GlobalAveragePool", coarse))
    coarse = graph.add_conv(coarse, 16, 16, group=16)
    coarse = graph.add_node("AveragePool", coarse, kernel_shape=[2, 2], strides=[2, 2])
    gate = graph.add_node("Sigmoid", graph.add_conv(coarse, 16, 16, auto_pad="SAME_UPPER"))
    coarse = graph.add_node("Mul", coarse, gate)

    fine_shape = graph.add_node("Shape", fine)
    interpolated = graph.add_node(
        "Resize", graph.add_conv(coarse, 16, 16, kernel_size=1), "", "", fine_shape, mode="linear"
    )
    deconvolved = graph.add_node("ConvTranspose", coarse, graph.generate_weights(16, 8, 2, 2), strides=[2, 2])
    features = graph.add_node("Concat", interpolated, deconvolved, axis=1)
    features = graph.add_node("Transpose", features, perm=[0, 2, 3, 1])
    features = graph.add_node("MatMul", features, graph.generate_weights(24, 16))
    features = graph.add_node("Transpose", features, perm=[0, 3, 1, 2])
    graph.add_conv(features, 16, len(CLASSES), kernel_size=1)
    return graph


def build_int8_sensitive_graph():
    """One input channel of the layer `sensitive` is 1,000 times the others, so INT8 rounds the others to zero."""
    graph = RandomGraph()
    gains = np.array([1000] + [1] * 15, np.float32)[:, None, None]
    features = graph.add_node("Relu", graph.add_conv("image", 3, 16, stride=2))
    features = graph.add_node("Conv", features, graph.generate_weights(16, 16, 3, 3) * gains[..., None], pads=[1] * 4)
    features = graph.add_node("Relu", features)
    features = graph.add_node("Conv", features, graph.generate_weights(16, 16, 1, 1) / gains, name="sensitive")
    graph.add_conv(graph.add_node("Relu", features), 16, len(CLASSES), kernel_size=1)
    return graph


def add_int8_calibration(model, images=IMAGES):
    """Return `model` with an INT8 calibration, which is not written to its directory."""
    return dataclasses.replace(model, calibration=calibrate_int8(model, images))


def compute_relative_error(actual, expected):
    """Return the RMS error divided by the standard deviation of `expected`."""
    squared_errors = np.square(np.subtract(actual, expected))
    return np.sqrt(np.mean(squared_errors)) / np.std(expected)
