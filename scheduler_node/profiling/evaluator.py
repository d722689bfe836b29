"""Evaluates settings on a set of frames: accuracy by sweeps that reuse stages, and latency by whole frames."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple, replace
from functools import partial
from itertools import count, pairwise

import numpy as np
from numpy.typing import NDArray

from ldls_node.pipeline import FrameSettings, Segmenter
from ldls_node.settings import Settings
from scheduler_node.curve import STAGES, AccuracyMeasure
from scheduler_node.pareto_front import FloatArray
from scheduler_node.profiling.checkpoint import Checkpoint
from scheduler_node.profiling.scoring import (
    Score,
    compute_confusion_matrices,
    compute_reference_labels,
    explain_missing_labels,
)
from ugvseg.errors import UgvsegError
from ugvseg.frame import Frame
from ugvseg.progress import Progress, ignore_progress

RUNS_PER_PASS = 5
"""The number of consecutive frames with the same settings, which reproduces the cache state on a robot."""
MAX_BATCH_SIZE = 25
"""The number of settings that are timed between checkpoints."""
SCAN_PERIOD_NS = 100_000_000


class Evaluator:
    def __init__(
        self,
        segmenter: Segmenter,
        frames: Sequence[Frame],
        checkpoint: Checkpoint,
        progress: Progress = ignore_progress,
    ) -> None:
        self._segmenter = segmenter
        self._checkpoint = checkpoint
        self._progress = progress
        self.accuracy_measure: AccuracyMeasure = "miou" if all(frame.truth for frame in frames) else "agreement"
        self.has_images = any(frame.views for frame in frames)
        # A frame without an image is faster, and would bias every latency low.
        frames = [frame for frame in frames if frame.views or not self.has_images]
        references = [compute_reference_labels(segmenter, frame, self.accuracy_measure) for frame in frames]
        self.frames = [frame for frame, reference in zip(frames, references, strict=True) if len(reference)]
        self._references = [reference for reference in references if len(reference)]
        if not self.frames:
            raise UgvsegError(f"no point of these frames gets a label; {explain_missing_labels(segmenter)}")
        if not any(reference.any() for reference in self._references):
            raise UgvsegError(f"no labelled point has one of the model's classes: {segmenter.classes.names[1:]}")
        counts_in_view = [len(reference) for reference in self._references]
        self.points_in_view = int(np.median(counts_in_view))
        self.scores: dict[Settings, Score] = {}
        """The cache of `measure_accuracy`."""
        frames_by_image_shapes = {tuple(view.rgb.shape for view in frame.views): frame for frame in self.frames}
        for frame in frames_by_image_shapes.values():
            segmenter.warm_up(frame)

    def measure_accuracy(self, candidates: Sequence[Settings], description: str) -> FloatArray:
        """Return each candidate's accuracy over all the frames."""
        unscored = [settings for settings in dict.fromkeys(candidates) if settings not in self.scores]
        if unscored:
            total_matrices: NDArray[np.int64] = np.zeros((), np.int64)
            for index in self._progress(range(len(self.frames)), description):
                key = {"step": "score", "frame": index, "settings": list(map(asdict, unscored))}
                compute_matrices = partial(
                    compute_confusion_matrices, self._segmenter, self.frames[index], self._references[index], unscored
                )
                total_matrices = total_matrices + self._checkpoint.load_or_compute(key, compute_matrices)
            for settings, matrix in zip(unscored, total_matrices, strict=True):
                self.scores[settings] = Score.from_confusion_matrix(matrix, self._segmenter.classes)
        return np.array([self.scores[settings].accuracy for settings in candidates])

    def measure_times_ms(self, candidates: Sequence[Settings], run_count: int, description: str) -> FloatArray:
        """Return shape (candidates, runs, 1 + stages): the time of the whole frame, then that of each of `STAGES`.

        All candidates run on the same frames. Each pass shuffles them, so that a transient load or thermal
        throttling is not correlated with the position on the curve.
        """
        frame_stride = max(1, len(self.frames) // run_count)
        frame_indices = np.arange(run_count) * frame_stride % len(self.frames)
        times_ms = np.empty((len(candidates), run_count, 1 + len(STAGES)))
        rng = np.random.default_rng(0)
        batch_count = 1 + len(candidates) // MAX_BATCH_SIZE
        batches = [
            (start, stop, rows)
            for start, stop in pairwise([*range(0, run_count, RUNS_PER_PASS), run_count])
            for rows in np.array_split(rng.permutation(len(candidates)), batch_count)
        ]
        for start, stop, rows in self._progress(batches, description):
            batch = [candidates[row] for row in rows]
            key = {"step": description, "runs": (start, stop), "settings": list(map(asdict, batch))}
            time_batch = partial(self._time_frames, batch, frame_indices[start:stop].tolist())
            times_ms[rows, start:stop] = self._checkpoint.load_or_compute(key, time_batch)
        return times_ms

    def record_decision(self, key: Mapping[str, object], decision: bool) -> bool:
        """Return `decision`, or the one that an interrupted run stored, whose later measurements depend on it."""
        return bool(self._checkpoint.load_or_compute(key, lambda: np.array(decision)))

    def _time_frames(self, candidates: Sequence[Settings], frame_indices: Sequence[int]) -> FloatArray:
        times_ms = np.empty((len(candidates), len(frame_indices), 1 + len(STAGES)))
        stamps_ns = count(0, SCAN_PERIOD_NS)
        for row, column in np.ndindex(times_ms.shape[:2]):
            frame = self.frames[frame_indices[column]]
            # The surround label cache is used, and so takes time, only if the stamps are consecutive.
            frame = replace(frame, scan=replace(frame.scan, stamp_ns=next(stamps_ns)))
            frame_settings = FrameSettings(candidates[row], surround=self._segmenter.surround, obstacles=True)
            start_s = time.perf_counter()
            result = self._segmenter.process_frame(frame, frame_settings).raise_on_error()
            times_ms[row, column] = (1e3 * (time.perf_counter() - start_s), *astuple(result.times))
        return times_ms
