"""An infinite curved street along the x axis. Each block depends only on the seed and its index, for random access."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

from ugvseg.sim import objects, solids
from ugvseg.sim.solids import Part

BLOCK_LENGTH_M = 30.0
RENDER_DISTANCE_M = 130.0
LANE_OFFSET_M = 1.3
"""From the centre line to the middle of a lane."""


@dataclass(frozen=True)
class SceneObject:
    """An object at `offset_m` to the left of the centre line at `x_m`. `yaw_rad` is relative to that line."""

    parts: list[Part]
    class_id: int
    x_m: float
    offset_m: float
    yaw_rad: float = 0.0


@dataclass(frozen=True)
class Street:
    """The scene before the slope is applied. The road surface is z = 0."""

    seed: int

    def compute_noise(self, channel: int, x_m: ArrayLike, scale_m: float) -> Any:
        """A smooth pseudorandom function of `x_m` in [-1, 1], which differs for each `channel` and seed."""
        first_phase, second_phase = _sample_phases(self.seed, channel)
        x = np.asarray(x_m) / scale_m
        return 0.7 * np.sin(x + first_phase) + 0.3 * np.sin(2.37 * x + second_phase)

    def compute_centre_y_m(self, x_m: Any) -> Any:
        return 18 * self.compute_noise(0, x_m, 65) + 70 * self.compute_noise(1, x_m, 420)

    def compute_heading_rad(self, x_m: Any) -> Any:
        return np.arctan(self.compute_centre_y_m(x_m + 0.5) - self.compute_centre_y_m(x_m - 0.5))

    def compute_kerb_offset_m(self, x_m: Any) -> Any:
        """From the centre line to the edge of the road."""
        return 4.9 + 0.4 * self.compute_noise(2, x_m, 90)

    def compute_verge_offset_m(self, x_m: Any) -> Any:
        """From the centre line to the outer edge of the sidewalk."""
        return self.compute_kerb_offset_m(x_m) + 2.3 + 0.6 * self.compute_noise(3, x_m, 70)

    def compute_position_m(self, x_m: float, offset_m: float) -> tuple[float, float]:
        """Return the (x, y) at `offset_m` to the left of the centre line at `x_m`."""
        heading_rad = self.compute_heading_rad(x_m)
        return x_m - offset_m * math.sin(heading_rad), self.compute_centre_y_m(x_m) + offset_m * math.cos(heading_rad)

    def compute_cross_sections(self, x_m: float) -> NDArray[np.float64]:
        """Return a row per metre near `x_m`: x, the centre line's y, cos(heading), kerb offset and verge offset."""
        x = math.floor(x_m) + np.arange(-2 * RENDER_DISTANCE_M, 2 * RENDER_DISTANCE_M)
        return np.column_stack(
            [
                x,
                self.compute_centre_y_m(x),
                np.cos(self.compute_heading_rad(x)),
                self.compute_kerb_offset_m(x),
                self.compute_verge_offset_m(x),
            ]
        )

    def generate_solids(self, x_m: float) -> NDArray[np.void]:
        """Return the solids of all blocks within RENDER_DISTANCE_M of `x_m`."""
        first_index = math.floor((x_m - RENDER_DISTANCE_M) / BLOCK_LENGTH_M)
        last_index = math.floor((x_m + RENDER_DISTANCE_M) / BLOCK_LENGTH_M)
        return np.concatenate([_generate_block(self, index) for index in range(first_index, last_index + 1)])


@lru_cache(maxsize=256)
def _sample_phases(seed: int, channel: int) -> tuple[float, ...]:
    return tuple(np.random.default_rng([seed, 0, channel]).uniform(0, math.tau, 2))


@lru_cache(maxsize=256)
def _generate_block(street: Street, index: int) -> NDArray[np.void]:
    rng = np.random.default_rng([street.seed, 1, index % 2**32])
    records: list[tuple[object, ...]] = []
    for side in (-1, 1):
        for generate_objects in (_generate_traffic, _generate_sidewalk_objects, _generate_roadside_objects):
            for scene_object in generate_objects(street, rng, index * BLOCK_LENGTH_M, side):
                records.extend(_transform_to_world(street, scene_object))
    return np.array(records, solids.SOLID_DTYPE)


def _transform_to_world(street: Street, scene_object: SceneObject) -> Iterator[tuple[object, ...]]:
    x, y = street.compute_position_m(scene_object.x_m, scene_object.offset_m)
    is_off_road = abs(scene_object.offset_m) > street.compute_kerb_offset_m(scene_object.x_m)
    z = solids.KERB_HEIGHT_M if is_off_road else 0
    yaw_rad = street.compute_heading_rad(scene_object.x_m) + scene_object.yaw_rad
    cos, sin = math.cos(yaw_rad), math.sin(yaw_rad)
    for part in scene_object.parts:
        local_x, local_y, local_z = part.centre
        centre = (x + cos * local_x - sin * local_y, y + sin * local_x + cos * local_y, z + local_z)
        class_id = part.id or scene_object.class_id
        yield centre, np.divide(part.size, 2), part.colour, part.shape, cos, sin, part.texture, class_id


def _sample_positions(rng: Generator, start_m: float, mean_count: float) -> NDArray[np.float64]:
    """Sample a Poisson process along the block that starts at `start_m`."""
    return start_m + rng.uniform(0, BLOCK_LENGTH_M, rng.poisson(mean_count))


def _compute_density(street: Street, channel: int, x_m: float) -> float:
    """Near 1 in a few intervals of `x_m` and near 0 elsewhere, so that a class is rare and spatially clustered."""
    return float(max(0.0, street.compute_noise(channel, x_m, 110)) ** 2)


def _generate_traffic(street: Street, rng: Generator, start_m: float, side: int) -> Iterator[SceneObject]:
    """Parked vehicles and cyclists at the kerb, and oncoming cars. The robot's lane is empty."""
    is_oncoming_side = side > 0
    yaw_rad = math.pi * is_oncoming_side
    for x in start_m + np.arange(3, BLOCK_LENGTH_M, 6):
        offset_m = side * (street.compute_kerb_offset_m(x) - 1.1)
        random_value = rng.random()
        if random_value < 0.03 + 0.3 * _compute_density(street, 4, x):
            yield SceneObject(objects.create_cyclist(rng), solids.CYCLIST, x, offset_m, yaw_rad)
        elif random_value > 0.97:
            yield SceneObject(objects.create_truck(rng), solids.TRUCK, x, offset_m, yaw_rad)
        elif random_value > 0.76 + 0.15 * street.compute_noise(5, x, 50):
            yield SceneObject(objects.create_car(rng), solids.CAR, x + rng.uniform(-0.5, 0.5), offset_m, yaw_rad)
    if is_oncoming_side and rng.random() < 0.2:
        yield SceneObject(objects.create_car(rng), solids.CAR, start_m + rng.uniform(3, 27), LANE_OFFSET_M, yaw_rad)


def _generate_sidewalk_objects(street: Street, rng: Generator, start_m: float, side: int) -> Iterator[SceneObject]:
    x = start_m + 15 + side * rng.uniform(3, 12)
    offset_m = side * (street.compute_kerb_offset_m(x) + 0.4)
    yield SceneObject(objects.create_lamp(rng), solids.POLE, x, offset_m, math.pi * (side > 0))
    for x in _sample_positions(rng, start_m, 0.45 + 1.2 * _compute_density(street, 6, start_m)):
        offset_m = side * (street.compute_kerb_offset_m(x) + 0.5)
        yield SceneObject(objects.create_sign(rng), solids.POLE, x, offset_m, rng.normal(0, 0.15))
    for x in _sample_positions(rng, start_m, 0.35 + 3 * _compute_density(street, 7, start_m)):
        offset_m = side * rng.uniform(street.compute_kerb_offset_m(x) + 0.8, street.compute_verge_offset_m(x) - 0.3)
        yield SceneObject(objects.create_person(rng), solids.PERSON, x, offset_m, rng.uniform(0, math.tau))


def _generate_roadside_objects(street: Street, rng: Generator, start_m: float, side: int) -> Iterator[SceneObject]:
    """The area beyond the sidewalk: either buildings with front gardens, or a park."""
    has_buildings = rng.random() < 0.62 + 0.35 * street.compute_noise(8, start_m, 130)
    garden_depth_m = rng.uniform(2.5, 8) if has_buildings else 22
    if has_buildings:
        for x in (start_m + 7.5, start_m + 22.5):
            length_m, depth_m = rng.uniform((9, 8), (14.5, 12))
            offset_m = side * (street.compute_verge_offset_m(x) + garden_depth_m + depth_m / 2)
            yield SceneObject(objects.create_building(rng, length_m, depth_m), solids.BUILDING, x, offset_m)
    if rng.random() < 0.35:
        panel = objects.create_fence_panel(rng, 3.3)
        for x in start_m + 1.5 + 3 * np.arange(rng.integers(4), rng.integers(6, 11)):
            yield SceneObject(panel, solids.FENCE, x, side * (street.compute_verge_offset_m(x) + 0.3))
    mean_tree_count = 1.2 if has_buildings else 8
    mean_bush_count = 2 if has_buildings else 4
    for create_plant, mean_count in ((objects.create_tree, mean_tree_count), (objects.create_bush, mean_bush_count)):
        for x in _sample_positions(rng, start_m, mean_count):
            parts = create_plant(rng)
            offset_m = side * (street.compute_verge_offset_m(x) + rng.uniform(1.3, garden_depth_m - 1))
            yield SceneObject(parts, solids.FOLIAGE, x, offset_m)
