"""Weight-space interpolation between a fine-tuned network and its initial weights, which limits forgetting."""

import torch
from torch import nn


@torch.no_grad()
def interpolate_weights(network: nn.Module, initial_network: nn.Module, weight: float) -> None:
    """Set each parameter of `network` to `weight` times its value plus 1 - `weight` times its initial value."""
    for parameter, initial_parameter in zip(network.parameters(), initial_network.parameters(), strict=True):
        parameter.lerp_(initial_parameter, 1 - weight)
