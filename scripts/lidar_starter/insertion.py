"""Insertion of simulated objects along a scan's own rays, which gives them a real beam pattern and background.

The real scans contain few people, bicycles, signs or large vehicles. Vegetation is inserted too, so that a simulated
surface does not imply one of those classes.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lidar_starter.labels import SUBCLASS_IDS, LabelledScan, map_ids_to_labels, match_labels
from lidar_starter.sensors import add_retroreflection
from ugvseg.sim import objects, solids
from ugvseg.sim.raycast import Appearance, cast_rays
from ugvseg.sim.solids import Part, Texture
from ugvseg.sim.street import Street

(DEBRIS,) = SUBCLASS_IDS["object"]
IDS_BY_NAME = {**solids.IDS_BY_NAME, **SUBCLASS_IDS}
ROAD = ("road",)
ROADSIDE = ("sidewalk", "terrain", "roadside")
MAX_RANGE_M = 35.0
ALIGNED_PROBABILITY = 0.7
LIFT_M = 1000.0
"""Rays are cast this far above the simulator's own ground."""
GREY = (0.5, 0.5, 0.5)
APPEARANCE = Appearance((0.6, 0.0, 0.8), 0.3, 0.5, GREY, GREY, GREY)
CROSS_SECTIONS = Street(0).compute_cross_sections(0)


def create_block(
    rng: np.random.Generator, min_size_m: tuple, max_size_m: tuple, shapes: tuple, textures: tuple = (Texture.PLAIN,)
) -> list[Part]:
    size_m = rng.uniform(min_size_m, max_size_m)
    shape = shapes[rng.integers(len(shapes))]
    return [Part((0, 0, size_m[2] / 2), tuple(size_m), tuple(rng.random(3)), shape, rng.choice(textures))]


def create_bicycle(rng: np.random.Generator) -> list[Part]:
    return objects.create_cyclist(rng)[-5:]


def create_sign(rng: np.random.Generator) -> list[Part]:
    """The simulator's sign, at a wider range of heights."""
    pole, plate = objects.create_sign(rng)
    height_m = rng.triangular(1.7, 2.3, 4)
    pole = replace(pole, centre=(0, 0, height_m / 2), size=(*pole.size[:2], height_m))
    return [pole, replace(plate, centre=(*plate.centre[:2], height_m))]


def create_overgrown_fence(rng: np.random.Generator) -> list[Part]:
    length_m = rng.uniform(5, 16)
    parts = objects.create_fence_panel(rng, length_m)
    for x_m in rng.uniform(-length_m / 2, length_m / 2, 3):
        (bush,) = objects.create_bush(rng)
        parts.append(replace(bush, centre=(x_m, bush.size[1] / 2, bush.centre[2]), id=solids.FOLIAGE))
    return parts


def create_van(rng: np.random.Generator) -> list[Part]:
    """A box-shaped vehicle, from a van to a bus."""
    length_m, width_m, height_m = np.array([4.6, 1.8, 1.5]) + rng.random() ** 2 * np.array([7, 0.7, 1.4])
    clearance_m = rng.uniform(0.25, 0.5)
    colour = tuple(rng.random(3))
    body = Part((0, 0, clearance_m + height_m / 2), (length_m, width_m, height_m), colour, (0.62, 0.58, 0.58))
    return [body, *objects.create_wheels(length_m, width_m, 0.8)]


create_debris = partial(
    create_block, min_size_m=(0.25, 0.25, 0.25), max_size_m=(1.4, 0.7, 0.7), shapes=(solids.BOX, solids.ROUNDED)
)
create_wall = partial(
    create_block,
    min_size_m=(3, 0.05, 0.6),
    max_size_m=(25, 0.3, 2.2),
    shapes=(solids.BOX,),
    textures=(Texture.PLAIN, Texture.PLAIN, Texture.SLATS),
)


@dataclass(frozen=True)
class ObjectType:
    create_parts: Callable[[np.random.Generator], list[Part]]
    class_id: int
    mean_count: float
    """Per scan."""
    surfaces: tuple[str, ...] = ROAD + ROADSIDE
    max_width_scale: float = 1.0


OBJECT_TYPES = (
    ObjectType(objects.create_person, solids.PERSON, 3, max_width_scale=1.35),
    ObjectType(objects.create_person, solids.PERSON, 3, ROADSIDE, max_width_scale=1.35),
    ObjectType(objects.create_cyclist, solids.CYCLIST, 1.5),
    ObjectType(create_bicycle, solids.CYCLIST, 3, ROADSIDE),
    ObjectType(create_sign, solids.POLE, 3, ROADSIDE),
    ObjectType(objects.create_lamp, solids.POLE, 1.5, ROADSIDE),
    ObjectType(objects.create_car, solids.CAR, 2, ROAD),
    ObjectType(objects.create_truck, solids.TRUCK, 0.3, ROAD),
    ObjectType(create_van, solids.TRUCK, 0.5, ROAD),
    ObjectType(create_wall, solids.FENCE, 1.2, ROADSIDE),
    ObjectType(create_overgrown_fence, solids.FENCE, 0.4, ROADSIDE),
    ObjectType(partial(objects.create_building, length_m=12, depth_m=1), solids.BUILDING, 0.8, ROADSIDE),
    ObjectType(objects.create_bush, solids.FOLIAGE, 0.2, ROADSIDE),
    ObjectType(objects.create_tree, solids.FOLIAGE, 1.5, ROADSIDE, max_width_scale=1.7),
    ObjectType(create_debris, DEBRIS, 4),
)


def insert_objects(scan: LabelledScan, rng: np.random.Generator) -> LabelledScan:
    range_m = np.linalg.norm(scan.xyz, axis=1)
    rows = [row for object_type in OBJECT_TYPES for row in _generate_solids(object_type, scan, range_m, rng)]
    if not rows:
        return scan
    rays = (scan.xyz / range_m[:, None]).astype(float)
    origin = np.array([0, 0, LIFT_M])
    hit_m, ids, rgb = cast_rays(origin, rays, CROSS_SECTIONS, np.array(rows, solids.SOLID_DTYPE), APPEARANCE)
    hits = np.flatnonzero(hit_m < range_m)

    result = LabelledScan(scan.xyz.copy(), scan.intensity.copy(), scan.labels.copy())
    result.xyz[hits] = rays[hits] * (hit_m[hits] + rng.normal(0, 0.02, len(hits)))[:, None]
    result.labels[hits] = map_ids_to_labels(ids[hits], IDS_BY_NAME)
    relative_intensity = rng.uniform(0.5, 2.5) * (0.15 + rgb[hits, 1])
    relative_intensity += rng.normal(0, rng.uniform(0.1, 0.35), len(hits))
    result.intensity[hits] = (relative_intensity * np.median(scan.intensity[::16])).clip(0, 0.99)
    add_retroreflection(result, hits, rng)
    return result


def _generate_solids(
    object_type: ObjectType, scan: LabelledScan, range_m: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple]:
    """Yield SOLID_DTYPE rows. An object stands on a point of its `surfaces`, and is usually parallel to the street."""
    count = rng.poisson(object_type.mean_count)
    candidates = np.flatnonzero(match_labels(scan.labels[::8], object_type.surfaces) & (range_m[::8] < MAX_RANGE_M)) * 8
    if not len(candidates):
        return
    weights = range_m[candidates].astype(float)
    for base_m in scan.xyz[rng.choice(candidates, count, p=weights / weights.sum())]:
        is_aligned = rng.random() < ALIGNED_PROBABILITY
        yaw_rad = math.pi * rng.integers(2) + rng.normal(0, 0.1) if is_aligned else rng.uniform(0, math.tau)
        cos, sin = math.cos(yaw_rad), math.sin(yaw_rad)
        scale = rng.uniform(0.85, 1.15, 3)
        scale[:2] *= rng.uniform(1, object_type.max_width_scale)
        for part in object_type.create_parts(rng):
            x, y, z = scale * part.centre
            centre = np.add(base_m, (cos * x - sin * y, sin * x + cos * y, z + LIFT_M))
            class_id = part.id or object_type.class_id
            yield centre, scale * part.size / 2, part.colour, part.shape, cos, sin, part.texture, class_id
