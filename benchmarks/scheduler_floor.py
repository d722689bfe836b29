"""The true mIoU at the default `min_accuracy`, on SemanticKITTI's training frames and on the simulated drive.

The default is applied to a curve of every image size with the minimum graph settings. The curve's accuracy is first
mIoU, and then agreement, as for a log without labels.
"""

import os
from pathlib import Path

import numpy as np

from ldls_node.pipeline import Segmenter
from ldls_node.settings import MAX_SETTINGS, Settings
from scheduler_node.control.objective import Objective, select_allowed_points
from scheduler_node.curve import MEASURE_NAMES, AccuracyMeasure, Curve, InputSizes, Point
from scheduler_node.profiling.scoring import Score, compute_confusion_matrices, compute_reference_labels
from ugvseg.frame import Frame
from ugvseg.logs import open_log
from ugvseg.networks.camera.sizes import IMAGE_RATIOS
from ugvseg.networks.model import load_model
from ugvseg.sim import Drive

DATASET_DIRECTORY = Path(os.environ["UGVSEG_DATA"]) / "semantickitti"
TRAINING_SEQUENCES = ("00", "01", "02", "03", "04", "09")
CANDIDATES = [*(Settings(ratio, 0.2, 1, 1, 10) for ratio in IMAGE_RATIOS), MAX_SETTINGS]


def load_training_frames() -> list[Frame]:
    frames = []
    for scan_directory in sorted(DATASET_DIRECTORY.rglob("velodyne")):
        if scan_directory.parent.name in TRAINING_SEQUENCES:
            with open_log(scan_directory.parent) as log:
                frames += log.frames()
    return frames


def score_candidates(segmenter: Segmenter, frames: list[Frame], measure: AccuracyMeasure) -> dict[Settings, Score]:
    matrices = sum(
        compute_confusion_matrices(segmenter, frame, compute_reference_labels(segmenter, frame, measure), CANDIDATES)
        for frame in frames
    )
    scores = [Score.from_confusion_matrix(matrix, segmenter.classes) for matrix in matrices]
    return dict(zip(CANDIDATES, scores, strict=True))


def report_minimum_accuracy(name: str, frames: list[Frame], segmenter: Segmenter) -> None:
    scores_by_measure = {measure: score_candidates(segmenter, frames, measure) for measure in MEASURE_NAMES}
    true_scores = scores_by_measure["miou"]
    best_score = true_scores[MAX_SETTINGS]
    camera = frames[0].views[0].camera
    input_sizes = InputSizes(len(frames), point_count=0, points_in_view=0, image_sizes=((camera.width, camera.height),))
    print(f"{name}: mIoU from {true_scores[CANDIDATES[0]].accuracy:.1f} to {best_score.accuracy:.1f}")
    for measure, scores in scores_by_measure.items():
        points = tuple(
            Point(latency_ms=rank, accuracy=scores[settings].accuracy, settings=settings)
            for rank, settings in enumerate(CANDIDATES, start=1)
        )
        curve = Curve(points=points, accuracy_measure=measure, input_sizes=input_sizes)
        settings = select_allowed_points(curve, Objective())[0].settings
        score = true_scores[settings]
        print(
            f"  fastest allowed by {measure}: image_ratio {settings.image_ratio}, mIoU {score.accuracy:.1f} "
            f"({score.accuracy / best_score.accuracy:.0%}); person {score.iou_by_class.get('person', np.nan):.0f} "
            f"against {best_score.iou_by_class.get('person', np.nan):.0f}"
        )


def main() -> None:
    drive = Drive(120)
    frames_by_dataset = {
        "SemanticKITTI": load_training_frames(),
        "simulated": [drive.frame(index) for index in range(0, 120, 15)],
    }
    for surround in False, True:
        with Segmenter(load_model(), surround=surround) as segmenter:
            for name, frames in frames_by_dataset.items():
                report_minimum_accuracy(f"{name}, surround" if surround else name, frames, segmenter)


if __name__ == "__main__":
    main()
