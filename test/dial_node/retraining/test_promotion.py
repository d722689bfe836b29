import pytest

from dial_node.project.model_records import NetworkEvaluation
from dial_node.retraining.promotion import compute_mious, format_evaluation, is_promoted

CURRENT_IOU = {"road": 80, "person": 40, "mud": 0}


@pytest.mark.parametrize(
    ("candidate_values", "rejection_reason"),
    [
        ((81, 40, 0.6), None),  # The mIoU rises by 0.53.
        ((81, 40, 0.4), "would not rise"),  # The mIoU rises by 0.47.
        ((70, 30, 0), "would not rise"),
        ((80, 21, 90), None),
        ((80, 19, 90), "person"),
    ],
)
def test_promotion_requires_a_miou_gain_without_a_large_class_regression(candidate_values, rejection_reason):
    evaluation = NetworkEvaluation(CURRENT_IOU, dict(zip(CURRENT_IOU, candidate_values, strict=True)))
    assert is_promoted(evaluation) == (rejection_reason is None)
    assert (rejection_reason or "promoted") in format_evaluation(evaluation)


@pytest.mark.parametrize(
    ("current_iou", "candidate_iou", "expected_mious", "expected_promotion"),
    [
        ({"road": 90, "pole": 10}, {"road": 80}, (90, 80), False),
        ({"road": 50}, {"road": 40, "pole": 90}, (50, 40), False),
        ({"road": 80, "pole": 10}, {"road": 90}, (80, 90), True),
    ],
)
def test_class_with_an_iou_for_only_one_network_is_ignored(
    current_iou, candidate_iou, expected_mious, expected_promotion
):
    evaluation = NetworkEvaluation(current_iou, candidate_iou)
    assert compute_mious(evaluation) == expected_mious
    assert is_promoted(evaluation) == expected_promotion
