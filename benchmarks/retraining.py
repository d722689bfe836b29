"""The accuracy gained by `dial retrain` and `model train-lidar`, on drives that are not in their training data.

Pass `discs` or `distillation` to run only that benchmark.
"""

import os
import resource
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from active_learning import TRAINING_SEQUENCES, read_kitti_frames, train_initial_model
from support.labeller import label_disc

from dial_node.labelling.classes import add_classes
from dial_node.labelling.exporting import export_discs
from dial_node.labelling.importing import import_labels
from dial_node.propose import propose_round
from dial_node.request import Request
from dial_node.retraining.promotion import format_evaluation
from dial_node.retraining.retrain import retrain_model
from ldls_node.adaptation.distillation import train_lidar
from ldls_node.pipeline import Segmenter
from ugvseg.classes import ClassTable
from ugvseg.frame import Frame, PointClasses
from ugvseg.logs import open_log, write_bag
from ugvseg.metrics import compute_class_iou, compute_confusion_matrix
from ugvseg.networks.model import Model, load_model
from ugvseg.sim import Drive
from ugvseg_cli.retrain import DEFAULT_STEPS

CUSTOM_IDS_BY_NAME = {**Drive.ids_by_name, "road": (40,), "marking": (60,), "vegetation": (70,), "trunk": (71,)}
UNLABELLED_CLASSES = ("vehicle", "person", "cyclist")


def replace_class_names(frames: Iterable[Frame], ids_by_name: Mapping[str, Sequence[int]]) -> Iterable[Frame]:
    return (replace(frame, truth=PointClasses(frame.truth.ids, ids_by_name)) for frame in frames)


def print_iou(title: str, model: Model, frames: list[Frame], classes: ClassTable, *, use_camera: bool) -> None:
    """Evaluate, after diffusion, the camera network in its view or the LiDAR network alone on all points."""
    confusion_matrix = 0
    with Segmenter(model, "cpu", surround=not use_camera) as segmenter:
        for frame in frames:
            input_frame = frame if use_camera else replace(frame, views=(), map_from_lidar=None)
            labels = segmenter.segment(input_frame).labels
            truth = classes.map_ids_to_labels(frame.truth.ids, frame.truth.ids_by_name)
            confusion_matrix += compute_confusion_matrix(truth * (labels > 0), labels, classes)
    iou = compute_class_iou(confusion_matrix, classes)
    class_results = (f"{name} {value:.0f}" for name, value in iou.items())
    print(f"{title}: mIoU {sum(iou.values()) / len(iou):.1f};", *class_results, flush=True)


def benchmark_discs(directory: Path) -> None:
    """Retrain on two discs that have labels for two new classes, and none for three existing classes."""
    log_path = directory / "drive"
    project_directory = directory / "project"
    labelled_ids = {name: ids for name, ids in CUSTOM_IDS_BY_NAME.items() if name not in UNLABELLED_CLASSES}
    drive = Drive(150, 4, speed_m_s=30)
    write_bag(log_path, replace_class_names(drive.frames(), labelled_ids))
    propose_round(Request(logs=[log_path], project=project_directory, discs=2))
    add_classes(project_directory, ["marking,white,drivable", "trunk,brown"])
    for export in export_discs(project_directory):
        label_disc(export.directory, finished=True)
    import_labels(project_directory)

    wall_start_s = time.perf_counter()
    cpu_start_s = time.process_time()
    result = retrain_model(project_directory, DEFAULT_STEPS)
    wall_s = time.perf_counter() - wall_start_s
    cpu_s = time.process_time() - cpu_start_s
    peak_memory_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"retrain: {wall_s:.0f} s, {cpu_s:.0f} s of CPU, {peak_memory_gb:.1f} GB")
    record = result.record
    print(
        f"held out: camera {format_evaluation(record.camera)}. LiDAR {format_evaluation(record.lidar)}; "
        f"with distillation: {record.used_distillation}"
    )

    models = {"starter": load_model(), "retrained": load_model(result.model_path)}
    test_drive = Drive(30, 104, speed_m_s=500)
    test_sets = {
        "another drive": list(replace_class_names(test_drive.frames(), CUSTOM_IDS_BY_NAME)),
        "SemanticKITTI": list(read_kitti_frames(("00", "02", "09"))),
    }
    for test_name, frames in test_sets.items():
        for network in ("camera", "LiDAR"):
            for model_name, model in models.items():
                title = f"{test_name}, {network}, {model_name}"
                print_iou(title, model, frames, models["retrained"].classes, use_camera=network == "camera")


def link_unlabelled_sequence(name: str, directory: Path) -> Path:
    """Create a SemanticKITTI sequence in `directory` that links to everything in the original except its labels."""
    sequence_directory = directory / name
    sequence_directory.mkdir()
    original_directory = Path(os.environ["UGVSEG_DATA"], "semantickitti", "sequences", name).absolute()
    for path in original_directory.iterdir():
        if path.name != "labels":
            (sequence_directory / path.name).symlink_to(path)
    return sequence_directory


def evaluate_distillation(
    domain: str, pretraining_frames: list[Frame], log_paths: list[Path], test_frames: list[Frame], directory: Path
) -> None:
    starter = load_model()
    pretrained_model = train_initial_model(pretraining_frames)
    print_iou(
        f"{domain}, pretrained on the other domain", pretrained_model, test_frames, starter.classes, use_camera=False
    )
    base_models = {"pretrained and distilled": pretrained_model, "distilled from scratch": replace(starter, lidar=None)}
    with ExitStack() as stack:
        logs = [stack.enter_context(open_log(path)) for path in log_paths]
        for title, base_model in base_models.items():
            model_directory = directory / domain / title
            train_lidar(logs, base_model, model_directory, 200)
            print_iou(f"{domain}, {title}", load_model(model_directory), test_frames, starter.classes, use_camera=False)


def benchmark_distillation(directory: Path) -> None:
    """Distil the camera network into a LiDAR network on unlabelled logs, in the simulated and the real domain."""
    simulated_log = directory / "unlabelled"
    drive = Drive(40, 4, speed_m_s=200)
    unlabelled_frames = (replace(frame, truth=None) for frame in drive.frames())
    write_bag(simulated_log, unlabelled_frames)
    evaluate_distillation(
        "simulated",
        pretraining_frames=list(read_kitti_frames(TRAINING_SEQUENCES)),
        log_paths=[simulated_log],
        test_frames=list(Drive(30, 104, cameras=0, speed_m_s=500).frames()),
        directory=directory,
    )
    sequence_paths = [link_unlabelled_sequence(name, directory) for name in TRAINING_SEQUENCES[::2]]
    evaluate_distillation(
        "SemanticKITTI",
        pretraining_frames=[Drive(1, 1000 + seed, cameras=0).frame(0) for seed in range(16)],
        log_paths=[Path(os.environ["UGVSEG_DATA"], "kitti_raw"), *sequence_paths],
        test_frames=list(read_kitti_frames(TRAINING_SEQUENCES[1::2])),
        directory=directory,
    )


if __name__ == "__main__":
    benchmarks = {"discs": benchmark_discs, "distillation": benchmark_distillation}
    for benchmark_name in sys.argv[1:] or benchmarks:
        with tempfile.TemporaryDirectory() as temporary_directory:
            benchmarks[benchmark_name](Path(temporary_directory))
