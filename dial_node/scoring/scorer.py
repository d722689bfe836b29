"""Scores chunks: reads each scan, estimates its uncertainty with each network, and pools that in voxels."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing

import numpy as np

from dial_node.project.schemas import SCAN_TABLE_DTYPE, ScanTable
from dial_node.scoring.chunk import Chunk, ChunkScores, ScoringJob, get_combined_fingerprint
from dial_node.scoring.pooling import VoxelTable, merge_voxel_tables, pool_in_voxels
from dial_node.scoring.uncertainty import (
    Float32Array,
    SampleFileEstimator,
    ScanUncertainty,
    compute_mutual_information,
    compute_predictive_entropy,
    compute_squared_ranges,
)
from ugvseg import __version__
from ugvseg.errors import UgvsegError
from ugvseg.frame import Frame
from ugvseg.logs import Log, open_log
from ugvseg.networks.model import load_model

Estimator = Callable[[Frame, int], ScanUncertainty]
"""Takes a frame and its scan index in the log."""


class ChunkScorer:
    """Leaves the last job's log and networks open until `close`, because the next chunk usually has the same job."""

    def __init__(self) -> None:
        self._job: ScoringJob | None = None
        self._log: Log | None = None
        self._estimators: list[Estimator] = []

    def score_chunk(self, chunk: Chunk, on_scan: Callable[[], None] = lambda: None) -> ChunkScores:
        """`on_scan` may raise to cancel. After any exception, the log is closed."""
        try:
            log = self._open_job(chunk.job)
            scans = np.zeros(chunk.scan_count, SCAN_TABLE_DTYPE)
            # Closing the iterator stops its prefetch threads, which an exception's traceback would keep alive.
            with closing(_read_frames(log, chunk)) as frames:
                voxels = merge_voxel_tables(self._score_frames(frames, chunk, scans, on_scan))
        except BaseException:
            self.close()
            raise
        return ChunkScores(voxels, scans)

    def close(self) -> None:
        log = self._log
        self._job = None
        self._log = None
        self._estimators = []
        if log is not None:
            log.close()

    def _open_job(self, job: ScoringJob) -> Log:
        if self._log is not None and job == self._job:
            return self._log
        self.close()
        if job.package_version != __version__:
            raise UgvsegError(
                f"a worker runs ugvseg {__version__}, not {job.package_version}; install that version on every worker"
            )
        self._log = open_log(job.log_path, job.log_options)
        if len(self._log) != job.scan_count:
            raise UgvsegError(
                f"{job.log_path} has {len(self._log):,} scans on the machine that scores it; "
                f"expected {job.scan_count:,}"
            )
        self._estimators = _create_estimators(job)
        self._job = job
        return self._log

    def _score_frames(
        self, frames: Iterator[Frame], chunk: Chunk, scans: ScanTable, on_scan: Callable[[], None]
    ) -> Iterator[VoxelTable]:
        """Yield a voxel table for each frame and estimator, and write each frame's row of `scans`."""
        for row, frame in enumerate(frames):
            information = 0.0
            if frame.map_from_lidar is not None:
                for network_index, estimator in enumerate(self._estimators):
                    uncertainty = estimator(frame, chunk.start + row)
                    information += uncertainty.total_nats
                    yield pool_in_voxels(uncertainty, frame.map_from_lidar, chunk.job.voxel_m, network_index)
            scans[row] = _build_scan_row(frame, information)
            on_scan()


def _read_frames(log: Log, chunk: Chunk) -> Generator[Frame, None, None]:
    """Yield exactly `chunk.scan_count` frames, or raise. Closing this generator closes the log's."""
    frames = log.frames(chunk.start, chunk.stop)
    frame_count = 0
    try:
        for frame in frames:
            frame_count += 1
            yield frame
    finally:
        if isinstance(frames, Generator):
            frames.close()
    # A reader substitutes a limited number of lost scans, and a corrupt bag index can list more than that.
    if frame_count < chunk.scan_count:
        raise UgvsegError(
            f"{log.path} lists {len(log):,} scans, but some are damaged; "
            "`ugvseg convert` copies the readable ones to a new bag"
        )


def _build_scan_row(frame: Frame, information: float) -> tuple[object, ...]:
    map_from_lidar = np.nan if frame.map_from_lidar is None else frame.map_from_lidar
    max_range_m = np.sqrt(compute_squared_ranges(frame.scan.xyz).max(initial=0))
    return frame.name, frame.scan.stamp_ns, map_from_lidar, len(frame.scan.xyz), max_range_m, information


def _create_estimators(job: ScoringJob) -> list[Estimator]:
    if job.samples_directory:
        measure = compute_mutual_information if job.pass_count else compute_predictive_entropy
        return [_wrap_point_estimator(SampleFileEstimator(job.samples_directory, measure))]
    # Imported here so that scoring from sample files does not need onnxruntime.
    from dial_node.scoring.dropout import CameraEstimator, LidarEstimator

    model = load_model(job.model_directory)
    if get_combined_fingerprint(model) != job.model_fingerprint:
        raise UgvsegError(
            f"the model in {model.directory} has the fingerprint {get_combined_fingerprint(model)} "
            "on the machine that scores the "
            f"log; expected {job.model_fingerprint}"
        )
    estimators: list[Estimator] = [LidarEstimator(model, job.pass_count)] if model.lidar else []
    uses_cameras = job.log_options.cameras != ()
    camera_supports_measure = model.card.dropout or not job.pass_count
    if uses_cameras and camera_supports_measure:
        estimators.append(_wrap_point_estimator(CameraEstimator(model, job.pass_count, job.image_ratio)))
    return estimators


def _wrap_point_estimator(estimate_points: Callable[[Frame, int], Float32Array]) -> Estimator:
    return lambda frame, scan_index: ScanUncertainty.from_points(frame.scan.xyz, estimate_points(frame, scan_index))
