"""Small hazards on flat ground survive the priors and the diffusion, and scattered label noise does not."""

from dataclasses import replace

import numpy as np
import pytest
from support import reference_diffusion, scenes

from ldls_node.constants import DEFAULT
from ldls_node.pipeline import FrameSettings, Segmenter
from ldls_node.settings import MAX_SETTINGS, MIN_SETTINGS, Settings
from ldls_node.unary_scores import ScoreTable
from ugvseg.frame import Scan

SETTINGS = [MAX_SETTINGS, Settings(1, 0.5, 10, 4, 30), replace(MIN_SETTINGS, image_ratio=1.0)]
CLASSES = scenes.HAZARD_CLASSES
ROAD, WATER, MUD = map(CLASSES.get_label, ("road", "water", "mud"))


@pytest.fixture(scope="module")
def segmenter(tmp_path_factory):
    """Its LiDAR network labels every voxel as road."""
    model = scenes.create_colour_model(tmp_path_factory.mktemp("hazards"), CLASSES)

    class RoadRuntime:
        def __init__(self, model):
            self.is_suppressed = np.array([False, True, True])

        def compute_logits(self, descriptors):
            return np.tile(np.float32([10, 0, 0]), (len(descriptors), 1))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ldls_node.surround.unary_scores.LidarRuntime", RoadRuntime)
        with Segmenter(model, "cpu") as segmenter:
            yield segmenter


def segment_frame(segmenter, frame, settings=MAX_SETTINGS, surround=False):
    return segmenter.process_frame(frame, FrameSettings(settings, surround)).raise_on_error()


@pytest.mark.parametrize("surround", [False, True])
@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("label", [WATER, MUD], ids=["ground_class", "class_without_flag"])
@pytest.mark.parametrize("point_count", [5, 100])
def test_a_hazard_in_the_image_survives_and_is_an_obstacle(segmenter, point_count, label, settings, surround):
    frame, is_hazard = scenes.create_hazard_frame(label, point_count, probability=0.8)
    result = segment_frame(segmenter, frame, settings, surround)
    assert (result.segmentation.labels[is_hazard] == label).all()
    assert result.obstacles[is_hazard].all()


@pytest.mark.parametrize("settings", SETTINGS[:2])
@pytest.mark.parametrize("label", [WATER, MUD])
def test_isolated_labels_of_a_hazards_class_are_removed(segmenter, label, settings):
    frame, is_hazard = scenes.create_hazard_frame(label, 5)
    noisy_labels = np.where(is_hazard, label, ROAD)
    noisy_labels[::131] = label
    frame = scenes.create_labelled_frame(frame.scan.xyz, noisy_labels, CLASSES)
    labels = segmenter.segment(frame, settings).labels
    np.testing.assert_array_equal(labels, np.where(is_hazard, label, ROAD))
    expected_labels, _ = reference_diffusion.segment_frame(frame, [], CLASSES, settings, DEFAULT)
    np.testing.assert_array_equal(labels, expected_labels)


@pytest.mark.parametrize(("point_count", "probability", "expected"), [(5, 0.6, MUD), (4, 0.99, ROAD), (5, 0.45, ROAD)])
def test_a_hazard_needs_five_confident_points(segmenter, point_count, probability, expected):
    frame, is_hazard = scenes.create_hazard_frame(MUD, point_count, probability)
    assert (segmenter.segment(frame).labels[is_hazard] == expected).all()


@pytest.mark.parametrize(("probability", "expected"), [(0.7, ROAD), (0.99, MUD)])
def test_a_class_that_is_mostly_above_the_ground_needs_a_higher_probability(segmenter, probability, expected):
    frame, is_hazard = scenes.create_hazard_frame(MUD, 5, probability)
    frame.views[0].rgb[:70] = CLASSES.colours[MUD]
    y, z = np.mgrid[-1:1:0.1, 0:1:0.1].reshape(2, -1)
    xyz = np.r_[frame.scan.xyz, np.c_[np.full(len(y), 8), y, z]].astype(np.float32)
    labels = segmenter.segment(replace(frame, scan=Scan(xyz))).labels
    assert (labels[np.flatnonzero(is_hazard)] == expected).all()


def test_a_callers_score_table_is_diffused_and_its_hazard_survives(segmenter):
    frame, is_hazard = scenes.create_hazard_frame(MUD, 5)
    table = ScoreTable(is_hazard.astype(np.int32), np.float32([[0.9, 0, 0.1], [0.3, 0, 0.7]]))
    labels = segmenter.segment(replace(frame, views=()), score_tables=[table]).labels
    np.testing.assert_array_equal(labels, np.where(is_hazard, MUD, ROAD))


def test_cached_water_survives_outside_the_view_until_it_expires(segmenter):
    frame, is_hazard = scenes.create_hazard_frame(WATER, 5)
    frame = replace(frame, map_from_lidar=np.eye(4))
    segment_frame(segmenter, frame, surround=True)
    labels_by_time_s = {}
    for time_s in range(1, 11):
        later_frame = replace(frame, scan=replace(frame.scan, stamp_ns=time_s * 10**9), views=())
        labels_by_time_s[time_s] = segment_frame(segmenter, later_frame, surround=True).segmentation.labels
    is_distant = np.linalg.norm(frame.scan.xyz - frame.scan.xyz[is_hazard].mean(0), axis=1) > 1.2
    for time_s in (1, 7):
        assert (labels_by_time_s[time_s][is_hazard] == WATER).all()
        assert (labels_by_time_s[time_s][is_distant] == ROAD).all()
    assert (labels_by_time_s[10] == ROAD).all()
