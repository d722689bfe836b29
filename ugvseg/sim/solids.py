"""The simulator's class ids and geometric primitive. Each solid is the intersection of a box and an ellipsoid."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

Triple = tuple[float, float, float]

# SemanticKITTI's class ids. It has none for the sky, so SKY is an addition.
CAR = 10
TRUCK = 18
PERSON = 30
CYCLIST = 31
ROAD = 40
SIDEWALK = 48
BUILDING = 50
FENCE = 51
MARKING = 60
FOLIAGE = 70
TRUNK = 71
TERRAIN = 72
POLE = 80
SIGN = 81
SKY = 100
IDS_BY_NAME = {
    "road": (ROAD, MARKING),
    "sidewalk": (SIDEWALK,),
    "terrain": (TERRAIN,),
    "vegetation": (FOLIAGE, TRUNK),
    "building": (BUILDING,),
    "fence": (FENCE,),
    "pole": (POLE,),
    "sign": (SIGN,),
    "vehicle": (CAR, TRUCK),
    "person": (PERSON,),
    "cyclist": (CYCLIST,),
    "sky": (SKY,),
}
KERB_HEIGHT_M = 0.13

# A shape is the ratio of the box's half size to the ellipsoid's radius, along each axis.
BOX = (0.0, 0.0, 0.0)
ROUNDED = (0.66, 0.66, 0.66)
ELLIPSOID = (1.0, 1.0, 1.0)
CYLINDER_X = (0.0, 1.0, 1.0)
CYLINDER_Y = (1.0, 0.0, 1.0)
CYLINDER_Z = (1.0, 1.0, 0.0)


class Texture(IntEnum):
    """A solid's procedural texture. LEAVES, SLATS and SPOKES have gaps that rays pass through."""

    PLAIN = 0
    LEAVES = 1
    SLATS = 2
    SPOKES = 3
    FACADE = 4
    CABIN = 5
    BODYWORK = 6
    TYRE = 7
    BORDERED = 8


@dataclass(frozen=True)
class Part:
    """One solid of an object, in metres in the object's frame: origin on the ground, x forward, y left, z up."""

    centre: Triple
    size: Triple
    colour: Triple
    shape: Triple = BOX
    texture: Texture = Texture.PLAIN
    id: int | None = None
    """Overrides the object's class id."""


SOLID_DTYPE = np.dtype(
    [(name, np.float64, 3) for name in ("centre", "half_size", "colour", "shape")]
    + [("cos_yaw", np.float64), ("sin_yaw", np.float64), ("texture", np.int64), ("id", np.int64)]
)
"""The kernels' record of a part in the world frame."""
