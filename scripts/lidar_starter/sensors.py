"""Imitation of other LiDARs: their beam patterns, their vertical fields of view and their intensities."""

import math

import numpy as np

from lidar_starter.labels import LABEL_NAMES, SUBCLASS_IDS, LabelledScan, map_ids_to_labels, match_labels
from ugvseg.sim import Drive

EXTRUDED_RING_COUNT = 2
EXTRUSION_SECTOR_COUNT = 24
EXTRUSION_HEIGHTS_M = {"building": (3, 20), "vegetation": (0, 8), "trunk": (0, 3), "pole": (1, 6)}
"""The range of each class's top, above the sensor."""
MIN_EXTRUDED_Z_M = 0.3
RETROREFLECTION_PROBABILITY = 0.8


def compute_ring_indices(scan: LabelledScan) -> np.ndarray:
    """KITTI stores its rings from the highest down, each starting at azimuth 0."""
    azimuth_rad = np.arctan2(scan.xyz[:, 1], scan.xyz[:, 0]) % math.tau
    return np.cumsum(np.diff(azimuth_rad, prepend=0) < -math.pi)


def subsample_rings(scan: LabelledScan, rng: np.random.Generator) -> LabelledScan:
    """Keep every nth ring and column of a KITTI scan. Many LiDARs are denser near the horizon than below it."""
    rings = compute_ring_indices(scan)
    lower_stride = rng.integers(2, 6)
    upper_stride = rng.integers(1, lower_stride + 1)
    strides = np.where(rings < rng.integers(12, 28), upper_stride, lower_stride)
    is_retained = (rings + rng.integers(60)) % strides == 0
    is_retained &= np.arange(len(rings)) % rng.choice([1, 1, 2]) == 0
    return scan.select_points(is_retained)


def create_upper_beams(scan: LabelledScan, rng: np.random.Generator) -> list[LabelledScan]:
    """Extrude the tall objects in a KITTI scan's highest rings, which are at 2 degrees, into beams up to 22 degrees."""
    top = scan.select_points(compute_ring_indices(scan) == rng.integers(EXTRUDED_RING_COUNT))
    distance_m = np.hypot(top.xyz[:, 0], top.xyz[:, 1])
    sectors = (np.arctan2(top.xyz[:, 1], top.xyz[:, 0]) / math.tau * EXTRUSION_SECTOR_COUNT).astype(int)
    max_z_m = np.full(len(sectors), -np.inf)
    for name, heights_m in EXTRUSION_HEIGHTS_M.items():
        is_extruded = match_labels(top.labels, (name,)) & (top.xyz[:, 2] > MIN_EXTRUDED_Z_M)
        max_z_m[is_extruded] = rng.uniform(*heights_m, EXTRUSION_SECTOR_COUNT)[sectors[is_extruded]]
    depth_std_m = np.where(match_labels(top.labels, ("vegetation",)), 0.4, 0.02)

    beams = []
    spacing_deg = rng.uniform(0.7, 3)
    for elevation_deg in np.arange(2 + spacing_deg, rng.uniform(8, 22), spacing_deg):
        xyz = np.column_stack([top.xyz[:, :2], distance_m * math.tan(math.radians(elevation_deg))])
        xyz *= (1 + rng.normal(0, depth_std_m) / distance_m)[:, None]
        beams.append(LabelledScan(xyz, top.intensity, top.labels).select_points(xyz[:, 2] < max_z_m))
    return beams


def concatenate_scans(scans: list[LabelledScan]) -> LabelledScan:
    return LabelledScan(
        np.concatenate([scan.xyz for scan in scans], dtype=np.float32),
        np.concatenate([scan.intensity for scan in scans]),
        np.concatenate([scan.labels for scan in scans]),
    )


def randomize_reflectivity(scan: LabelledScan, rng: np.random.Generator) -> LabelledScan:
    """Scale each class's intensity separately, because the materials and the wavelength differ between sites."""
    gains = rng.lognormal(0, rng.uniform(0.1, 0.5), len(LABEL_NAMES))
    noise = rng.lognormal(0, rng.uniform(0, 0.25), len(scan.labels))
    return LabelledScan(scan.xyz, scan.intensity * gains[scan.labels] * noise, scan.labels)


def add_retroreflection(scan: LabelledScan, indices: np.ndarray, rng: np.random.Generator) -> None:
    """Brighten the signs among `indices` in place, unless they are to be seen from behind."""
    if rng.random() < RETROREFLECTION_PROBABILITY:
        sign_indices = indices[match_labels(scan.labels[indices], ("sign",))]
        scan.intensity[sign_indices] = rng.normal(rng.uniform(0.7, 1.1), 0.15, len(sign_indices)).clip(0, 0.99)


def render_simulated_scan(rng: np.random.Generator) -> LabelledScan:
    """Render a random street with a random LiDAR, whose beams are evenly spaced or denser near the horizon."""
    beam_count = rng.choice([16, 16, 32, 32, 64])
    max_deg = rng.uniform(6, 22)
    min_deg = -rng.uniform(15, 28)
    exponent = rng.choice([1, 1, 2])
    positions = np.linspace(max_deg ** (1 / exponent), -((-min_deg) ** (1 / exponent)), beam_count)
    drive = Drive(
        1,
        int(rng.integers(1000, 1_000_000)),
        beam_elevations_deg=(np.sign(positions) * np.abs(positions) ** exponent).tolist(),
        mount_height_m=rng.uniform(0.5, 2.2),
        slope=rng.normal(0, 0.04),
        start_m=rng.uniform(0, 5000),
        cameras=0,
    )
    frame = drive.frame(0)
    labels = map_ids_to_labels(frame.truth.ids, {**frame.truth.ids_by_name, **SUBCLASS_IDS})
    scan = LabelledScan(frame.scan.xyz, frame.scan.intensity * rng.uniform(0.4, 0.8), labels)
    add_retroreflection(scan, np.arange(len(labels)), rng)
    return scan
