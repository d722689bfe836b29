import numpy as np
import pytest

from ugvseg.errors import UgvsegError
from ugvseg.geometry.projection import project_to_image
from ugvseg.sim import Drive
from ugvseg.sim.solids import KERB_HEIGHT_M, ROAD, SKY, TERRAIN

LOW_RESOLUTION = {"width": 160, "height": 64, "columns": 256}


def transform_to_map(frame):
    return frame.scan.xyz @ frame.map_from_lidar[:3, :3].T + frame.map_from_lidar[:3, 3]


def test_frame_depends_on_seed_and_position_but_not_on_speed_or_frame_count():
    frame = Drive(10, 3, **LOW_RESOLUTION).frame(7)
    half_speed_frame = Drive(10**9, 3, speed_m_s=5, **LOW_RESOLUTION).frame(14)
    other_seed_frame = Drive(10, 4, **LOW_RESOLUTION).frame(7)
    assert np.array_equal(frame.scan.xyz, half_speed_frame.scan.xyz)
    assert np.array_equal(frame.views[0].rgb, half_speed_frame.views[0].rgb)
    assert not np.array_equal(frame.views[0].rgb, other_seed_frame.views[0].rgb)


def test_every_class_occurs_and_only_the_sky_has_no_points():
    drive = Drive(12, speed_m_s=400, **LOW_RESOLUTION)
    point_ids = np.concatenate([frame.truth.ids for frame in drive.frames()])
    pixel_ids = np.stack([drive.render_mask(index) for index in range(len(drive))])
    assert len(drive.ids_by_name) == 12
    assert [name for name, ids in drive.ids_by_name.items() if not np.isin(point_ids, ids).any()] == ["sky"]
    assert set(np.unique(pixel_ids)) == {*np.unique(point_ids), SKY}


def test_points_project_to_pixels_of_the_same_class_in_every_camera():
    drive = Drive(1, 1, cameras=3, slope=0.1)
    frame = drive.frame(0)
    assert len({view.name for view in frame.views}) == 3
    for camera_index, view in enumerate(frame.views):
        projection = project_to_image(frame.scan.xyz, view)
        columns, rows = np.rint(projection.uv).astype(int).T
        assert len(projection.index) > 5000
        # Parallax limits the agreement to 0.97. Omitting the camera's offset lowers it to between 0.91 and 0.95.
        assert np.mean(drive.render_mask(0, camera_index)[rows, columns] == frame.truth.ids[projection.index]) > 0.96


@pytest.mark.parametrize(("slope", "mount_height_m"), [(0, 1.7), (0.15, 0.6), (-0.1, 2.5)])
def test_pose_transforms_ground_points_to_the_expected_height(slope, mount_height_m):
    frame = Drive(5000, cameras=0, slope=slope, mount_height_m=mount_height_m).frame(4321)
    x, _, z = transform_to_map(frame).T
    assert np.abs(z - slope * x)[frame.truth.ids == ROAD].max() < 0.04
    assert np.abs(z - slope * x - KERB_HEIGHT_M)[frame.truth.ids == TERRAIN].max() < 0.04
    assert frame.scan.xyz[frame.truth.ids == ROAD, 2].mean() == pytest.approx(-mount_height_m, abs=0.005)


@pytest.mark.parametrize(("name", "value"), [("mount_height_m", 0), ("seed", -1), ("beams", 0)])
def test_invalid_arguments_are_rejected(name, value):
    with pytest.raises(UgvsegError, match=f"{name}.* must be at least"):
        Drive(1, **{name: value})


def test_frame_index_out_of_range_raises():
    with pytest.raises(IndexError):
        Drive(3).frame(3)


def test_returns_lie_on_the_given_beam_elevations():
    x, y, z = Drive(1, beam_elevations_deg=[-3, -4, -15], columns=64, cameras=0).frame(0).scan.xyz.T
    assert set(np.degrees(np.arctan2(z, np.hypot(x, y))).round(2)) == {-3, -4, -15}
