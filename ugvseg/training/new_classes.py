"""Changing the classes of a network, so that both networks of a model use one class table.

An untrained class is suppressed: its logit is another class's minus a margin, so it is never predicted and no label
changes. A class's classifier row is its label minus 1.
"""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from torch import nn

from ugvseg.classes import ClassTable
from ugvseg.errors import UgvsegError
from ugvseg.files import write_atomically
from ugvseg.networks.camera.export import load_icnet, save_model
from ugvseg.networks.camera.icnet import ICNet
from ugvseg.networks.camera.rewriting.float_graph import read_graph
from ugvseg.networks.card import Card, write_card
from ugvseg.networks.lidar.network import load_lidar_network, save_lidar_network
from ugvseg.networks.model import CARD_FILE, INT8_CALIBRATION_FILE, Model, load_model, write_int8_calibration
from ugvseg.networks.weights import copy_weights_by_class
from ugvseg.training.class_mapping import count_class_overlap, map_classes
from ugvseg.training.class_merging import merge_classes
from ugvseg.training.network_transfer import copy_camera, copy_lidar
from ugvseg.training.samples import Source

logger = logging.getLogger(__name__)
SUPPRESSION_MARGIN = 30.0
"""The logit margin of a suppressed class. It exceeds the effect of any prior in the diffusion."""


def is_icnet(model: Model) -> bool:
    """Return whether the camera network is this package's ICNet, the only architecture that it can train."""
    try:
        load_icnet(model)
    except UgvsegError:
        return False
    return True


def load_icnet_with_classes(model: Model, classes: ClassTable) -> ICNet:
    """Return the model's ICNet with outputs for `classes`. Weights are matched by class name; the others are random."""
    original = load_icnet(model)
    network = ICNet(len(classes), original.dropout.p)
    weights = {name: value.numpy() for name, value in original.state_dict().items()}
    copy_weights_by_class(network, weights, model.classes, classes)
    return network


def suppress_new_classes(classifier: nn.Linear | nn.Conv2d, trained_classes: ClassTable, classes: ClassTable) -> None:
    """Suppress the `classes` that are not in `trained_classes`. Both must contain a common class with points."""
    trained_row = next(
        row for row, entry in enumerate(classes) if entry.has_points and trained_classes.get_label(entry.name)
    )
    for row, entry in enumerate(classes):
        if not trained_classes.get_label(entry.name):
            copy_classifier_row(classifier, row, trained_row, SUPPRESSION_MARGIN)


def find_suppressed_rows(classifier: nn.Linear | nn.Conv2d) -> list[int]:
    """Return the suppressed rows: those with another row's weights and a lower bias."""
    state = classifier.state_dict()
    weight = state["weight"].flatten(1)
    bias = state["bias"]
    has_equal_weights = (weight[:, None] == weight[None]).all(2)
    has_lower_bias = bias[:, None] < bias[None]
    is_suppressed = (has_equal_weights & has_lower_bias).any(1)
    return list(is_suppressed.nonzero().ravel().tolist())


def copy_classifier_row(classifier: nn.Linear | nn.Conv2d, row: int, source_row: int, margin: float = 0.0) -> None:
    """Make the logit of `row` equal to that of `source_row` minus `margin`."""
    state = classifier.state_dict()
    state["weight"][row] = state["weight"][source_row]
    state["bias"][row] = state["bias"][source_row] - margin


def write_lidar_with_classes(
    model: Model, classes: ClassTable, output_directory: Path, sources: Sequence[Source] = ()
) -> None:
    """Write the model's LiDAR network with outputs for `classes`.

    A class that `classes` lacks is merged into the one that the labels of `sources` use for it. Nothing is written if
    the model has no LiDAR network, or if `classes` cannot describe both the ground and solid objects.
    """
    if classes.names == model.classes.names or not model.lidar:
        copy_lidar(model, output_directory)
        return
    network = load_lidar_network(model, model.classes)
    suppressed_rows = find_suppressed_rows(network.classifier)
    trained_rows = [row for row, entry in enumerate(model.classes) if entry.has_points and row not in suppressed_rows]
    target_rows = map_classes(model.classes, trained_rows, classes, count_class_overlap(model, classes, sources))
    if target_rows is None:
        logger.warning(
            "The model has no LiDAR network, because its classes do not include both ground and solid objects; "
            "run `ugvseg model train-lidar` to use surround"
        )
        return
    for row, target_row in target_rows.items():
        source_name, target_name = model.classes.root[row].name, classes.root[target_row].name
        if source_name != target_name:
            logger.info("The LiDAR network's class %s becomes %s", source_name, target_name)

    merge_classes(network, target_rows, len(classes))
    for row in set(range(len(classes))) - set(target_rows.values()):
        copy_classifier_row(network.classifier, row, min(target_rows.values()), SUPPRESSION_MARGIN)
    save_lidar_network(network, classes, output_directory, model.lidar.card.provenance, model.lidar.card.licence)


def write_camera_with_classes(model: Model, classes: ClassTable, output_directory: Path) -> None:
    """Write the model's camera network with outputs for `classes`, which must start with `model.classes`."""
    if classes == model.classes:
        copy_camera(model, output_directory)
        return
    card = model.card.model_copy(update={"classes": classes})
    if is_icnet(model):
        network = load_icnet_with_classes(model, classes)
        suppress_new_classes(network.classifier, model.classes, classes)
        save_model(network, card, output_directory, ())
    else:
        _append_output_channels(model, card, output_directory)
    if model.calibration:
        network_sha256 = load_model(output_directory).network_sha256
        calibration = model.calibration.model_copy(update={"network_sha256": network_sha256})
        write_int8_calibration(calibration, output_directory / INT8_CALIBRATION_FILE)


def _append_output_channels(model: Model, card: Card, output_directory: Path) -> None:
    """Extend an arbitrary ONNX graph with a 1x1 convolution, an operator that every opset and runtime supports."""
    onnx_model = read_graph(model)
    graph = onnx_model.graph
    trained_count = len(model.classes)
    class_count = len(card.classes)
    trained_row = next(row for row, entry in enumerate(model.classes) if entry.has_points)
    output_name = f"ugvseg/{class_count}"

    weight = np.eye(class_count, trained_count)
    bias = np.zeros(class_count)
    if card.output_kind == "logits":
        weight[trained_count:, trained_row] = 1
        bias[trained_count:] = -SUPPRESSION_MARGIN
    initializers: dict[str, NDArray[np.floating]] = {
        f"{output_name}/weight": weight[..., None, None],
        f"{output_name}/bias": bias,
    }
    element_type = next(value for value in graph.output if value.name == card.output).type.tensor_type.elem_type
    graph.node.append(helper.make_node("Conv", [card.output, *initializers], [output_name], kernel_shape=[1, 1]))
    graph.output.append(helper.make_tensor_value_info(output_name, element_type, [None, class_count, None, None]))

    dropout = card.dropout
    head = model.read_dropout_head()
    if dropout and head:
        head_names = {"weight": f"{output_name}/head/weight", "bias": f"{output_name}/head/bias"}
        dropout = dropout.model_copy(update=head_names)
        is_new_class = np.arange(class_count) >= trained_count
        source_rows = np.where(is_new_class, trained_row, np.arange(class_count))
        initializers[dropout.weight] = head.weight[source_rows]
        initializers[dropout.bias] = head.bias[source_rows] - SUPPRESSION_MARGIN * is_new_class

    dtype = helper.tensor_dtype_to_np_dtype(element_type)
    graph.initializer.extend(numpy_helper.from_array(value.astype(dtype), name) for name, value in initializers.items())
    # IR versions below 4 require each initializer to be a graph input too.
    onnx_model.ir_version = max(onnx_model.ir_version, 4)
    with write_atomically(output_directory / card.network) as temporary_path:
        temporary_path.write_bytes(onnx_model.SerializeToString())
    write_card(card.model_copy(update={"output": output_name, "dropout": dropout}), output_directory / CARD_FILE)
