"""The score cache's key: a hash of the named inputs that determine a log's scores."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from dial_node.scoring.chunk import ScoringJob
from ugvseg.errors import UgvsegError
from ugvseg.fingerprints import compute_fingerprint
from ugvseg.log_options import LogOptions
from ugvseg.sensors.config import CameraConfig


def compute_cache_key(job: ScoringJob, scans_per_chunk: int) -> str:
    """Hash `input_files_digest` and `model_fingerprint` instead of paths, so a moved log or model has the same key.

    The package version represents the code that reads, deskews and scores the scans.
    """
    uses_dropout = job.samples_directory is None and job.pass_count is not None
    uses_cameras = job.log_options.cameras != ()
    fields = {
        "package_version": job.package_version,
        "scans_per_chunk": scans_per_chunk,
        "scan_count": job.scan_count,
        "input_files_digest": job.input_files_digest,
        "log_options": _get_log_option_fields(job.log_options),
        "model_fingerprint": job.model_fingerprint,
        "measure": "entropy" if job.pass_count is None else "mutual_information",
        "pass_count": job.pass_count if uses_dropout else None,
        "image_ratio": float(job.image_ratio) if uses_cameras else None,
        "voxel_m": float(job.voxel_m),
    }
    return compute_fingerprint(_omit_none(fields))


def hash_input_files(
    log_path: Path, options: LogOptions, samples_directory: Path | None, project_directory: Path
) -> str:
    """Return a digest that changes when a file that scoring reads changes.

    Pose files and body masks are hashed by content. Logs and samples are too large for that, and are hashed by their
    files' relative paths, sizes and modification times.
    """
    fields: dict[str, object] = {
        "log": _list_file_metadata(log_path, project_directory),
        "kitti_files": _list_external_kitti_files(log_path.resolve()),
        "poses": _hash_content(options.poses),
        "body_masks": [_hash_content(camera.body_mask) for camera in options.cameras or ()],
    }
    if samples_directory:
        # The sample files of two networks have equal names and sizes, so the directory's path is hashed too.
        fields["samples_directory"] = str(samples_directory)
        fields["samples"] = _list_file_metadata(samples_directory, project_directory)
    # The json module, unlike `compute_fingerprint`, accepts file names that are not valid UTF-8.
    return hashlib.sha256(json.dumps(fields).encode()).hexdigest()


def _get_log_option_fields(options: LogOptions) -> dict[str, object]:
    """Scoring reads no labels, so `label_field`, `truth_field` and `label_names` are omitted."""
    cameras = None if options.cameras is None else [_get_camera_fields(camera) for camera in options.cameras]
    fields = {
        "points_topic": options.points_topic,
        "cameras": cameras,
        "odometry_topic": options.odometry_topic,
        "map_frame": options.map_frame,
        "max_gap_ms": float(options.max_gap_ms),
        "deskew": options.deskew,
        "surround": options.surround,
        "base_frame": options.base_frame,
        "transform_timeout_ms": float(options.transform_timeout_ms),
    }
    return _omit_none(fields)


def _get_camera_fields(camera: CameraConfig) -> dict[str, object]:
    """A camera's `name` appears only in messages, so it is omitted."""
    fields = {
        "image_topic": camera.image_topic,
        "info_topic": camera.info_topic,
        "time_offset_ms": float(camera.time_offset_ms),
        "rectified": camera.is_rectified,
        "optical_frame": camera.optical_frame,
    }
    return _omit_none(fields)


def _omit_none(fields: Mapping[str, object]) -> dict[str, object]:
    """Omit unset fields, so that listing a new optional field does not change existing keys."""
    return {name: value for name, value in fields.items() if value is not None}


def _hash_content(path: Path | None) -> str | None:
    if path is None:
        return None
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError as error:
        raise UgvsegError(f"cannot read {path}: {error.strerror}") from error


def _list_file_metadata(root: Path, project_directory: Path) -> list[tuple[str, int, int]]:
    """List `root` if it is a file, or else the files up to three levels below it that are outside the project."""
    paths = [root, *root.glob("*"), *root.glob("*/*"), *root.glob("*/*/*")]
    metadata = []
    for path in paths:
        if path.is_file() and project_directory not in path.parents:
            status = path.stat()
            metadata.append((str(path.relative_to(root)), status.st_size, status.st_mtime_ns))
    return sorted(metadata)


def _list_external_kitti_files(log_path: Path) -> list[tuple[str, str | None]]:
    """KITTI stores a raw drive's camera calibration, and optionally a sequence's poses, outside the log directory."""
    if not log_path.is_dir():
        return []
    paths = [*sorted(log_path.parent.glob("calib*.txt")), log_path.parent.parent / "poses" / f"{log_path.name}.txt"]
    return [(path.name, _hash_content(path)) for path in paths if path.is_file()]
