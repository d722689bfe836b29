"""Attaching the teacher's probabilities to the samples of a source."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ugvseg.classes import ClassTable
from ugvseg.errors import UgvsegError
from ugvseg.networks.teacher.teacher import Teacher
from ugvseg.progress import Progress, ignore_progress
from ugvseg.training.samples import Sample, Source


def add_teacher_labels(
    source: Source,
    teacher: Teacher,
    classes: ClassTable,
    directory: Path,
    image_ratio: float = 1.0,
    progress: Progress = ignore_progress,
) -> Source:
    """Run the teacher on every sample. The probabilities are stored under `directory`, so memory stays constant."""
    channels = _match_channels(teacher.classes, classes)
    directory.mkdir(parents=True, exist_ok=True)
    readers = []
    for index, read_sample in enumerate(progress(source.samples, "Labelling with the teacher")):
        sample = read_sample()
        focal_length_px = source.get_focal_length_px(sample)
        probabilities = teacher.predict_coarse_probabilities(sample.rgb, focal_length_px, image_ratio)
        path = directory / f"{index}.teacher.npy"
        np.save(path, probabilities[..., channels].astype(np.float16))
        readers.append(partial(_read_labelled_sample, read_sample, path))
    return replace(source, samples=readers)


def _match_channels(teacher_classes: ClassTable, classes: ClassTable) -> NDArray[np.intp]:
    """Return the teacher's channel for each of `classes`. A teacher would contradict a class that it lacks."""
    channels = np.array([teacher_classes.get_label(entry.name) - 1 for entry in classes])
    if sorted(channels) != list(range(len(teacher_classes))):
        raise UgvsegError(
            f"the teacher's classes ({', '.join(teacher_classes.names[1:])}) differ from the model's "
            f"({', '.join(classes.names[1:])}); train a head for them with `ugvseg model train-teacher`, "
            "or remove `teacher` from the recipe's sources"
        )
    return channels


def _read_labelled_sample(read_sample: Callable[[], Sample], path: Path) -> Sample:
    return replace(read_sample(), teacher_probabilities=np.load(path).astype(np.float32))
