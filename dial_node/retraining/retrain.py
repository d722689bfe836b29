"""One retraining: from a project's imported labels to its next model."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dial_node.labelling.annotations import LabelledDisc, read_labelled_discs
from dial_node.labelling.classes import build_class_table
from dial_node.project.annotation_store import lock_annotations
from dial_node.project.model_records import RetrainingRecord
from dial_node.project.model_store import (
    get_current_model_path,
    load_current_model,
    open_training_workspace,
    promote_model,
)
from dial_node.retraining.camera import retrain_camera
from dial_node.retraining.dataset import RetrainingDataset
from dial_node.retraining.holdout import update_holdout
from dial_node.retraining.lidar import retrain_lidar
from dial_node.retraining.promotion import has_promoted_network
from dial_node.scoring.chunk import get_combined_fingerprint
from ugvseg import __version__
from ugvseg.classes import ClassTable
from ugvseg.errors import UgvsegError
from ugvseg.fingerprints import compute_fingerprint, get_class_fingerprint_fields
from ugvseg.networks.model import Model, load_model
from ugvseg.progress import Progress, ignore_progress

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RetrainingResult:
    record: RetrainingRecord
    model_number: int | None
    """The number of the new model, or None if no network was promoted."""
    model_path: Path
    """The model to use after this retraining."""


def retrain_model(
    project_directory: Path, steps: int, base_model_path: Path | None = None, progress: Progress = ignore_progress
) -> RetrainingResult:
    """Fine-tune both networks of the base model, by default the project's current one. Promote those that improve."""
    with lock_annotations(project_directory) as project:
        discs = read_labelled_discs(project)
        _check_discs(discs, project_directory)
        base_model = load_model(base_model_path) if base_model_path else load_current_model(project)
        classes = build_class_table(project, base_model)
        dataset = RetrainingDataset(project, classes, len(discs), update_holdout(project), progress)
        with open_training_workspace(project, _compute_input_digest(base_model, dataset, discs, steps)) as workspace:
            if workspace.checkpoint_path.exists():
                logger.info("Resuming the interrupted retraining")
            camera_evaluation = retrain_camera(base_model, dataset, steps, workspace)
            lidar_evaluation, used_distillation = retrain_lidar(base_model, dataset, workspace.model_directory)
            record = RetrainingRecord(
                disc_names=tuple(disc.export.name for disc in discs),
                camera=camera_evaluation,
                lidar=lidar_evaluation,
                new_class_names=classes.names[len(base_model.classes) + 1 :],
                used_distillation=used_distillation,
            )
            if has_promoted_network(record):
                model_number = promote_model(project, workspace, base_model, record).number
                return RetrainingResult(record, model_number, get_current_model_path(project))
        _warn_of_unapplied_overrides(base_model.classes, classes)
        return RetrainingResult(record, None, base_model.directory)


def _check_discs(discs: Sequence[LabelledDisc], project_directory: Path) -> None:
    if not discs:
        raise UgvsegError(
            f"{project_directory} has no labels yet; run `ugvseg dial export`, label a disc, and run `dial import`"
        )
    if unfinished_names := [disc.export.name for disc in discs if not disc.latest_import.finished]:
        logger.warning(
            "Not marked as finished: %s. The evaluation treats their untouched labels as ground truth. "
            "If a disc was checked completely, run `ugvseg dial import NAME --finished`",
            ", ".join(unfinished_names),
        )


def _compute_input_digest(
    base_model: Model, dataset: RetrainingDataset, discs: Sequence[LabelledDisc], steps: int
) -> str:
    """A checkpoint is resumed only if this digest is unchanged."""
    return compute_fingerprint(
        {
            "model": get_combined_fingerprint(base_model),
            "classes": get_class_fingerprint_fields(dataset.classes),
            "imports": [(disc.export.manifest.id, disc.latest_import.number) for disc in discs],
            "logs": sorted(dataset.project.logs),
            "steps": steps,
            "ugvseg_version": __version__,
        }
    )


def _warn_of_unapplied_overrides(model_classes: ClassTable, project_classes: ClassTable) -> None:
    names = [
        model_class.name
        for model_class, project_class in zip(model_classes, project_classes, strict=False)
        if model_class.drivable != project_class.drivable
    ]
    if names:
        logger.warning(
            "No model was promoted, so the `drivable` values in classes.yaml do not apply yet to: %s", ", ".join(names)
        )
