"""The training loop of ICNet."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ugvseg.errors import UgvsegError
from ugvseg.networks.camera.icnet import ICNet
from ugvseg.progress import Progress
from ugvseg.training.batches import sample_crops, sample_thumbnails
from ugvseg.training.checkpoint import TrainingState, restore_checkpoint, save_checkpoint
from ugvseg.training.loss import compute_loss, estimate_class_weights, normalise_batch
from ugvseg.training.pasting import Paster
from ugvseg.training.samples import Source

CHECKPOINT_STEPS = 50
BATCH_NORM_BATCH_COUNT = 30
WARM_UP_STEPS = 60
WEIGHT_DECAY = 0.02
MAX_GRADIENT_NORM = 3.0
THUMBNAIL_PERIOD_STEPS = 3
THUMBNAIL_LOSS_WEIGHT = 0.4


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch_size: int = 6
    learning_rate: float = 2e-3
    seed: int = 0
    freeze_batch_norm: bool = False
    """Keep the batch normalisation statistics, because those of a few scenes do not generalise."""
    classifier_gain: float = 1.0
    """Multiplies the classifier's learning rate, so that a short run can learn a new class."""
    backbone_gain: float = 1.0
    """Multiplies the ResNet's learning rate. Its pretrained kernels are ten times as large as new ones."""
    plateau_fraction: float = 0.0
    """The fraction of the steps before the cosine decay of the learning rate starts."""
    averaging_fraction: float = 0.0
    """The final fraction of the steps, whose weights are averaged. Batch normalisation is frozen during them."""

    @property
    def first_averaged_step(self) -> int:
        """The index of a step, or `steps` if none is averaged."""
        return self.steps - round(self.averaging_fraction * self.steps)

    def compute_learning_rate(self, step: int) -> float:
        warm_up = min(1, (step + 1) / min(WARM_UP_STEPS, self.steps / 5))
        decay_progress = max(0, step / self.steps - self.plateau_fraction) / (1 - self.plateau_fraction)
        return self.learning_rate * warm_up * (1 + math.cos(math.pi * decay_progress)) / 2


def fit_icnet(
    network: ICNet, sources: Sequence[Source], schedule: Schedule, checkpoint_path: Path, paster: Paster | None = None
) -> Iterator[tuple[int, float]]:
    """Train in place, yielding (completed steps, loss). Resumes from `checkpoint_path` if it exists."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    _get_frozen_stages(network).requires_grad_(False)
    parameters = {name: value for name, value in network.named_parameters() if value.requires_grad}
    state = TrainingState(network, _create_optimizer(parameters))
    if checkpoint_path.exists():
        restore_checkpoint(state, checkpoint_path)
    class_weights = estimate_class_weights(sources, paster, schedule.seed).to(device)

    for step in range(state.step, schedule.steps):
        if step == schedule.first_averaged_step:
            _recompute_statistics(network, sources, schedule, paster)
        state.optimizer.zero_grad()
        loss = _accumulate_gradients(network, sources, schedule, paster, class_weights, step)
        nn.utils.clip_grad_norm_(parameters.values(), MAX_GRADIENT_NORM)
        gains = (schedule.backbone_gain, 1, schedule.classifier_gain)
        for group, gain in zip(state.optimizer.param_groups, gains, strict=True):
            group["lr"] = gain * schedule.compute_learning_rate(step)
        state.optimizer.step()
        state.step = step + 1
        if step >= schedule.first_averaged_step:
            _update_averages(state.averages, parameters, state.step - schedule.first_averaged_step)
        if state.step % CHECKPOINT_STEPS == 0 or state.step == schedule.steps:
            save_checkpoint(state, checkpoint_path)
        yield state.step, loss

    if state.averages:
        network.load_state_dict(state.averages, strict=False)
    else:
        _recompute_statistics(network, sources, schedule, paster)
    network.eval()


def run_steps(training: Iterator[tuple[int, float]], steps: int, description: str, progress: Progress) -> None:
    """Exhaust `training` and report its progress. For a resumed run, the progress skips to the checkpoint's step."""
    completed_steps = 0
    for step in progress(range(steps), description):
        if step >= completed_steps:
            completed_steps, _ = next(training, (steps, 0))
    next(training, None)


def _get_frozen_stages(network: ICNet) -> nn.Module:
    """The pretrained first stages gain little from a few thousand images, and would cost a third of each step."""
    return nn.ModuleList([network.conv1, network.bn1, network.layer1])


def _create_optimizer(parameters: Mapping[str, Tensor]) -> torch.optim.Optimizer:
    """The parameter groups are the backbone, the decoder and the classifier, in that order."""
    backbone = [value for name, value in parameters.items() if name.startswith("layer")]
    decoder = [value for name, value in parameters.items() if not name.startswith(("layer", "classifier"))]
    classifier = [value for name, value in parameters.items() if name.startswith("classifier")]
    groups = [{"params": group} for group in (backbone, decoder, classifier)]
    return torch.optim.AdamW(groups, weight_decay=WEIGHT_DECAY, fused=True)


def _set_training_mode(network: ICNet, freeze_batch_norm: bool) -> list[nn.BatchNorm2d]:
    """Return the batch normalisation layers that update their statistics."""
    network.train()
    norms = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]
    _get_frozen_stages(network).eval()
    if freeze_batch_norm:
        nn.ModuleList(norms).eval()
    return [norm for norm in norms if norm.training]


def _accumulate_gradients(
    network: ICNet,
    sources: Sequence[Source],
    schedule: Schedule,
    paster: Paster | None,
    class_weights: Tensor,
    step: int,
) -> float:
    """Return the loss of the step's crops. The random state depends only on the step, so resuming is exact."""
    rng = np.random.default_rng((schedule.seed, step))
    torch.manual_seed(int(rng.integers(1 << 31)))
    _set_training_mode(network, schedule.freeze_batch_norm or step >= schedule.first_averaged_step)
    loss = compute_loss(network, sample_crops(sources, schedule.batch_size, rng, paster), class_weights)
    if not loss.isfinite():
        raise UgvsegError(f"training diverged at step {step + 1}; train again with a lower learning rate")
    loss.backward()  # type: ignore[no-untyped-call]
    if (step + 1) % THUMBNAIL_PERIOD_STEPS == 0:
        # The statistics of thumbnails differ from those of crops, so they are trained with those of inference.
        network.eval()
        thumbnail_loss = compute_loss(network, sample_thumbnails(sources, schedule.batch_size, rng), class_weights)
        (THUMBNAIL_LOSS_WEIGHT * thumbnail_loss).backward()  # type: ignore[no-untyped-call]
    return loss.item()


@torch.no_grad()
def _update_averages(averages: dict[str, Tensor], parameters: Mapping[str, Tensor], sample_count: int) -> None:
    for name, value in parameters.items():
        if name in averages:
            averages[name].lerp_(value, 1 / sample_count)
        else:
            averages[name] = value.clone()


@torch.no_grad()
def _recompute_statistics(network: ICNet, sources: Sequence[Source], schedule: Schedule, paster: Paster | None) -> None:
    """Running statistics follow the last few batches, which are noisy if they are small and mix several sources."""
    norms = _set_training_mode(network, schedule.freeze_batch_norm)
    rng = np.random.default_rng((schedule.seed, schedule.steps))
    for index in range(BATCH_NORM_BATCH_COUNT if norms else 0):
        for norm in norms:
            norm.momentum = 1 / (index + 1)
        batch = sample_crops(sources, schedule.batch_size, rng, paster)
        network(normalise_batch(batch, network.classifier.weight.device))
