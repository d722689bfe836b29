"""Measures accuracy against labelling hours on a simulated drive, for each selection strategy.

The initial LiDAR network is trained only on SemanticKITTI's training scans. Each round adds 3.5 hours of labels: one
disc of the default radius, or as many single frames as the cumulative hours allow. The initial network is then
fine-tuned on all labels so far, so later rounds have more labels but the same number of training steps. Scoring,
pooling, selection and training use the package's code.

Pass seeds as arguments to use other drives. Only the default seeds write the plot.
"""

import multiprocessing
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

from dial_node.maps import Map
from dial_node.options import DEFAULT_PASS_COUNT, DEFAULT_VOXEL_M, HOURS_PER_DISC, HOURS_PER_SCAN, Strategy
from dial_node.project.records import Disc
from dial_node.project.schemas import SCAN_TABLE_DTYPE
from dial_node.request import Request
from dial_node.scoring.chunk import ChunkScores
from dial_node.scoring.dropout import LidarEstimator
from dial_node.scoring.pooling import collapse_into_columns, merge_voxel_tables, pool_in_voxels
from dial_node.scoring.uncertainty import ScanUncertainty
from dial_node.selection.strategies import select_discs
from ugvseg.frame import Frame
from ugvseg.logs import open_log
from ugvseg.metrics import compute_confusion_matrix, compute_mean_iou
from ugvseg.networks.lidar.descriptors import describe_scan
from ugvseg.networks.lidar.network import LidarNet, save_lidar_network
from ugvseg.networks.lidar.runtime import LidarRuntime
from ugvseg.networks.lidar_card import read_lidar_model
from ugvseg.networks.model import Model, load_model
from ugvseg.sim import Drive
from ugvseg.training.experience_replay import sample_labelled_examples, train_lidar_with_replay
from ugvseg.training.lidar import Examples

DEFAULT_SEEDS = (11, 12, 13)
ROUND_COUNT = 5
SCAN_COUNT = 350
TEST_SCAN_COUNT = 100
SPEEDS_M_S = (0, 3, 8, 14)
SPEED_PROBABILITIES = (0.1, 0.3, 0.3, 0.3)
TRAINING_SEQUENCES = ("00", "01", "02", "03", "04", "09")
PLOT_PATH = Path(__file__).parent.parent / "docs" / "active_learning.png"
STRATEGY_LABELS = {
    Strategy.max: "DiAL, max",
    Strategy.min: "DiAL, min",
    Strategy.sum: "sum",
    Strategy.mean: "mean",
    Strategy.random: "random discs",
    Strategy.frames: "single frames",
}
STARTER_MODEL = load_model()
CLASSES = STARTER_MODEL.classes


@dataclass(frozen=True)
class VoxelizedScan:
    """A simulated scan with its voxel descriptors and its ground truth."""

    map_from_lidar: np.ndarray
    voxel_centres: np.ndarray
    point_counts: np.ndarray
    """The number of points in each voxel."""
    examples: Examples
    voxel_indices: np.ndarray
    """The voxel of each point."""
    point_labels: np.ndarray


def get_true_labels(frame: Frame) -> np.ndarray:
    return CLASSES.map_ids_to_labels(frame.truth.ids, frame.truth.ids_by_name)


def simulate_scan(seed: int, x_m: float) -> VoxelizedScan:
    frame = Drive(1, seed, beams=16, columns=512, cameras=0, start_m=x_m).frame(0)
    voxels = describe_scan(frame.scan, (0, 0, 1))
    has_voxel = voxels.voxel_indices >= 0
    voxel_indices = voxels.voxel_indices[has_voxel]
    point_labels = get_true_labels(frame)[has_voxel]
    voxel_labels = np.zeros(len(voxels.centres), np.uint8)
    voxel_labels[voxel_indices] = point_labels
    examples = Examples(voxels.descriptors, voxel_labels)
    point_counts = np.bincount(voxel_indices)
    return VoxelizedScan(frame.map_from_lidar, voxels.centres, point_counts, examples, voxel_indices, point_labels)


def generate_positions_m(seed: int) -> np.ndarray:
    """Return the positions of one scan per second, on a drive that changes speed every 10 to 30 scans."""
    rng = np.random.default_rng(seed)
    segment_speeds_m_s = rng.choice(SPEEDS_M_S, SCAN_COUNT, p=SPEED_PROBABILITIES)
    segment_lengths = rng.integers(10, 31, SCAN_COUNT)
    speeds_m_s = np.repeat(segment_speeds_m_s, segment_lengths)
    return np.cumsum(speeds_m_s[:SCAN_COUNT] + 0.01)  # The offset gives stationary scans different sensor noise.


def build_model(network: LidarNet) -> Model:
    """Return the starter model with `network` as its LiDAR network."""
    with tempfile.TemporaryDirectory() as directory:
        save_lidar_network(network, CLASSES, Path(directory))
        return replace(STARTER_MODEL, lidar=read_lidar_model(Path(directory), CLASSES))


def read_kitti_frames(sequences: Iterable[str]) -> Iterator[Frame]:
    for name in sequences:
        with open_log(Path(os.environ["UGVSEG_DATA"], "semantickitti", "sequences", name)) as log:
            yield from log.frames()


def train_initial_model(frames: list[Frame]) -> Model:
    """Return the starter model with a LiDAR network trained from scratch on `frames`."""
    rng = np.random.default_rng(0)
    example_parts = [sample_labelled_examples(frame, get_true_labels(frame), rng, len(frames)) for frame in frames]
    examples = Examples.from_parts(example_parts)
    camera_only_model = replace(STARTER_MODEL, lidar=None)
    network = train_lidar_with_replay(camera_only_model, CLASSES, examples, ())
    return build_model(network)


def evaluate_miou(model: Model, test_scans: list[VoxelizedScan]) -> float:
    network = LidarRuntime(model)
    matrices = []
    for scan in test_scans:
        voxel_labels = network.compute_logits(scan.examples.descriptors).argmax(1) + 1
        predicted_labels = voxel_labels[scan.voxel_indices]
        matrices.append(compute_confusion_matrix(scan.point_labels, predicted_labels, CLASSES))
    return compute_mean_iou(sum(matrices), CLASSES)


def score_scans(model: Model, scans: list[VoxelizedScan]) -> ChunkScores:
    estimator = LidarEstimator(model, DEFAULT_PASS_COUNT)
    scan_table = np.zeros(len(scans), SCAN_TABLE_DTYPE)
    voxel_tables = []
    for index, scan in enumerate(scans):
        nats = estimator.estimate_voxels(scan.examples.descriptors, index)
        uncertainty = ScanUncertainty(scan.voxel_centres, nats, scan.point_counts)
        scan_table["map_from_lidar"][index] = scan.map_from_lidar
        scan_table["information"][index] = uncertainty.total_nats
        voxel_tables.append(pool_in_voxels(uncertainty, scan.map_from_lidar, DEFAULT_VOXEL_M))
    return ChunkScores(merge_voxel_tables(voxel_tables), scan_table)


def collect_labelled_examples(scans: list[VoxelizedScan], discs: list[Disc]) -> Examples:
    examples = []
    for index, scan in enumerate(scans):
        xy = scan.voxel_centres @ scan.map_from_lidar[:2, :3].T + scan.map_from_lidar[:2, 3]
        is_labelled = np.zeros(len(xy), bool)
        for disc in discs:
            if disc.shape == "scan":
                is_labelled |= disc.scan_index == index
            else:
                is_labelled |= np.hypot(*(xy - disc.centre[:2]).T) <= disc.radius_m
        examples.append(Examples(scan.examples.descriptors[is_labelled], scan.examples.labels[is_labelled]))
    return Examples.from_parts(examples)


def compute_cumulative_hours(strategy: Strategy) -> np.ndarray:
    """Return the labelling hours after each round, starting with round 0."""
    budget_hours = HOURS_PER_DISC * np.arange(ROUND_COUNT + 1)
    return budget_hours // HOURS_PER_SCAN * HOURS_PER_SCAN if strategy is Strategy.frames else budget_hours


def run_rounds(
    strategy: Strategy, initial_model: Model, scores: ChunkScores, scans: list[VoxelizedScan], seed: int
) -> Iterator[Model]:
    """Yield the fine-tuned model after each round. `scores` are those of `initial_model`."""
    discs = []
    unlabelled_examples = [scan.examples for scan in scans[::10]]
    for round_number, hours in enumerate(np.diff(compute_cumulative_hours(strategy)), 1):
        request = Request(logs="drive", project="none", hours=hours, pool=strategy, seed=seed)
        columns = collapse_into_columns(scores.voxels, strategy, DEFAULT_VOXEL_M)
        site_map = Map("map", "map", {"drive": scores.scans}, columns, discs, ())
        discs = [*discs, *select_discs([site_map], request, round_number).discs]
        labelled_examples = collect_labelled_examples(scans, discs)
        model = build_model(train_lidar_with_replay(initial_model, CLASSES, labelled_examples, unlabelled_examples))
        yield model
        if round_number < ROUND_COUNT and strategy is not Strategy.random:
            scores = score_scans(model, scans)


def measure_learning_curves(initial_model: Model, seed: int, strategies: list[Strategy]) -> dict[Strategy, list[float]]:
    """Return each strategy's mIoU before the first round and after each round."""
    positions_m = generate_positions_m(seed)
    scans = [simulate_scan(seed, x_m) for x_m in positions_m]
    test_scans = [simulate_scan(seed + 100, 40.0 * index) for index in range(TEST_SCAN_COUNT)]
    initial_miou = evaluate_miou(initial_model, test_scans)
    initial_scores = score_scans(initial_model, scans)
    curves = {}
    for strategy in strategies:
        models = run_rounds(strategy, initial_model, initial_scores, scans, seed)
        curves[strategy] = [initial_miou, *(evaluate_miou(model, test_scans) for model in models)]
        values = " ".join(f"{miou:.1f}" for miou in curves[strategy])
        print(f"seed {seed}, {positions_m[-1]:,.0f} m, {STRATEGY_LABELS[strategy]}: {values}", flush=True)
    return curves


def format_hours_to_target(target_miou: float, strategy: Strategy, curve: np.ndarray) -> str:
    """Return the hours at which `curve`, interpolated linearly between rounds, first reaches `target_miou`."""
    rounds_at_target = np.flatnonzero(curve >= target_miou)
    if not rounds_at_target.size:
        return "never"
    segment = slice(max(0, rounds_at_target[0] - 1), rounds_at_target[0] + 1)
    cumulative_hours = compute_cumulative_hours(strategy)
    hours = np.interp(target_miou, curve[segment], cumulative_hours[segment])
    return f"{hours:.1f}"


def print_summary(curves_by_strategy: dict[Strategy, np.ndarray]) -> None:
    """Each array has a row per seed and a column per round."""
    target_mious = curves_by_strategy[Strategy.random][:, -1]
    print("\nmIoU after each round, mean ± deviation | hours to random discs' final mIoU: of the means (per seed)")
    for strategy, curves in curves_by_strategy.items():
        means = curves.mean(0)
        cells = (f"{mean:.1f} ± {deviation:.1f}" for mean, deviation in zip(means, curves.std(0), strict=True))
        mean_hours = format_hours_to_target(target_mious.mean(), strategy, means)
        seed_hours = ", ".join(
            format_hours_to_target(target, strategy, curve) for target, curve in zip(target_mious, curves, strict=True)
        )
        print(STRATEGY_LABELS[strategy], *cells, f"{mean_hours} ({seed_hours})", sep=" | ")


def write_plot(curves_by_strategy: dict[Strategy, np.ndarray]) -> None:
    figure = Figure((7, 4.2), layout="constrained")
    axes = figure.subplots()
    for strategy, curves in curves_by_strategy.items():
        hours = compute_cumulative_hours(strategy)[1:]
        mious = curves[:, 1:]
        label = STRATEGY_LABELS[strategy]
        (line,) = axes.plot(hours, mious.mean(0), "o-" if "DiAL" in label else ".--", label=label)
        axes.fill_between(hours, mious.min(0), mious.max(0), color=line.get_color(), alpha=0.1, linewidth=0)
    final_random_miou = curves_by_strategy[Strategy.random][:, -1].mean()
    axes.axhline(final_random_miou, color="grey", linewidth=0.7, label="random discs at the end")
    initial_miou = curves_by_strategy[Strategy.max][:, 0].mean()
    title = f"Simulated: mean and range of {len(DEFAULT_SEEDS)} seeds. With no labels, {initial_miou:.0f}"
    axes.set(xlabel="labelling hours", ylabel="mIoU on another drive", title=title)
    axes.legend(ncols=2, loc="lower right")
    figure.savefig(PLOT_PATH, dpi=100)


def main(seeds: tuple[int, ...]) -> None:
    torch.set_num_threads(1)
    initial_model = train_initial_model(list(read_kitti_frames(TRAINING_SEQUENCES)))
    strategies = list(STRATEGY_LABELS)
    jobs = [(initial_model, seed, strategies[offset::2]) for seed in seeds for offset in (0, 1)]
    with multiprocessing.get_context("fork").Pool(len(jobs)) as workers:
        results = workers.starmap(measure_learning_curves, jobs)
    curves_by_strategy = {
        strategy: np.array([result[strategy] for result in results if strategy in result]) for strategy in strategies
    }
    print_summary(curves_by_strategy)
    print(f"{sum(os.times()[:4]) / 60:.1f} minutes of CPU time")
    if seeds == DEFAULT_SEEDS:
        write_plot(curves_by_strategy)


if __name__ == "__main__":
    requested_seeds = tuple(map(int, sys.argv[1:]))
    main(requested_seeds or DEFAULT_SEEDS)
