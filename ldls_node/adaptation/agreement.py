"""A network's agreement with the teacher before and after fine-tuning. It is not accuracy: the teacher makes errors."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from ldls_node.adaptation.site_frames import remove_views
from ldls_node.adaptation.teacher_labels import LabelledFrame
from ldls_node.pipeline import Segmenter
from ugvseg.metrics import MIN_CLASS_POINTS, compute_class_iou, compute_confusion_matrix
from ugvseg.networks.model import Model


@dataclass(frozen=True)
class Agreement:
    labels: Sequence[NDArray[np.uint32]]
    """The network's labels, by frame."""
    iou: dict[str, float]
    """In per cent, for every class that the teacher gives to a point."""
    point_counts: dict[str, int]
    """The number of points that the teacher gives each class of `iou`."""

    @property
    def miou(self) -> float | None:
        """The mean over the classes with at least MIN_CLASS_POINTS points, or None if there is no such class."""
        values = [iou for name, iou in self.iou.items() if self.point_counts[name] >= MIN_CLASS_POINTS]
        return fmean(values) if values else None

    @property
    def point_weighted_iou(self) -> float:
        point_count = sum(self.point_counts.values())
        return sum(iou * self.point_counts[name] for name, iou in self.iou.items()) / max(1, point_count)


@dataclass(frozen=True)
class NetworkOutcome:
    before: Agreement | None = field(default=None, repr=False)
    after: Agreement | None = field(default=None, repr=False)
    """The fine-tuned network's agreement, even if that network is rejected. None if there was no fine-tuning."""
    unchanged_reason: str | None = None
    """Why the output model has the initial network, or None if it has the fine-tuned one."""

    def format_summary(self) -> str:
        decision = f"unchanged, because {self.unchanged_reason}" if self.unchanged_reason else "adapted"
        if not (self.before and self.after) or self.before.miou is None or self.after.miou is None:
            return decision
        return f"{decision}; agreement with the teacher (mIoU) from {self.before.miou:.1f} to {self.after.miou:.1f}"


def compare_networks(
    initial_model: Model, candidate: Model, frames: Sequence[LabelledFrame], *, lidar_only: bool
) -> NetworkOutcome:
    """Reject the candidate if its agreement is lower than the initial model's."""
    before = measure_agreement(initial_model, frames, lidar_only=lidar_only)
    after = measure_agreement(candidate, frames, lidar_only=lidar_only)
    if before.miou is None or after.miou is None:
        has_regressed = after.point_weighted_iou < before.point_weighted_iou
    else:
        has_regressed = after.miou < before.miou
    return NetworkOutcome(before, after, "fine-tuning lowered its agreement" if has_regressed else None)


def measure_agreement(model: Model, frames: Sequence[LabelledFrame], *, lidar_only: bool) -> Agreement:
    """Compare the diffused labels of the CPU's pipeline with the teacher's, at the points in view."""
    classes = model.classes
    confusion_matrix = np.zeros((len(classes) + 1, len(classes) + 1), np.int64)
    labels = []
    with Segmenter(model, "cpu", surround=lidar_only) as segmenter:
        for labelled in frames:
            segmenter.forget()
            labels.append(segmenter.segment(remove_views(labelled.frame) if lidar_only else labelled.frame).labels)
            confusion_matrix += compute_confusion_matrix(labelled.labels, labels[-1], classes)
    iou = compute_class_iou(confusion_matrix, classes, min_points=1)
    return Agreement(labels, iou, {name: int(confusion_matrix[classes.get_label(name)].sum()) for name in iou})
