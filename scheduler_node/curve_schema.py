"""The stored format of a curve. It imports no run-time class, so a change to one cannot invalidate a file.

| Version | Change |
|---|---|
| 1 | The first release. `latency_ms` covers `VERSION_1_STAGES` |
| 2 | Adds `stages`, and the LiDAR, calibration and constants fingerprints |

Settings and stages are stored by name, so a new one needs no new version. Any other new key does, and needs a default.
"""

from typing import Annotated, Final, Literal

from pydantic import Field, field_validator, model_validator

from ugvseg.files import Record
from ugvseg.schemas import VersionedSchema

CURRENT_VERSION: Final = 2
MAX_POINTS = 2000
REQUIRED_SETTINGS = ("image_ratio", "lidar_ratio", "num_knn", "num_knn_post", "max_iterations")
"""Those of version 1. A setting that was added later may be omitted."""
VERSION_1_STAGES = ("network", "prepare", "search", "diffuse", "label", "surround")
OPTIONAL_FRACTIONS = {"surround": 0.0}
"""Defaults for `stage_shares`: the earliest version 1 files predate surround labels."""

Milliseconds = Annotated[float, Field(ge=1e-3, le=1e7, strict=True)]
Percent = Annotated[float, Field(ge=0, le=100, strict=True)]


class StoredPoint(Record):
    latency_ms: Milliseconds
    latency_p95_ms: Milliseconds | None = None
    accuracy: Percent
    settings: dict[str, object]
    """`Settings` validates the names and the ranges during conversion."""
    stage_shares: dict[str, Annotated[float, Field(ge=0, le=1e7)]] = Field(default_factory=dict)
    class_accuracy: dict[str, Percent] = Field(default_factory=dict)

    @field_validator("settings", mode="before")
    @classmethod
    def _require_mapping(cls, settings: object) -> object:
        if not isinstance(settings, dict):
            raise ValueError(f"must be a mapping with the keys {', '.join(REQUIRED_SETTINGS)}")
        return settings


class StoredHardware(Record):
    processor: str
    cores: int
    power_mode: str


class StoredModel(Record):
    """A missing fingerprint was not recorded. An empty one records that the model has no such component."""

    name: str
    fingerprint: str
    lidar_fingerprint: str | None = None
    calibration_fingerprint: str | None = None
    constants_fingerprint: str | None = None
    classes: tuple[str, ...]


class StoredSensors(Record):
    frames: int
    points: int
    points_in_view: int
    images: tuple[tuple[int, int], ...]


class StoredCurve(VersionedSchema):
    """Only `points` is required."""

    version: Literal[1, 2] = 1
    surround: bool = False
    accuracy_measure: Literal["miou", "agreement"] = "agreement"
    hardware: StoredHardware | None = None
    device: str | None = None
    model: StoredModel | None = None
    sensors: StoredSensors | None = None
    stages: tuple[str, ...] = Field(default=VERSION_1_STAGES, min_length=1)
    points: tuple[StoredPoint, ...] = Field(min_length=1, max_length=MAX_POINTS)
    class_points: tuple[StoredPoint, ...] = Field(default=(), max_length=MAX_POINTS)

    @model_validator(mode="before")
    @classmethod
    def _normalize_document(cls, values: object) -> object:
        if not isinstance(values, dict):
            raise ValueError("not a curve, which has a list of `points`; create one with `ugvseg profile`")
        if values.get("version") == "1":  # The first release accepted a quoted version.
            return {**values, "version": 1}
        return values
