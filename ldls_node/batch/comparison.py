"""Comparing pixel lookup, diffusion and surround labels on a log with ground truth."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ldls_node.batch.evaluation import Evaluation, evaluate_frames
from ldls_node.batch.latency import Latency
from ldls_node.pipeline import FrameSettings, Segmenter
from ldls_node.result import Segmentation
from ldls_node.settings import MIN_SETTINGS
from ugvseg.classes import ClassTable
from ugvseg.errors import UgvsegError
from ugvseg.frame import Frame
from ugvseg.geometry.projection import project_to_image
from ugvseg.logs import Log
from ugvseg.progress import Progress, ignore_progress


@dataclass(frozen=True)
class MethodResult:
    """The results of one labelling method over the whole log."""

    name: str
    evaluation: Evaluation
    latency: Latency
    """Of the labels only, without obstacles."""
    example: Segmentation
    """The labels of `Comparison.example_frame`."""


@dataclass(frozen=True)
class Comparison:
    classes: ClassTable
    example_frame: Frame
    """The frame with the highest class diversity in view."""
    example_truth: NDArray[np.uint32]
    lookup: MethodResult
    max_settings: MethodResult
    min_settings: MethodResult
    surround: MethodResult

    @property
    def methods(self) -> tuple[MethodResult, ...]:
        return self.lookup, self.max_settings, self.min_settings, self.surround


def compare_methods(segmenter: Segmenter, log: Log, progress: Progress = ignore_progress) -> Comparison:
    """Label the log with each method. Every frame must have ground truth and an image."""
    classes = segmenter.classes
    example_frame = max(log.frames(), key=partial(_compute_class_diversity, classes))

    def run_method(name: str, label_frame: Callable[[Frame], Segmentation]) -> MethodResult:
        frame_times = []
        examples = []

        def label_and_record(frame: Frame) -> Segmentation:
            result = label_frame(frame)
            frame_times.append(result.times)
            if frame.name == example_frame.name:
                examples.append(result)
            return result

        evaluation = evaluate_frames(progress(log.frames(), name), label_and_record, classes)
        return MethodResult(name, evaluation, Latency.from_stage_times(frame_times), examples[0])

    def label_with_surround(frame: Frame) -> Segmentation:
        frame_settings = FrameSettings(surround=True, obstacles=False)
        return segmenter.process_frame(frame, frame_settings).raise_on_error().segmentation

    return Comparison(
        classes,
        example_frame,
        _get_true_labels(classes, example_frame),
        lookup=run_method("Pixel lookup", segmenter.look_up_labels),
        max_settings=run_method("Maximum settings", segmenter.segment),
        min_settings=run_method("Minimum settings", partial(segmenter.segment, settings=MIN_SETTINGS)),
        surround=run_method("Maximum with surround", label_with_surround),
    )


def _compute_class_diversity(classes: ClassTable, frame: Frame) -> float:
    """Return the sum over the classes of log(1 + points in the first camera's view)."""
    labels_in_view = _get_true_labels(classes, frame)[project_to_image(frame.scan.xyz, frame.views[0]).index]
    return float(np.log1p(np.bincount(labels_in_view)).sum())


def _get_true_labels(classes: ClassTable, frame: Frame) -> NDArray[np.uint32]:
    if frame.truth is None or not frame.views:
        raise UgvsegError(f"scan {frame.name} has no labels or no image; delete the drive and generate it again")
    return classes.map_ids_to_labels(frame.truth.ids, frame.truth.ids_by_name)
