"""Validates and identifies a round's logs before any is scored, so that an error in the last one is raised early."""

import hashlib
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from dial_node.project.records import LogRecord
from dial_node.request import Request, expand_path_pattern
from dial_node.scoring.cache_key import hash_input_files
from dial_node.scoring.chunk import ScoringJob, get_combined_fingerprint
from ugvseg.errors import UgvsegError
from ugvseg.logs import LogOptions, open_log
from ugvseg.logs.poses import read_poses
from ugvseg.networks.model import STARTER_DIRECTORY, Model
from ugvseg.sensors.config import MAX_TRANSFORM_TIMEOUT_MS, TRANSFORM_TIMEOUT_MS

logger = logging.getLogger(__name__)
GLOBAL_FRAME = "utm"
"""The only frame name that implies a common origin. Each log's `map` or `odom` frame has its own origin."""
MISSING_POSES_HINT = (
    "Discs are defined in a map frame, so record TF or odometry with the scans, or pass a KITTI or TUM file with "
    "--poses (a LiDAR odometry such as KISS-ICP writes one)"
)


@dataclass(frozen=True)
class LogSource:
    """One of a round's logs."""

    record: LogRecord
    samples_directory: Path | None


def inspect_logs(request: Request, options: LogOptions) -> list[LogSource]:
    """Open and fingerprint each log. A record's `map` is empty unless the request specifies it."""
    sources = []
    for index, log_path in enumerate(request.logs):
        samples_directory = _find_samples_directory(request, log_path)
        map_name = request.maps[index % len(request.maps)] if request.maps else ""
        record = _inspect_log(log_path, _resolve_log_options(log_path, options, request), map_name)
        sources.append(LogSource(record, samples_directory))
    return sources


def identify_logs(sources: Sequence[LogSource], project_logs: Mapping[str, LogRecord]) -> list[LogSource]:
    """Match the logs to the project's, assign each to a map, and drop duplicates."""
    known_logs = dict(project_logs)
    identified: dict[str, LogSource] = {}
    for source in sources:
        record = _identify_log(source.record, known_logs)
        if record.id in identified:
            logger.warning("%s is a duplicate of %s, and is skipped", record.path, known_logs[record.id].path)
            continue
        identified[record.id] = replace(source, record=record)
        known_logs[record.id] = record
    map_count = len({record.map for record in known_logs.values()})
    has_explicit_maps = any(source.record.map for source in sources)
    if map_count > 1 and not has_explicit_maps:
        logger.info("The logs are in %d separate maps. Use --map for logs that have a common origin", map_count)
    return list(identified.values())


def create_scoring_job(source: LogSource, model: Model | None, request: Request) -> ScoringJob:
    record = source.record
    # Each worker loads the starter model from its own installation, whose path may differ.
    model_directory = model.directory if model and model.directory != STARTER_DIRECTORY.resolve() else None
    return ScoringJob(
        log_path=record.path,
        log_options=record.options,
        scan_count=record.scan_count,
        samples_directory=source.samples_directory,
        model_directory=model_directory,
        model_fingerprint=get_combined_fingerprint(model) if model else None,
        pass_count=None if request.entropy else request.passes,
        image_ratio=request.image_ratio,
        voxel_m=request.voxel_m,
        input_files_digest=hash_input_files(record.path, record.options, source.samples_directory, request.project),
    )


def _find_samples_directory(request: Request, log_path: Path) -> Path | None:
    if not request.samples:
        return None
    directory = expand_path_pattern(request.samples, log_path)
    if not directory.is_dir():
        raise UgvsegError(f"there is no samples directory at {directory}")
    return directory


def _resolve_log_options(log_path: Path, options: LogOptions, request: Request) -> LogOptions:
    """Return the options for one log, with absolute paths, because a worker has a different working directory."""

    def resolve_poses_path(path: Path) -> Path | None:
        if request.poses:
            return expand_path_pattern(request.poses, path)
        return options.poses.resolve() if options.poses else None

    # The default timeout reproduces ldls_node's extrapolated poses, which would misregister scans whose pose arrives
    # late. DiAL is offline, so it waits for the maximum time and interpolates.
    if options.transform_timeout_ms == TRANSFORM_TIMEOUT_MS:
        options = replace(options, transform_timeout_ms=MAX_TRANSFORM_TIMEOUT_MS)
    poses_path = resolve_poses_path(log_path)
    other_poses_paths = (resolve_poses_path(path) for path in request.logs if path != log_path)
    if poses_path and poses_path in other_poses_paths and read_poses(poses_path).stamps_ns is None:
        raise UgvsegError(
            f"{poses_path} has no timestamps, so it can apply to only one log; put {{name}} or {{log}} in the path"
        )
    if request.samples:
        return replace(options, poses=poses_path, cameras=())
    cameras = options.cameras and tuple(
        replace(camera, body_mask=camera.body_mask and camera.body_mask.resolve()) for camera in options.cameras
    )
    return replace(options, poses=poses_path, cameras=cameras)


def _inspect_log(log_path: Path, options: LogOptions, map_name: str) -> LogRecord:
    with open_log(log_path, options) as log:
        if not len(log):
            raise UgvsegError(f"{log.path} has no scans")
        if log.map_frame is None:
            raise UgvsegError(f"{log.path} has no poses. {MISSING_POSES_HINT}")
        # Deskewing makes the points depend on the poses, so `recording` hashes neither of them.
        pose_independent: list[ArrayLike | None] = []
        pose_dependent: list[ArrayLike | None] = []
        for frame in (*log.frames(0, 1), *log.frames(len(log) - 1)):
            pose_independent += [len(log), frame.scan.stamp_ns, len(frame.scan.xyz), frame.scan.intensity]
            pose_dependent += [frame.scan.xyz, frame.map_from_lidar]
        return LogRecord(
            id=_hash_arrays(pose_independent + pose_dependent),
            recording_id=_hash_arrays(pose_independent),
            path=log.path,
            options=options,
            scan_count=len(log),
            map=map_name,
            map_frame=log.map_frame,
        )


def _hash_arrays(arrays: Iterable[ArrayLike | None]) -> str:
    """Projects store the result as a log's identity, so it must not change between releases."""
    present_arrays = [np.asarray(array) for array in arrays if array is not None]
    content = b"".join(array.tobytes() for array in present_arrays)
    return hashlib.sha256(content).hexdigest()[:12]


def _identify_log(record: LogRecord, known_logs: Mapping[str, LogRecord]) -> LogRecord:
    """Return `record` with its final id and map name. A known log retains both, unless the request names a map."""
    previous = _find_previous_record(record, known_logs)
    log_id = (previous or record).id
    is_global = record.map_frame == GLOBAL_FRAME
    reserved_names = {GLOBAL_FRAME, *(known.map for known in known_logs.values())}
    if record.map:
        map_name = record.map
    elif previous and (previous.map_frame == GLOBAL_FRAME) == is_global:
        map_name = previous.map
    elif is_global:
        map_name = GLOBAL_FRAME
    elif record.path.name in reserved_names:
        map_name = f"{record.path.name}-{log_id[:6]}"
    else:
        map_name = record.path.name
    return record.model_copy(update={"id": log_id, "map": map_name})


def _find_previous_record(record: LogRecord, known_logs: Mapping[str, LogRecord]) -> LogRecord | None:
    """Return the known record of the same log, even if the log has moved or has new poses."""
    if record.id in known_logs:
        return known_logs[record.id]
    for known in known_logs.values():
        if known.recording_id == record.recording_id and (known.path == record.path or not known.path.exists()):
            return known
    return None
