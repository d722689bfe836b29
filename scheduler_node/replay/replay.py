"""Runs a replay: the scheduler's pass, the baseline passes, and the scoring of their accuracy."""

import logging
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ldls_node.pipeline import Segmenter
from ldls_node.settings import MIN_SETTINGS, Settings
from scheduler_node.control.objective import Objective, select_allowed_points
from scheduler_node.control.status import find_curve_warnings
from scheduler_node.curve import AccuracyMeasure, Curve, read_curves, select_curve
from scheduler_node.fingerprints import RecordedFingerprints
from scheduler_node.profiling.scoring import (
    Score,
    compute_confusion_matrices,
    compute_reference_labels,
    explain_missing_labels,
)
from scheduler_node.replay.load import LoadLevel, start_load_generator
from scheduler_node.replay.oracle import play_oracle
from scheduler_node.replay.recording import Recording
from scheduler_node.replay.results import ReplayedFrame, ReplayRun
from ugvseg.errors import UgvsegError
from ugvseg.logs import Log
from ugvseg.networks.model import load_model
from ugvseg.progress import Progress, ignore_progress
from ugvseg.sensors.messages import TF

if TYPE_CHECKING:
    from scheduler_node.replay.player import Player

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ReplayPlan:
    objective: Objective
    levels: Sequence[LoadLevel]
    """One for each frame."""
    curve_path: Path | None = None
    model_directory: Path | None = None
    device: str = "auto"
    fixed_settings: Mapping[str, Settings] = field(default_factory=dict)
    """The settings of each baseline pass, by its name in the results."""
    include_oracle: bool = False


def run_replay(log: Log, plan: ReplayPlan, progress: Progress = ignore_progress) -> list[ReplayRun]:
    """Return the scheduler's run, one for each of `plan.fixed_settings`, and the oracle's. `log` sets surround."""
    curve = select_curve(log.options.surround, read_curves(plan.curve_path))
    points = select_allowed_points(curve, plan.objective)
    target_ms = plan.objective.target_latency_ms
    with _start_nodes(log, plan, curve) as player:
        frames_by_run = {"scheduler": player.play_pass(progress(plan.levels, "Replaying with the scheduler"))}
        for name, settings in plan.fixed_settings.items():
            levels = progress(plan.levels, "Replaying with fixed settings")
            frames_by_run[f"fixed: {name}"] = player.play_pass(levels, dict.fromkeys(plan.levels, settings))

        def play_oracle_pass(settings_by_level: Mapping[LoadLevel, Settings]) -> list[ReplayedFrame]:
            return player.play_pass(progress(plan.levels, "Replaying with the oracle"), settings_by_level)

        if plan.include_oracle:
            frames_by_run["oracle"] = play_oracle(play_oracle_pass, frames_by_run["scheduler"], points, target_ms)
    with _create_segmenter(log, plan) as segmenter:
        measure, accuracies = _score_runs(segmenter, log, frames_by_run, progress)
    return [ReplayRun(name, target_ms, frames, accuracies.get(name), measure) for name, frames in frames_by_run.items()]


def _create_segmenter(log: Log, plan: ReplayPlan) -> Segmenter:
    return Segmenter(load_model(plan.model_directory), plan.device, surround=log.options.surround)


@contextmanager
def _start_nodes(log: Log, plan: ReplayPlan, curve: Curve) -> Iterator["Player"]:
    try:
        from scheduler_node.replay.player import start_player
    except ImportError as error:
        raise UgvsegError(f"replay runs the real nodes, so it needs ROS 2; source its setup.bash ({error})") from error
    _check_inputs(log, plan, curve)
    topic_names, input_parameters = _configure_inputs(log)
    min_accuracy = plan.objective.min_accuracy
    parameters_by_node = {
        "ldls_node": input_parameters | {"model": str(plan.model_directory or ""), "device": plan.device},
        "scheduler_node": {
            "curve": str(plan.curve_path or ""),
            "target_latency_ms": plan.objective.target_latency_ms,
            "min_accuracy": -1.0 if min_accuracy is None else min_accuracy,
        },
    }
    with ExitStack() as stack:
        spool_file = stack.enter_context(tempfile.TemporaryFile())
        recording = Recording(log.read_messages(), log.sensor_topics.points, topic_names, len(plan.levels), spool_file)
        load_generator = stack.enter_context(start_load_generator(plan.levels))
        yield stack.enter_context(start_player(recording, topic_names, load_generator, parameters_by_node))


def _check_inputs(log: Log, plan: ReplayPlan, curve: Curve) -> None:
    """Warn if `curve` does not match the segmenter. Raise if no scan gets a label, which would stall the warm-up."""
    scan_count = min(len(plan.levels), len(log))
    with _create_segmenter(log, plan) as segmenter:
        fingerprints = RecordedFingerprints.from_segmenter(segmenter.fingerprints, segmenter.surround)
        for warning in find_curve_warnings(curve, fingerprints, segmenter.surround):
            logger.warning(warning)
        trial_results = (segmenter.segment(frame, MIN_SETTINGS) for frame in log.frames(0, scan_count))
        if not any(result.labels.any() for result in trial_results):
            cause = explain_missing_labels(segmenter)
            raise UgvsegError(f"no point of the first {scan_count} scans of {log.path} gets a label; {cause}")


def _configure_inputs(log: Log) -> tuple[dict[str, str], dict[str, object]]:
    """Return each topic's published name, and the parameters that make `ldls_node` decode them as `log` does."""
    cameras = log.sensor_topics.cameras
    options = log.options
    topic_names = {topic.name: "tf_static" if topic.is_static_tf else "tf" for topic in log.topics if topic.type == TF}
    topic_names[log.sensor_topics.points] = "points"
    camera_names = [f"camera{index}" for index in range(len(cameras))]
    parameters: dict[str, object] = {
        "cameras": ",".join(camera_names),
        "surround": options.surround,
        "max_gap_ms": options.max_gap_ms,
        "transform_timeout_ms": options.transform_timeout_ms,
        "deskew": options.deskew,
        "map_frame": options.map_frame or "",
        "inflow_field": options.label_field or "",
        "inflow_classes": str(options.label_names or "") if options.label_field else "",
    }
    if options.base_frame is not None:
        parameters["base_frame"] = options.base_frame
    for name, camera in zip(camera_names, cameras, strict=True):
        parameters |= {
            f"{name}.image": topic_names.setdefault(camera.image_topic, f"{name}/image"),
            f"{name}.camera_info": topic_names.setdefault(str(camera.info_topic), f"{name}/camera_info"),
            f"{name}.rectified": camera.is_rectified,
            f"{name}.time_offset_ms": camera.time_offset_ms,
            f"{name}.body_mask": str(camera.body_mask or ""),
            f"{name}.optical_frame": camera.optical_frame or "",
        }
    return topic_names, parameters


def _score_runs(
    segmenter: Segmenter, log: Log, frames_by_run: Mapping[str, Sequence[ReplayedFrame]], progress: Progress
) -> tuple[AccuracyMeasure, dict[str, float]]:
    """Label each scan again with the settings that it ran with. Scoring during the replay would add a load."""
    usage_by_scan: defaultdict[int, Counter[tuple[str, Settings]]] = defaultdict(Counter)
    for run_name, frames in frames_by_run.items():
        for frame in frames:
            if frame.timing and frame.timing.points_in_view:
                usage_by_scan[frame.scan_index][run_name, frame.timing.settings] += 1
    scan_count = max(usage_by_scan, default=-1) + 1
    has_ground_truth = all(frame.truth for frame in log.frames(0, scan_count))
    measure: AccuracyMeasure = "miou" if has_ground_truth else "agreement"

    matrices_by_run: dict[str, NDArray[np.int64]] = {}
    for scan_index, log_frame in zip(progress(range(scan_count), "Scoring"), log.frames(0, scan_count), strict=True):
        usage = usage_by_scan[scan_index]
        candidates = list({settings for _, settings in usage})
        reference_labels = compute_reference_labels(segmenter, log_frame, measure)
        matrices = compute_confusion_matrices(segmenter, log_frame, reference_labels, candidates)
        for (run_name, settings), use_count in usage.items():
            weighted_matrix = use_count * matrices[candidates.index(settings)]
            matrices_by_run[run_name] = matrices_by_run.get(run_name, 0) + weighted_matrix

    accuracies = {}
    for run_name, matrix in matrices_by_run.items():
        frames = frames_by_run[run_name]
        # Scale to one loop, so that repetition does not raise a rare class above the point count that mIoU requires.
        loop_count = len(frames) / len({frame.scan_index for frame in frames})
        score = Score.from_confusion_matrix(np.rint(matrix / loop_count).astype(np.int64), segmenter.classes)
        if not np.isnan(score.accuracy):
            accuracies[run_name] = score.accuracy
    return measure, accuracies
