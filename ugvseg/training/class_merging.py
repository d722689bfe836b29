"""Merging classes of the LiDAR network.

The logit of a merged class is the log-sum-exp of its members' logits, which is not linear in the features. The
classifier is therefore distilled, on simulated scans, so that no LiDAR data is needed.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ugvseg.networks.lidar.descriptors import describe_scan
from ugvseg.networks.lidar.network import FEATURE_COUNT, LidarNet
from ugvseg.sim import Drive

SCAN_COUNT = 4
EXAMPLE_COUNT = 8000
MAX_NOISE_STD = 0.8
"""In standard deviations of each feature. The noise covers descriptors that only real scans have."""
ITERATION_COUNT = 60
L2_WEIGHT = 1e-5


def merge_classes(network: LidarNet, target_rows: Mapping[int, int], class_count: int) -> None:
    """Replace the classifier by one for `class_count` classes. `target_rows` maps its rows to the new ones.

    A new row that is not in `target_rows` is uninitialized.
    """
    active_rows = sorted(set(target_rows.values()))
    membership = torch.zeros(len(active_rows), network.classifier.out_features)
    for source_row, target_row in target_rows.items():
        membership[active_rows.index(target_row), source_row] = 1
    averaging = membership / membership.sum(1, keepdim=True)
    weight = averaging @ network.classifier.weight.detach()
    bias = averaging @ network.classifier.bias.detach()

    if len(active_rows) < len(target_rows):
        with torch.no_grad():
            features = network.compute_features(_generate_descriptors(network))
            probabilities = network.classifier(features).softmax(1) @ membership.T
        _fit_classifier(weight, bias, features, probabilities)

    network.classifier = nn.Linear(FEATURE_COUNT, class_count)
    state = network.classifier.state_dict()
    state["weight"][active_rows] = weight.detach()
    state["bias"][active_rows] = bias.detach()


def _generate_descriptors(network: LidarNet) -> Tensor:
    rng = np.random.default_rng(0)
    scans = (Drive(1, seed, columns=512, cameras=0).frame(0).scan for seed in range(SCAN_COUNT))
    descriptors = np.concatenate([describe_scan(scan, (0, 0, 1)).descriptors for scan in scans])
    descriptors = rng.choice(descriptors, EXAMPLE_COUNT)
    noise = rng.normal(0, rng.uniform(0, MAX_NOISE_STD, (EXAMPLE_COUNT, 1)), descriptors.shape)
    return torch.from_numpy(descriptors) + torch.from_numpy(noise).float() / network.scale


def _fit_classifier(weight: Tensor, bias: Tensor, features: Tensor, probabilities: Tensor) -> None:
    """Multinomial logistic regression, in place."""
    parameters = [weight.requires_grad_(), bias.requires_grad_()]
    optimizer = torch.optim.LBFGS(parameters, max_iter=ITERATION_COUNT, history_size=10, line_search_fn="strong_wolfe")

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        cross_entropy = functional.cross_entropy(functional.linear(features, weight, bias), probabilities)
        loss = cross_entropy + L2_WEIGHT * weight.square().sum()
        loss.backward()  # type: ignore[no-untyped-call]
        return loss

    optimizer.step(compute_loss)  # type: ignore[no-untyped-call]
