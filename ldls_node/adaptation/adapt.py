"""`ugvseg model adapt`: from unlabelled frames of a site to a fine-tuned, quantized model and its report."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ldls_node.adaptation.agreement import NetworkOutcome, compare_networks
from ldls_node.adaptation.camera import fine_tune_camera
from ldls_node.adaptation.lidar import fine_tune_lidar
from ldls_node.adaptation.report import REPORT_FILE, write_adaptation_report
from ldls_node.adaptation.site_frames import SiteFrames
from ldls_node.adaptation.teacher_labels import LabelledFrame, label_frames
from ldls_node.adaptation.workspace import Workspace, open_workspace
from ugvseg import __version__
from ugvseg.errors import UgvsegError
from ugvseg.fingerprints import compute_fingerprint
from ugvseg.networks.camera.export import save_model
from ugvseg.networks.lidar.network import save_lidar_network
from ugvseg.networks.model import Model, load_model
from ugvseg.networks.teacher.teacher import Teacher
from ugvseg.progress import Progress, ignore_progress
from ugvseg.training.experience_replay import MIN_CLASS_EXAMPLE_COUNT
from ugvseg.training.network_transfer import copy_camera, copy_lidar
from ugvseg.training.new_classes import is_icnet

logger = logging.getLogger(__name__)

MIN_DEFAULT_STEPS = 200
STEPS_PER_IMAGE = 10
MAX_DEFAULT_STEPS = 600
"""A step takes 0.44 CPU seconds. With the teacher's 2.6 per image, the defaults need under 8 CPU minutes."""
CALIBRATION_IMAGE_COUNT = 12
MAX_CALIBRATION_SIZE_PX = (768, 1280)
"""The height and width to which larger images are cropped, which bounds the time of the INT8 calibration."""
PROVENANCE_PREFIX = "Fine-tuned on its user's logs, model-labelled by a teacher network. "
NOT_ICNET_REASON = "only an ICNet from `ugvseg model train` can be fine-tuned"


@dataclass(frozen=True)
class AdaptationResult:
    camera: NetworkOutcome
    lidar: NetworkOutcome
    steps: int
    unmatched_class_names: tuple[str, ...]
    """The model's classes that the teacher lacks. The initial model's predictions are their training targets."""


@dataclass(frozen=True)
class _Job:
    model: Model
    teacher: Teacher
    training_frames: Sequence[LabelledFrame]
    evaluation_frames: Sequence[LabelledFrame]
    workspace: Workspace
    progress: Progress


def check_adaptable(model: Model) -> None:
    """Raise if neither network can be fine-tuned."""
    if not (model.lidar or is_icnet(model)):
        raise UgvsegError(
            f"the model in {model.directory} has no network to adapt: {NOT_ICNET_REASON}, and it has no LiDAR network; "
            "`ugvseg model train-lidar` adds one"
        )


def compute_default_steps(site: SiteFrames) -> int:
    return min(MIN_DEFAULT_STEPS + STEPS_PER_IMAGE * site.training_image_count, MAX_DEFAULT_STEPS)


def adapt_model(
    site: SiteFrames,
    model: Model,
    teacher: Teacher,
    output_directory: Path,
    steps: int | None = None,
    progress: Progress = ignore_progress,
) -> AdaptationResult:
    """Write the adapted model and its report. After an interruption, a call with the same arguments resumes."""
    steps = steps or compute_default_steps(site)
    with open_workspace(output_directory, _compute_run_fingerprint(site, model, teacher, steps)) as workspace:
        # The teacher caches its features, so a resumed run repeats only the diffusion.
        frames = label_frames([*site.training, *site.held_out], teacher, model, progress)
        training_frames = frames[: len(site.training)]
        evaluation_frames = frames[-len(site.evaluation) :]
        job = _Job(model, teacher, training_frames, evaluation_frames, workspace, progress)
        camera = _adapt_camera(job, output_directory.resolve().name, steps)
        lidar = _adapt_lidar(job)
        unmatched_names = tuple(entry.name for entry in model.classes if not teacher.classes.get_label(entry.name))
        result = AdaptationResult(camera, lidar, steps, unmatched_names)
        write_adaptation_report(
            workspace.staging_directory / REPORT_FILE,
            _summarize_run(site, model, result),
            model.classes,
            evaluation_frames,
            camera,
            lidar,
            is_held_out=bool(site.held_out),
        )
    return result


def _adapt_camera(job: _Job, name: str, steps: int) -> NetworkOutcome:
    """Stage the fine-tuned network unless it is rejected, and otherwise the initial one."""
    model = job.model
    workspace = job.workspace
    if not is_icnet(model):
        copy_camera(model, workspace.staging_directory)
        return NetworkOutcome(unchanged_reason=NOT_ICNET_REASON)
    simulation_directory = workspace.scratch_directory / "simulated"
    network = fine_tune_camera(
        model, job.training_frames, steps, workspace.checkpoint_path, simulation_directory, job.progress
    )
    card = model.card.model_copy(
        update={
            "name": name,
            "provenance": _extend_provenance(model.card.provenance),
            "licence": _merge_licences(model.card.licence, job.teacher.licence),
        }
    )
    logger.info("Calibrating INT8")
    candidate_directory = workspace.scratch_directory / "camera"
    candidate = save_model(network, card, candidate_directory, _select_calibration_images(job.training_frames))
    outcome = compare_networks(model, candidate, job.evaluation_frames, lidar_only=False)
    copy_camera(model if outcome.unchanged_reason else candidate, workspace.staging_directory)
    return outcome


def _adapt_lidar(job: _Job) -> NetworkOutcome:
    """Stage the fine-tuned network unless it is rejected, and otherwise the initial one."""
    model = job.model
    if not model.lidar:
        return NetworkOutcome(unchanged_reason="the model has none; `ugvseg model train-lidar` adds one")
    network = fine_tune_lidar(model, job.training_frames, job.progress)
    if network is None:
        copy_lidar(model, job.workspace.staging_directory)
        return NetworkOutcome(
            unchanged_reason=f"fewer than two classes have {MIN_CLASS_EXAMPLE_COUNT} confidently labelled voxels in "
            "view; `ugvseg check` verifies the camera calibration"
        )
    candidate_directory = job.workspace.scratch_directory / "lidar"
    copy_camera(model, candidate_directory)
    provenance = _extend_provenance(model.lidar.card.provenance)
    licence = _merge_licences(model.lidar.card.licence, job.teacher.licence)
    save_lidar_network(network, model.classes, candidate_directory, provenance, licence)
    candidate = load_model(candidate_directory)
    outcome = compare_networks(model, candidate, job.evaluation_frames, lidar_only=True)
    copy_lidar(model if outcome.unchanged_reason else candidate, job.workspace.staging_directory)
    return outcome


def _select_calibration_images(frames: Sequence[LabelledFrame]) -> list[NDArray[np.uint8]]:
    images = [view.rgb for labelled in frames for view in labelled.frame.views]
    rng = np.random.default_rng(0)
    crops = []
    for index in rng.permutation(len(images))[:CALIBRATION_IMAGE_COUNT]:
        height, width = np.minimum(images[index].shape[:2], MAX_CALIBRATION_SIZE_PX)
        top, left = rng.integers(np.subtract(images[index].shape[:2], (height, width)) + 1)
        crops.append(np.ascontiguousarray(images[index][top : top + height, left : left + width]))
    return crops


def _extend_provenance(provenance: str) -> str:
    return (PROVENANCE_PREFIX + provenance.removeprefix(PROVENANCE_PREFIX)).strip()


def _merge_licences(licence: str, teacher_licence: str) -> str:
    """The terms of the teacher's training data also apply to a network that learns from it."""
    return licence if teacher_licence in licence else f"{licence} Through the teacher: {teacher_licence}".strip()


def _summarize_run(site: SiteFrames, model: Model, result: AdaptationResult) -> list[str]:
    paragraphs = [
        f"Initial model: {model.card.name}. Training frames: {len(site.training)}, with {site.training_image_count} "
        f"images. Held-out frames: {len(site.held_out)}. Held-out frames lie between training frames of the same logs, "
        "so expect a smaller gain elsewhere."
    ]
    if result.unmatched_class_names:
        paragraphs.append(
            f"The teacher lacks these classes, so they retain the initial model's predictions: "
            f"{', '.join(result.unmatched_class_names)}."
        )
    return paragraphs


def _compute_run_fingerprint(site: SiteFrames, model: Model, teacher: Teacher, steps: int) -> str:
    """Hash the content of the training frames, so that a moved log resumes and a modified one does not."""
    frame_fingerprints = []
    for frame in site.training:
        view_fingerprints = [
            compute_fingerprint(view.rgb.tobytes(), view.camera_from_lidar.tobytes()) for view in frame.views
        ]
        frame_fingerprints.append(compute_fingerprint(frame.scan.xyz.tobytes(), {"views": view_fingerprints}))
    return compute_fingerprint(
        {
            "frames": frame_fingerprints,
            "model": model.fingerprint,
            "teacher": teacher.fingerprint,
            "steps": steps,
            "ugvseg_version": __version__,
        }
    )
