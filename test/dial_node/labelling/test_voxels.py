import numpy as np
import pytest

from dial_node.labelling.voxels import VOXEL_SIZE_M, LabelledVoxels
from dial_node.project.annotation_records import LABEL_COUNT, MOVING_OFFSET, ReviewState

ROAD = 1
CAR = 2
IS_GROUND = np.array([False, True, False])
VOXEL_CENTRE = (0.1, 0.1, 0.05)
QUERY_SCAN_INDEX = 5
CHANGED = ReviewState.CHANGED
UNTOUCHED = ReviewState.UNTOUCHED


def query_point(observations, xyz=VOXEL_CENTRE):
    """Insert each (scan index, label, review state) at `VOXEL_CENTRE`. Return the label and review state at `xyz`."""
    voxels = LabelledVoxels()
    for scan_index, label, review_state in observations:
        voxels.insert_scan(
            np.float32([VOXEL_CENTRE]), np.eye(4), scan_index, np.uint16([label]), np.uint8([review_state])
        )
    [packed_label] = voxels.query_labels(np.float32([xyz]), np.array([True]), np.eye(4), QUERY_SCAN_INDEX, IS_GROUND)
    review_state, label = divmod(int(packed_label), LABEL_COUNT)
    return label, review_state


@pytest.mark.parametrize(
    ("observations", "expected"),
    [
        ([(0, ROAD, CHANGED)], (ROAD, CHANGED)),
        ([(0, CAR, CHANGED), (4, CAR, CHANGED)], (0, 0)),  # The car may have moved after scan 4.
        ([(4, CAR, CHANGED), (6, CAR, UNTOUCHED)], (CAR, CHANGED)),
        ([(4, CAR, UNTOUCHED), (6, CAR, UNTOUCHED)], (CAR, UNTOUCHED)),
        ([(4, CAR + MOVING_OFFSET, CHANGED), (6, CAR + MOVING_OFFSET, CHANGED)], (0, 0)),
        ([(0, ROAD, CHANGED), (4, CAR, CHANGED), (6, ROAD, CHANGED)], (0, 0)),
        ([(0, ROAD, CHANGED), (4, 0, CHANGED)], (0, 0)),
        ([(0, ROAD, CHANGED), (4, 0, UNTOUCHED)], (ROAD, CHANGED)),
    ],
)
def test_only_static_labels_without_conflicts_are_propagated(observations, expected):
    assert query_point(observations) == expected


@pytest.mark.parametrize(("xyz", "expected"), [((-0.05, 0.25, 0), ROAD), ((0.35, 0, 0), 0), ((0.1, 0.1, 0.2), 0)])
def test_ground_label_propagates_at_most_half_a_voxel(xyz, expected):
    label, _ = query_point([(0, ROAD, CHANGED)], xyz)
    assert label == expected


def test_rehashing_preserves_every_voxel():
    rng = np.random.default_rng(0)
    cells = rng.permutation(np.unique(rng.integers(-300, 300, (30_000, 3)), axis=0))
    xyz = ((cells + 0.5) * VOXEL_SIZE_M).astype(np.float32)
    labels = rng.integers(1, LABEL_COUNT, len(cells)).astype(np.uint16)
    voxels = LabelledVoxels()
    for indices in np.array_split(np.arange(len(cells)), 20):
        voxels.insert_scan(xyz[indices], np.eye(4), 0, labels[indices], np.full(len(indices), UNTOUCHED, np.uint8))
    packed_labels = voxels.query_labels(xyz, np.ones(len(xyz), bool), np.eye(4), 1, np.ones(LABEL_COUNT, bool))
    assert (packed_labels == labels + LABEL_COUNT * int(UNTOUCHED)).all()
