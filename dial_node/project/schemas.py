"""Version 1 of a project's stored formats. Each field name is a key in a released file and must not be renamed.

The schemas are independent of the run-time classes; `serialization` maps each field explicitly. A key may be added
only if it is optional and omitted at its default value, so that a project that does not use it stays readable by
earlier releases. Any other change needs a new version. An array file has the version of the record next to it.
"""

from datetime import datetime
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from ugvseg.files import Record
from ugvseg.schemas import ClassTableV1, VersionedSchema

DIRECTORY_NAME_PATTERN = r"^[\w-]+$"

SCAN_TABLE_DTYPE = np.dtype(
    [
        ("name", "U48"),
        ("stamp_ns", "<i8"),
        ("map_from_lidar", "<f8", (4, 4)),  # NaN if the scan has no pose.
        ("points", "<i8"),  # The point count, including invalid returns.
        ("reach_m", "<f8"),  # The maximum range of the scan's returns.
        ("information", "<f8"),  # The sum over the scan's points, without pooling.
    ]
)
ScanTable = NDArray[np.void]
"""One `SCAN_TABLE_DTYPE` row per scan of a log."""

SCAN_REFERENCE_DTYPE = np.dtype(
    [("log", "U12"), ("scan", "<i8"), ("stamp_ns", "<i8"), ("points", "<i8"), ("map_from_lidar", "<f8", (4, 4))]
)
ScanReferences = NDArray[np.void]
"""`SCAN_REFERENCE_DTYPE` rows, grouped by log id and ordered by scan index within a log."""


class ProjectMarkerV1(VersionedSchema, extra="ignore"):
    """`project.yaml`."""

    format: Literal["ugvseg-dial"]
    version: Literal[1]


class RequestV1(Record):
    """The arguments of `dial propose`. They were validated when the round was proposed, and only types are checked."""

    logs: tuple[Path, ...]
    project: Path
    discs: int | None = None
    hours: float | None = None
    hours_per_disc: float | None = None
    radius_m: float = Field(default=50.0, gt=0)
    shape: str = "disc"
    pool: str = "max"
    veto: tuple[str, ...] = ()
    maps: tuple[str, ...] = ()
    poses: str | None = None
    model: Path | None = None
    samples: str | None = None
    entropy: bool = False
    passes: int = 10
    image_ratio: float = 1.0
    voxel_m: float = 1.0
    cluster: str | None = None
    seed: int = 0
    gap_percent: float = 0.1
    time_limit_s: float = 50.0


class CameraV1(Record):
    name: str
    image_topic: str = "image"
    info_topic: str | None = None
    time_offset_ms: float = 0.0
    body_mask: Path | None = None
    rectified: bool | None = None
    optical_frame: str | None = None


class LogOptionsV1(Record):
    points_topic: str | None = None
    cameras: tuple[CameraV1, ...] | None = None
    odometry_topic: str | None = None
    map_frame: str | None = None
    poses: Path | None = None
    label_field: str | None = None
    truth_field: str | None = None
    label_names: Path | None = None
    max_gap_ms: float = 100.0
    deskew: bool = True
    surround: bool = False
    base_frame: str | None = None
    transform_timeout_ms: float = 1000.0
    """The first release always read 1 s ahead for poses, and its files must be read in the same way."""

    @model_serializer(mode="wrap")
    def _omit_added_defaults(self, serialize: SerializerFunctionWrapHandler) -> dict[str, object]:
        """Omit the keys that the first release lacks if they have their default values, because it rejects them."""
        values: dict[str, object] = serialize(self)
        for key in ("base_frame", "transform_timeout_ms"):
            if getattr(self, key) == LogOptionsV1.model_fields[key].default:
                values.pop(key, None)
        return values


class LogV1(Record):
    id: str = Field(pattern="^[0-9a-f]{12}$")
    recording: str
    path: Path
    options: LogOptionsV1
    scans: int
    map: str
    frame: str


class ScanRangeV1(Record):
    log: str
    start: int = Field(ge=0)
    stop: int


class DiscV1(Record):
    name: str = Field(pattern=DIRECTORY_NAME_PATTERN)
    shape: Literal["disc", "square", "scan"]
    map: str
    centre: tuple[float, float, float]
    radius_m: float = Field(ge=0)
    log: str
    scan: int = Field(ge=0)
    frame: str
    information: float
    covers: tuple[ScanRangeV1, ...]


class VetoV1(Record):
    log: str
    centre: tuple[float, float]
    radius_m: float = Field(ge=0)
    withdraws: str | None = None


class RoundV1(VersionedSchema):
    """`rounds/NNN/round.yaml`."""

    version: Literal[1] = 1
    number: int = Field(ge=1)
    created: datetime
    request: RequestV1
    model_fingerprint: str | None = None
    value: float
    bound: float
    logs: tuple[LogV1, ...]
    vetoes: tuple[VetoV1, ...] = ()
    discs: tuple[DiscV1, ...]


class LogLocationsV1(VersionedSchema):
    """`logs.yaml`: the current path of each log that has moved, by log id."""

    version: Literal[1] = 1
    paths: dict[str, Path]


class ScanFileV1(Record):
    stem: str = Field(pattern=r"^\d{6}$")
    log: str
    scan: int
    frame: str
    points: int


class ManifestHeaderV1(VersionedSchema, extra="ignore"):
    """The keys of `manifest.json` that are read from a labeller's submission."""

    version: Literal[1] = 1
    id: str
    name: str = Field(pattern=DIRECTORY_NAME_PATTERN)
    from_import: int = Field(default=0, ge=0)


class ManifestV1(ManifestHeaderV1, extra="forbid"):
    """`manifest.json`, in `export/NAME/` and in `returned/NAME/`."""

    created: datetime
    disc: DiscV1
    logs: tuple[LogV1, ...]
    model_fingerprint: str
    classes: ClassTableV1
    model_classes: int
    files: tuple[ScanFileV1, ...]


class LabelCountsV1(Record):
    changed: dict[str, int]
    confirmed: dict[str, int]
    untouched: dict[str, int]


class ImportV1(VersionedSchema):
    """`returned/NAME/NNN/import.json`."""

    version: Literal[1] = 1
    number: int
    created: datetime
    source: str
    in_place: bool
    digest: str
    finished: bool
    marked: bool = False
    missing: tuple[str, ...]
    classes: ClassTableV1
    coverage: LabelCountsV1


class NetworkEvaluationV1(Record):
    before: dict[str, float] = Field(default_factory=dict)
    after: dict[str, float] = Field(default_factory=dict)
    untrained: str | None = None


class RetrainingV1(Record):
    discs: tuple[str, ...]
    new_classes: tuple[str, ...] = ()
    camera: NetworkEvaluationV1
    lidar: NetworkEvaluationV1
    taught_by_camera: bool = False


class ModelV1(VersionedSchema):
    """`models/NNN/version.yaml`."""

    version: Literal[1] = 1
    number: int
    created: datetime
    parent: int | None = None
    copied_from: str | None = None
    retraining: RetrainingV1 | None = None
