"""Retraining the camera network: ICNet is fine-tuned on the imported labels, projected into the images."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray

from dial_node.project.model_records import NetworkEvaluation
from dial_node.project.model_store import TrainingWorkspace
from dial_node.retraining.dataset import RetrainingDataset
from dial_node.retraining.promotion import extend_provenance, is_promoted
from ldls_node.adaptation.distillation import compute_pseudo_labels
from ldls_node.pipeline import Segmenter
from ugvseg.frame import Frame
from ugvseg.networks.camera.export import save_model
from ugvseg.networks.camera.icnet import ICNet
from ugvseg.networks.model import Model
from ugvseg.training.batches import sample_crops
from ugvseg.training.fit import Schedule, fit_icnet, run_steps
from ugvseg.training.loss import normalise_batch
from ugvseg.training.network_transfer import copy_camera
from ugvseg.training.new_classes import (
    SUPPRESSION_MARGIN,
    copy_classifier_row,
    find_suppressed_rows,
    is_icnet,
    load_icnet_with_classes,
    suppress_new_classes,
    write_camera_with_classes,
)
from ugvseg.training.recipe import SourceSpec
from ugvseg.training.samples import Sample, Source, read_int8_calibration_images
from ugvseg.training.sources import create_sparse_source, generate_projected_samples, open_source

BATCH_SIZE = 4
LEARNING_RATE = 5e-4
CLASSIFIER_GAIN = 10
CALIBRATION_IMAGE_COUNT = 8
RARE_CLASS_PIXEL_COUNT = 2000
"""A class with fewer labelled pixels is also trained on the base model's pseudo-labels."""
SIMULATED_SOURCE = SourceSpec(simulated=12, weight=0.2)
"""The simulated street contains every class of the starter, including sky, which has no LiDAR points."""
PSEUDO_LABEL_WEIGHT = 0.2


def retrain_camera(
    base_model: Model, dataset: RetrainingDataset, steps: int, workspace: TrainingWorkspace
) -> NetworkEvaluation:
    """Stage the candidate if it is promoted, and otherwise the base network. Resume the workspace's checkpoint."""
    evaluation, candidate = _build_candidate(base_model, dataset, steps, workspace)
    if candidate and is_promoted(evaluation):
        copy_camera(candidate, workspace.model_directory)
    else:
        write_camera_with_classes(base_model, dataset.classes, workspace.model_directory)
    return evaluation


def _build_candidate(
    base_model: Model, dataset: RetrainingDataset, steps: int, workspace: TrainingWorkspace
) -> tuple[NetworkEvaluation, Model | None]:
    if not steps:
        return NetworkEvaluation(skip_reason="--steps is 0"), None
    if not is_icnet(base_model):
        return NetworkEvaluation(skip_reason="only an ICNet from `ugvseg model train` can be fine-tuned"), None
    with closing(dataset.read_training_scans()) as scans:
        samples = (sample for frame, labels in scans for sample in generate_projected_samples(frame, labels))
        directory = workspace.get_scratch_directory("labelled")
        labelled_source = create_sparse_source(
            samples, dataset.classes, directory, 1.0, base_model.card.focal_length_px
        )
    current_iou = dataset.evaluate_camera(base_model) if labelled_source.samples else {}
    if not current_iou:
        return NetworkEvaluation(skip_reason="too few labelled points are in a camera's view"), None

    network, sources = _fine_tune_network(base_model, dataset, labelled_source, steps, workspace)
    card = base_model.card.model_copy(
        update={
            "name": dataset.project.directory.resolve().name,
            "classes": dataset.classes,
            "provenance": extend_provenance(base_model.card.provenance),
        }
    )
    calibration_images = read_int8_calibration_images(sources, CALIBRATION_IMAGE_COUNT, np.random.default_rng(0))
    candidate = save_model(network, card, workspace.get_scratch_directory("candidate"), calibration_images)
    return NetworkEvaluation(current_iou, dataset.evaluate_camera(candidate)), candidate


def _fine_tune_network(
    base_model: Model, dataset: RetrainingDataset, labelled_source: Source, steps: int, workspace: TrainingWorkspace
) -> tuple[ICNet, Sequence[Source]]:
    """Return the trained network and the sources that it was trained on."""
    pixel_counts = _count_class_pixels(labelled_source, len(dataset.classes))
    network = load_icnet_with_classes(base_model, dataset.classes)
    suppress_new_classes(network.classifier, base_model.classes, dataset.classes)
    untrained_rows = find_suppressed_rows(network.classifier)
    # Initialize each new class from the class that the network currently predicts for its pixels.
    parent_rows = {
        row: _find_predicted_row(network, row, labelled_source) for row in untrained_rows if pixel_counts[row]
    }
    for row, parent_row in parent_rows.items():
        copy_classifier_row(network.classifier, row, parent_row)

    # Pseudo-labels of a parent class would contradict the new class's labels, so parents are excluded.
    rare_rows = np.setdiff1d(np.flatnonzero(pixel_counts < RARE_CLASS_PIXEL_COUNT), list(parent_rows.values()))
    sources = [labelled_source, *_build_replay_sources(base_model, dataset, rare_rows + 1, workspace)]
    # Freezing the batch normalization statistics limits forgetting, as the replay sources do.
    schedule = Schedule(steps, BATCH_SIZE, LEARNING_RATE, freeze_batch_norm=True, classifier_gain=CLASSIFIER_GAIN)
    run_steps(
        fit_icnet(network, sources, schedule, workspace.checkpoint_path), steps, "Training ICNet", dataset.progress
    )
    for row in untrained_rows:
        if not pixel_counts[row]:
            copy_classifier_row(network.classifier, row, int(pixel_counts.argmax()), SUPPRESSION_MARGIN)
    return network, sources


def _count_class_pixels(source: Source, class_count: int) -> NDArray[np.int64]:
    """The result is indexed by classifier row, which is the label minus 1."""
    counts = [np.bincount(read_sample().ids.ravel(), minlength=class_count + 1) for read_sample in source.samples]
    return np.asarray(np.sum(counts, axis=0)[1:])


def _build_replay_sources(
    base_model: Model, dataset: RetrainingDataset, rare_labels: NDArray[np.intp], workspace: TrainingWorkspace
) -> list[Source]:
    """Prevent catastrophic forgetting with simulated streets and the base model's confident labels for rare classes."""
    with Segmenter(base_model, "cpu") as teacher, closing(dataset.read_unlabelled_scans()) as scans:
        samples = _generate_pseudo_labels(teacher, scans, rare_labels)
        directory = workspace.get_scratch_directory("pseudo_labelled")
        pseudo_labelled_source = create_sparse_source(
            samples, dataset.classes, directory, PSEUDO_LABEL_WEIGHT, base_model.card.focal_length_px
        )
    directory = workspace.get_scratch_directory("simulated")
    sources = [open_source(SIMULATED_SOURCE, dataset.classes, directory, base_model.card.focal_length_px)]
    if pseudo_labelled_source.samples:
        sources.append(pseudo_labelled_source)
    return sources


def _generate_pseudo_labels(
    teacher: Segmenter, scans: Iterable[tuple[Frame, NDArray[np.bool_]]], rare_labels: NDArray[np.intp]
) -> Iterator[Sample]:
    for frame, training_mask in scans:
        labels = compute_pseudo_labels(teacher, frame)
        yield from generate_projected_samples(frame, labels * (training_mask & np.isin(labels, rare_labels)))


def _find_predicted_row(network: ICNet, row: int, source: Source) -> int:
    """Return the classifier row that the network predicts most often for the pixels whose true class is `row`."""
    matching_samples = (read_sample for read_sample in source.samples if (read_sample().ids == row + 1).any())
    is_row = np.arange(source.allowed.shape[1]) == row
    class_source = replace(source, samples=list(islice(matching_samples, 8)), allowed=source.allowed & is_row)
    batch = sample_crops([class_source], 8, np.random.default_rng(row))
    with torch.no_grad():
        predicted_rows = network.eval()(normalise_batch(batch, torch.device("cpu"))).logits.argmax(1).numpy()
    return int(np.bincount(predicted_rows[batch.allowed[:, 1::2, 1::2, row]], minlength=1).argmax())
