import numpy as np
import pytest

from ldls_node.surround.voxels import copy_representative_labels, select_representatives

ROAD, POLE, PERSON = 1, 2, 3
GROUND_LABELS = np.array([False, True, False, False])
GAIN = 5.0


def select_in_one_voxel(height_m, scores, is_diffused):
    """The first point is the voxel's lowest."""
    point_voxels = np.zeros(len(height_m), np.int32)
    lowest_points = np.zeros(1, np.int32)
    height_m = np.float32(height_m)
    return select_representatives(point_voxels, lowest_points, height_m, scores, GROUND_LABELS, GAIN, is_diffused)


def test_ground_and_elevated_points_have_separate_representatives():
    is_diffused = np.zeros(4, np.bool_)
    representatives = select_in_one_voxel([0, 0.2, 0.01, 0.15], np.float32([[1, 0, 0]]), is_diffused)
    assert representatives.scan_indices.tolist() == [0, 1, 0, 1]
    assert is_diffused.tolist() == [True, True, False, False]


@pytest.mark.parametrize(("is_in_view", "expected_score"), [(False, GAIN), (True, 1)])
def test_gain_applies_only_out_of_view(is_in_view, expected_score):
    scores = np.float32([[1, 0, 0]])
    select_in_one_voxel([0, 0], scores, np.array([False, is_in_view]))
    assert scores.tolist() == [[expected_score, 0, 0]]


@pytest.mark.parametrize(
    ("height_m", "road_score", "diffused_label", "expected_label"),
    [(0.3, 0.4, ROAD, PERSON), (0.3, 0.4, POLE, POLE), (0.3, 0.7, ROAD, ROAD), (0.05, 0.4, ROAD, ROAD)],
)
def test_diffusion_cannot_relabel_a_probable_obstacle_as_ground(height_m, road_score, diffused_label, expected_label):
    scores = np.float32([[road_score, 0.25, 0.35]])
    representatives = select_in_one_voxel([height_m, height_m], scores, np.zeros(2, np.bool_))
    labels = np.uint32([diffused_label, 0])
    copy_representative_labels(representatives, labels, np.float32([0.9, 0]))
    assert labels.tolist() == [expected_label, expected_label]
