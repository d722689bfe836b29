"""Saving an ICNet in torch as a model directory, and loading it again."""

import copy
import io
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from ugvseg.errors import UgvsegError
from ugvseg.files import write_atomically
from ugvseg.networks.camera.icnet import SIZE_MULTIPLE, ICNet
from ugvseg.networks.camera.int8_calibration import calibrate_int8
from ugvseg.networks.camera.rewriting.builder import assign_repeated_field
from ugvseg.networks.camera.rewriting.float_graph import read_graph
from ugvseg.networks.card import Card, Dropout, write_card
from ugvseg.networks.model import CARD_FILE, INT8_CALIBRATION_FILE, Model, load_model, write_int8_calibration
from ugvseg.networks.onnx_files import EXPORT_OPSET, get_initializers
from ugvseg.networks.weights import extract_finite_weights


def save_model(network: ICNet, card: Card, directory: Path, calibration_images: Sequence[NDArray[np.uint8]]) -> Model:
    """Write `network` as a model, replacing any in `directory`. Sets the card's `dropout` and `size_multiple`.

    INT8 is calibrated on `calibration_images`, which should be a few dozen uncropped images like those of the robot's
    camera, at the card's `focal_length_px`. If it is empty, the model has no INT8 calibration.
    """
    dropout = Dropout(rate=network.dropout.p) if network.dropout.p else None
    card = card.model_copy(update={"dropout": dropout, "size_multiple": SIZE_MULTIPLE, "output_kind": "logits"})
    proto = _trace_network(copy.deepcopy(network).cpu().eval(), card)
    (directory / INT8_CALIBRATION_FILE).unlink(missing_ok=True)
    with write_atomically(directory / card.network) as temporary_path:
        temporary_path.write_bytes(proto.SerializeToString())
    write_card(card, directory / CARD_FILE)
    if len(calibration_images):
        calibration = calibrate_int8(load_model(directory), calibration_images)
        write_int8_calibration(calibration, directory / INT8_CALIBRATION_FILE)
    return load_model(directory)


def load_icnet(model: Model) -> ICNet:
    """Load the torch network of a model that `save_model` wrote, for inference or fine-tuning."""
    network = ICNet(len(model.classes), model.card.dropout.rate if model.card.dropout else 0.0)
    initializers = get_initializers(read_graph(model).graph)
    for name, tensor in network.state_dict().items():
        if not tensor.is_floating_point():
            continue
        if name not in initializers or initializers[name].shape != tensor.shape:
            raise UgvsegError(
                f"{model.network_path} is not an ICNet of {len(model.classes)} classes from `ugvseg model train`: "
                f"it has no {name} of shape {tuple(tensor.shape)}"
            )
        tensor.copy_(torch.tensor(initializers[name]))
    return network.eval()


def _trace_network(network: ICNet, card: Card) -> onnx.ModelProto:
    stream = io.BytesIO()
    output_names = [card.output, "features"]
    dynamic_axes = {card.input: {0: "batch", 2: "height", 3: "width"}}
    dynamic_axes |= {name: {0: "batch", 2: "rows", 3: "columns"} for name in output_names}
    with warnings.catch_warnings():
        # The tracing exporter is deprecated, but it is the only one that leaves batch normalisation unfolded.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network,
            (torch.zeros(1, 3, 2 * SIZE_MULTIPLE, 2 * SIZE_MULTIPLE),),
            stream,  # type: ignore[arg-type]
            input_names=[card.input],
            output_names=output_names,
            dynamic_axes=dynamic_axes,
            opset_version=EXPORT_OPSET,
            do_constant_folding=False,
            dynamo=False,
        )
    proto = onnx.load_from_string(stream.getvalue())
    _store_weights(proto.graph, network)
    return proto


def _store_weights(graph: onnx.GraphProto, network: ICNet) -> None:
    """Store the whole state dict under its torch names.

    Kernels are stored in FP16. Batch normalisation parameters exceed its range, so they stay in float32.
    """
    weights = extract_finite_weights(network)
    weights |= {name: value.astype(np.float16) for name, value in weights.items() if value.ndim == 4}
    assign_repeated_field(graph.initializer, [numpy_helper.from_array(value, name) for name, value in weights.items()])
    # The exporter deduplicates equal tensors with Identity nodes, whose outputs are now initializers.
    nodes = [node for node in graph.node if node.output[0] not in weights]
    casts = []
    for node in nodes:
        if node.op_type == "Conv":
            float_name = f"{node.input[1]}/float"
            casts.append(helper.make_node("Cast", [node.input[1]], [float_name], to=TensorProto.FLOAT))
            node.input[1] = float_name
    assign_repeated_field(graph.node, casts + nodes)
