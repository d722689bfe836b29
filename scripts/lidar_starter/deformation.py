"""Deformations of a scan that imitate other streets: their kerbs, their relief and the heights of their objects."""

import math
from dataclasses import replace

import numpy as np

from lidar_starter.labels import LABEL_NAMES, LabelledScan, get_label, match_labels
from ugvseg.geometry.ground import compute_height_above_ground

HEIGHT_SCALES = {"fence": (0.8, 1.9), "vehicle": (0.9, 1.5)}
MAX_KERB_INCREASE_M = 0.08
RELIEF_WAVE_COUNT = 2
RELIEF_WAVELENGTHS_M = (15, 80)
MAX_RELIEF_SLOPE = 0.03


def deform_scan(scan: LabelledScan, rng: np.random.Generator) -> LabelledScan:
    xyz = scan.xyz.astype(np.float32)
    height_scales = np.ones(len(LABEL_NAMES))
    for name, limits in HEIGHT_SCALES.items():
        height_scales[get_label(name)] = rng.uniform(*limits)
    xyz[:, 2] += np.nan_to_num(compute_height_above_ground(xyz)) * (height_scales[scan.labels] - 1)

    is_behind_kerb = ~match_labels(scan.labels, ("unlabelled", "road", "vehicle", "large vehicle"))
    xyz[is_behind_kerb, 2] += rng.uniform(0, MAX_KERB_INCREASE_M)

    for _ in range(RELIEF_WAVE_COUNT):
        wavenumber = math.tau / rng.uniform(*RELIEF_WAVELENGTHS_M)
        direction_rad, phase_rad = rng.uniform(0, math.tau, 2).tolist()
        distance_m = xyz[:, 0] * math.cos(direction_rad) + xyz[:, 1] * math.sin(direction_rad)
        amplitude_m = rng.uniform(0, MAX_RELIEF_SLOPE) / wavenumber
        xyz[:, 2] += amplitude_m * (np.sin(wavenumber * distance_m + phase_rad) - math.sin(phase_rad))
    return replace(scan, xyz=xyz)
