"""A training recipe: the data sources, and the classes that the ids in their masks denote."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field, RootModel

from ugvseg.classes import ClassTable
from ugvseg.errors import UgvsegError
from ugvseg.files import Record, expand_user_path, read_yaml, validate_record
from ugvseg.fingerprints import compute_fingerprint, get_class_fingerprint_fields
from ugvseg.schemas import decode_classes
from ugvseg.training.recipe_schema import RecipeV1, RecipeV2, SourceV2

RECIPE_SUFFIXES = (".yaml", ".yml")


class TeacherSpec(Record):
    """The teacher labels the source's unlabelled pixels, and resolves its ambiguous ids."""

    weight: float = 0.25
    """The share of the teacher's probabilities in the target of a labelled pixel."""
    image_ratio: float = 1.0
    """Scales the teacher's input further, for speed."""


class TrainingSpec(Record):
    """The recipe's hyperparameters. Command-line options override the first four."""

    backbone: str | None = None
    """The Hugging Face repository of the initial weights. If None, training starts from a model."""
    steps: int = 1000
    batch_size: int = 6
    learning_rate: float | None = None
    backbone_gain: float = 1.0
    plateau_fraction: float = 0.0
    averaging_fraction: float = 0.0
    """`Schedule` documents these three."""
    paste: dict[str, float] = Field(default_factory=dict)
    """By class name, the probability that instances from the masks are pasted into a crop."""
    synthetic_puddles: float = 0.0
    """The probability that a puddle of the class `water` is rendered into a crop."""
    logit_gain: float = 1.0
    """Multiplies the trained logits (temperature scaling). Soft teacher targets make a network underconfident."""


class SourceSpec(Record):
    """Exactly one of: image directories with their mask directories, labelled logs, or a count of simulated images."""

    images: tuple[Path, ...] = ()
    masks: tuple[Path, ...] = ()
    logs: tuple[Path, ...] = ()
    simulated: int = 0
    ids: dict[str, tuple[int, ...]] | None = None
    """The mask ids by class name. If None, the masks hold the model's labels, and 0 is ignored."""
    weight: float = 1.0
    """The sampling weight, relative to the other sources."""
    scale: float = 1.0
    """The resize factor that gives objects the size in pixels that they have in the robot's camera."""
    focal_length_px: float | None = None
    """Of `images`. It replaces `scale`. Logs and the simulator state their own."""
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    """Glob patterns for the stems of `images`. An empty `include` matches every stem."""
    unlabelled: bool = False
    """True if the teacher supplies all labels."""
    teacher: TeacherSpec | None = None

    def get_fingerprint_fields(self) -> dict[str, object]:
        return {
            "images": self.images,
            "masks": self.masks,
            "logs": self.logs,
            "simulated": self.simulated,
            "ids": self.ids,
            "weight": self.weight,
            "scale": self.scale,
            "focal_length_px": self.focal_length_px,
            "include": self.include,
            "exclude": self.exclude,
            "unlabelled": self.unlabelled,
            "teacher": (self.teacher.weight, self.teacher.image_ratio) if self.teacher else None,
        }


class Recipe(Record):
    """The run-time form of a recipe file. `RecipeV2` defines the file format and the valid ranges."""

    name: str | None = None
    provenance: str | None = None
    licence: str | None = None
    classes: ClassTable | None = None
    """If None, the classes of the initial model."""
    focal_length_px: float | None = None
    """The focal length to which images are scaled. If None, that of the initial model."""
    training: TrainingSpec = TrainingSpec()
    sources: tuple[SourceSpec, ...]

    @property
    def needs_teacher(self) -> bool:
        return any(source.teacher for source in self.sources)

    @property
    def fingerprint(self) -> str:
        """A hash of the fields that affect the trained weights. It covers the data's paths, not its content."""
        return compute_fingerprint(
            {
                "classes": get_class_fingerprint_fields(self.classes) if self.classes else None,
                "focal_length_px": self.focal_length_px,
                "paste": list(self.training.paste.items()),
                "synthetic_puddles": self.training.synthetic_puddles,
                "sources": [source.get_fingerprint_fields() for source in self.sources],
            }
        )


def load_recipe(data_paths: Sequence[Path]) -> Recipe:
    """Read one recipe file, or create a recipe from labelled logs and directories that contain `images` and `masks`."""
    if len(data_paths) == 1 and data_paths[0].suffix.lower() in RECIPE_SUFFIXES:
        return read_recipe(data_paths[0])
    return Recipe(sources=tuple(_create_source(path) for path in data_paths))


def read_recipe(path: Path) -> Recipe:
    """Read a recipe file. Its paths may contain `~` and environment variables, and are relative to the file."""
    stored = _read_latest_version(path)
    base_directory = path.absolute().parent
    return Recipe(
        name=stored.name,
        provenance=stored.provenance,
        licence=stored.licence,
        classes=decode_classes(stored.classes) if stored.classes else None,
        focal_length_px=stored.focal_length_px,
        training=TrainingSpec(**stored.training.model_dump()),
        sources=tuple(_decode_source(source, base_directory) for source in stored.sources),
    )


def _read_latest_version(path: Path) -> RecipeV2:
    """Version 2 only adds keys, so a valid file of version 1 is upgraded by its number. The default version is 2."""
    values = read_yaml(RootModel[Any], path).root
    if isinstance(values, dict) and values.get("version") == 1:
        validate_record(RecipeV1, values, path)
        values = values | {"version": 2}
    return validate_record(RecipeV2, values, path)


def _decode_source(stored: SourceV2, base_directory: Path) -> SourceSpec:
    return SourceSpec(
        images=_resolve_paths(stored.images, base_directory),
        masks=_resolve_paths(stored.masks, base_directory),
        logs=_resolve_paths(stored.logs, base_directory),
        simulated=stored.simulated,
        ids=stored.ids,
        weight=stored.weight,
        scale=stored.scale,
        focal_length_px=stored.focal_length_px,
        include=stored.include,
        exclude=stored.exclude,
        unlabelled=stored.unlabelled,
        teacher=TeacherSpec(**stored.teacher.model_dump()) if stored.teacher else None,
    )


def _resolve_paths(paths: Iterable[Path], base_directory: Path) -> tuple[Path, ...]:
    return tuple(base_directory / expand_user_path(os.path.expandvars(path)) for path in paths)


def _create_source(path: Path) -> SourceSpec:
    if path.suffix.lower() in RECIPE_SUFFIXES:
        raise UgvsegError(f"the recipe {path} must be the only DATA; list the other paths in its `sources`")
    if not (path / "images").is_dir():
        return SourceSpec(logs=(path.absolute(),))
    if not (path / "masks").is_dir():
        raise UgvsegError(f"{path} has `images` but no `masks` directory, which needs one PNG of labels per image")
    return SourceSpec(images=(path.absolute() / "images",), masks=(path.absolute() / "masks",))
