"""The run-time description of a project's models and of the retrainings that produced them."""

from dataclasses import dataclass, field
from datetime import datetime


@dataclass(frozen=True)
class NetworkEvaluation:
    """The held-out IoU of the current network and of a candidate, in per cent, by class name."""

    current_iou: dict[str, float] = field(default_factory=dict)
    candidate_iou: dict[str, float] = field(default_factory=dict)
    skip_reason: str | None = None
    """Why no candidate was trained, or None if one was."""


@dataclass(frozen=True)
class RetrainingRecord:
    """One run of `dial retrain`."""

    disc_names: tuple[str, ...]
    camera: NetworkEvaluation
    lidar: NetworkEvaluation
    new_class_names: tuple[str, ...] = ()
    used_distillation: bool = False
    """Whether the best LiDAR candidate was also trained on the camera network's labels for unlabelled scans."""


@dataclass(frozen=True)
class ModelRecord:
    """One of a project's models. Either `copied_from` or `retraining` is set."""

    number: int
    created: datetime
    parent_number: int | None = None
    """The model that was current before this one, which `dial rollback` restores."""
    copied_from: str | None = None
    retraining: RetrainingRecord | None = None
