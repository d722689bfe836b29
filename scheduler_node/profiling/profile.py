"""Samples frames from logs, runs the search, and writes the curve and its report."""

import zlib
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ldls_node.pipeline import Segmenter
from scheduler_node.curve import Curve, InputSizes, ProfiledModel, write_curve
from scheduler_node.fingerprints import RecordedFingerprints
from scheduler_node.hardware import Hardware, detect_hardware
from scheduler_node.profiling.checkpoint import Checkpoint
from scheduler_node.profiling.evaluator import Evaluator
from scheduler_node.profiling.report import write_profile_report
from scheduler_node.profiling.search import find_curve
from ugvseg import __version__
from ugvseg.errors import UgvsegError
from ugvseg.files import get_cache_directory
from ugvseg.frame import Frame, PointClasses, View
from ugvseg.logs import LogOptions, open_log, sample_frames
from ugvseg.networks.camera.focal_scale import compute_scaled_size
from ugvseg.progress import Progress, ignore_progress


def sample_profile_frames(log_paths: Sequence[Path], options: LogOptions, max_count: int) -> list[Frame]:
    """Return at most `max_count` frames, evenly spaced over the logs."""
    with ExitStack() as stack:
        logs = [stack.enter_context(open_log(path, options)) for path in log_paths]
        frames = list(sample_frames(logs, max_count))
    if not frames:
        raise UgvsegError(f"there are no scans in {', '.join(map(str, log_paths))}")
    return frames


def get_report_path(curve_path: Path) -> Path:
    if curve_path.suffix == ".html":
        return curve_path.with_name(f"{curve_path.name}.html")
    return curve_path.with_suffix(".html")


def run_profile(
    segmenter: Segmenter,
    frames: Sequence[Frame],
    curve_path: Path,
    budget_s: float,
    progress: Progress = ignore_progress,
) -> Curve:
    """Measure the curve, and write it and its report. After an interruption, the same call resumes."""
    hardware = detect_hardware()
    fingerprints = RecordedFingerprints.from_segmenter(segmenter.fingerprints, segmenter.surround)
    checkpoint = Checkpoint(get_checkpoint_directory(), get_checkpoint_conditions(segmenter, hardware, frames))
    evaluator = Evaluator(segmenter, frames, checkpoint, progress)
    result = find_curve(evaluator, budget_s)
    class_names = tuple(segmenter.classes.names[1:])
    point_counts = [len(frame.scan.xyz) for frame in evaluator.frames]
    curve = Curve(
        points=tuple(result.points),
        class_points=tuple(result.class_points),
        surround=segmenter.surround,
        accuracy_measure=evaluator.accuracy_measure,
        hardware=hardware,
        device=segmenter.description,
        model=ProfiledModel(segmenter.model.card.name, fingerprints, class_names),
        input_sizes=InputSizes(
            frame_count=len(evaluator.frames),
            point_count=int(np.median(point_counts)),
            points_in_view=evaluator.points_in_view,
            image_sizes=tuple(
                compute_scaled_size(view.camera, segmenter.model.card) for view in evaluator.frames[0].views
            ),
        ),
    )
    write_curve(curve, curve_path)
    write_profile_report(get_report_path(curve_path), curve, result)
    checkpoint.delete_files()
    return curve


def get_checkpoint_directory() -> Path:
    return get_cache_directory() / "profiles"


def get_checkpoint_conditions(segmenter: Segmenter, hardware: Hardware, frames: Sequence[Frame]) -> dict[str, object]:
    """Return, as named JSON values, every input that a measurement depends on besides its settings."""
    fingerprints = RecordedFingerprints.from_segmenter(segmenter.fingerprints, segmenter.surround)
    return {
        "ugvseg_version": __version__,
        "processor": hardware.processor,
        "core_count": hardware.core_count,
        "power_mode": hardware.power_mode,
        "device": segmenter.description,
        "surround": segmenter.surround,
        "model": fingerprints.model,
        "lidar": fingerprints.lidar,
        "calibration": fingerprints.calibration,
        "constants": fingerprints.constants,
        "frames": [_get_frame_fields(frame) for frame in frames],
    }


def _get_frame_fields(frame: Frame) -> dict[str, object]:
    return {
        "xyz": _compute_checksum(frame.scan.xyz),
        "intensity": _compute_checksum(frame.scan.intensity),
        "up": None if frame.scan.up is None else list(map(float, frame.scan.up)),
        "map_from_lidar": _compute_checksum(frame.map_from_lidar),
        "truth": _get_label_fields(frame.truth),
        "external_labels": _get_label_fields(frame.inflow),
        "views": [_get_view_fields(view) for view in frame.views],
    }


def _get_label_fields(labels: PointClasses | None) -> dict[str, object] | None:
    if labels is None:
        return None
    ids_by_name = {name: list(map(int, ids)) for name, ids in labels.ids_by_name.items()}
    return {"ids": _compute_checksum(labels.ids), "ids_by_name": ids_by_name}


def _get_view_fields(view: View) -> dict[str, object]:
    camera = view.camera
    intrinsics = (camera.width, camera.height, camera.fx, camera.fy, camera.cx, camera.cy)
    return {
        "rgb": _compute_checksum(view.rgb),
        "camera_from_lidar": _compute_checksum(view.camera_from_lidar),
        "body_mask": _compute_checksum(view.body_mask),
        "intrinsics": list(map(float, intrinsics)),
        "distortion": list(map(float, camera.distortion)),
        "fisheye": bool(camera.fisheye),
    }


def _compute_checksum(array: NDArray[Any] | None) -> int | None:
    return None if array is None else zlib.crc32(array.tobytes())
