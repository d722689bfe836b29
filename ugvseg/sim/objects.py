"""Generators of the street's objects, each a few solids of random size and colour. Lengths are in metres.

The order of the calls to `rng` determines the scene of each seed.
"""

import colorsys
from collections.abc import Sequence

from numpy.random import Generator

from ugvseg.sim.solids import CYLINDER_X, CYLINDER_Y, CYLINDER_Z, ELLIPSOID, ROUNDED, SIGN, TRUNK, Part, Texture, Triple

BLACK = (0.07, 0.07, 0.08)
WALL_COLOURS = ((0.86, 0.82, 0.72), (0.62, 0.33, 0.25), (0.9, 0.89, 0.86), (0.6, 0.6, 0.62), (0.85, 0.7, 0.46))
WOOD_COLOURS = ((0.45, 0.31, 0.2), (0.85, 0.85, 0.82), (0.22, 0.24, 0.24), (0.58, 0.48, 0.35))
SKIN_COLOURS = ((0.88, 0.68, 0.56), (0.68, 0.48, 0.34), (0.38, 0.25, 0.18))
SIGN_COLOURS = ((0.8, 0.1, 0.1), (0.1, 0.28, 0.75), (0.95, 0.75, 0.1))


def _sample_palette(rng: Generator, palette: Sequence[Triple]) -> Triple:
    base_colour = palette[int(rng.integers(len(palette)))]
    red, green, blue = base_colour * rng.uniform(0.95, 1.05, 3) * rng.uniform(0.8, 1.05)
    return red, green, blue


def _sample_colour(rng: Generator) -> Triple:
    saturation = rng.uniform(0.4, 0.85) if rng.random() < 0.55 else 0.04
    return colorsys.hsv_to_rgb(rng.random(), saturation, rng.uniform(0.15, 0.9))


def _sample_foliage_colour(rng: Generator) -> Triple:
    return colorsys.hsv_to_rgb(rng.uniform(0.17, 0.33), rng.uniform(0.45, 0.75), rng.uniform(0.3, 0.55))


def create_building(rng: Generator, length_m: float, depth_m: float) -> list[Part]:
    height = 3.0 * rng.integers(1, 5) + 0.6
    wall_colour = _sample_palette(rng, WALL_COLOURS)
    roof_colour = _sample_palette(rng, WOOD_COLOURS)
    return [
        Part((0, 0, height / 2), (length_m, depth_m, height), wall_colour, texture=Texture.FACADE),
        Part((0, 0, height + 0.15), (length_m + 0.6, depth_m + 0.6, 0.3), roof_colour),
    ]


def create_tree(rng: Generator) -> list[Part]:
    trunk_height = rng.uniform(2.4, 4)
    crown_diameter = rng.uniform(2.4, 4.4)
    trunk_diameter = rng.uniform(0.22, 0.5)
    crown_colour = _sample_foliage_colour(rng)
    trunk_colour = _sample_palette(rng, WOOD_COLOURS[:1])
    trunk_size = (trunk_diameter, trunk_diameter, trunk_height + 1)
    crown_size = (crown_diameter, crown_diameter, crown_diameter * 0.95)
    parts = [Part((0, 0, trunk_height / 2 + 0.5), trunk_size, trunk_colour, CYLINDER_Z, id=TRUNK)]
    for relative_height in (0.4, 0.5, 0.6, 1.0):
        x, y = rng.uniform(-0.35, 0.35, 2) * crown_diameter
        z = trunk_height + relative_height * crown_diameter
        parts.append(Part((x, y, z), crown_size, crown_colour, ELLIPSOID, Texture.LEAVES))
    return parts


def create_bush(rng: Generator) -> list[Part]:
    length, width, height = rng.uniform((1.2, 1.1, 0.9), (4.5, 2.0, 2.2))
    colour = _sample_foliage_colour(rng)
    return [Part((0, 0, 0.35 * height), (length, width, 1.3 * height), colour, ELLIPSOID, Texture.LEAVES)]


def create_fence_panel(rng: Generator, length_m: float) -> list[Part]:
    height = rng.uniform(1.0, 1.8)
    colour = _sample_palette(rng, WOOD_COLOURS)
    return [Part((0, 0, height / 2), (length_m, 0.05, height), colour, texture=Texture.SLATS)]


def _create_pole(rng: Generator, height_m: float, diameter_m: float) -> Part:
    grey = rng.uniform(0.2, 0.65)
    return Part((0, 0, height_m / 2), (diameter_m, diameter_m, height_m), (grey, grey, grey * 1.05), CYLINDER_Z)


def create_lamp(rng: Generator) -> list[Part]:
    height = rng.uniform(5, 7.5)
    pole = _create_pole(rng, height, rng.uniform(0.12, 0.22))
    return [pole, Part((0, 0.6, height), (0.16, 1.4, 0.12), pole.colour)]


def create_sign(rng: Generator) -> list[Part]:
    height = rng.uniform(2.1, 2.8)
    size = rng.uniform(0.6, 0.95)
    shape = CYLINDER_X if rng.random() < 0.6 else ROUNDED
    colour = _sample_palette(rng, SIGN_COLOURS)
    plate = Part((-0.07, 0, height), (0.04, size, size), colour, shape, Texture.BORDERED, SIGN)
    return [_create_pole(rng, height, 0.09), plate]


def create_wheels(length_m: float, width_m: float, diameter_m: float) -> list[Part]:
    size = (diameter_m, 0.24, diameter_m)
    return [
        Part((x * length_m, y * (width_m / 2 - 0.1), diameter_m / 2), size, BLACK, CYLINDER_Y, Texture.TYRE)
        for x in (-0.31, 0.31)
        for y in (-1, 1)
    ]


def create_car(rng: Generator) -> list[Part]:
    length, width, cabin_fraction = rng.uniform((3.8, 1.65, 0.5), (4.7, 1.85, 0.68))
    body_height = rng.uniform(0.88, 1.08)
    colour = _sample_colour(rng)
    body_size = (length, width, body_height - 0.22)
    cabin_size = (cabin_fraction * length, width - 0.1, 1.25)
    return [
        Part((0, 0, body_height / 2 + 0.11), body_size, colour, (0.8, 0.55, 0.45), Texture.BODYWORK),
        Part((-0.3, 0, body_height - 0.05), cabin_size, colour, (0.9, 0.62, 0.75), Texture.CABIN),
        *create_wheels(length, width, 0.64),
    ]


def create_truck(rng: Generator) -> list[Part]:
    cabin_colour = _sample_colour(rng)
    cargo_colour = _sample_colour(rng)
    return [
        Part((-0.8, 0, 1.75), (4.2, 2.0, 2.4), cargo_colour, texture=Texture.BODYWORK),
        Part((2.1, 0, 0.9), (1.6, 1.95, 1.1), cabin_colour, ROUNDED, Texture.BODYWORK),
        Part((2.05, 0, 1.4), (1.5, 1.9, 1.7), cabin_colour, ROUNDED, Texture.CABIN),
        *create_wheels(6.0, 2.0, 0.85),
    ]


def _create_human(rng: Generator, hip_height_m: float, foot_height_m: float, head_offset_m: float) -> list[Part]:
    """`head_offset_m` is the head's distance in front of the hips."""
    shirt_colour = _sample_colour(rng)
    leg_colour = _sample_colour(rng)
    limb_offset = rng.uniform(0, 0.14)
    skin_colour = _sample_palette(rng, SKIN_COLOURS)
    hair_colour = _sample_palette(rng, WOOD_COLOURS)
    leg_length = hip_height_m - foot_height_m
    torso_size = (0.26 + head_offset_m, 0.4, 0.66)
    parts = [
        Part((head_offset_m / 2, 0, hip_height_m + 0.28), torso_size, shirt_colour, (0.8, 0.8, 0.7)),
        Part((head_offset_m, 0, hip_height_m + 0.71), (0.2, 0.18, 0.25), skin_colour, ELLIPSOID),
        Part((head_offset_m - 0.02, 0, hip_height_m + 0.77), (0.21, 0.19, 0.17), hair_colour, ELLIPSOID),
    ]
    for side in (-1, 1):
        leg_centre = (side * limb_offset, side * 0.1, foot_height_m + leg_length / 2)
        arm_centre = (1.5 * head_offset_m - side * limb_offset, side * 0.24, hip_height_m + 0.25)
        parts.append(Part(leg_centre, (0.17, 0.16, leg_length), leg_colour, CYLINDER_Z))
        parts.append(Part(arm_centre, (0.12, 0.11, 0.62), shirt_colour, ROUNDED))
    return parts


def create_person(rng: Generator) -> list[Part]:
    return _create_human(rng, hip_height_m=rng.uniform(0.72, 1.02), foot_height_m=0, head_offset_m=0)


def create_cyclist(rng: Generator) -> list[Part]:
    """The last five parts are the bicycle."""
    return [
        *_create_human(rng, hip_height_m=0.98, foot_height_m=0.3, head_offset_m=0.18),
        *(Part((x, 0, 0.35), (0.7, 0.07, 0.7), BLACK, CYLINDER_Y, Texture.SPOKES) for x in (-0.5, 0.6)),
        Part((0.05, 0, 0.72), (1.1, 0.06, 0.08), _sample_colour(rng)),
        Part((0.55, 0, 0.7), (0.06, 0.06, 0.7), BLACK),
        Part((0.52, 0, 1.03), (0.05, 0.56, 0.05), BLACK),
    ]
