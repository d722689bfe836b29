import numpy as np
import pytest

from ldls_node.batch.evaluation import evaluate_frames, format_class_iou
from ldls_node.result import Segmentation, StageTimes
from ugvseg.classes import ClassTable
from ugvseg.frame import Frame, PointClasses, Scan

CLASSES = ClassTable.model_validate([{"name": name, "colour": (0, 0, 0)} for name in ("road", "car", "bird")])


def evaluate_rows(rows):
    """Evaluate one frame that has `count` points for each row of (true label, predicted label, confidence, count)."""
    rows = np.array(rows)
    points = np.repeat(rows[:, :3], rows[:, 3].astype(int), axis=0)
    truth, labels = points[:, :2].T.astype(np.uint32)
    frame = Frame(Scan(np.zeros((len(truth), 3))), truth=PointClasses(truth, {"Road": [1], "car": [2], "bird": [3]}))
    return evaluate_frames([frame], lambda _: Segmentation(labels, points[:, 2], StageTimes()), CLASSES)


def test_iou_and_confidence_calibration_of_a_known_case():
    # Points without ground truth or outside the view are ignored, and `bird` has fewer than 500 points.
    rows = [(1, 1, 900), (1, 2, 100), (2, 2, 400), (2, 1, 200), (3, 3, 400), (0, 1, 50), (1, 0, 50)]
    result = evaluate_rows([(truth, label, 0.95, count) for truth, label, count in rows])
    assert result.iou == pytest.approx({"road": 75, "car": 400 / 7})
    assert result.miou == pytest.approx((75 + 400 / 7) / 2)
    assert result.expected_calibration_error == pytest.approx(0.95 - 0.85)


def test_a_missed_small_class_is_reported_but_not_in_the_mean():
    result = evaluate_rows([(1, 1, 0.9, 960), (2, 1, 0.9, 40), (3, 3, 0.9, 499)])
    assert result.small_class_iou == {"car": 0, "bird": 100}
    assert result.iou == {"road": 96}
    assert result.miou == 96
    assert [format_class_iou(result, name) for name in ("road", "car")] == ["96.0", "(0.0)"]


def test_a_class_that_the_ground_truth_lacks_is_a_miss_except_on_ignored_points():
    result = evaluate_rows([(1, 1, 0.9, 900), (1, 3, 0.9, 100), (0, 3, 0.9, 600), (0, 2, 0.9, 600)])
    assert result.iou == {"road": 90}
    assert result.small_class_iou == {}
    assert result.absent_class_predictions == {"bird": 100}
    assert format_class_iou(result, "bird") == "-"


def test_overconfidence_and_underconfidence_do_not_cancel():
    result = evaluate_rows([(1, 1, 0.9, 700), (1, 2, 0.9, 300), (1, 1, 0.3, 500), (1, 2, 0.3, 500)])
    assert result.expected_calibration_error == pytest.approx(0.2)


def test_ground_truth_ids_may_use_all_32_bits():
    ids = np.array([7, 0, 2**32 - 1, 8], np.uint32)
    assert CLASSES.map_ids_to_labels(ids, {"car": [2**32 - 1, 0], "road": [7], "tree": [8]}).tolist() == [1, 2, 2, 0]
