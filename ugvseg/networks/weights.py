"""Loading and extracting the weights of the camera and LiDAR networks in torch."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from ugvseg.classes import ClassTable
from ugvseg.errors import UgvsegError

PER_CLASS_LAYERS = {"classifier", "guide"}
"""The layers whose tensors have one row per class."""


def copy_weights_by_class(
    network: nn.Module,
    source_weights: Mapping[str, NDArray[Any]],
    source_classes: ClassTable,
    target_classes: ClassTable,
) -> None:
    """Copy `source_weights` into a network for `target_classes`, matching the per-class rows by class name.

    The rows of classes that are not in `source_classes` keep their initial values.
    """
    for name, tensor in network.state_dict().items():
        layer_name = name.rpartition(".")[0].rpartition(".")[2]
        if layer_name not in PER_CLASS_LAYERS:
            tensor.copy_(torch.tensor(source_weights[name]))
            continue
        for row, entry in enumerate(target_classes):
            if source_label := source_classes.get_label(entry.name):
                tensor[row] = torch.tensor(source_weights[name][source_label - 1])


def extract_finite_weights(network: nn.Module) -> dict[str, NDArray[Any]]:
    """Return the floating-point tensors of the state dict. Raise if any contains NaN or infinity."""
    weights = {name: value.cpu().numpy() for name, value in network.state_dict().items() if value.is_floating_point()}
    for name, value in weights.items():
        if not np.isfinite(value).all():
            raise UgvsegError(f"training diverged: {name} is not finite; train again with a lower learning rate")
    return weights
