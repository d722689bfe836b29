"""Train the starter's LiDAR network: `python scripts/train_lidar_starter.py MODEL_DIR`, with UGVSEG_DATA set.

It needs the `teacher` extra, and downloads the teacher's encoder if necessary. With the same seed, data, libraries and
type of CPU, it writes the same weights.
"""

import argparse
import os
from functools import partial
from pathlib import Path

import torch
from lidar_starter.examples import generate_example_sets
from lidar_starter.labels import ALLOWED_CLASSES, CLASSES, LABEL_NAMES, RECIPE
from lidar_starter.optimizer import MuonAdamW

from ugvseg.networks.lidar.network import LidarNet, save_lidar_network
from ugvseg.networks.teacher.teacher import load_teacher
from ugvseg.training.lidar import Examples, compute_set_loss, fit_lidar
from ugvseg.training.new_classes import SUPPRESSION_MARGIN, copy_classifier_row

PROVENANCE = (
    "Trained on 18 scans of SemanticKITTI 00-04 and 09 (Behley et al.), 11 sweeps of nuScenes-lidarseg (Caesar, Fong "
    "et al., Motional; converted by Beemelmanns), KITTI object below 000035 and KITTI raw drive 0009 (KITTI by Geiger, "
    "Lenz, Stiller, Urtasun), with simulated objects inserted, and on the simulated drive. Apart from KITTI object's "
    "boxes, the scans of KITTI object and KITTI raw are model-labelled, by a teacher on facebook/dinov2-small (Oquab "
    "et al., Apache-2.0) whose training data card.yaml credits. SemanticKITTI 05 and 07 chose the settings. They, "
    "PandaSet and RELLIS-3D were not trained on."
)
STEP_COUNT = 4000
"""12,000 steps gave no higher mIoU."""
BATCH_SIZE = 1024
LEARNING_RATE = 5e-3
LABEL_WEIGHTS = {"road": 0.8, "sidewalk": 2.0, "fence": 1.6, "pole": 0.7, "sign": 0.6}
"""The weights in the loss, where they are not 1. Without them, many sidewalks are labelled road."""
DRIVABLE_LOGIT_OFFSET = -3.0
"""Gives the base of an obstacle, which is at ground height, the obstacle's class."""
SUPPRESSED_CLASSES = {"sky": "building", "trail": "terrain", "water": "terrain"}
"""The classes that a LiDAR cannot detect, each with the class from which fine-tuning initializes it."""
REPORT_PERIOD_STEPS = 1000


def train_network(training_set: Examples, seed: int) -> LidarNet:
    torch.manual_seed(seed)
    network = LidarNet(len(CLASSES))
    compute_loss = partial(
        compute_set_loss,
        allowed_classes=torch.from_numpy(ALLOWED_CLASSES).float(),
        label_weights=torch.tensor([LABEL_WEIGHTS.get(name, 1.0) for name in LABEL_NAMES]),
    )
    optimizer = MuonAdamW(network)
    for step, loss in fit_lidar(
        network, training_set, STEP_COUNT, LEARNING_RATE, seed, compute_loss, optimizer, BATCH_SIZE
    ):
        if step % REPORT_PERIOD_STEPS == 0:
            print(f"step {step:,} of {STEP_COUNT:,}: loss {loss:.3f}", flush=True)

    network.classifier.state_dict()["bias"][torch.from_numpy(CLASSES.drivable[1:])] += DRIVABLE_LOGIT_OFFSET
    for name, source_name in SUPPRESSED_CLASSES.items():
        row, source_row = CLASSES.get_label(name) - 1, CLASSES.get_label(source_name) - 1
        copy_classifier_row(network.classifier, row, source_row, SUPPRESSION_MARGIN)
    return network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path, metavar="MODEL_DIR")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--teacher-weights", type=Path, help="A local model.safetensors of facebook/dinov2-small.")
    arguments = parser.parse_args()
    if "UGVSEG_DATA" not in os.environ:
        parser.error("set UGVSEG_DATA to the directory of the data sets")

    torch.set_num_threads(1)  # The order of a parallel sum depends on the thread count.
    torch.set_flush_denormal(True)  # Arithmetic on the denormal gradients of untrained classes is slow.
    teacher = load_teacher(arguments.teacher_weights)
    example_sets = []
    for name, examples in generate_example_sets(Path(os.environ["UGVSEG_DATA"]), teacher, arguments.seed):
        print(f"{name}: {len(examples):,} examples", flush=True)
        example_sets.append(examples)
    network = train_network(Examples.from_parts(example_sets), arguments.seed)
    save_lidar_network(network, CLASSES, arguments.output_directory, PROVENANCE, RECIPE.licence)


if __name__ == "__main__":
    main()
