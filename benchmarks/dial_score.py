"""Compares the time of scoring with that of segmenting, and measures the effect of driving speed on a disc's score.

Pass `time` or `speed` to run only that part.
"""

import os
import statistics
import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from dial_node.options import DEFAULT_PASS_COUNT, DEFAULT_VOXEL_M, Strategy
from dial_node.scoring.chunk import Chunk, ScoringJob, get_combined_fingerprint
from dial_node.scoring.dropout import CameraEstimator, LidarEstimator
from dial_node.scoring.pooling import VoxelTable, collapse_into_columns, merge_voxel_tables, pool_in_voxels
from dial_node.scoring.scorer import ChunkScorer
from dial_node.scoring.uncertainty import ScanUncertainty
from ldls_node.pipeline import Segmenter
from ugvseg.logs import LogOptions, open_log
from ugvseg.networks.model import load_model
from ugvseg.sim import Drive


def compare_with_segmenting() -> None:
    """Both timings include reading the log, as the commands' do. The first of the 6 repetitions is a warm-up."""
    model = load_model()
    segmenter = Segmenter(model, "cpu")
    log_path = Path(os.environ["UGVSEG_DATA"]) / "kitti_raw"
    with open_log(log_path) as log, closing(ChunkScorer()) as scorer, closing(ChunkScorer()) as lidar_scorer:
        job = ScoringJob(
            log_path=log.path,
            log_options=log.options,
            scan_count=len(log),
            samples_directory=None,
            model_directory=None,
            model_fingerprint=get_combined_fingerprint(model),
            pass_count=DEFAULT_PASS_COUNT,
            image_ratio=1.0,
            voxel_m=DEFAULT_VOXEL_M,
            input_files_digest="",
        )
        lidar_job = replace(job, log_options=LogOptions(cameras=()))
        workloads = {
            "segmenting": lambda: [segmenter.segment(frame) for frame in log.frames()],
            "scoring": lambda: scorer.score_chunk(Chunk(job, 0, len(log))),
            "scoring with no camera": lambda: lidar_scorer.score_chunk(Chunk(lidar_job, 0, len(log))),
        }
        times_by_workload = {name: [] for name in workloads}
        for _ in range(6):
            for name, run_workload in workloads.items():
                start_s = time.perf_counter()
                run_workload()
                elapsed_ms = 1000 * (time.perf_counter() - start_s)
                times_by_workload[name].append(elapsed_ms / len(log))
    for name, times_ms in times_by_workload.items():
        print(f"kitti_raw, {name}: {statistics.median(times_ms[1:]):.1f} ms per frame")


def compute_disc_score(tables: list[VoxelTable], strategy: Strategy, centre_xy: np.ndarray) -> float:
    columns = collapse_into_columns(merge_voxel_tables(tables), strategy, DEFAULT_VOXEL_M)
    distances_m = np.hypot(*(columns.xy - centre_xy).T)
    return columns.information[distances_m <= 50].sum()


def measure_speed_bias() -> None:
    """Every second scan of a drive at 5 m/s forms the drive at 10 m/s."""
    drive = Drive(320, speed_m_s=5)
    model = load_model()
    lidar_estimator = LidarEstimator(model, DEFAULT_PASS_COUNT)
    camera_estimator = CameraEstimator(model, DEFAULT_PASS_COUNT, 1.0)
    tables = []
    for scan_index, frame in enumerate(drive.frames()):
        lidar_uncertainty = lidar_estimator(frame, scan_index)
        camera_uncertainty = ScanUncertainty.from_points(frame.scan.xyz, camera_estimator(frame, scan_index))
        lidar_table = pool_in_voxels(lidar_uncertainty, frame.map_from_lidar, DEFAULT_VOXEL_M, network_index=0)
        camera_table = pool_in_voxels(camera_uncertainty, frame.map_from_lidar, DEFAULT_VOXEL_M, network_index=1)
        tables.append(merge_voxel_tables([lidar_table, camera_table]))
    centre_xy = drive.compute_pose(220)[:2, 3]
    for strategy in (Strategy.max, Strategy.min, Strategy.mean, Strategy.sum):
        ratio = compute_disc_score(tables, strategy, centre_xy) / compute_disc_score(tables[::2], strategy, centre_xy)
        print(f"simulated, half the speed: a disc's score by {strategy.value} is {ratio:.2f}x")


if __name__ == "__main__":
    benchmarks = {"time": compare_with_segmenting, "speed": measure_speed_bias}
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()
