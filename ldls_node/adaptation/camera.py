"""Fine-tuning ICNet on the teacher's labels, without forgetting the classes that the site lacks.

Users do not have the initial model's training data, so it cannot be replayed. Instead, the batch normalization
statistics and the first stages are frozen, simulated examples of the missing classes are pasted into the site's
images, and the result is interpolated with the initial weights (Wortsman et al. 2022).
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ldls_node.adaptation.interpolation import interpolate_weights
from ldls_node.adaptation.teacher_labels import LabelledFrame
from ugvseg.classes import ClassTable
from ugvseg.errors import UgvsegError
from ugvseg.networks.camera.export import load_icnet
from ugvseg.networks.camera.icnet import ICNet
from ugvseg.networks.model import Model
from ugvseg.progress import Progress
from ugvseg.training.fit import Schedule, fit_icnet, run_steps
from ugvseg.training.pasting import WATER_CLASS, InstanceBank, Paster, build_paster
from ugvseg.training.recipe import SourceSpec
from ugvseg.training.samples import Sample, Source
from ugvseg.training.sources import open_source, project_labels

BATCH_SIZE = 4
LEARNING_RATE = 1e-3
BACKBONE_GAIN = 2.5
TEACHER_WEIGHT = 0.5
"""At a pixel with a diffused label, the share of the teacher's own probabilities in the target."""
SIMULATED_SOURCE = SourceSpec(simulated=16, weight=0.1)
RARE_CLASS_FRACTION = 0.005
"""A class with a smaller fraction of the site's pixels is pasted into its images."""
PASTE_PROBABILITY = 0.04
PERSON_CLASS = "person"
PERSON_PASTE_PROBABILITY = 0.5
"""People are always pasted, and most often: otherwise the network gives real people the other pasted classes."""
PUDDLE_PROBABILITY = 0.1
INTERPOLATION_WEIGHT = 0.7
"""The share of the fine-tuned weights in the result. The remainder is the initial model's."""


def fine_tune_camera(
    model: Model,
    frames: Sequence[LabelledFrame],
    steps: int,
    checkpoint_path: Path,
    scratch_directory: Path,
    progress: Progress,
) -> ICNet:
    """Resume from `checkpoint_path` if it exists."""
    site_source = _create_site_source(frames, model.classes)
    simulated_source = open_source(SIMULATED_SOURCE, model.classes, scratch_directory)
    paster = build_replay_paster(simulated_source, _find_rare_classes(frames), model.classes)
    schedule = Schedule(steps, BATCH_SIZE, LEARNING_RATE, freeze_batch_norm=True, backbone_gain=BACKBONE_GAIN)
    network = load_icnet(model)
    training = fit_icnet(network, [site_source, simulated_source], schedule, checkpoint_path, paster)
    run_steps(training, steps, "Training ICNet", progress)
    interpolate_weights(network.cpu(), load_icnet(model), INTERPOLATION_WEIGHT)
    return network


def _create_site_source(frames: Sequence[LabelledFrame], classes: ClassTable) -> Source:
    """The diffused labels are projected back into the images, where they correct the teacher at depth edges."""
    samples = []
    for labelled in frames:
        for view, probabilities in zip(labelled.frame.views, labelled.probabilities, strict=True):
            ids = project_labels(labelled.frame.scan.xyz, labelled.reliable_labels, view)
            samples.append(Sample(view.rgb, ids, teacher_probabilities=probabilities))
    return Source(
        samples=[partial(samples.__getitem__, index) for index in range(len(samples))],
        allowed=np.eye(256, len(classes), -1, np.bool_),
        weight=1.0,
        scale=1.0,
        has_dense_masks=False,
        teacher_weight=TEACHER_WEIGHT,
    )


def _find_rare_classes(frames: Sequence[LabelledFrame]) -> NDArray[np.bool_]:
    """The result is indexed by classifier row, which is the label minus 1."""
    grids = [grid for labelled in frames for grid in labelled.probabilities]
    pixel_counts = np.sum([np.bincount(grid.argmax(2).ravel(), minlength=grid.shape[2]) for grid in grids], axis=0)
    return np.asarray(pixel_counts < RARE_CLASS_FRACTION * pixel_counts.sum())


def build_replay_paster(simulated_source: Source, is_rare: NDArray[np.bool_], classes: ClassTable) -> Paster:
    banks: list[InstanceBank] = []
    probabilities = np.where(is_rare & ~classes.on_ground[1:], PASTE_PROBABILITY, 0.0)
    if person_label := classes.get_label(PERSON_CLASS):
        probabilities[person_label - 1] = PERSON_PASTE_PROBABILITY
    for row in np.flatnonzero(probabilities):
        with suppress(UgvsegError):  # The simulator does not render this class.
            banks += build_paster([simulated_source], classes, {classes.names[row + 1]: probabilities[row]}).banks
    water_label = classes.get_label(WATER_CLASS)
    is_water_rare = bool(water_label and is_rare[water_label - 1])
    return Paster(classes, banks, PUDDLE_PROBABILITY if is_water_rare else 0.0)
