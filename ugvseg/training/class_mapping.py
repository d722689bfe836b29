"""Mapping of a model's classes to those of another class table, for which its LiDAR network has no training data.

The LiDAR network labels every point. If the classes that the new table lacks were only removed, their points would get
the classes that remain: a road would become vegetation.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from ugvseg.classes import ClassTable
from ugvseg.networks.camera.runtimes.cpu import CpuNetwork
from ugvseg.networks.model import Model
from ugvseg.training.samples import Source, read_random_samples

OVERLAP_IMAGE_COUNT = 24
POOLED_OVERLAP_WEIGHT = 1e-3
"""The weight of similar classes' overlap, which decides for a class that the images do not show."""


def count_class_overlap(model: Model, classes: ClassTable, sources: Sequence[Source]) -> NDArray[np.float64]:
    """Return (model classes, `classes`): the pixels of `sources` by the camera network's prediction and their label.

    It is zero if `classes` has all of the model's classes, because `map_classes` then does not read it.
    """
    overlap = np.zeros((len(model.classes), len(classes)))
    if not sources or all(classes.get_label(entry.name) for entry in model.classes):
        return overlap
    network = CpuNetwork(model)
    for source, sample in read_random_samples(sources, OVERLAP_IMAGE_COUNT, np.random.default_rng(0)):
        (logits,) = network.compute_logits([sample.rgb], min(1.0, source.get_scale(sample)))
        ids = cv2.resize(sample.ids, logits.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        np.add.at(overlap, logits.argmax(axis=2).ravel(), source.allowed[ids.ravel().astype(np.intp)])
    return overlap


def map_classes(
    source_classes: ClassTable, source_rows: Sequence[int], classes: ClassTable, overlap: NDArray[np.float64]
) -> dict[int, int] | None:
    """Return the row in `classes` for each of `source_rows`, or None if one has no counterpart.

    A class maps to the class of the same name, or else to the compatible class with which it overlaps most.
    """
    target_rows = {}
    for row in source_rows:
        target_row = classes.get_label(source_classes.root[row].name) - 1
        if target_row < 0 or not classes.root[target_row].has_points:
            candidates = _find_compatible_rows(source_classes, row, classes)
            if not len(candidates):
                return None
            target_row = int(candidates[_compute_affinity(source_classes, row, classes, overlap)[candidates].argmax()])
        target_rows[row] = target_row
    return target_rows


def _find_compatible_rows(source_classes: ClassTable, row: int, classes: ClassTable) -> NDArray[np.intp]:
    """A solid class never maps to ground. Ground maps to ground, or to a new class if none is marked as ground."""
    is_ground = classes.on_ground[1:]
    if not source_classes.on_ground[row + 1]:
        is_compatible = ~is_ground
    elif is_ground.any():
        is_compatible = is_ground
    else:
        source_labels = np.array([source_classes.get_label(entry.name) for entry in classes])
        is_compatible = (source_labels == 0) | source_classes.on_ground[source_labels]
    return np.flatnonzero(is_compatible & [entry.has_points for entry in classes])


def _compute_affinity(
    source_classes: ClassTable, row: int, classes: ClassTable, overlap: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Score each of `classes` as the counterpart of `row`. The terms are in descending order of weight."""
    is_same_kind = source_classes.on_ground[1:] == source_classes.on_ground[row + 1]
    is_same_kind &= [entry.has_points for entry in source_classes]
    is_removed = np.array([not classes.get_label(entry.name) for entry in source_classes])
    terms = (
        overlap[row],
        overlap[is_same_kind & is_removed].sum(axis=0),
        overlap[is_same_kind].sum(axis=0),
        classes.drivable[1:] == source_classes.drivable[row + 1],
    )
    return np.asarray(POOLED_OVERLAP_WEIGHT ** np.arange(len(terms)) @ np.array(terms, np.float64))
