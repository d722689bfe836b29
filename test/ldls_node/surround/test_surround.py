from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import scenes

from ldls_node.batch.evaluation import evaluate_frames
from ldls_node.constants import DEFAULT
from ldls_node.pipeline import FrameSettings, Segmenter
from ldls_node.result import Source
from ldls_node.settings import MAX_SETTINGS, MIN_SETTINGS, Settings
from ugvseg.classes import ClassTable
from ugvseg.frame import Frame, Scan
from ugvseg.geometry.projection import project_to_image
from ugvseg.logs import open_log
from ugvseg.networks.model import load_model
from ugvseg.sim import Drive

MODEL = load_model()
CLASSES = MODEL.classes
ROAD, SIDEWALK, SIGN = map(CLASSES.get_label, ("road", "sidewalk", "sign"))
FAST_SETTINGS = Settings(0.5, 0.4, 8, 4, 20)
UTM_ORIGIN_M = np.array([500_000.0, 5_400_000.0, 300.0])
ROAD_POINT_COUNT = len(scenes.sample_road_points(np.random.default_rng(0)))


@pytest.fixture
def segmenter():
    with Segmenter(MODEL, "cpu", surround=True) as segmenter:
        yield segmenter


def create_box(x, height_m=1.7):
    """The two faces of a 0.4 m wide box on the road that are visible from the LiDAR."""
    offset_m, z = np.mgrid[0:0.4:0.05, -0.98 : height_m - 1 : 0.05].reshape(2, -1)
    return np.r_[np.c_[x + 0 * z, offset_m, z], np.c_[x + offset_m, 0 * z, z]]


def create_drive_frame(frame_index, objects=(), external_labels=None):
    """A road and then `objects`, scanned at 10 Hz by a moving, turning robot.

    `external_labels` has one label for the road and one per object.
    """
    parts = [scenes.sample_road_points(np.random.default_rng(frame_index)), *objects]
    rotation = Rotation.from_euler("z", 0.05 * frame_index).as_matrix()
    position_m = np.array([0.13 * frame_index, 0, 0])
    xyz = (np.concatenate(parts) - position_m) @ rotation
    labels = np.repeat(external_labels or [0] * len(parts), [len(part) for part in parts])
    frame = scenes.create_labelled_frame(xyz, labels, CLASSES)
    map_from_lidar = np.eye(4)
    map_from_lidar[:3, :3] = rotation
    map_from_lidar[:3, 3] = position_m + UTM_ORIGIN_M
    return replace(frame, scan=replace(frame.scan, stamp_ns=frame_index * 10**8), map_from_lidar=map_from_lidar)


def find_elevated_points(frame):
    """The points more than 0.2 m above the road of `create_drive_frame`."""
    return frame.scan.xyz[:, 2] > -0.8


@pytest.mark.parametrize("settings", [MAX_SETTINGS, MIN_SETTINGS])
def test_every_return_has_a_label_and_a_source(segmenter, settings):
    frame = Drive(1, 3).frame(0)
    frame.scan.xyz[:3] = [[0, 0, 0], [np.nan, 1, 1], [-500, 0, 0]]
    result = segmenter.segment(frame, settings)
    in_view_indices = project_to_image(frame.scan.xyz, frame.views[0]).index
    for values in (result.labels, result.confidence, result.source):
        assert not values[:3].any()
        assert values[3:].all()
    assert CLASSES.get_label("sky") not in result.labels
    assert np.mean(result.source[in_view_indices] == Source.CAMERA) > 0.9
    assert set(np.delete(result.source, [0, 1, 2, *in_view_indices])) == {Source.LIDAR}
    assert 0 < result.times.surround_ms < result.times.total_ms


@pytest.mark.parametrize("xyz", [np.empty((0, 3)), np.zeros((4, 3)), np.ones((1, 3)), np.ones((500, 3))])
def test_returns_of_degenerate_scans_are_labelled(segmenter, xyz):
    result = segmenter.segment(Frame(Scan(xyz.astype(np.float32)), map_from_lidar=np.eye(4)))
    np.testing.assert_array_equal(result.labels > 0, xyz.any(1))


@pytest.mark.parametrize(
    ("drive_options", "min_miou"),
    [({"beams": 16}, 75), ({"beams": 128, "columns": 512}, 57), ({"mount_height_m": 0.6, "slope": 0.1}, 76)],
)
def test_accuracy_without_a_camera_on_different_lidars(segmenter, drive_options, min_miou):
    frames = Drive(4, 5, cameras=0, speed_m_s=300, **drive_options).frames()
    outside = evaluate_frames(frames, lambda frame: segmenter.segment(frame, FAST_SETTINGS), CLASSES).outside
    assert outside.labelled_percent == 100
    assert outside.miou > min_miou
    assert outside.solid_as_drivable_percent < 2.5


@pytest.mark.parametrize(
    "degrade_image", [lambda rgb: rgb // 30, lambda rgb: 255 - rgb // 60], ids=["underexposed", "overexposed"]
)
def test_unusable_image_is_ignored_but_its_camera_determines_the_up_direction(segmenter, degrade_image):
    frame = Drive(1, 3).frame(0)
    with Segmenter(MODEL, "cpu", surround=True) as upright_segmenter:
        expected_labels = upright_segmenter.segment(replace(frame, views=()), FAST_SETTINGS).labels
    view = frame.views[0]
    upright_from_inverted = np.diag([-1.0, 1, -1, 1])
    view = replace(view, rgb=degrade_image(view.rgb), camera_from_lidar=view.camera_from_lidar @ upright_from_inverted)
    inverted_scan = replace(frame.scan, xyz=frame.scan.xyz * np.float32([-1, 1, -1]))
    for views in ((view,), ()):
        labels = segmenter.segment(Frame(inverted_scan, views), FAST_SETTINGS).labels
        assert np.mean(labels == expected_labels) > 0.999


def test_disabling_surround_gives_the_camera_only_result(segmenter):
    frame = Drive(1, 3).frame(0)
    segmenter.segment(frame, FAST_SETTINGS)
    result = segmenter.process_frame(frame, FrameSettings(FAST_SETTINGS, surround=False)).segmentation
    assert result.source is None
    with Segmenter(MODEL, "cpu") as camera_segmenter:
        np.testing.assert_array_equal(result.labels, camera_segmenter.segment(frame, FAST_SETTINGS).labels)


def test_sweep_reads_the_label_cache_without_updating_it(segmenter):
    first_frame, second_frame = Drive(2, 3).frames()
    segmenter.segment(first_frame, FAST_SETTINGS)
    labels_by_settings = dict(segmenter.sweep_settings(second_frame, [FAST_SETTINGS, MIN_SETTINGS]))
    result = segmenter.segment(second_frame, FAST_SETTINGS)
    assert Source.MEMORY in result.source
    np.testing.assert_array_equal(labels_by_settings[FAST_SETTINGS], result.labels)


def test_cached_labels_follow_the_odometry_and_then_decay(segmenter):
    """The LiDAR network does not classify this box as a sign, so that label can only come from the cache."""
    segmenter.segment(create_drive_frame(0, [create_box(8)], [SIDEWALK, SIGN]))
    sign_fractions = []
    cached_fractions = []
    for frame_index in range(1, 45):
        frame = create_drive_frame(frame_index, [create_box(8)])
        result = segmenter.segment(frame, FAST_SETTINGS)
        sign_fractions.append(np.mean(result.labels[find_elevated_points(frame)] == SIGN))
        cached_fractions.append(np.mean(result.source == Source.MEMORY))
    assert np.mean(sign_fractions[:8]) > 0.85
    assert sign_fractions[-1] < 0.05
    # The cache's weight falls below `lidar_weight` after about one HALF_LIFE_MS, which is 20 frames.
    assert min(cached_fractions[:17]) > 0.93
    assert max(cached_fractions[24:]) < 0.05


def test_moving_object_leaves_no_cached_labels_at_its_earlier_positions(segmenter):
    for frame_index in range(8):
        segmenter.segment(create_drive_frame(frame_index, [create_box(5 + 0.6 * frame_index)], [ROAD, SIGN]))
    result = segmenter.segment(create_drive_frame(8, [create_box(5.6)]))
    road_xy = scenes.sample_road_points(np.random.default_rng(8))[:, :2]
    is_open_road = np.linalg.norm(road_xy - (5.8, 0.2), axis=1) > 0.5
    assert CLASSES.drivable[result.labels[:ROAD_POINT_COUNT][is_open_road]].all()
    assert SIGN not in result.labels
    assert Source.MEMORY not in result.source[ROAD_POINT_COUNT:]


def test_cached_road_does_not_label_new_objects_on_it(segmenter):
    for frame_index in range(3):
        segmenter.segment(create_drive_frame(frame_index, external_labels=[ROAD]))
    frame = create_drive_frame(3, [create_box(7), create_box(9, height_m=0.5)])
    result = segmenter.segment(frame)
    assert np.mean(result.source[:ROAD_POINT_COUNT] == Source.MEMORY) > 0.95
    assert not CLASSES.drivable[result.labels[find_elevated_points(frame)]].any()


def test_new_object_does_not_inherit_the_label_of_the_object_that_it_replaces(segmenter):
    y, z = np.mgrid[-2:2:0.05, -0.98:2:0.05].reshape(2, -1)
    wall = np.c_[8 + 0 * z, y, z]
    segmenter.segment(create_drive_frame(0, [wall], [ROAD, SIGN]))
    labels = segmenter.segment(create_drive_frame(1, [create_box(8)])).labels
    assert np.mean(labels[ROAD_POINT_COUNT:] == SIGN) < 0.05


@pytest.mark.parametrize("event", [None, "earlier stamp", "stamp gap", "no pose", "NaN pose", "forget", "surround off"])
def test_label_cache_is_used_unless_an_event_invalidates_it(segmenter, event):
    second_index = {"earlier stamp": 4, "stamp gap": 26}.get(event, 6)
    frames = [create_drive_frame(5, external_labels=[SIDEWALK]), create_drive_frame(second_index)]
    invalid_poses = {"no pose": None, "NaN pose": np.full((4, 4), np.nan)}
    if event in invalid_poses:
        frames = [replace(frame, map_from_lidar=invalid_poses[event]) for frame in frames]
    segmenter.segment(frames[0])
    if event == "forget":
        segmenter.forget()
    if event == "surround off":
        segmenter.process_frame(frames[0], FrameSettings(surround=False))
    assert (Source.MEMORY in segmenter.segment(frames[1]).source) == (event is None)


def test_label_cache_improves_accuracy_on_a_drive():
    frames = list(Drive(12, 3).frames())

    def compute_outside_miou(constants):
        with Segmenter(MODEL, "cpu", constants, surround=True) as segmenter:
            return evaluate_frames(frames, lambda frame: segmenter.segment(frame, FAST_SETTINGS), CLASSES).outside.miou

    assert compute_outside_miou(DEFAULT) > compute_outside_miou(replace(DEFAULT, memory_weight=0)) + 0.7


def test_ground_prior_preserves_a_non_drivable_ground_class(tmp_path):
    entries = [{"name": "grass", "drivable": True}, {"name": "mud", "ground": True}, {"name": "rock"}]
    classes = ClassTable.model_validate([entry | {"colour": (90 * i, 0, 0)} for i, entry in enumerate(entries)])
    frame = scenes.create_uniform_image_frame(scenes.sample_road_points(np.random.default_rng(0)), (80, 0, 0))
    with Segmenter(scenes.create_colour_model(tmp_path, classes), "cpu") as segmenter:
        labels = segmenter.segment(frame).labels
    assert set(labels) == {classes.get_label("mud")}
    assert not classes.drivable[labels].any()


def test_accuracy_on_the_validation_sequences(data, segmenter):
    frames = [frame for name in ("05", "07") for frame in open_log(data / "semantickitti/sequences" / name).frames()]
    surround = evaluate_frames(frames, segmenter.segment, CLASSES)
    with Segmenter(MODEL, "cpu") as camera_segmenter:
        assert surround.miou >= evaluate_frames(frames, camera_segmenter.segment, CLASSES).miou
    assert surround.outside.labelled_percent > 99.9
    assert surround.outside.miou >= 45
    assert surround.outside.solid_as_drivable_percent <= 4
