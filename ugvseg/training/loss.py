"""ICNet's loss: weighted cross-entropy against sets of allowed classes and against soft targets."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ugvseg.networks.camera.icnet import ICNet
from ugvseg.networks.card import IMAGENET_MEAN, IMAGENET_STD
from ugvseg.training.batches import Batch, sample_crops
from ugvseg.training.pasting import Paster
from ugvseg.training.samples import Source

GUIDANCE_LOSS_WEIGHT = 0.4
GUIDANCE_STRIDE = 3
"""The coarser branches are scored on every third row and column of the targets."""
CLASS_WEIGHT_EXPONENT = -1 / 4
"""Of a class's pixel frequency. A stronger weighting dilates rare classes, which lowers their precision."""
FREQUENCY_CROP_COUNT = 200


def normalise_batch(batch: Batch, device: torch.device) -> Tensor:
    """Return the network's NCHW input, in channels-last memory order."""
    mean, std = (255 * torch.tensor(values, device=device) for values in (IMAGENET_MEAN, IMAGENET_STD))
    return ((torch.from_numpy(batch.rgb).to(device) - mean) / std).permute(0, 3, 1, 2)


def compute_loss(network: ICNet, batch: Batch, class_weights: Tensor) -> Tensor:
    """Score all three branches, which is ICNet's cascade label guidance."""
    device = class_weights.device
    allowed, soft_targets = (
        torch.from_numpy(array).to(device).permute(0, 3, 1, 2).contiguous()
        for array in (batch.allowed, batch.soft_targets)
    )
    outputs = network(normalise_batch(batch, device))
    loss = compute_cross_entropy(outputs.logits, allowed, soft_targets, class_weights)
    coarse = np.s_[:, :, GUIDANCE_STRIDE // 2 :: GUIDANCE_STRIDE, GUIDANCE_STRIDE // 2 :: GUIDANCE_STRIDE]
    for logits in outputs.guidance:
        loss += GUIDANCE_LOSS_WEIGHT * compute_cross_entropy(
            logits, allowed[coarse], soft_targets[coarse], class_weights
        )
    return loss


def compute_cross_entropy(logits: Tensor, allowed: Tensor, soft_targets: Tensor, class_weights: Tensor) -> Tensor:
    """All inputs but `class_weights` are NCHW, and `logits` is interpolated to the size of the targets.

    A pixel without a soft target gets the network's own prediction, conditioned on its allowed classes. The gradient
    is then that of the set's negative log-likelihood. A pixel with neither is ignored.
    """
    logits = functional.interpolate(logits.contiguous(), size=allowed.shape[2:], mode="bilinear")
    log_probabilities = logits.log_softmax(1)
    with torch.no_grad():
        posterior = log_probabilities.exp().clamp(min=1e-12) * allowed
        posterior /= posterior.sum(1, keepdim=True).clamp(min=1e-12)
        targets = torch.where(soft_targets.sum(1, keepdim=True) > 0, soft_targets, posterior)
        pixel_weights = (targets * class_weights[:, None, None]).sum(1, keepdim=True)
        weighted_targets = targets * (pixel_weights / pixel_weights.sum().clamp(min=1e-6))
    return -(weighted_targets * log_probabilities).sum()


def estimate_class_weights(sources: Sequence[Source], paster: Paster | None, seed: int) -> Tensor:
    batch = sample_crops(sources, FREQUENCY_CROP_COUNT, np.random.default_rng(seed), paster)
    has_soft_target = batch.soft_targets.any(3, keepdims=True)
    pixel_counts = np.where(has_soft_target, batch.soft_targets, batch.allowed).sum((0, 1, 2), dtype=np.float64)
    frequencies = pixel_counts / max(1.0, pixel_counts.sum())
    return torch.tensor((frequencies + 1e-3) ** CLASS_WEIGHT_EXPONENT, dtype=torch.float32)
