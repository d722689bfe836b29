"""The inputs of one round. The command's options and the node's parameters are both validated by this class."""

import math
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field, model_validator

from dial_node.options import (
    DEFAULT_PASS_COUNT,
    DEFAULT_RADIUS_M,
    DEFAULT_VOXEL_M,
    HOURS_PER_DISC,
    HOURS_PER_SCAN,
    Shape,
    StoppingCriteria,
    Strategy,
)
from dial_node.project.schemas import RequestV1
from ugvseg.files import Record, expand_user_path

MAX_DISC_COUNT = 2000


def _wrap_scalar(value: object) -> object:
    return [value] if isinstance(value, str | Path) else value


def _resolve_path(value: object) -> object:
    if value == "":
        raise ValueError("the path is empty")
    return expand_user_path(value).resolve() if isinstance(value, str | Path) else value


AbsolutePath = Annotated[Path, BeforeValidator(_resolve_path)]
PathTuple = Annotated[tuple[AbsolutePath, ...], BeforeValidator(_wrap_scalar)]
StringTuple = Annotated[tuple[Annotated[str, Field(min_length=1)], ...], BeforeValidator(_wrap_scalar)]


def expand_path_pattern(pattern: str, log_path: Path) -> Path:
    """Replace `{log}` by `log_path`, and `{name}` by its name, without the extension if it is a file."""
    name = log_path.stem if log_path.is_file() else log_path.name
    path_text = pattern.replace("{log}", str(log_path)).replace("{name}", name)
    return expand_user_path(path_text).resolve()


class Request(Record):
    """The inputs of one round. The field names are dial_node's parameter names."""

    logs: PathTuple = Field(min_length=1, description="Bags or KITTI directories")
    project: AbsolutePath = Field(description="The project directory, which is created if it does not exist")
    discs: int | None = Field(None, ge=1, description="The budget, in discs")
    hours: float | None = Field(None, gt=0, le=1e6, description="The budget, in hours of labelling")
    hours_per_disc: float | None = Field(None, ge=0.001, description="The time to label one disc, in hours")
    radius_m: float = Field(
        DEFAULT_RADIUS_M, gt=0, le=10_000, description="A disc's radius, or half a square's side length"
    )
    shape: Shape = Field(Shape.disc, description="disc or square")
    pool: Strategy = Field(Strategy.max, description="max or min pooling, or a baseline: sum, mean, frames or random")
    veto: StringTuple = Field(
        (), description="Regions that no disc may intersect: [MAP:]X,Y[,RADIUS], or a disc's name"
    )
    maps: StringTuple = Field((), description="One map name for all logs, or one for each log")
    poses: str | None = Field(None, min_length=1, description="A KITTI or TUM pose file; may contain {log} or {name}")
    model: AbsolutePath | None = Field(None, description="A model directory; by default the project's current model")
    samples: str | None = Field(
        None, min_length=1, description="A directory of softmax samples; may contain {log} or {name}"
    )
    entropy: bool = Field(False, description="Score by predictive entropy, which needs no dropout")
    passes: int = Field(DEFAULT_PASS_COUNT, ge=2, le=200, description="The number of dropout passes")
    image_ratio: float = Field(1.0, ge=0.08, le=1, description="The scale of the camera network's input image")
    voxel_m: float = Field(DEFAULT_VOXEL_M, ge=0.05, le=100, description="The side length of a voxel")
    cluster: str | None = Field(None, min_length=1, description="The address of a Dask scheduler to score on")
    seed: int = Field(0, ge=0, description="The seed of the random baseline")
    gap_percent: float = Field(
        StoppingCriteria.gap_percent, description="Stop selecting when the optimality gap is at most this percentage"
    )
    time_limit_s: float = Field(StoppingCriteria.time_limit_s, description="Stop selecting after this time")

    @model_validator(mode="after")
    def _validate_combinations(self) -> "Request":
        if (self.discs is None) == (self.hours is None):
            raise ValueError("specify the budget either as discs or as hours")
        if not 1 <= self.disc_count <= MAX_DISC_COUNT:
            raise ValueError(
                f"a round needs 1 to {MAX_DISC_COUNT:,} discs, and this budget allows {self.disc_count:,} "
                f"at {self.effective_hours_per_disc:g} hours per disc"
            )
        if len(self.maps) not in (0, 1, len(self.logs)):
            raise ValueError(
                f"specify one map for all logs, or one for each: got {len(self.maps)} maps for {len(self.logs)} logs"
            )
        if self.samples:
            sample_directories = {expand_path_pattern(self.samples, log_path) for log_path in self.logs}
            if len(sample_directories) < len(set(self.logs)):
                raise ValueError("each log needs its own samples directory; put {name} or {log} in the path")
        if self.model and self.samples:
            raise ValueError("model and samples are mutually exclusive; specify only one")
        if self.radius_m < self.voxel_m:
            raise ValueError(f"radius_m ({self.radius_m:g}) must be at least voxel_m ({self.voxel_m:g})")
        StoppingCriteria(self.gap_percent, self.time_limit_s)  # Raises if either is out of range.
        return self

    @property
    def effective_hours_per_disc(self) -> float:
        """`hours_per_disc`, or its default for the strategy."""
        default_hours = HOURS_PER_SCAN if self.pool is Strategy.frames else HOURS_PER_DISC
        return self.hours_per_disc or default_hours

    @property
    def disc_count(self) -> int:
        """The budget in whole discs."""
        return self.discs or math.floor((self.hours or 0) / self.effective_hours_per_disc + 1e-9)

    @property
    def stopping_criteria(self) -> StoppingCriteria:
        return StoppingCriteria(self.gap_percent, self.time_limit_s)

    def to_record(self) -> RequestV1:
        """Return the request in the format that a round stores."""
        return RequestV1(
            logs=self.logs,
            project=self.project,
            discs=self.discs,
            hours=self.hours,
            hours_per_disc=self.hours_per_disc,
            radius_m=self.radius_m,
            shape=self.shape.value,
            pool=self.pool.value,
            veto=self.veto,
            maps=self.maps,
            poses=self.poses,
            model=self.model,
            samples=self.samples,
            entropy=self.entropy,
            passes=self.passes,
            image_ratio=self.image_ratio,
            voxel_m=self.voxel_m,
            cluster=self.cluster,
            seed=self.seed,
            gap_percent=self.gap_percent,
            time_limit_s=self.time_limit_s,
        )
