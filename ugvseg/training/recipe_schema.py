"""The file format of a training recipe. `ugvseg.training.recipe` documents the fields and converts from these."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from ugvseg.classes import Byte
from ugvseg.files import Record
from ugvseg.schemas import ClassTableV1, VersionedSchema

Fraction = Annotated[float, Field(ge=0, le=1)]
FocalLength = Annotated[float, Field(ge=50, le=50_000)]


class SourceV1(Record):
    images: tuple[Path, ...] = ()
    masks: tuple[Path, ...] = ()
    logs: tuple[Path, ...] = ()
    simulated: int = Field(default=0, ge=0, le=100_000)
    ids: dict[str, tuple[Byte, ...]] | None = None
    weight: PositiveFloat = 1.0
    scale: float = Field(default=1.0, ge=0.05, le=20)

    @model_validator(mode="after")
    def _validate_key_combination(self) -> "SourceV1":
        if bool(self.images) + bool(self.logs) + bool(self.simulated) != 1:
            raise ValueError("a source needs exactly one of `images`, `logs` and `simulated`")
        if self._requires_masks() and len(self.images) != len(self.masks):
            raise ValueError(
                "`images` and `masks` must list the same number of directories, "
                f"not {len(self.images)} and {len(self.masks)}"
            )
        if self.ids is not None and not self.images:
            raise ValueError("`ids` applies only to `masks`; logs define their own class names")
        return self

    def _requires_masks(self) -> bool:
        return True


class RecipeV1(VersionedSchema):
    version: Literal[1] = 1
    name: str | None = None
    provenance: str | None = None
    licence: str | None = None
    classes: ClassTableV1 | None = None
    sources: tuple[SourceV1, ...] = Field(min_length=1)


class TeacherV2(Record):
    weight: Fraction = 0.25
    image_ratio: float = Field(default=1.0, ge=0.1, le=1)


class SourceV2(SourceV1):
    focal_length_px: FocalLength | None = None
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    unlabelled: bool = False
    teacher: TeacherV2 | None = None

    @model_validator(mode="after")
    def _validate_version_2_keys(self) -> "SourceV2":
        if self.unlabelled and not self.teacher:
            raise ValueError("an `unlabelled` source needs `teacher: {}`, which labels it")
        if self.unlabelled and (self.masks or self.ids is not None or self.simulated):
            raise ValueError("an `unlabelled` source cannot have `masks`, `ids` or `simulated`")
        if (self.focal_length_px or self.include or self.exclude) and not self.images:
            raise ValueError("`focal_length_px`, `include` and `exclude` apply only to `images`")
        if self.focal_length_px and "scale" in self.model_fields_set:
            raise ValueError("give `focal_length_px` or `scale`, not both")
        return self

    def _requires_masks(self) -> bool:
        return not self.unlabelled


class TrainingV2(Record):
    backbone: Literal["timm/resnet18.a1_in1k"] | None = None
    steps: PositiveInt = 1000
    batch_size: int = Field(default=6, ge=1, le=1024)
    learning_rate: float | None = Field(default=None, gt=0, le=1)
    backbone_gain: float = Field(default=1.0, ge=0, le=100)
    plateau_fraction: float = Field(default=0.0, ge=0, lt=1)
    averaging_fraction: Fraction = 0.0
    paste: dict[str, Fraction] = Field(default_factory=dict)
    synthetic_puddles: Fraction = 0.0
    logit_gain: float = Field(default=1.0, ge=0.1, le=10)


class RecipeV2(VersionedSchema):
    version: Literal[2] = 2
    name: str | None = None
    provenance: str | None = None
    licence: str | None = None
    focal_length_px: FocalLength | None = None
    training: TrainingV2 = TrainingV2()
    classes: ClassTableV1 | None = None
    sources: tuple[SourceV2, ...] = Field(min_length=1)
