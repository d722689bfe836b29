"""The starter's training examples: voxels of randomly augmented scans."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from lidar_starter import real_scans, sensors
from lidar_starter.deformation import deform_scan
from lidar_starter.insertion import insert_objects
from lidar_starter.labels import LabelledScan
from ugvseg.frame import Frame
from ugvseg.networks.teacher.teacher import Teacher
from ugvseg.training.lidar import Examples, augment_scan, sample_examples

UPPER_BEAM_PROBABILITY = 0.35
RING_SUBSAMPLING_PROBABILITY = 0.5
DEFORMATION_PROBABILITY = 0.5
INSERTION_PROBABILITY = 0.6
REFLECTIVITY_PROBABILITY = 0.5
SIMULATED_SCAN_COUNT = 200
UP_VECTOR = np.array([0.0, 0.0, 1.0])


def generate_example_sets(data_directory: Path, teacher: Teacher, seed: int) -> Iterator[tuple[str, Examples]]:
    """Yield each source's name and examples."""
    simulator_rng = np.random.default_rng(seed)
    simulated_scans = (sensors.render_simulated_scan(simulator_rng) for _ in range(SIMULATED_SCAN_COUNT))
    # The columns are the name, the scans, whether they are KITTI's, the copies per scan and the examples per copy.
    sources = (
        ("semantickitti", real_scans.read_semantic_kitti(data_directory), True, 40, 2000),
        ("nuscenes_lidarseg", real_scans.read_nuscenes(data_directory), False, 16, 1200),
        ("kitti_object", real_scans.read_kitti_object(data_directory, teacher), True, 24, 1200),
        ("kitti_raw", real_scans.read_kitti_raw(data_directory, teacher), True, 12, 1200),
        ("simulated", simulated_scans, False, 1, 1000),
    )
    for index, (name, scans, is_kitti, copy_count, example_count) in enumerate(sources):
        rng = np.random.default_rng([seed, index + 1])
        yield name, _sample_source(scans, is_kitti, copy_count, example_count, rng)


def _sample_source(
    scans: Iterable[LabelledScan], is_kitti: bool, copy_count: int, example_count: int, rng: np.random.Generator
) -> Examples:
    parts = []
    for original in scans:
        for _ in range(copy_count):
            varied = _vary_scene(_vary_kitti_beams(original, rng) if is_kitti else original, rng)
            scan, indices = augment_scan(varied.to_scan(), UP_VECTOR, rng, beam_dropout_probability=0)
            parts.append(sample_examples(Frame(scan), varied.labels[indices], rng, example_count))
    return Examples.from_parts(parts)


def _vary_kitti_beams(scan: LabelledScan, rng: np.random.Generator) -> LabelledScan:
    upper_beams = sensors.create_upper_beams(scan, rng) if rng.random() < UPPER_BEAM_PROBABILITY else []
    if rng.random() < RING_SUBSAMPLING_PROBABILITY:
        scan = sensors.subsample_rings(scan, rng)
    return sensors.concatenate_scans([scan, *upper_beams])


def _vary_scene(scan: LabelledScan, rng: np.random.Generator) -> LabelledScan:
    if rng.random() < DEFORMATION_PROBABILITY:
        scan = deform_scan(scan, rng)
    if rng.random() < INSERTION_PROBABILITY:
        scan = insert_objects(scan, rng)
    if rng.random() < REFLECTIVITY_PROBABILITY:
        scan = sensors.randomize_reflectivity(scan, rng)
    return scan
