"""A complete training run of the camera network, from a recipe to a model directory."""

import logging
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from ugvseg.classes import ClassTable
from ugvseg.errors import UgvsegError
from ugvseg.files import create_directory
from ugvseg.fingerprints import compute_fingerprint
from ugvseg.networks.camera.export import save_model
from ugvseg.networks.camera.icnet import ICNet
from ugvseg.networks.card import Card
from ugvseg.networks.lidar_card import LIDAR_CARD_FILE, LIDAR_NETWORK_FILE
from ugvseg.networks.model import CARD_FILE, INT8_CALIBRATION_FILE, Model
from ugvseg.networks.teacher.teacher import Teacher, load_teacher
from ugvseg.progress import Progress, ignore_progress
from ugvseg.training.fit import Schedule, fit_icnet
from ugvseg.training.new_classes import load_icnet_with_classes, write_lidar_with_classes
from ugvseg.training.pasting import build_paster
from ugvseg.training.recipe import Recipe
from ugvseg.training.samples import Source, read_int8_calibration_images
from ugvseg.training.sources import open_source
from ugvseg.training.teacher_labels import add_teacher_labels

logger = logging.getLogger(__name__)
INT8_CALIBRATION_IMAGE_COUNT = 32


def train_model(
    recipe: Recipe,
    base: Model | Path,
    schedule: Schedule,
    output_directory: Path,
    teacher: Teacher | None = None,
    progress: Progress = ignore_progress,
) -> Iterator[tuple[int, float]]:
    """Train from `base`, a model or a ResNet-18 weights file, yielding (completed steps, loss). Then write the model.

    After an interruption, a call with the same arguments resumes from the last checkpoint. If the recipe needs a
    teacher and `teacher` is None, the default one is loaded. `progress` reports the teacher's labelling.
    """
    card = _create_card(recipe, base, output_directory)
    teacher = (teacher or load_teacher()) if recipe.needs_teacher else None
    scratch_directory = output_directory / f".training-{compute_run_fingerprint(recipe, base, schedule, teacher)}"
    # While this marker exists, any model files in `output_directory` are this run's incomplete output.
    saving_marker = scratch_directory / "saving"
    model_file_names = (CARD_FILE, card.network, INT8_CALIBRATION_FILE, LIDAR_CARD_FILE, LIDAR_NETWORK_FILE)
    has_model_files = any((output_directory / name).exists() for name in model_file_names)
    if has_model_files and not saving_marker.exists():
        raise UgvsegError(f"{output_directory} already contains a model; choose another directory, or delete this one")
    torch.manual_seed(schedule.seed)
    network = (
        load_icnet_with_classes(base, card.classes)
        if isinstance(base, Model)
        else _create_from_backbone(base, card.classes)
    )
    create_directory(output_directory)

    logger.info("Reading the training data")
    sources = _open_sources(recipe, card, teacher, scratch_directory, progress)
    paster = build_paster(sources, card.classes, recipe.training.paste, recipe.training.synthetic_puddles)
    checkpoint_path = scratch_directory / "checkpoint.safetensors"
    if checkpoint_path.exists():
        logger.info("Resuming from %s", checkpoint_path)
    elif any(output_directory.glob(f".training-*/{checkpoint_path.name}")):
        logger.warning("Starting from step 0: the checkpoint in %s is for other data or options", output_directory)
    yield from fit_icnet(network, sources, schedule, checkpoint_path, paster)
    with torch.no_grad():
        for parameter in network.classifier.parameters():
            parameter.mul_(recipe.training.logit_gain)

    logger.info("Calibrating INT8")
    calibration_images = read_int8_calibration_images(
        sources, INT8_CALIBRATION_IMAGE_COUNT, np.random.default_rng(schedule.seed)
    )
    saving_marker.touch()
    if isinstance(base, Model):
        write_lidar_with_classes(base, card.classes, output_directory, sources)
    save_model(network, card, output_directory, calibration_images)
    shutil.rmtree(scratch_directory)


def compute_run_fingerprint(
    recipe: Recipe, base: Model | Path, schedule: Schedule, teacher: Teacher | None = None
) -> str:
    """Hash the inputs that affect the trained weights, so that only the same run resumes a checkpoint."""
    return compute_fingerprint(
        {
            "recipe": recipe.fingerprint,
            "base": base.fingerprint if isinstance(base, Model) else base.name,
            "steps": schedule.steps,
            "batch_size": schedule.batch_size,
            "learning_rate": schedule.learning_rate,
            "seed": schedule.seed,
            "freeze_batch_norm": schedule.freeze_batch_norm,
            "classifier_gain": schedule.classifier_gain,
            "backbone_gain": schedule.backbone_gain,
            "plateau_fraction": schedule.plateau_fraction,
            "averaging_fraction": schedule.averaging_fraction,
            "teacher": teacher.fingerprint if teacher else None,
        }
    )


def _open_sources(
    recipe: Recipe, card: Card, teacher: Teacher | None, scratch_directory: Path, progress: Progress
) -> list[Source]:
    """Every source is validated before the teacher runs on any, because that takes minutes."""
    directories = [scratch_directory / str(index) for index in range(len(recipe.sources))]
    sources = [
        open_source(spec, card.classes, directory, card.focal_length_px)
        for spec, directory in zip(recipe.sources, directories, strict=True)
    ]
    for index, spec in enumerate(recipe.sources):
        if teacher and spec.teacher:
            sources[index] = add_teacher_labels(
                sources[index], teacher, card.classes, directories[index], spec.teacher.image_ratio, progress
            )
    return sources


def _create_card(recipe: Recipe, base: Model | Path, output_directory: Path) -> Card:
    """A fine-tuned model inherits the provenance of `base`, and by default its classes, licence and focal length."""
    classes = recipe.classes
    provenance = recipe.provenance or ""
    licence = recipe.licence or ""
    focal_length_px = recipe.focal_length_px
    if isinstance(base, Model):
        # Images with no focal length are trained on unscaled, so inference must not scale them either.
        has_unscaled_images = any(source.images and not source.focal_length_px for source in recipe.sources)
        if not (focal_length_px or has_unscaled_images):
            focal_length_px = base.card.focal_length_px
        classes = classes or base.card.classes
        provenance += f" Fine-tuned from {base.card.name}. {base.card.provenance}"
        licence = licence or base.card.licence
    if not classes:
        raise UgvsegError("training from a backbone needs a recipe that lists `classes`")
    name = recipe.name or output_directory.absolute().name
    return Card(
        name=name, classes=classes, provenance=provenance.strip(), licence=licence, focal_length_px=focal_length_px
    )


def _create_from_backbone(weights_path: Path, classes: ClassTable) -> ICNet:
    network = ICNet(len(classes))
    try:
        network.load_backbone(load_file(weights_path))
    except (SafetensorError, KeyError, IndexError, RuntimeError) as error:
        raise UgvsegError(f"{weights_path} is not a ResNet-18 in safetensors format: {error!s:.200}") from error
    return network
