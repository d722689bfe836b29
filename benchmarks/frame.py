"""CPU time per frame against a torch and SciPy baseline, the label agreement, and the scaling with the point count."""

import os
import time
from dataclasses import astuple, replace
from pathlib import Path

import numpy as np
import torch
from support import reference_diffusion

from ldls_node.batch.latency import Latency
from ldls_node.constants import DEFAULT, PUBLISHED, Constants
from ldls_node.pipeline import FrameSettings, Segmenter
from ldls_node.settings import MAX_SETTINGS, MIN_SETTINGS, Settings
from ugvseg.frame import Frame, Scan
from ugvseg.logs import open_log
from ugvseg.networks.camera.export import load_icnet
from ugvseg.networks.camera.images import normalise_images, resize_image
from ugvseg.networks.camera.runtimes.cpu import CpuNetwork
from ugvseg.networks.camera.sizes import compute_input_size
from ugvseg.networks.model import Model, load_model
from ugvseg.sim import Drive

MEDIUM_SETTINGS = Settings(0.5, 0.5, 10, 4, 30)


def format_latency(latency: Latency) -> str:
    stages = ", ".join(f"{stage} {stage_ms.p50:.1f}" for stage, stage_ms in latency.stages_ms.items())
    return f"{latency.latency_ms.p50:.1f} ms, p95 {latency.latency_ms.p95:.1f} ({stages})"


def compare_with_baseline(model: Model, frames: list[Frame], name: str, constants: Constants) -> tuple[float, float]:
    """Print and return the median times of the baseline and of `Segmenter.segment`, in ms.

    The baseline is eager torch in fp32, cKDTree on all cores, and SciPy's sparse products.
    """
    network = load_icnet(model)
    baseline_times_ms = []
    torch_times_ms = []
    stage_times = []
    with Segmenter(model, "cpu", constants) as segmenter, torch.inference_mode():
        segmenter.segment(frames[0])
        for batch in (frames[::2], frames[1::2]):
            for frame in batch:
                start_s = time.perf_counter()
                rgb = frame.views[0].rgb
                input_size = compute_input_size(*rgb.shape[:2], 1.0, model.card.size_multiple)
                image = normalise_images([resize_image(rgb, input_size)], model.card)
                output = network(torch.from_numpy(image))
                logits = output.logits[0].permute(1, 2, 0).numpy()
                torch_times_ms.append(1000 * (time.perf_counter() - start_s))
                reference_diffusion.segment_frame(frame, [logits], model.classes, MAX_SETTINGS, constants)
                baseline_times_ms.append(1000 * (time.perf_counter() - start_s))
            stage_times += [segmenter.segment(frame).times for frame in batch]
    latency = Latency.from_stage_times(stage_times)
    baseline_ms = float(np.median(baseline_times_ms))
    print(f"{name} constants: baseline {baseline_ms:.0f} ms (torch {np.median(torch_times_ms):.0f})")
    print(f"  ugvseg {format_latency(latency)}")
    print(f"  {baseline_ms / latency.latency_ms.p50:.1f}x")
    return baseline_ms, latency.latency_ms.p50


def measure_whole_frames(segmenter: Segmenter, frames: list[Frame]) -> None:
    print("whole frame (process_frame, with obstacles), maximum settings")
    for surround in (False, True):
        frame_settings = FrameSettings(MAX_SETTINGS, surround=surround, obstacles=True)
        segmenter.process_frame(frames[0], frame_settings).raise_on_error()
        segmenter.forget()
        stage_times = [segmenter.process_frame(frame, frame_settings).raise_on_error().times for frame in frames]
        latency = Latency.from_stage_times(stage_times)
        mode = "with surround" if surround else "without surround"
        print(f"  {mode}: {format_latency(latency)}")


def measure_agreement(model: Model, frames: list[Frame]) -> None:
    """Compare labels with the reference's for the same logits, at the minimum, the maximum and random settings."""
    network = CpuNetwork(model)
    rng = np.random.default_rng(0)
    random_count = len(frames) - 2
    random_values = rng.uniform(astuple(MIN_SETTINGS), astuple(MAX_SETTINGS), (random_count, 5))
    random_settings = [Settings(*values[:2], *values[2:].round()) for values in random_values]
    for name, constants in (("published", PUBLISHED), ("default", DEFAULT)):
        percentages = []
        with Segmenter(model, "cpu", constants) as segmenter:
            for frame, settings in zip(frames, [MAX_SETTINGS, MIN_SETTINGS, *random_settings], strict=True):
                logits = network.compute_logits([view.rgb for view in frame.views], settings.image_ratio)
                expected_labels, _ = reference_diffusion.segment_frame(
                    frame, logits, model.classes, settings, constants
                )
                is_equal = segmenter.segment(frame, settings).labels == expected_labels
                percentages.append(100 * is_equal[expected_labels != 0].mean())
        print(f"agreement with the reference, {name}: min {min(percentages):.3f}%, mean {np.mean(percentages):.3f}%")


def measure_scaling(segmenter: Segmenter) -> None:
    print("points in view, ms without the network, microseconds per point (simulated)")
    for beams, columns in ((16, 640), (64, 1600), (128, 4000), (256, 5200)):
        frame = Drive(1, 7, beams=beams, columns=columns).frame(0)
        duplicated_xyz = np.resize(frame.scan.xyz[::100], frame.scan.xyz.shape)
        for name, xyz in (("distinct", frame.scan.xyz), ("100 duplicates", duplicated_xyz)):
            input_frame = replace(frame, scan=Scan(xyz))
            results = [segmenter.segment(input_frame) for _ in range(4)]
            median_ms = np.median([result.times.total_ms - result.times.network_ms for result in results])
            point_count = np.count_nonzero(results[0].labels)
            print(f"  {point_count:7,} {name:15} {median_ms:6.1f} {1000 * median_ms / point_count:5.2f}")


def main() -> None:
    model = load_model()
    log_paths = Path(os.environ["UGVSEG_DATA"]).glob("kitti_raw/*/*_sync")
    with open_log(next(log_paths)) as log:
        frames = list(log.frames())
    baseline_ms, _ = compare_with_baseline(model, frames, "published", PUBLISHED)
    _, default_ms = compare_with_baseline(model, frames, "default", DEFAULT)
    print(f"ugvseg's default constants against the baseline's cheaper published ones: {baseline_ms / default_ms:.1f}x")
    with Segmenter(model, "cpu") as segmenter:
        measure_whole_frames(segmenter, frames)
        for settings in (MEDIUM_SETTINGS, MIN_SETTINGS):
            stage_times = [segmenter.segment(frame, settings).times for frame in frames]
            print(settings, Latency.from_stage_times(stage_times).latency_ms)
        measure_scaling(segmenter)
    measure_agreement(model, frames)


if __name__ == "__main__":
    main()
