"""The points that a planner must avoid. Geometry marks them first. Labels mark more, and clear only low ones."""

import math

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator, model_validator

from ldls_node.result import Segmentation, Source
from ldls_node.terrain.features import MAX_RANGE_M, compute_step_heights, find_drop_edges
from ugvseg.classes import UNLABELLED, ClassTable
from ugvseg.errors import UgvsegError
from ugvseg.files import Record
from ugvseg.geometry.ground import Ground
from ugvseg.geometry.levelling import LevelledScan

Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]


class ObstacleRules(Record):
    """The robot's limits, and the confidence thresholds at which labels mark or clear a point."""

    min_obstacle_height_m: float = Field(
        default=0.08, gt=0, le=2, description="Height above the ground from which geometry marks a point"
    )
    max_step_height_m: float = Field(
        default=0.12, gt=0, le=2, description="Step height or drop depth from which no label clears a point"
    )
    max_slope_deg: float = Field(default=15.0, ge=5, le=45, description="Steeper ground counts as a step")
    robot_height_m: float = Field(
        default=2.0, gt=0, le=20, description="Height above the ground from which points are ignored"
    )
    mark_confidence: float = Field(
        default=0.5, ge=0, le=1, description="Minimum confidence for a non-drivable label to mark a point"
    )
    clear_confidence: float = Field(
        default=0.8, ge=0, le=1, description="Minimum confidence for a drivable label to clear a point"
    )
    drivable_classes: tuple[str, ...] = Field(
        default=(), description="Replaces the model card's list of drivable classes"
    )

    @field_validator("drivable_classes", mode="before")
    @classmethod
    def _parse_class_names(cls, value: object) -> object:
        """Also accept a comma-separated string, and None, which is how ROS passes an empty list."""
        if isinstance(value, str):
            return [name.strip() for name in value.split(",") if name.strip()]
        return value or ()

    @model_validator(mode="after")
    def _validate_heights(self) -> "ObstacleRules":
        if self.robot_height_m <= max(self.min_obstacle_height_m, self.max_step_height_m):
            raise ValueError("robot_height_m must be more than min_obstacle_height_m and max_step_height_m")
        return self

    @property
    def max_slope(self) -> float:
        return math.tan(math.radians(self.max_slope_deg))

    def get_drivable_labels(self, classes: ClassTable) -> NDArray[np.bool_]:
        """Whether each label is drivable."""
        class_names = classes.names[1:]
        for name in self.drivable_classes:
            if name not in class_names:
                raise UgvsegError(f"drivable_classes: the model has no {name!r}, only {', '.join(class_names)}")
        return np.isin(classes.names, self.drivable_classes) if self.drivable_classes else classes.drivable


def find_obstacles(ground: Ground, segmentation: Segmentation, drivable_labels: Mask, rules: ObstacleRules) -> Mask:
    """True for each point to mark. `ground` must have been estimated with `rules.max_slope`."""
    levelled = ground.levelled
    height_m = _correct_overhang_heights(ground, rules.max_slope)
    is_overhead = _find_overhead_points(levelled, height_m, rules.robot_height_m)
    is_solid = np.isfinite(height_m) & ~is_overhead

    # The ground model treats a kerb as a ramp, so the full height of a step is measured separately.
    min_height_m = min(rules.min_obstacle_height_m, rules.max_step_height_m)
    is_low = height_m < rules.max_step_height_m
    step_m = compute_step_heights(levelled.xyz, is_solid, is_low, min_height_m, rules.max_slope)
    height_m = np.maximum(height_m, step_m)

    is_cleared = _find_clearing_labels(segmentation, drivable_labels, rules) & (height_m < rules.max_step_height_m)
    is_obstacle = (height_m > min_height_m) & ~is_cleared
    is_obstacle |= _find_marking_labels(segmentation, drivable_labels, rules)
    is_obstacle |= _find_drops(levelled, is_solid, rules.max_step_height_m)
    return np.asarray(is_obstacle & (levelled.polar_cells >= 0) & ~is_overhead)


def _find_clearing_labels(segmentation: Segmentation, drivable_labels: Mask, rules: ObstacleRules) -> Mask:
    is_clearing = drivable_labels[segmentation.labels] & (segmentation.confidence >= rules.clear_confidence)
    if segmentation.source is not None:
        # The LiDAR network has no evidence beyond this geometry, and the label cache describes only earlier frames.
        is_clearing &= (segmentation.source == Source.CAMERA) | (segmentation.source == Source.EXTERNAL)
    return np.asarray(is_clearing)


def _find_marking_labels(segmentation: Segmentation, drivable_labels: Mask, rules: ObstacleRules) -> Mask:
    is_not_drivable = ~drivable_labels[segmentation.labels] & (segmentation.labels != UNLABELLED)
    return np.asarray(is_not_drivable & (segmentation.confidence >= rules.mark_confidence))


def _find_overhead_points(levelled: LevelledScan, height_m: Floats, robot_height_m: float) -> Mask:
    """The top of a cliff is also high above the ground, but the robot cannot pass under a point below its LiDAR."""
    highest_origin_z = max(segment.origin_m[2] for segment in levelled.segments)
    return np.asarray((height_m > robot_height_m) & (levelled.xyz[:, 2] > highest_origin_z))


def _find_drops(levelled: LevelledScan, is_solid: Mask, min_depth_m: float) -> Mask:
    solid_cells = np.where(is_solid, levelled.polar_cells, np.int32(-1))
    segment_rows = [segment.rows for segment in levelled.segments]
    return np.concatenate(
        [find_drop_edges(levelled.xyz[rows], solid_cells[rows], min_depth_m) for rows in segment_rows]
    )


def _correct_overhang_heights(ground: Ground, max_slope: float) -> Floats:
    """With no ground visible below a branch or a barrier arm, the ground model fits its underside as ground.

    Real ground cannot rise above the LiDAR faster than `max_slope`, so these points are measured from the ground
    near the robot instead.
    """
    height_m = ground.obstacle_height_m
    x, y, z = ground.levelled.xyz.T
    candidates = np.flatnonzero(z > height_m)
    ground_z = z[candidates] - height_m[candidates]
    overhangs = candidates[ground_z > max_slope * np.hypot(x[candidates], y[candidates])]
    if not len(overhangs):
        return height_m
    is_near = (abs(x) < MAX_RANGE_M) & (abs(y) < MAX_RANGE_M)
    below_lidar_z = z[(z < 0) & is_near & ~ground.levelled.is_reflection]
    # Walls and bushes raise the median, which marks more points, not fewer.
    near_ground_z = np.median(below_lidar_z) if len(below_lidar_z) else 0
    corrected_height_m = height_m.copy()
    corrected_height_m[overhangs] = z[overhangs] - near_ground_z
    return corrected_height_m
