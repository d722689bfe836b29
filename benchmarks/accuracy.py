"""Diffusion against pixel lookup: ablations, the effect of each setting, calibration, label noise and thin objects."""

import os
import timeit
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy.spatial import cKDTree
from support import datasets, scenes

from ldls_node.backends.cpu.backend import CpuBackend
from ldls_node.backends.cpu.graph import fit_normals
from ldls_node.backends.cpu.unary_scores import apply_priors
from ldls_node.batch.evaluation import evaluate_frames
from ldls_node.constants import DEFAULT, PUBLISHED, Constants
from ldls_node.pipeline import Segmenter
from ldls_node.settings import MAX_SETTINGS, Settings
from ugvseg.frame import Frame
from ugvseg.geometry.cones import MAX_SLOPE
from ugvseg.geometry.ground import compute_height_above_ground
from ugvseg.geometry.projection import compute_depth_ratio, project_to_image
from ugvseg.logs import open_log
from ugvseg.metrics import compute_confusion_matrix, compute_mean_iou
from ugvseg.networks.camera.sizes import IMAGE_RATIOS
from ugvseg.networks.model import load_model
from ugvseg.sim import Drive
from ugvseg.threads import SINGLE_THREAD

DATA_DIRECTORY = Path(os.environ["UGVSEG_DATA"])
MODEL = load_model()
CLASSES = MODEL.classes
ABLATIONS = {
    "softmax scores": ("temperature",),
    "unary weight that increases with the edge weights": ("inflow_growth", "pixel_weight"),
    "occlusion weight": ("occlusion",),
    "ground prior": ("ground_prior",),
    "ground edge cost": ("ground_edge",),
    "plane edge cost": ("plane_edge",),
    "class balancing": ("balance",),
}
"""The constants that disable each component when they have their PUBLISHED values."""
REDUCED_VALUES = {
    "image_ratio": IMAGE_RATIOS[:-1],
    "lidar_ratio": (0.2, 0.36, 0.52, 0.68, 0.84, 0.95),
    "num_knn": (1, 4, 7, 12, 18, 21),
    "num_knn_post": (1, 3, 6),
    "max_iterations": (10, 20, 32, 55, 78),
}
THIN_CLASS_NAMES = ("pole", "sign", "person", "cyclist")
MIN_RECALL_POINTS = 50


def get_true_labels(frame: Frame) -> np.ndarray:
    return CLASSES.map_ids_to_labels(frame.truth.ids, frame.truth.ids_by_name)


def compare_methods(frames: list[Frame], segmenter: Segmenter) -> None:
    with (
        Segmenter(MODEL, constants=PUBLISHED) as published_segmenter,
        Segmenter(replace(MODEL, calibration=None)) as float_segmenter,
    ):
        small_settings = Settings(num_knn=10, max_iterations=10)
        methods = {
            "lookup": segmenter.look_up_labels,
            "lookup, float": float_segmenter.look_up_labels,
            "published, 10 neighbours, 10 steps": partial(published_segmenter.segment, settings=small_settings),
            "published, maximum settings": published_segmenter.segment,
            "default": segmenter.segment,
            "default, float": float_segmenter.segment,
        }
        for name, label_frame in methods.items():
            result = evaluate_frames(frames, label_frame, CLASSES)
            class_ious = ", ".join(f"{class_name} {iou:.1f}" for class_name, iou in result.iou.items())
            print(f"{name}: mIoU {result.miou:.1f}, ECE {result.expected_calibration_error:.3f} ({class_ious})")


def measure_ablations(real_frames: list[Frame], simulated_frames: list[Frame]) -> None:
    def measure_mious(constants: Constants) -> np.ndarray:
        with Segmenter(MODEL, constants=constants) as segmenter:
            results = [
                evaluate_frames(frames, segmenter.segment, CLASSES) for frames in (real_frames, simulated_frames)
            ]
        return np.array([result.miou for result in results])

    default_mious = measure_mious(DEFAULT)
    print("\ncomponent: its mIoU gain on 05 and 07, and in simulation")
    for component, constant_names in ABLATIONS.items():
        ablated_constants = DEFAULT.replace_values({name: getattr(PUBLISHED, name) for name in constant_names})
        real_gain, simulated_gain = default_mious - measure_mious(ablated_constants)
        print(f"  {component}: {real_gain:+.1f}, {simulated_gain:+.1f}")


def measure_component_times(frame: Frame) -> None:
    """Time the components that have their own kernel. Each of the others is one term of a formula."""
    backend = CpuBackend(MODEL, DEFAULT, SINGLE_THREAD)
    backend.load_frame(frame, MAX_SLOPE)
    backend.segment_images(0.25, [1.0] * len(frame.views))
    backend.select_points([])
    backend.find_neighbours(1.0, 24, 1)
    backend.compute_unary_scores()
    view = frame.views[0]
    projection = project_to_image(frame.scan.xyz, view)
    subset_a = backend._subset_a
    scores = backend._unary.scores
    kernels = {
        "depth buffer": lambda: compute_depth_ratio(projection, view),
        "ground of the whole scan": lambda: compute_height_above_ground(frame.scan.xyz),
        "normals": lambda: fit_normals(0, len(subset_a.rows), subset_a.surfels, subset_a.neighbours, 25),
        "priors": lambda: apply_priors(scores.copy(), backend._ground_probability, scores[0], 1.0, 0.3, 0.01),
    }
    for name, kernel in kernels.items():
        times_s = timeit.repeat(kernel, number=1, repeat=21)
        print(f"  {name}: {1000 * np.median(times_s):.1f} ms of one core")


def measure_reduced_settings(frames: list[Frame], seed_count: int = 3) -> None:
    grid = [
        MAX_SETTINGS,
        *(MAX_SETTINGS.replace_values({name: value}) for name in REDUCED_VALUES for value in REDUCED_VALUES[name]),
    ]
    mious: dict[Settings, list[float]] = defaultdict(list)
    for seed in range(seed_count):
        # With `lidar_ratio` 1, B is empty and `split_seed` has no effect.
        seed_grid = [settings for settings in grid if settings.lidar_ratio < 1 or seed == 0]
        matrices = defaultdict(int)
        with Segmenter(MODEL, constants=replace(DEFAULT, split_seed=seed)) as segmenter:
            for frame in frames:
                is_in_view = segmenter.look_up_labels(frame, Settings(image_ratio=0.08)).labels != 0
                true_labels = get_true_labels(frame)[is_in_view]
                for settings, labels in segmenter.sweep_settings(frame, seed_grid):
                    matrices[settings] += compute_confusion_matrix(true_labels, labels, CLASSES)
        for settings in seed_grid:
            mious[settings].append(compute_mean_iou(matrices[settings], CLASSES))

    maximum_miou = np.mean(mious[MAX_SETTINGS])
    print(f"\nmIoU relative to the maximum settings' {maximum_miou:.1f}")
    for name, values in REDUCED_VALUES.items():
        differences = {
            value: np.mean(mious[MAX_SETTINGS.replace_values({name: value})]) - maximum_miou for value in values
        }
        difference_texts = [f"{value:g}: {difference:+.2f}" for value, difference in differences.items()]
        print(f"  {name}:", ", ".join(difference_texts))


def measure_confidence_calibration(frames: list[Frame], segmenter: Segmenter) -> None:
    print("\nsettings: ECE, mean confidence")
    for settings in (MAX_SETTINGS, Settings(max_iterations=10), Settings(num_knn=4), Settings(0.7, 0.5, 10, 4, 30)):
        label_frame = partial(segmenter.segment, settings=settings)
        calibration_error = evaluate_frames(frames, label_frame, CLASSES).expected_calibration_error
        confidence = np.concatenate([label_frame(frame).confidence for frame in frames])
        print(f"  {settings}: {calibration_error:.3f}, {confidence[confidence > 0].mean():.3f}")


def count_isolated_false_obstacles(frame: Frame, labels: np.ndarray) -> int:
    """The number of drivable points that have a non-drivable label, while none of their 8 nearest neighbours has."""
    is_labelled = labels != 0
    xyz = frame.scan.xyz[is_labelled]
    is_obstacle = ~CLASSES.drivable[labels[is_labelled]]
    is_false_obstacle = is_obstacle & CLASSES.drivable[get_true_labels(frame)[is_labelled]]
    _, neighbours = cKDTree(xyz).query(xyz[is_false_obstacle], 9)
    return np.count_nonzero(is_obstacle[neighbours].sum(axis=1) == 1)


def measure_label_noise(frames: list[Frame], segmenter: Segmenter) -> None:
    rng = np.random.default_rng(0)
    counts = np.zeros(4, int)
    for frame in frames:
        lookup_labels = segmenter.look_up_labels(frame).labels
        is_corrupted = (lookup_labels != 0) & (rng.random(len(lookup_labels)) < 0.01)
        noisy_labels = np.where(is_corrupted, CLASSES.get_label("person"), lookup_labels)
        noisy_frame = scenes.create_labelled_frame(frame.scan.xyz, noisy_labels, CLASSES)
        denoised_labels = segmenter.segment(noisy_frame).labels
        label_arrays = lookup_labels, segmenter.segment(frame).labels, noisy_labels, denoised_labels
        counts += [count_isolated_false_obstacles(frame, labels) for labels in label_arrays]
    print(f"\nisolated false obstacles: lookup {counts[0]}, diffusion {counts[1]}")
    print(f"  in external labels with 1% noise: {counts[2]}, after diffusion {counts[3]}")


def compare_lookup_and_diffusion(
    name: str, frames: Iterable[Frame], segmenter: Segmenter, settings: Settings = MAX_SETTINGS
) -> None:
    lookup_matrix, diffusion_matrix = np.zeros((2, len(CLASSES) + 1, len(CLASSES) + 1), np.int64)
    for frame in frames:
        for matrix, label_frame in ((lookup_matrix, segmenter.look_up_labels), (diffusion_matrix, segmenter.segment)):
            labels = label_frame(frame, settings).labels
            is_labelled = labels != 0
            true_labels = get_true_labels(frame)[is_labelled]
            matrix += compute_confusion_matrix(true_labels, labels[is_labelled], CLASSES)
    recalls = []
    for class_name in THIN_CLASS_NAMES:
        label = CLASSES.get_label(class_name)
        if lookup_matrix[label].sum() > MIN_RECALL_POINTS:
            lookup_recall = lookup_matrix[label, label] / lookup_matrix[label].sum()
            diffusion_recall = diffusion_matrix[label, label] / diffusion_matrix[label].sum()
            recalls.append(f"{class_name} {100 * lookup_recall:.0f} to {100 * diffusion_recall:.0f}")
    lookup_miou = compute_mean_iou(lookup_matrix, CLASSES)
    diffusion_miou = compute_mean_iou(diffusion_matrix, CLASSES)
    print(f"{name}: mIoU {lookup_miou:.1f} to {diffusion_miou:.1f}; recall {', '.join(recalls)}")


def main() -> None:
    sequences_directory = DATA_DIRECTORY / "semantickitti/sequences"
    frames = [frame for name in ("05", "07") for frame in open_log(sequences_directory / name).frames()]
    drive_options = {
        "simulated": {},
        "simulated, 15% slope, 0.6 m mount": {"slope": 0.15, "mount_height_m": 0.6},
        "simulated, 16 beams": {"beams": 16, "columns": 2048},
    }
    drives = {}
    for name, options in drive_options.items():
        drive = Drive(30, 11, speed_m_s=150, **options)
        drives[name] = list(drive.frames())
    rellis_frames = [datasets.load_rellis_frame(DATA_DIRECTORY)]
    with Segmenter(MODEL) as segmenter:
        print(segmenter.description)
        compare_methods(frames, segmenter)
        measure_ablations(frames, drives["simulated"])
        measure_component_times(frames[0])
        measure_reduced_settings(frames)
        measure_confidence_calibration(frames, segmenter)
        measure_label_noise(frames, segmenter)
        print("\nfrom lookup to diffusion")
        for name, drive_frames in drives.items():
            compare_lookup_and_diffusion(name, drive_frames, segmenter)
        compare_lookup_and_diffusion("RELLIS-3D", rellis_frames, segmenter)
        compare_lookup_and_diffusion("RELLIS-3D, ratio 0.25", rellis_frames, segmenter, Settings(image_ratio=0.25))


if __name__ == "__main__":
    main()
