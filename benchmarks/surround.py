"""Surround: accuracy outside the camera's view, small obstacles, and time against a torch and SciPy baseline.

`python benchmarks/surround.py [--model DIR] [--real-only]`, with UGVSEG_DATA set.
"""

import argparse
import os
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from support import datasets, reference_descriptors, reference_diffusion

from ldls_node.batch.evaluation import Evaluation, evaluate_frames
from ldls_node.batch.latency import Latency
from ldls_node.constants import DEFAULT, Constants
from ldls_node.pipeline import Segmenter
from ldls_node.settings import MAX_SETTINGS, MIN_SETTINGS, Settings
from ugvseg.frame import Frame, PointClasses, Scan
from ugvseg.geometry.ground import find_up_direction
from ugvseg.logs import LogOptions, open_log
from ugvseg.networks.camera.export import load_icnet
from ugvseg.networks.camera.images import normalise_images, resize_image
from ugvseg.networks.camera.sizes import compute_input_size
from ugvseg.networks.lidar.network import load_lidar_network
from ugvseg.networks.model import Model, load_model
from ugvseg.sim import Drive

DATA_DIRECTORY = Path(os.environ["UGVSEG_DATA"])
TEN_HZ_SETTINGS = Settings(1.0, 0.5, 10, 4, 20)
MIN_SCORED_HEIGHT_M = 0.12


def read_frames(*log_paths: Path) -> list[Frame]:
    frames = []
    for log_path in log_paths:
        with open_log(log_path) as log:
            frames += log.frames()
    return frames


def remove_cameras(frames: Sequence[Frame]) -> list[Frame]:
    return [replace(frame, views=()) for frame in frames]


def subsample_beams(frame: Frame) -> Frame:
    """Approximate a 16-beam LiDAR: one scan line every 2 degrees, down to 15 degrees below the horizon."""
    xyz = frame.scan.xyz
    elevation_deg = np.degrees(np.arctan2(xyz[:, 2], np.hypot(xyz[:, 0], xyz[:, 1])))
    is_sampled = (elevation_deg % 2 < 0.4) & (elevation_deg > -15.5)
    scan = Scan(xyz[is_sampled], intensity=frame.scan.intensity[is_sampled])
    return Frame(scan, truth=replace(frame.truth, ids=frame.truth.ids[is_sampled]))


def read_pandaset_frames() -> list[Frame]:
    options = LogOptions(truth_field="gt", label_names=DATA_DIRECTORY / "pandaset_001.names.json", surround=True)
    with open_log(DATA_DIRECTORY / "pandaset_001", options) as log:
        return list(log.frames())


def evaluate_model(
    model: Model, frames: Sequence[Frame], settings: Settings, constants: Constants, surround: bool
) -> Evaluation:
    with Segmenter(model, "cpu", constants, surround) as segmenter:
        return evaluate_frames(frames, lambda frame: segmenter.segment(frame, settings), model.classes)


def measure_accuracy(
    model: Model, name: str, frames: Sequence[Frame], settings: Settings = MAX_SETTINGS, **overrides: float
) -> None:
    constants = replace(DEFAULT, **overrides)
    surround = evaluate_model(model, frames, settings, constants, surround=True)
    outside = surround.outside
    summary = (
        f"{name}: {outside.labelled_percent:.1f}% labelled, mIoU {outside.miou:.1f}, solid labelled drivable "
        f"{outside.solid_as_drivable_percent:.1f}%, calibration error {outside.expected_calibration_error:.3f}"
    )
    if frames[0].views:
        camera_only = evaluate_model(model, frames, settings, constants, surround=False)
        summary += f"; in view {camera_only.miou:.1f} to {surround.miou:.1f}"
    print(summary)
    for heading, class_iou in (("IoU", outside.iou), ("not in the mean", outside.small_class_iou)):
        cells = [f"{key} {iou:.1f} ({outside.class_points[key]:,})" for key, iou in class_iou.items()]
        if cells:
            print(f"    {heading} (points): {', '.join(cells)}")
    if outside.absent_class_predictions:
        cells = [f"{key} {count:,}" for key, count in outside.absent_class_predictions.items()]
        print(f"    points of absent classes: {', '.join(cells)}")


def insert_boxes(frame: Frame, height_m: float, rng: np.random.Generator) -> tuple[Scan, np.ndarray]:
    """Intersect the scan's rays with 12 boxes, 0.5 m wide, on the road at a range of 5 to 20 m.

    Return the new scan, and the mask of the boxes' points above MIN_SCORED_HEIGHT_M.
    """
    xyz = frame.scan.xyz.copy()
    is_scored = np.zeros(len(xyz), bool)
    range_m = np.linalg.norm(xyz, axis=1)
    is_near_road = np.isin(frame.truth.ids, frame.truth.ids_by_name["road"]) & (range_m > 5) & (range_m < 20)
    for base_m in xyz[rng.choice(np.flatnonzero(is_near_road), 12)]:
        corners_m = base_m + np.array([[-0.25, -0.25, 0], [0.25, 0.25, height_m]])
        with np.errstate(divide="ignore", invalid="ignore"):
            slab_fractions = corners_m[:, None] / xyz
        entry_fraction = slab_fractions.min(0).max(1)
        exit_fraction = slab_fractions.max(0).min(1)
        is_hit = (entry_fraction > 0) & (entry_fraction < np.minimum(exit_fraction, 1))
        xyz[is_hit] *= entry_fraction[is_hit, None]
        is_scored[is_hit] = xyz[is_hit, 2] > base_m[2] + MIN_SCORED_HEIGHT_M
    return Scan(xyz, intensity=frame.scan.intensity), is_scored


def measure_small_obstacles(model: Model, frames: Sequence[Frame]) -> None:
    with Segmenter(model, "cpu", surround=True) as segmenter:
        for height_m in (0.2, 0.3, 0.5):
            rng = np.random.default_rng(0)
            is_drivable = []
            for frame in frames:
                scan, is_scored = insert_boxes(frame, height_m, rng)
                is_drivable.extend(model.classes.drivable[segmenter.segment(Frame(scan)).labels[is_scored]])
            print(
                f"boxes {height_m} m high: {np.mean(is_drivable):.0%} of their points "
                f"above {MIN_SCORED_HEIGHT_M} m labelled drivable"
            )


def measure_baseline_ms(model: Model, frames: Sequence[Frame]) -> float:
    """Both networks in eager torch, and the other stages in NumPy and SciPy, with no label cache."""
    camera_network = load_icnet(model)
    lidar_network = load_lidar_network(model, model.classes)
    ids_by_name = {name: (label,) for label, name in enumerate(model.classes.names) if label}
    times_ms = []
    for frame in frames:
        start_s = time.perf_counter()
        rgb = frame.views[0].rgb
        image = normalise_images(
            [resize_image(rgb, compute_input_size(*rgb.shape[:2], 1.0, model.card.size_multiple))], model.card
        )
        point_voxels, descriptors = reference_descriptors.describe_scan(frame.scan, find_up_direction(frame))
        with torch.inference_mode():
            logits = camera_network(torch.from_numpy(image)).logits[0].permute(1, 2, 0).numpy()
            voxel_labels = lidar_network(torch.from_numpy(descriptors)).argmax(1).numpy() + 1
        labelled_frame = replace(frame, inflow=PointClasses(voxel_labels[point_voxels], ids_by_name))
        reference_diffusion.segment_frame(labelled_frame, [logits], model.classes, MAX_SETTINGS, DEFAULT)
        times_ms.append(1000 * (time.perf_counter() - start_s))
    return float(np.median(times_ms))


def measure_times(model: Model, frames: Sequence[Frame]) -> None:
    print(f"KITTI raw, {np.mean([len(frame.scan.xyz) for frame in frames]):,.0f} points per scan")
    with Segmenter(model, "cpu", surround=True) as segmenter:
        segmenter.warm_up(frames[0])
        for name, input_frames, settings in (
            ("maximum settings", frames, MAX_SETTINGS),
            (TEN_HZ_SETTINGS, frames, TEN_HZ_SETTINGS),
            ("minimum settings", frames, MIN_SETTINGS),
            (f"no camera, {TEN_HZ_SETTINGS}", remove_cameras(frames), TEN_HZ_SETTINGS),
        ):
            latency = Latency.from_stage_times(
                [segmenter.segment(frame, settings).times for frame in 2 * list(input_frames)]
            )
            frame_ms = latency.latency_ms
            surround_ms = latency.stages_ms["surround"]
            print(f"  {name}: {frame_ms.p50:.0f} ms, p95 {frame_ms.p95:.0f}; surround stage {surround_ms.p50:.0f}")
        print(f"  baseline, maximum settings: {measure_baseline_ms(model, frames[::7]):.0f} ms")
        for beams, columns in ((16, 900), (64, 2048), (256, 5200)):
            drive_frames = list(Drive(4, 7, beams=beams, columns=columns, cameras=0).frames())
            median_ms = np.median([segmenter.segment(frame, TEN_HZ_SETTINGS).times.total_ms for frame in drive_frames])
            print(f"simulated, no camera, {len(drive_frames[0].scan.xyz):,} points: {median_ms:.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="The model's directory. Default: the starter.")
    parser.add_argument("--real-only", action="store_true", help="Omit the ablations, the simulator and the times.")
    arguments = parser.parse_args()
    model = load_model(arguments.model)

    validation_frames = read_frames(*(DATA_DIRECTORY / "semantickitti/sequences" / name for name in ("05", "07")))
    rellis_frames = remove_cameras([datasets.load_rellis_frame(DATA_DIRECTORY)])
    measure_accuracy(model, "05 and 07, which chose the weights", validation_frames)
    measure_accuracy(model, "PandaSet 001, another LiDAR", read_pandaset_frames())
    measure_accuracy(model, "RELLIS-3D, no camera, no intensity", rellis_frames)
    measure_small_obstacles(model, validation_frames)
    if arguments.real_only:
        return

    measure_accuracy(model, "05 and 07, no label cache", validation_frames, memory_weight=0)
    measure_accuracy(model, f"  {TEN_HZ_SETTINGS}", validation_frames, TEN_HZ_SETTINGS)
    measure_accuracy(model, "  no camera, the whole scan", remove_cameras(validation_frames))
    measure_accuracy(model, "  no camera, one scan line every 2 degrees", list(map(subsample_beams, validation_frames)))
    for beams in (16, 64):
        drive_frames = list(Drive(40, 11, beams=beams, speed_m_s=15).frames())
        measure_accuracy(model, f"simulated, {beams} beams", drive_frames, TEN_HZ_SETTINGS)
        measure_accuracy(model, "  no label cache", drive_frames, TEN_HZ_SETTINGS, memory_weight=0)
    measure_times(model, read_frames(next(DATA_DIRECTORY.glob("kitti_raw/*/*_sync"))))


if __name__ == "__main__":
    main()
