"""The fraction of each SemanticKITTI class's points within 15 m that are marked as obstacles."""

import os
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from ldls_node.pipeline import Segmenter
from ldls_node.terrain.obstacles import ObstacleRules, find_obstacles
from ugvseg.frame import Frame
from ugvseg.geometry.ground import estimate_ground, level_frame
from ugvseg.logs import open_log
from ugvseg.networks.model import load_model

MAX_RANGE_M = 15
CLASS_NAMES = ("road", "sidewalk", "terrain", "vehicle", "person", "cyclist", "pole", "fence", "building")
METHODS = ("geometry", "+ labels", "surround")


def read_validation_frames() -> Iterator[Frame]:
    for sequence in ("05", "07"):
        with open_log(Path(os.environ["UGVSEG_DATA"], "semantickitti/sequences", sequence)) as log:
            yield from log.frames()


def main() -> None:
    model = load_model()
    rules = ObstacleRules()
    is_marked = defaultdict(list)
    times_ms = []
    with Segmenter(model) as camera_segmenter, Segmenter(model, surround=True) as surround_segmenter:
        for frame in read_validation_frames():
            camera_result = camera_segmenter.segment(frame)
            unlabelled_result = replace(camera_result, labels=np.zeros_like(camera_result.labels))
            segmentations = unlabelled_result, camera_result, surround_segmenter.segment(frame)
            ground = estimate_ground(level_frame(frame), rules.max_slope)
            true_labels = model.classes.map_ids_to_labels(frame.truth.ids, frame.truth.ids_by_name)
            is_in_range = np.hypot(*frame.scan.xyz[:, :2].T) < MAX_RANGE_M
            is_evaluated = is_in_range & (ground.height_m < rules.robot_height_m)
            for method, segmentation in zip(METHODS, segmentations, strict=True):
                start_s = time.thread_time()
                obstacles = find_obstacles(ground, segmentation, model.classes.drivable, rules)
                times_ms.append(1000 * (time.thread_time() - start_s))
                for name in CLASS_NAMES:
                    is_of_class = true_labels == model.classes.get_label(name)
                    is_marked[name, method].extend(obstacles[is_evaluated & is_of_class])

    print(f"{'':10} {'points':>8}", *(f"{method:>9}" for method in METHODS))
    for name in CLASS_NAMES:
        point_count = len(is_marked[name, METHODS[0]])
        if point_count:
            print(f"{name:10} {point_count:8,}", *(f"{np.mean(is_marked[name, method]):9.1%}" for method in METHODS))
    print(f"{np.median(times_ms):.1f} ms of one core per scan, excluding the ground model")


if __name__ == "__main__":
    main()
