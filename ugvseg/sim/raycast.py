"""The ray caster of both simulated sensors, which returns each ray's range, class id and colour.

Primary rays have a common origin, so each tests only the solids in its azimuth sector, nearest first. Shadow rays are
parallel, so each tests only the solids in its strip of the ground plane. Both test a few of about a thousand solids.

The kernels are in one module because Numba's cache does not detect changes to a callee in another file.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ugvseg.sim.solids import KERB_HEIGHT_M, MARKING, ROAD, SIDEWALK, SKY, TERRAIN, Texture, Triple

BIN_COUNT = 1024
"""The number of azimuth sectors, and of shadow strips."""
STRIP_WIDTH_M = 0.3
NO_HIT_M = 1e4
NOISE_LATTICE = np.random.default_rng(0).random((32, 32, 32), np.float32)
UP_VECTOR = (0.0, 0.0, 1.0)
FOG_COLOUR = (0.76, 0.82, 0.9)

# The columns of a street's cross sections.
SECTION_X, SECTION_CENTRE_Y, SECTION_COS_HEADING, SECTION_KERB, SECTION_VERGE = range(5)
# The columns of the solids' bounds: the minimum horizontal distance from the origin, the range of gradients of the
# rays that can hit the solid, and the interval of its shadow along its strip.
MIN_DISTANCE, MIN_GRADIENT, MAX_GRADIENT, SHADOW_START, SHADOW_END = range(5)

Floats = NDArray[np.float64]
Bins = tuple[NDArray[np.int32], NDArray[np.int32]]
"""Each bin's member count, (BIN_COUNT,), and member indices, (BIN_COUNT, solids)."""
compile_kernel = njit(cache=True, nogil=True, error_model="numpy", forceinline=True)
compile_inline = njit(cache=True, error_model="numpy", inline="always")


class Appearance(NamedTuple):
    """The lighting and the ground's colours at one position along the street."""

    sun_direction: Triple
    sun_intensity: float
    cloud_cover: float
    road_colour: Triple
    sidewalk_colour: Triple
    terrain_colour: Triple


@compile_inline
def _interpolate_vectors(a: Triple, b: Triple, fraction: float) -> Triple:
    return a[0] + (b[0] - a[0]) * fraction, a[1] + (b[1] - a[1]) * fraction, a[2] + (b[2] - a[2]) * fraction


@compile_inline
def _scale_vector(vector: Triple, factor: float) -> Triple:
    return vector[0] * factor, vector[1] * factor, vector[2] * factor


@compile_inline
def _evaluate_ray(origin: Triple, ray: Triple, t: float) -> Triple:
    return origin[0] + t * ray[0], origin[1] + t * ray[1], origin[2] + t * ray[2]


@compile_inline
def _compute_dot(a: Triple, b: Triple) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@compile_kernel
def _sample_noise(point: Triple, frequency_per_m: float) -> float:
    """Trilinear value noise in [0, 1]. The lattice is rotated so that it is not aligned with the street."""
    x = (0.8 * point[0] + 0.6 * point[1]) * frequency_per_m
    y = (0.8 * point[1] - 0.6 * point[0]) * frequency_per_m
    z = point[2] * frequency_per_m
    i, j, k = math.floor(x), math.floor(y), math.floor(z)
    total = 0.0
    for di in range(2):
        for dj in range(2):
            for dk in range(2):
                weight = (1 - abs(x - i - di)) * (1 - abs(y - j - dj)) * (1 - abs(z - k - dk))
                total += weight * NOISE_LATTICE[(i + di) & 31, (j + dj) & 31, (k + dk) & 31]
    return total


@compile_inline
def _transform_direction(solid: Any, vector: Triple) -> Triple:
    """Transform a direction to the solid's local frame, in which its box is the cube from -1 to 1."""
    half_size = solid.half_size
    cos, sin = solid.cos_yaw, solid.sin_yaw
    x, y, z = vector
    return (cos * x + sin * y) / half_size[0], (cos * y - sin * x) / half_size[1], z / half_size[2]


@compile_inline
def _transform_point(solid: Any, point: Triple) -> Triple:
    offset = (point[0] - solid.centre[0], point[1] - solid.centre[1], point[2] - solid.centre[2])
    return _transform_direction(solid, offset)


@compile_inline
def _scale_by_shape(solid: Any, vector: Triple) -> Triple:
    """Transform from the solid's local frame to the frame in which its ellipsoid is the unit sphere."""
    return vector[0] * solid.shape[0], vector[1] * solid.shape[1], vector[2] * solid.shape[2]


@compile_kernel
def _intersect_solid(solid: Any, origin: Triple, ray: Triple) -> float:
    """Return the t at which the ray enters both box and ellipsoid; NO_HIT_M for a miss or a gap in the texture."""
    local_origin = _transform_point(solid, origin)
    local_ray = _transform_direction(solid, ray)
    t_enter = -NO_HIT_M
    t_exit = NO_HIT_M
    slabs = ((local_origin[0], local_ray[0]), (local_origin[1], local_ray[1]), (local_origin[2], local_ray[2]))
    for start, step in slabs:
        inverse = 1 / (step + 1e-30)
        t_enter = max(t_enter, -start * inverse - abs(inverse))
        t_exit = min(t_exit, -start * inverse + abs(inverse))
    if t_enter > t_exit or t_exit < 0:
        return NO_HIT_M

    sphere_origin = _scale_by_shape(solid, local_origin)
    sphere_ray = _scale_by_shape(solid, local_ray)
    a = _compute_dot(sphere_ray, sphere_ray)
    b = _compute_dot(sphere_origin, sphere_ray)
    half_chord_squared = 1.0
    if a > 0:
        half_chord_squared = b * b / a - _compute_dot(sphere_origin, sphere_origin) + 1
        if half_chord_squared < 0:
            return NO_HIT_M
        t_enter = max(t_enter, -b / a - math.sqrt(half_chord_squared / a))
        t_exit = min(t_exit, -b / a + math.sqrt(half_chord_squared / a))
    if not 1e-3 < t_enter < t_exit:
        return NO_HIT_M

    x, _, z = _evaluate_ray(local_origin, local_ray, t_enter)
    if solid.texture == Texture.LEAVES.value:
        noise = _sample_noise(_evaluate_ray(origin, ray, t_enter), 4.0)
        is_gap = noise > 0.3 + half_chord_squared
        return NO_HIT_M if is_gap else t_enter + 0.4 * noise * min(1.0, t_exit - t_enter)
    if solid.texture == Texture.SLATS.value:
        is_between_slats = x * solid.half_size[0] % 0.2 < 0.05
        is_outside_rails = abs(abs(z) - 0.6) > 0.08
        if is_between_slats and is_outside_rails:
            return NO_HIT_M
    if solid.texture == Texture.SPOKES.value and x * x + z * z < 0.62:
        return NO_HIT_M
    return t_enter


@compile_kernel
def _compute_normal(solid: Any, point: Triple) -> Triple:
    local = _transform_point(solid, point)
    max_coordinate = max(abs(local[0]), abs(local[1]), abs(local[2]))
    is_on_ellipsoid = max_coordinate < 1 - 1e-6
    if is_on_ellipsoid:
        x, y, z = _scale_by_shape(solid, _scale_by_shape(solid, local))
    else:
        x = local[0] * (abs(local[0]) == max_coordinate)
        y = local[1] * (abs(local[1]) == max_coordinate)
        z = local[2] * (abs(local[2]) == max_coordinate)
    x, y, z = x / solid.half_size[0], y / solid.half_size[1], z / solid.half_size[2]
    normal = (solid.cos_yaw * x - solid.sin_yaw * y, solid.sin_yaw * x + solid.cos_yaw * y, z)
    return _scale_vector(normal, 1 / math.sqrt(_compute_dot(normal, normal) + 1e-30))


@compile_kernel
def _compute_solid_colour(solid: Any, point: Triple) -> Triple:
    x, y, z = _transform_point(solid, point)
    height_m = point[2]
    colour = (solid.colour[0], solid.colour[1], solid.colour[2])
    texture = solid.texture
    if texture == Texture.LEAVES.value:
        return _scale_vector(colour, 0.15 + 1.1 * _sample_noise(point, 7.0) + 0.6 * _sample_noise(point, 1.7))
    noise = _sample_noise(point, 1.3)
    glass_colour = _interpolate_vectors((0.04, 0.06, 0.09), (0.25, 0.33, 0.42), noise)
    if texture == Texture.FACADE.value:
        wall_coordinate, half_length_m = (x, solid.half_size[0]) if abs(y) > abs(x) else (y, solid.half_size[1])
        # The distances from the nearest window's centre, in units of the window spacing.
        window_u = abs((wall_coordinate + 1) / 2 * round(half_length_m / 1.4) % 1 - 0.5)
        window_v = abs(height_m / 3 % 1 - 0.6)
        if window_u < 0.24 and window_v < 0.26:
            is_glass = 0.015 < window_u < 0.21 and window_v < 0.23
            return glass_colour if is_glass else (0.88, 0.88, 0.86)
        brightness = 0.65 if height_m < 0.7 else 0.9
        colour = _scale_vector(colour, brightness + 0.2 * _sample_noise(point, 9.0))
    elif texture == Texture.CABIN.value:
        is_between_pillars = abs(abs(x) - 0.75 * abs(y)) > 0.07 and abs(x) > 0.04
        if is_between_pillars and 0.15 < z < 0.8:
            return glass_colour
    elif texture == Texture.BODYWORK.value:
        is_light = abs(x) > 0.9 and 0.5 < abs(y) < 0.9 and 0.7 < height_m < 0.83
        if is_light:
            return (0.95, 0.95, 0.85) if x > 0 else (0.75, 0.05, 0.05)
        is_number_plate = abs(x) > 0.9 and abs(y) < 0.28 and 0.48 < height_m < 0.6
        if is_number_plate:
            return 0.9, 0.9, 0.9
        colour = _scale_vector(colour, 0.35 if height_m < 0.4 else 1.0)
    elif texture == Texture.TYRE.value and x * x + z * z < 0.36:
        return 0.6, 0.6, 0.62
    elif texture == Texture.BORDERED.value and y * y + z * z < 0.42 and abs(z) > 0.14:
        return 0.95, 0.95, 0.95
    return _scale_vector(colour, 0.88 + 0.24 * noise)


@compile_inline
def _compute_lateral_offsets(sections: Floats, point: Triple) -> Triple:
    """Return the distances of the point, the kerb and the verge from the centre line."""
    position = min(max(point[0] - sections[0, SECTION_X], 0.0), len(sections) - 1.001)
    i = int(position)
    fraction = position - i
    centre_y, kerb_m, verge_m = _interpolate_vectors(
        (sections[i, SECTION_CENTRE_Y], sections[i, SECTION_KERB], sections[i, SECTION_VERGE]),
        (sections[i + 1, SECTION_CENTRE_Y], sections[i + 1, SECTION_KERB], sections[i + 1, SECTION_VERGE]),
        fraction,
    )
    cos_heading = sections[i, SECTION_COS_HEADING]
    cos_heading += (sections[i + 1, SECTION_COS_HEADING] - cos_heading) * fraction
    return abs(point[1] - centre_y) * cos_heading, kerb_m, verge_m


@compile_inline
def _intersect_ground(sections: Floats, origin: Triple, ray: Triple) -> float:
    """The ground is the road plane, a second plane at KERB_HEIGHT_M, and the kerb's vertical face between them."""
    if ray[2] > -1e-3:
        return NO_HIT_M
    t_upper = (KERB_HEIGHT_M - origin[2]) / ray[2]
    t_lower = -origin[2] / ray[2]
    upper_offset_m, upper_kerb_m, _ = _compute_lateral_offsets(sections, _evaluate_ray(origin, ray, t_upper))
    if upper_offset_m >= upper_kerb_m:
        return t_upper
    lower_offset_m, lower_kerb_m, _ = _compute_lateral_offsets(sections, _evaluate_ray(origin, ray, t_lower))
    if lower_offset_m <= lower_kerb_m:
        return t_lower
    upper_margin_m = upper_kerb_m - upper_offset_m
    return t_upper + (t_lower - t_upper) * upper_margin_m / (upper_margin_m + lower_offset_m - lower_kerb_m)


@compile_inline
def _compute_ground_surface(
    sections: Floats, point: Triple, distance_m: float, appearance: Appearance
) -> tuple[int, Triple]:
    """Return the class id and the colour of a point on the ground."""
    offset_m, kerb_m, verge_m = _compute_lateral_offsets(sections, point)
    detail_gain = 1 / (1 + distance_m / 15)  # High-frequency texture would alias at long range.
    coarse_noise = _sample_noise(point, 0.6) - 0.5
    fine_noise = (_sample_noise(point, 14.0) - 0.5) * detail_gain
    if point[2] < 1e-6:
        is_centre_line = offset_m < 0.07 and point[0] % 7 < 3
        is_edge_line = abs(offset_m - kerb_m + 0.3) < 0.05
        if is_centre_line or is_edge_line:
            return MARKING, _scale_vector((0.85, 0.85, 0.82), 1 + 0.4 * fine_noise)
        return ROAD, _scale_vector(appearance.road_colour, 1 + 0.22 * coarse_noise + 0.3 * fine_noise)
    is_kerb_face = point[2] < KERB_HEIGHT_M - 1e-6
    if is_kerb_face:
        return SIDEWALK, _scale_vector(appearance.sidewalk_colour, 0.62)
    if offset_m < kerb_m + 0.18:
        return SIDEWALK, _scale_vector((0.72, 0.72, 0.7), 1 + 0.3 * fine_noise)
    if offset_m < verge_m:
        is_paving_joint = point[0] % 0.8 < 0.06 or (offset_m - kerb_m) % 0.6 < 0.04
        brightness = 1 + 0.15 * coarse_noise + 0.25 * fine_noise - 0.35 * detail_gain * is_paving_joint
        return SIDEWALK, _scale_vector(appearance.sidewalk_colour, brightness)
    terrain_colour = _interpolate_vectors(appearance.terrain_colour, (0.45, 0.38, 0.24), max(0.0, 1.6 * coarse_noise))
    return TERRAIN, _scale_vector(terrain_colour, 1 + 1.1 * fine_noise)


@compile_kernel
def _compute_sky_colour(ray: Triple, appearance: Appearance) -> Triple:
    ray_z = max(ray[2], 0.0)
    cloud_point = _scale_vector((ray[0], ray[1], 0.0), 1 / (ray_z + 0.15))
    cloud_noise = 0.7 * _sample_noise(cloud_point, 1.2) + 0.3 * _sample_noise(cloud_point, 4.0)
    cloud_opacity = min(max(3 * (cloud_noise + appearance.cloud_cover - 1), 0.0), 1.0)
    clear_colour = _interpolate_vectors((0.78, 0.85, 0.93), (0.3, 0.52, 0.88), min(1.0, 2.5 * ray_z))
    return _interpolate_vectors(clear_colour, (0.93, 0.93, 0.95), cloud_opacity)


@compile_inline
def _compute_shadow_axis(sun: Triple) -> Triple:
    """A point's dot product with the result is the position of its shadow along its strip."""
    return sun[0], sun[1], sun[2] - 1 / sun[2]


@compile_kernel
def _bin_intervals(starts: Floats, ends: Floats) -> Bins:
    """List the intervals that overlap each unit bin, in input order. Bin indices are modulo BIN_COUNT."""
    counts = np.zeros(BIN_COUNT, np.int32)
    members = np.empty((BIN_COUNT, len(starts)), np.int32)
    for i in range(len(starts)):
        first_bin = math.floor(starts[i])
        for unwrapped_bin in range(first_bin, min(math.floor(ends[i]) + 1, first_bin + BIN_COUNT)):
            bin_index = unwrapped_bin % BIN_COUNT
            members[bin_index, counts[bin_index]] = i
            counts[bin_index] += 1
    return counts, members


@compile_kernel
def _trace_rays(
    origin: Triple,
    rays: Floats,
    sections: Floats,
    solids: Any,
    bounds: Floats,
    sectors: Bins,
    strips: Bins,
    appearance: Appearance,
) -> tuple[Floats, NDArray[np.uint8], NDArray[np.float32]]:
    distance_m = np.empty(len(rays))
    ids = np.empty(len(rays), np.uint8)
    rgb = np.empty((len(rays), 3), np.float32)
    sector_counts, sector_members = sectors
    strip_counts, strip_members = strips
    sun = appearance.sun_direction
    for ray_index in range(len(rays)):
        ray = (rays[ray_index, 0], rays[ray_index, 1], rays[ray_index, 2])
        horizontal_length = math.sqrt(ray[0] ** 2 + ray[1] ** 2)
        t = _intersect_ground(sections, origin, ray)
        hit_index = -1
        sector = math.floor(math.atan2(ray[1], ray[0]) * BIN_COUNT / math.tau) % BIN_COUNT
        for k in range(sector_counts[sector]):
            i = sector_members[sector, k]
            if bounds[i, MIN_DISTANCE] > t * horizontal_length:
                break
            if bounds[i, MIN_GRADIENT] * horizontal_length <= ray[2] <= bounds[i, MAX_GRADIENT] * horizontal_length:
                t_solid = _intersect_solid(solids[i], origin, ray)
                if t_solid < t:
                    t = t_solid
                    hit_index = i

        if t >= NO_HIT_M:
            ids[ray_index] = SKY
            colour = _compute_sky_colour(ray, appearance)
        else:
            point = _evaluate_ray(origin, ray, t)
            if hit_index < 0:
                ids[ray_index], colour = _compute_ground_surface(sections, point, t, appearance)
                normal = UP_VECTOR
            else:
                ids[ray_index] = solids[hit_index].id
                colour = _compute_solid_colour(solids[hit_index], point)
                normal = _compute_normal(solids[hit_index], point)
            direct_light = max(_compute_dot(normal, sun), 0.0) * appearance.sun_intensity
            strip = math.floor((point[0] * sun[1] - point[1] * sun[0]) / STRIP_WIDTH_M) % BIN_COUNT
            shadow_position = _compute_dot(point, _compute_shadow_axis(sun))
            for k in range(strip_counts[strip] if direct_light > 0 else 0):
                i = strip_members[strip, k]
                if not bounds[i, SHADOW_START] <= shadow_position <= bounds[i, SHADOW_END]:
                    continue
                if i != hit_index and _intersect_solid(solids[i], point, sun) < NO_HIT_M:
                    direct_light = 0.0
                    break
            ambient_light = 0.92 - 0.4 * appearance.sun_intensity + 0.12 * normal[2]
            colour = _scale_vector(colour, ambient_light + direct_light)
            colour = _interpolate_vectors(colour, FOG_COLOUR, t / (t + 450))
        distance_m[ray_index] = t
        rgb[ray_index, 0], rgb[ray_index, 1], rgb[ray_index, 2] = colour
    return distance_m, ids, rgb


def cast_rays(
    origin: Floats, rays: Floats, sections: Floats, solids: NDArray[np.void], appearance: Appearance
) -> tuple[Floats, NDArray[np.uint8], NDArray[np.float32]]:
    """For `rays` (N, 3), return the t of the first hit (NO_HIT_M for the sky), its class id and its RGB in [0, 1]."""
    radius = np.hypot(*solids["half_size"].T[:2])
    order = np.argsort(np.hypot(*(solids["centre"] - origin).T[:2]) - radius)
    solids = solids[order]
    radius = radius[order]
    half_height = solids["half_size"][:, 2]
    x, y, z = (solids["centre"] - origin).T
    centre_distance = np.hypot(x, y)
    min_distance = np.maximum(centre_distance - radius, 1e-6)
    max_distance = centre_distance + radius
    min_gradient = np.minimum((z - half_height) / min_distance, (z - half_height) / max_distance)
    max_gradient = np.maximum((z + half_height) / min_distance, (z + half_height) / max_distance)

    sun = appearance.sun_direction
    shadow_axis = _compute_shadow_axis(sun)
    shadow_centre = solids["centre"] @ shadow_axis
    shadow_radius = radius - shadow_axis[2] * half_height
    bounds = np.column_stack(
        [min_distance, min_gradient, max_gradient, shadow_centre - shadow_radius, shadow_centre + shadow_radius]
    )

    azimuth = np.arctan2(y, x)
    half_angle = np.where(radius < centre_distance, np.arcsin(radius / np.maximum(centre_distance, radius)), math.pi)
    sector_starts = (azimuth - half_angle) * BIN_COUNT / math.tau
    sector_ends = (azimuth + half_angle) * BIN_COUNT / math.tau
    sectors = _bin_intervals(sector_starts, sector_ends)
    strip_position = solids["centre"] @ (sun[1], -sun[0], 0)
    strips = _bin_intervals((strip_position - radius) / STRIP_WIDTH_M, (strip_position + radius) / STRIP_WIDTH_M)
    return _trace_rays((origin[0], origin[1], origin[2]), rays, sections, solids, bounds, sectors, strips, appearance)
