"""Muon (Jordan et al. 2024) for the hidden layers. torch's own uses bfloat16, which most CPUs only emulate."""

import torch
from torch import Tensor

from ugvseg.networks.lidar.network import LidarNet
from ugvseg.training.lidar import WEIGHT_DECAY

MOMENTUM = 0.95
LEARNING_RATE_GAIN = 4.0
MUON_WEIGHT_DECAY = 0.02
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
NEWTON_SCHULZ_STEPS = 5


class MuonAdamW(torch.optim.AdamW):
    """Muon updates the two hidden weight matrices, and AdamW the other parameters."""

    def __init__(self, network: LidarNet) -> None:
        parameters = [network.first.bias, network.second.bias, *network.classifier.parameters()]
        super().__init__(parameters, weight_decay=WEIGHT_DECAY, fused=True)
        self._matrices = [network.first.weight, network.second.weight]
        self._momenta = [torch.zeros_like(matrix) for matrix in self._matrices]

    @torch.no_grad()
    def step(self) -> None:
        super().step()
        learning_rate = LEARNING_RATE_GAIN * self.param_groups[0]["lr"]
        for matrix, momentum in zip(self._matrices, self._momenta, strict=True):
            momentum.mul_(MOMENTUM).add_(matrix.grad)
            matrix.mul_(1 - learning_rate * MUON_WEIGHT_DECAY)
            matrix.sub_(_orthogonalize_matrix(matrix.grad + MOMENTUM * momentum), alpha=learning_rate)


def _orthogonalize_matrix(matrix: Tensor) -> Tensor:
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        matrix = linear * matrix + (cubic * gram + quintic * gram @ gram) @ matrix
    return matrix
