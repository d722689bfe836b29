"""The criteria for replacing the current network with a retrained candidate."""

from statistics import fmean

from dial_node.project.model_records import NetworkEvaluation, RetrainingRecord

PROVENANCE_PREFIX = "Fine-tuned on the labelled discs of its user's project. "
MIN_MIOU_GAIN = 0.5
"""In percentage points. A smaller gain does not justify changing a deployed model."""
MAX_CLASS_IOU_LOSS = 20.0
"""In percentage points. A new class can raise the mIoU enough to mask a large regression in an existing class."""


def compute_mious(evaluation: NetworkEvaluation) -> tuple[float, float]:
    """Return the mIoU of the current network and of the candidate, over the classes that both have an IoU for."""
    names = _list_common_classes(evaluation)
    if not names:
        return 0.0, 0.0
    current_miou = fmean(evaluation.current_iou[name] for name in names)
    candidate_miou = fmean(evaluation.candidate_iou[name] for name in names)
    return current_miou, candidate_miou


def find_rejection_reason(evaluation: NetworkEvaluation) -> str | None:
    """Return why the current network is retained, or None if the candidate is promoted."""
    if evaluation.skip_reason:
        return evaluation.skip_reason
    current_miou, candidate_miou = compute_mious(evaluation)
    if candidate_miou < current_miou + MIN_MIOU_GAIN:
        return f"its mIoU would not rise by {MIN_MIOU_GAIN:g}"
    regressed_names = [
        name
        for name in _list_common_classes(evaluation)
        if evaluation.candidate_iou[name] < evaluation.current_iou[name] - MAX_CLASS_IOU_LOSS
    ]
    if regressed_names:
        return f"{', '.join(regressed_names)} would lose more than {MAX_CLASS_IOU_LOSS:g} points of IoU"
    return None


def is_promoted(evaluation: NetworkEvaluation) -> bool:
    return find_rejection_reason(evaluation) is None


def has_promoted_network(retraining: RetrainingRecord) -> bool:
    return is_promoted(retraining.camera) or is_promoted(retraining.lidar)


def format_evaluation(evaluation: NetworkEvaluation) -> str:
    reason = find_rejection_reason(evaluation)
    decision = "promoted" if reason is None else f"unchanged, as {reason}"
    if evaluation.skip_reason:
        return decision
    current_miou, candidate_miou = compute_mious(evaluation)
    return f"mIoU {current_miou:.1f} to {candidate_miou:.1f}; {decision}"


def extend_provenance(provenance: str) -> str:
    """Prepend `PROVENANCE_PREFIX`, unless an earlier retraining has done so."""
    return PROVENANCE_PREFIX + provenance.removeprefix(PROVENANCE_PREFIX)


def _list_common_classes(evaluation: NetworkEvaluation) -> list[str]:
    """Two networks may label different points, so a class may reach the minimum point count for only one of them."""
    return [name for name in evaluation.current_iou if name in evaluation.candidate_iou]
