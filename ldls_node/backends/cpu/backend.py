"""The pipeline's stages on a CPU. `ldls_node.backends.protocol` specifies them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ldls_node.backends.cpu import graph
from ldls_node.backends.cpu.clock import HostClock
from ldls_node.backends.cpu.diffusion import LANES, allocate_scores, run_diffusion
from ldls_node.backends.cpu.hazards import Hazards, Observations, find_hazards
from ldls_node.backends.cpu.kd_tree import KdTree, build_tree
from ldls_node.backends.cpu.neighbours import find_nearest_neighbours
from ldls_node.backends.cpu.unary_scores import add_pixel_scores, add_table_scores, apply_priors, read_observations
from ldls_node.backends.cpu.visibility import (
    CameraVisibility,
    SelectedPoints,
    compute_ground_probability,
    compute_visibility,
    select_scored_points,
    sum_visibility,
)
from ldls_node.backends.protocol import FrameGeometry, LabelsAndConfidence
from ldls_node.constants import CLASS_FREQUENCY_OFFSET, MIN_OBSERVATION_WEIGHT, MIN_ON_GROUND_PROBABILITY, Constants
from ldls_node.unary_scores import ScoreTable
from ugvseg.errors import UgvsegError
from ugvseg.frame import Frame
from ugvseg.geometry.cones import compute_heights
from ugvseg.geometry.ground import Ground, estimate_ground, level_frame
from ugvseg.geometry.levelling import LevelledScan
from ugvseg.networks.camera.runtimes.cpu import CpuNetwork
from ugvseg.networks.lidar.descriptors import describe_voxels
from ugvseg.networks.model import Model
from ugvseg.threads import ThreadPool

Floats = NDArray[np.float32]
Indices = NDArray[np.int32]
MIN_CHUNK_SIZE = 1500
"""For fewer points, waking a thread takes longer than the kernel."""
MIN_CHEAP_CHUNK_SIZE = 4 * MIN_CHUNK_SIZE
"""The same for kernels that do a few operations per point."""


@dataclass(frozen=True)
class LoadedFrame:
    frame: Frame
    xyz: Floats
    levelled: LevelledScan
    cameras: list[CameraVisibility]
    obstacle_slope: float


@dataclass(frozen=True)
class UnaryScores:
    scores: Floats
    """(selected points, lanes)."""
    row_sums: Floats


@dataclass(frozen=True)
class Subset:
    """A or B, in k-d tree order, so that neighbours are close in memory."""

    rows: Indices
    scan_indices: Indices
    surfels: Floats
    neighbours: Indices
    """Indices into A, nearest first. A point of A is its own first neighbour."""


@dataclass(frozen=True)
class Graph:
    edge_weights: Floats
    """W."""
    sources: Floats
    """S."""
    scores: Floats
    """Y, which is zero until the diffusion."""


class CpuBackend:
    device = "cpu"

    # The result of each stage, in pipeline order.
    _loaded: LoadedFrame
    _logits: list[Floats]
    _ground: Ground | None
    _score_tables: Sequence[ScoreTable]
    _points: SelectedPoints
    _ground_probability: Floats
    _subset_a: Subset
    _subset_b: Subset
    _hazards: Hazards
    _unary: UnaryScores
    _graph: Graph

    def __init__(self, model: Model, constants: Constants, thread_pool: ThreadPool) -> None:
        self._model = model
        self._constants = constants
        self._pool = thread_pool
        self._network = CpuNetwork(model)
        self._edge_constants = graph.EdgeConstants(*(getattr(constants, name) for name in graph.EdgeConstants._fields))
        self._group_count = -(-len(model.classes) // LANES)
        self._lane_bias = np.full(self._group_count * LANES, -1e30, np.float32)
        self._lane_bias[np.flatnonzero([entry.has_points for entry in model.classes])] = 0
        self._is_ground_lane = np.zeros_like(self._lane_bias)
        self._is_ground_lane[: len(model.classes)] = model.classes.on_ground[1:]
        self.clock = HostClock()
        self.description = f"cpu (Numba; {self._network.description})"

    def load_frame(self, frame: Frame, obstacle_slope: float) -> None:
        self.clock = HostClock()
        xyz = np.ascontiguousarray(frame.scan.xyz, np.float32)
        levelled, cameras = self._pool.run_pair(
            lambda: level_frame(frame),
            lambda: [compute_visibility(xyz, view, self._constants.occlusion) for view in frame.views],
        )
        self._loaded = LoadedFrame(frame, xyz, levelled, cameras, obstacle_slope)
        self._ground = None
        self.clock.record_stage("prepare_ms")

    def segment_images(self, image_ratio: float, focal_scales: Sequence[float]) -> None:
        images = [view.rgb for view in self._loaded.frame.views]
        self._logits = self._network.compute_logits(images, image_ratio, focal_scales)
        if not all(np.isfinite(view_logits).all() for view_logits in self._logits):
            raise UgvsegError(f"{self._model.network_path} returned scores that are not finite")
        self.clock.record_stage("network_ms")

    def compute_geometry(self, with_voxels: bool) -> FrameGeometry:
        loaded = self._loaded
        self._ground = estimate_ground(loaded.levelled, loaded.obstacle_slope)
        camera_weight = sum_visibility(loaded.cameras, len(loaded.xyz))
        voxels = describe_voxels(loaded.frame.scan, self._ground, self._pool) if with_voxels else None
        return FrameGeometry(self._ground, camera_weight, voxels)

    def select_points(self, score_tables: Sequence[ScoreTable]) -> None:
        self._score_tables = score_tables
        self._points = select_scored_points(self._loaded.xyz, self._loaded.cameras, score_tables)
        self._ground_probability = compute_ground_probability(*self._get_heights_and_support())
        self.clock.record_stage("prepare_ms")

    def find_neighbours(self, lidar_ratio: float, num_knn: int, num_knn_post: int) -> None:
        is_in_a = graph.select_subset_a(self._points.scan_indices, lidar_ratio, self._constants.split_seed)
        tree_a = build_tree(self._points.xyz, np.flatnonzero(is_in_a).astype(np.int32))
        tree_b = build_tree(self._points.xyz, np.flatnonzero(~is_in_a).astype(np.int32))
        self._subset_a = self._build_subset(tree_a, tree_a, num_knn + 1)
        self._subset_b = self._build_subset(tree_b, tree_a, num_knn_post)
        self.clock.record_stage("search_ms")

    def compute_unary_scores(self) -> None:
        constants = self._constants
        weights = [np.float32(constants.pixel_weight) * camera.visibility for camera in self._loaded.cameras]
        scores = self._sum_pixel_scores(weights, constants.window_radius, constants.temperature)
        self._add_tables([table for table in self._score_tables if table.is_observation], scores)
        self._hazards = self._find_hazards(scores)
        self._add_tables([table for table in self._score_tables if not table.is_observation], scores)
        row_sums = apply_priors(
            scores,
            self._ground_probability,
            self._is_ground_lane,
            constants.ground_prior,
            constants.balance,
            CLASS_FREQUENCY_OFFSET,
        )
        self._unary = UnaryScores(scores, row_sums)
        self.clock.record_stage("prepare_ms")

    def build_graph(self, num_knn: int) -> None:
        a = self._subset_a
        point_count = len(a.rows)
        edge_count = min(num_knn + 1, a.neighbours.shape[1])
        if self._edge_constants.plane_edge:
            self._pool.run_chunked(graph.fit_normals, point_count, MIN_CHUNK_SIZE, a.surfels, a.neighbours, edge_count)
        edge_weights = np.empty((point_count, edge_count), np.float32)
        sources = allocate_scores(self._group_count, point_count)
        inputs = a.surfels, a.rows, a.neighbours, self._edge_constants, self._unary.scores, self._unary.row_sums
        self._pool.run_chunked(graph.build_edges, point_count, MIN_CHUNK_SIZE, *inputs, edge_weights, sources)
        self._graph = Graph(edge_weights, sources, allocate_scores(self._group_count, point_count))
        self.clock.record_stage("search_ms")

    def diffuse_labels(self, step_sizes: Floats, completed_count: int = 0) -> None:
        edges = self._subset_a.neighbours, self._graph.edge_weights
        scratch = allocate_scores(self._group_count, len(self._subset_a.rows))
        class_groups = zip(self._graph.sources, self._graph.scores, scratch, strict=True)
        self._pool.run_jobs(
            partial(run_diffusion, *edges, *group, step_sizes[completed_count:]) for group in class_groups
        )
        self.clock.record_stage("diffuse_ms")

    def read_labels(self, num_knn_post: int) -> LabelsAndConfidence:
        scores_b = self._diffuse_to_subset_b(num_knn_post)
        labels, confidence = self._allocate_result()
        calibration = self._constants.confidence_gain, self._constants.confidence_bias
        for subset, scores in ((self._subset_a, self._graph.scores), (self._subset_b, scores_b)):
            arguments = scores, subset.scan_indices, *calibration, labels, confidence
            self._pool.run_chunked(graph.read_labels, len(subset.rows), MIN_CHEAP_CHUNK_SIZE, *arguments)
        self._hazards.restore_labels(labels, confidence, self._model.classes.on_ground)
        self.clock.record_stage("label_ms")
        return labels, confidence

    def look_up_labels(self) -> LabelsAndConfidence:
        weights = [np.ones_like(camera.visibility) for camera in self._loaded.cameras]
        scores = self._sum_pixel_scores(weights, radius=0, temperature=1.0)
        row_sums = scores.sum(axis=1)
        has_pixel = row_sums > 0
        labels, confidence = self._allocate_result()
        labels[self._points.scan_indices] = np.where(has_pixel, scores.argmax(axis=1) + 1, 0)
        confidence[self._points.scan_indices] = scores.max(axis=1) / np.where(has_pixel, row_sums, 1)
        self.clock.record_stage("label_ms")
        return labels, confidence

    def close(self) -> None:
        """Garbage collection releases everything that this backend owns."""

    def _get_heights_and_support(self) -> tuple[Floats, Indices]:
        """For the selected points. Without `compute_geometry` only these are evaluated, with the same result."""
        scan_indices = self._points.scan_indices
        if self._ground:
            return self._ground.height_m.take(scan_indices), self._ground.support.take(scan_indices)
        levelled = self._loaded.levelled
        slope = self._loaded.obstacle_slope
        height_m, _, support = compute_heights(levelled.xyz, levelled.is_reflection, scan_indices, slope)
        return height_m, support

    def _build_subset(self, tree: KdTree, tree_a: KdTree, neighbour_count: int) -> Subset:
        return Subset(
            rows=tree.rows,
            scan_indices=self._points.scan_indices.take(tree.rows),
            surfels=graph.create_surfels(self._points.xyz, self._ground_probability, tree.rows),
            neighbours=find_nearest_neighbours(tree_a, tree, neighbour_count, self._pool),
        )

    def _sum_pixel_scores(self, weights: Sequence[Floats], radius: int, temperature: float) -> Floats:
        scores = np.zeros((len(self._points.xyz), len(self._lane_bias)), np.float32)
        for camera, logits, weight in zip(self._loaded.cameras, self._logits, weights, strict=True):
            padded_logits = np.concatenate([logits.ravel(), np.zeros(LANES, np.float32)])
            rows = self._points.rows_by_scan_index.take(camera.scan_indices)
            pixels = padded_logits, logits.shape, camera.image_size, camera.uv, rows, weight
            options = radius, temperature, self._lane_bias
            self._pool.run_chunked(add_pixel_scores, len(weight), MIN_CHUNK_SIZE, *pixels, *options, scores)
        return scores

    def _add_tables(self, tables: Sequence[ScoreTable], scores: Floats) -> None:
        for table in tables:
            padded_scores = np.pad(table.scores, ((0, 0), (0, -len(self._model.classes) % LANES)))
            arguments = self._points.scan_indices, table.point_rows, padded_scores, self._constants.window_weight
            self._pool.run_chunked(add_table_scores, len(scores), MIN_CHEAP_CHUNK_SIZE, *arguments, scores)

    def _find_hazards(self, observed_scores: Floats) -> Hazards:
        labels, percent = read_observations(observed_scores, MIN_OBSERVATION_WEIGHT * self._constants.window_weight)
        observations = Observations(labels, percent, self._ground_probability >= MIN_ON_GROUND_PROBABILITY)
        hazards = find_hazards(self._points.xyz, observations, self._model.classes, self._constants.hazard_points)
        return hazards._replace(indices=self._points.scan_indices[hazards.indices])

    def _diffuse_to_subset_b(self, num_knn_post: int) -> Floats:
        b = self._subset_b
        scores_b = allocate_scores(self._group_count, len(b.rows))
        edges = b.surfels, b.rows, b.neighbours, min(num_knn_post, b.neighbours.shape[1]), self._edge_constants
        inputs = self._subset_a.surfels, self._graph.scores, self._unary.scores
        self._pool.run_chunked(graph.diffuse_to_subset_b, len(b.rows), MIN_CHUNK_SIZE, *edges, *inputs, scores_b)
        return scores_b

    def _allocate_result(self) -> LabelsAndConfidence:
        point_count = len(self._loaded.xyz)
        return np.zeros(point_count, np.uint32), np.zeros(point_count, np.float32)
