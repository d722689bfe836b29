import tracemalloc
from collections import defaultdict

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from dial_node.options import Strategy
from dial_node.scoring.pooling import collapse_into_columns, merge_voxel_tables, pool_in_voxels
from dial_node.scoring.uncertainty import ScanUncertainty
from ugvseg.errors import UgvsegError

POOLING_FUNCTIONS = {Strategy.min: np.min, Strategy.max: np.max, Strategy.sum: np.sum, Strategy.mean: np.mean}


def pool_points(xyz, nats, map_from_lidar, voxel_m, network_index=0):
    return pool_in_voxels(ScanUncertainty.from_points(xyz, nats), map_from_lidar, voxel_m, network_index)


def create_pose(translation, yaw_rad=0.0):
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_euler("z", yaw_rad).as_matrix()
    pose[:3, 3] = translation
    return pose


@pytest.mark.parametrize("strategy", POOLING_FUNCTIONS)
@pytest.mark.parametrize("origin", [(0, 0, 0), (456_000.0, 9_430_000.0, 300.0)])
def test_a_column_is_the_sum_of_its_pooled_voxels(strategy, origin):
    rng = np.random.default_rng(0)
    nats_by_voxel = defaultdict(list)
    tables = []
    for point_count in (300, 0, 200, 1, 300, 300):
        xyz = rng.uniform(-1, 1, (point_count, 3)).astype(np.float32)
        nats = rng.random(point_count, np.float32)
        local_pose = create_pose(rng.uniform(-1, 1, 3), rng.uniform(0, 6))
        tables.append(pool_points(xyz, nats, create_pose(origin) @ local_pose, 0.25))
        for point, value in zip(xyz @ local_pose[:3, :3].T + local_pose[:3, 3], nats, strict=True):
            nats_by_voxel[tuple((point // 0.25 + 0.5) * 0.25 + origin)].append(value)
    expected = defaultdict(float)
    for (x, y, _), values in nats_by_voxel.items():
        expected[x, y] += POOLING_FUNCTIONS[strategy](values)
    columns = collapse_into_columns(merge_voxel_tables(tables), strategy, 0.25)
    assert dict(zip(map(tuple, columns.xy), columns.information, strict=True)) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("strategy", "expected"), [("min", 1 + 5), ("max", 2 + 5), ("sum", 7 + 5), ("mean", 7 / 4 + 5)]
)
def test_networks_are_pooled_separately_and_weighted_by_point_counts(strategy, expected):
    xyz = np.full((2, 3), 0.5, np.float32)
    lidar_table = pool_in_voxels(ScanUncertainty(xyz, np.float32([1, 2]), np.array([1, 3])), np.eye(4), 1)
    camera_table = pool_points(xyz, np.float32([5, np.nan]), np.eye(4), 1, network_index=1)
    columns = collapse_into_columns(merge_voxel_tables([lidar_table, camera_table]), Strategy(strategy), 1)
    assert columns.information.tolist() == [expected]


def test_peak_memory_is_independent_of_the_scan_count():
    def measure_peak_bytes(scan_count):
        rng = np.random.default_rng(0)
        clouds = (rng.uniform(0, 12, (2000, 3)).astype(np.float32) for _ in range(scan_count))
        tracemalloc.start()
        merge_voxel_tables(pool_points(xyz, xyz[:, 0], np.eye(4), 1) for xyz in clouds)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    assert measure_peak_bytes(300) < 1.2 * measure_peak_bytes(30)


def test_an_empty_table_has_no_columns():
    assert collapse_into_columns(merge_voxel_tables([]), Strategy.max, 1).xy.shape == (0, 2)


def test_out_of_range_poses_are_rejected():
    xyz = np.ones((1, 3), np.float32)
    nats = np.ones(1, np.float32)
    with pytest.raises(UgvsegError, match="check the poses"):
        pool_points(xyz, nats, create_pose((1e30, 0, 0)), 1)
    with pytest.raises(UgvsegError, match="check its poses"):
        merge_voxel_tables(pool_points(xyz, nats, create_pose([offset_m] * 3), 1) for offset_m in (0, 1e8))
