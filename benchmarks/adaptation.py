"""`model adapt` against ground truth, on the CPU's INT8 path: the gain at each site, and forgetting elsewhere.

Usage: UGVSEG_DATA=DIR python benchmarks/adaptation.py [SITE...] [--model DIR] [--steps N]

Adaptation never receives the ground truth. The adapted models are deleted, because these sites are for validation only.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from starter_model import DATA_DIRECTORY, format_by_class, report_off_road, report_people
from support import datasets

from ldls_node.adaptation.adapt import adapt_model
from ldls_node.adaptation.site_frames import SiteFrames, prepare_frame
from ldls_node.batch.evaluation import evaluate_frames
from ldls_node.pipeline import Segmenter
from ldls_node.result import Segmentation
from ugvseg.frame import Frame, PointClasses
from ugvseg.logs import LogOptions, open_log
from ugvseg.networks.model import Model, load_model
from ugvseg.networks.teacher.teacher import Teacher, load_teacher
from ugvseg.sim import Drive

RELLIS_IDS = {"terrain": (3,), "vegetation": (4, 19), "water": (6, 31)}
"""Mud, which the model has no class for, is ignored."""
LAMP_GAINS = np.array([0.75, 0.5, 0.22])
HAZE_COLOUR = np.array([40, 28, 16])
NOISE_STD = 5.0


@dataclass(frozen=True)
class Site:
    description: str
    training_frames: Sequence[Frame]
    test_frames: Sequence[Frame]


def read_frames(path: Path, options: LogOptions) -> list[Frame]:
    with open_log(path, options) as log:
        return list(log.frames())


def load_semantickitti() -> Site:
    sequences = [read_frames(DATA_DIRECTORY / "semantickitti/sequences" / name, LogOptions()) for name in ("05", "07")]
    return Site(
        "SemanticKITTI 05 and 07: adapted on frames 0 and 4, scored on frame 9. It is like the training data",
        [frame for frames in sequences for frame in frames[:2]],
        [frames[2] for frames in sequences],
    )


def load_pandaset() -> Site:
    options = LogOptions(truth_field="gt", label_names=DATA_DIRECTORY / "pandaset_001.names.json")
    frames = read_frames(DATA_DIRECTORY / "pandaset_001", options)
    return Site("PandaSet 001: adapted on its only frame, and scored on that frame", frames, frames)


def load_rellis() -> Site:
    frame = datasets.load_rellis_frame(DATA_DIRECTORY)
    frames = [replace(frame, truth=PointClasses(frame.truth.ids, RELLIS_IDS))]
    return Site("RELLIS-3D: adapted on its only frame, and scored on that frame", frames, frames)


def apply_sodium_lighting(frame: Frame, rng: np.random.Generator) -> Frame:
    (view,) = frame.views
    rgb = cv2.GaussianBlur(view.rgb, (5, 5), 1.0) * LAMP_GAINS + HAZE_COLOUR + rng.normal(0, NOISE_STD, view.rgb.shape)
    return replace(frame, views=(replace(view, rgb=rgb.clip(0, 255).astype(np.uint8)),))


def load_simulated_drive() -> Site:
    rng = np.random.default_rng(0)
    frames = [apply_sodium_lighting(frame, rng) for frame in Drive(14, seed=7, speed_m_s=900).frames()]
    return Site("Simulated drive in orange haze: adapted on 8 frames, scored on the next 6", frames[:8], frames[8:])


SITE_LOADERS: dict[str, Callable[[], Site]] = {
    "semantickitti": load_semantickitti,
    "pandaset": load_pandaset,
    "rellis": load_rellis,
    "simulated": load_simulated_drive,
}


def report_accuracy(title: str, model: Model, frames: Sequence[Frame]) -> None:
    with Segmenter(model, "cpu") as segmenter:
        result = evaluate_frames(frames, segmenter.segment, model.classes)
    print(f"  {title}, in view: mIoU {result.miou:.1f} ({format_by_class(result.iou)})")
    if not model.lidar:
        return
    with Segmenter(model, "cpu", surround=True) as segmenter:

        def segment_without_cache(frame: Frame) -> Segmentation:
            segmenter.forget()
            return segmenter.segment(frame)

        outside = evaluate_frames(frames, segment_without_cache, model.classes).outside
    if outside:
        print(f"  {title}, outside the view: mIoU {outside.miou:.1f} ({format_by_class(outside.iou)})")
        print(f"    {outside.solid_as_drivable_percent or 0:.1f}% of solid points are labelled drivable")


def report_forgetting(model: Model) -> None:
    with Segmenter(model, "cpu") as segmenter:
        report_people(segmenter, model.classes)
        report_off_road(segmenter, model.classes)


def report_site(site: Site, model: Model, teacher: Teacher, steps: int | None) -> None:
    print(f"\n{site.description}")
    report_accuracy("before", model, site.test_frames)
    # Nothing is held out, so the test frames do not affect whether a fine-tuned network is accepted.
    frames = SiteFrames([prepare_frame(frame, frame.views, model.card) for frame in site.training_frames], ())
    with TemporaryDirectory() as directory:
        start_s = time.process_time()
        result = adapt_model(frames, model, teacher, Path(directory), steps)
        print(f"  {result.steps} steps; {time.process_time() - start_s:.0f} CPU seconds in total")
        print(f"  camera network {result.camera.format_summary()}\n  LiDAR network {result.lidar.format_summary()}")
        adapted_model = load_model(Path(directory))
        report_accuracy("after", adapted_model, site.test_frames)
        report_forgetting(adapted_model)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sites", nargs="*", metavar="SITE", help=f"by default all of: {', '.join(SITE_LOADERS)}")
    parser.add_argument("--model", type=Path, help="by default, the starter")
    parser.add_argument("--steps", type=int, help="by default, as the command chooses")
    arguments = parser.parse_args()
    if unknown_names := set(arguments.sites) - set(SITE_LOADERS):
        parser.error(f"there is no site {min(unknown_names)!r}; choose from {', '.join(SITE_LOADERS)}")
    model = load_model(arguments.model)
    teacher = load_teacher()
    print("Before adaptation")
    report_forgetting(model)
    for name in arguments.sites or SITE_LOADERS:
        report_site(SITE_LOADERS[name](), model, teacher, arguments.steps)


if __name__ == "__main__":
    main()
