"""The LiDAR network in torch, and loading it from and saving it to a model directory."""

from pathlib import Path

import torch
from onnx import ModelProto, TensorProto, ValueInfoProto, helper, numpy_helper
from torch import Tensor, nn

from ugvseg.classes import ClassTable
from ugvseg.files import write_atomically
from ugvseg.networks.lidar.descriptors import DESCRIPTOR_SIZE
from ugvseg.networks.lidar_card import LIDAR_CARD_FILE, LIDAR_NETWORK_FILE, LidarCard, write_lidar_card
from ugvseg.networks.model import Model
from ugvseg.networks.onnx_files import EXPORT_OPSET
from ugvseg.networks.weights import copy_weights_by_class, extract_finite_weights

HIDDEN_SIZE = 96
FEATURE_COUNT = 64
DROPOUT_RATE = 0.2


class LidarNet(nn.Module):
    """A multilayer perceptron from voxel descriptors to logits. As in ICNet, dropout directly precedes the classifier.

    The attribute names are the tensor names in stored models, so they cannot change.
    """

    mean: Tensor
    scale: Tensor
    """Zero until the first training run has computed the descriptor statistics."""

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(DESCRIPTOR_SIZE))
        self.register_buffer("scale", torch.zeros(DESCRIPTOR_SIZE))
        self.first = nn.Linear(DESCRIPTOR_SIZE, HIDDEN_SIZE)
        self.second = nn.Linear(HIDDEN_SIZE, FEATURE_COUNT)
        self.dropout = nn.Dropout(DROPOUT_RATE)
        self.classifier = nn.Linear(FEATURE_COUNT, class_count)

    def forward(self, descriptors: Tensor) -> Tensor:
        logits: Tensor = self.classifier(self.dropout(self.compute_features(descriptors)))
        return logits

    def compute_features(self, descriptors: Tensor) -> Tensor:
        standardised = (descriptors - self.mean) * self.scale
        hidden = self.first(standardised).relu()
        features: Tensor = self.second(hidden).relu()
        return features


def load_lidar_network(model: Model, classes: ClassTable) -> LidarNet:
    """Load the model's LiDAR network for `classes`. Classes are matched by name; new ones are randomly initialized."""
    weights = model.require_lidar().parse_weights()
    network = LidarNet(len(classes))
    copy_weights_by_class(network, weights, model.classes, classes)
    return network.eval()


def save_lidar_network(
    network: LidarNet, classes: ClassTable, directory: Path, provenance: str = "", licence: str = ""
) -> None:
    """Write the network and its card into a model directory."""
    proto = _build_onnx_model(network, len(classes))
    with write_atomically(directory / LIDAR_NETWORK_FILE) as temporary_path:
        temporary_path.write_bytes(proto.SerializeToString())
    card = LidarCard(classes=classes.names[1:], dropout=network.dropout.p, provenance=provenance, licence=licence)
    write_lidar_card(card, directory / LIDAR_CARD_FILE)


def _build_onnx_model(network: LidarNet, class_count: int) -> ModelProto:
    """The initializers keep their names in torch's state dict, so that the network can be fine-tuned."""
    initializers = [numpy_helper.from_array(value, name) for name, value in extract_finite_weights(network).items()]
    nodes = [
        # These three nodes fuse the standardisation into the first layer. A runtime folds them into constants.
        helper.make_node("Mul", ["first.weight", "scale"], ["scaled"]),
        helper.make_node("MatMul", ["scaled", "mean"], ["shift"]),
        helper.make_node("Sub", ["first.bias", "shift"], ["shifted"]),
        helper.make_node("Gemm", ["descriptors", "scaled", "shifted"], ["first"], transB=1),
        helper.make_node("Relu", ["first"], ["hidden"]),
        helper.make_node("Gemm", ["hidden", "second.weight", "second.bias"], ["second"], transB=1),
        helper.make_node("Relu", ["second"], ["features"]),
        helper.make_node("Gemm", ["features", "classifier.weight", "classifier.bias"], ["logits"], transB=1),
    ]
    inputs = [_declare_voxel_tensor("descriptors", DESCRIPTOR_SIZE)]
    outputs = [_declare_voxel_tensor("logits", class_count), _declare_voxel_tensor("features", FEATURE_COUNT)]
    graph = helper.make_graph(nodes, "lidar", inputs, outputs, initializers)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", EXPORT_OPSET)])


def _declare_voxel_tensor(name: str, column_count: int) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ("voxels", column_count))
