from dataclasses import replace

import numpy as np
import pytest
from support.sensors import POINTS, create_pose

from ugvseg.frame import Frame, Scan, ScanSegment
from ugvseg.sensors.merging import merge_scans

FRONT = Scan(POINTS[:3], 100, "front", np.float32([1, 2, 3]), (0.0, 0.0, 1.0))
REAR_XYZ = np.float32([[1, 0, 0], [0, 0, 0], [np.nan, 0, 0], [np.inf, 0, 0], [0, 2, 1]])
REAR = Scan(REAR_XYZ, 130, "rear", np.float32([4, 5, 6, 7, 8]))
UTM_FROM_FRONT = create_pose(500_000.5, 5_400_000.25, yaw=1)
TRANSFORMS = (UTM_FROM_FRONT, UTM_FROM_FRONT @ create_pose(x=-2, z=0.5, yaw=np.pi))


def test_a_single_scan_is_one_segment_at_the_origin():
    frame = merge_scans([FRONT], TRANSFORMS[:1])
    assert frame.scan is FRONT
    assert frame.get_scan_segments() == (ScanSegment(0, 3, (0, 0, 0), 100, "front"),)


def test_merged_scans_preserve_indices_no_returns_origins_and_stamps():
    frame = merge_scans([FRONT, REAR], TRANSFORMS)
    front, rear = frame.get_scan_segments()
    assert front == ScanSegment(0, 3, (0, 0, 0), 100, "front")
    assert (rear.start, rear.stop, rear.stamp_ns, rear.frame_id) == (3, 8, 130, "rear")
    np.testing.assert_allclose(rear.origin_m, (-2, 0, 0.5), atol=1e-6)
    np.testing.assert_array_equal(frame.scan.xyz[:3], FRONT.xyz)
    np.testing.assert_array_equal(frame.scan.xyz[4:7], REAR_XYZ[1:4])
    np.testing.assert_allclose(frame.scan.xyz[[3, 7]], [[-3, 0, 0.5], [-2, -2, 1.5]], atol=1e-6)
    assert frame.scan.xyz.dtype == np.float32
    assert frame.scan.intensity.tolist() == list(range(1, 9))
    assert (frame.scan.stamp_ns, frame.scan.frame_id, frame.scan.up) == (100, "front", FRONT.up)


def test_intensity_is_dropped_unless_every_scan_has_it():
    assert merge_scans([FRONT, replace(REAR, intensity=None)], TRANSFORMS).scan.intensity is None


def test_segments_cover_the_scan_after_replace():
    frame = merge_scans([FRONT, REAR], TRANSFORMS)
    scan_without_up = replace(frame.scan, up=None)
    assert len(replace(frame, scan=scan_without_up).get_scan_segments()) == 2
    new_scan = Scan(POINTS[:8])
    assert replace(frame, scan=new_scan).get_scan_segments() == Frame(new_scan).get_scan_segments()
    subsampled = replace(frame, scan=replace(frame.scan, xyz=frame.scan.xyz[::2]))
    assert subsampled.get_scan_segments() == (ScanSegment(0, 4, (0, 0, 0), 100, "front"),)


def test_each_scan_needs_a_transform():
    with pytest.raises(ValueError, match="got 1 for 2 scans"):
        merge_scans([FRONT, REAR], TRANSFORMS[:1])
