"""The unary scores of the LiDAR network and the label cache, and the cache's update after the diffusion."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ldls_node.backends.cpu.hazards import Hazards
from ldls_node.backends.protocol import FrameGeometry
from ldls_node.constants import CLASS_FREQUENCY_OFFSET, Constants
from ldls_node.result import Source
from ldls_node.surround.label_cache import LabelCache
from ldls_node.surround.voxels import (
    VoxelRepresentatives,
    copy_representative_labels,
    find_dominant_sources,
    select_representatives,
)
from ldls_node.unary_scores import ScoreTable
from ugvseg.frame import Frame
from ugvseg.geometry.ground import find_up_direction
from ugvseg.networks.lidar.descriptors import Voxels
from ugvseg.networks.lidar.runtime import LidarRuntime
from ugvseg.networks.model import Model
from ugvseg.sensors.images import drop_unusable_views

Floats = NDArray[np.float32]

TEMPERATURE = 1.5
"""The LiDAR network is overconfident in scenes that differ from its training data."""
DRIVABLE_ODDS_DIVISOR = 8.0
"""A bias against drivable classes. It matters only where beams are too sparse for the ground prior."""
MIN_CONFIDENT_PROBABILITY = 0.5
"""A cached label is ignored where the network now predicts another class than before with at least this probability."""
MIN_CAMERA_ONLY_STRENGTH = 0.05
"""A cached class that the LiDAR network cannot predict expires at this strength, after about four half-lives."""
LIDAR_CACHE_FRACTION = 0.4
"""The LiDAR network's ground labels are cached at this fraction of its weight, which reduces their flicker.

Its other labels are not cached, because they are often wrong while two objects pass each other.
"""


@dataclass(frozen=True)
class SurroundInputs:
    """One frame's surround scores, and the inputs of the steps after the diffusion."""

    frame: Frame
    voxels: Voxels
    lidar_labels: NDArray[np.uint8]
    """The LiDAR network's most probable label for each voxel."""
    score_table: ScoreTable
    source: NDArray[np.uint8]
    representatives: VoxelRepresentatives
    cached_hazards: Hazards

    def propagate_labels(self, labels: NDArray[np.uint32], confidence: Floats) -> None:
        """Label, in place, the points that were not diffused, and restore the cached hazards."""
        copy_representative_labels(self.representatives, labels, confidence)
        self.cached_hazards.restore_labels(labels, confidence, self.representatives.ground_labels)


class Surround:
    def __init__(self, model: Model, constants: Constants) -> None:
        self._network = LidarRuntime(model)
        self._classes = model.classes
        self._constants = constants
        self._class_has_points = np.array([entry.has_points for entry in model.classes])
        lidar_cache_weight = LIDAR_CACHE_FRACTION * constants.lidar_weight / max(constants.memory_weight, 1e-9)
        self._cache_weight_by_source = np.zeros(len(Source), np.float32)
        self._cache_weight_by_source[[Source.CAMERA, Source.EXTERNAL]] = 1
        self._cache_weight_by_source[Source.LIDAR] = min(1, lidar_cache_weight)
        self._ground_hazard_labels = model.classes.flat_hazards
        self._camera_only_labels = model.classes.on_ground & np.append(False, self._network.is_suppressed)
        self._label_cache = LabelCache(model.classes.on_ground, self._ground_hazard_labels)
        self._up: tuple[float, float, float] | None = None

    def prepare_frame(self, frame: Frame) -> Frame:
        """Reuse the last known up direction when the cameras fail, and drop underexposed or overexposed images.

        The camera network's scores for such an image would outweigh the LiDAR network's.
        """
        if frame.views or frame.scan.up:
            self._up = tuple(find_up_direction(frame).tolist())
        return drop_unusable_views(replace(frame, scan=replace(frame.scan, up=self._up)))

    def compute_unary_scores(
        self, frame: Frame, geometry: FrameGeometry, external_tables: Sequence[ScoreTable]
    ) -> SurroundInputs:
        voxels = geometry.voxels
        assert voxels is not None
        lidar_weight = self._constants.lidar_weight
        scores, lidar_labels, is_confident = self._convert_logits(self._network.compute_logits(voxels.descriptors))

        cached_labels, cached_strength = self._label_cache.look_up_labels(frame, voxels, lidar_labels * is_confident)
        cached_weight = np.float32(self._constants.memory_weight) * cached_strength
        deferring_voxels = self._defer_to_cache(scores, cached_labels, cached_strength)
        cached_rows = np.flatnonzero(cached_labels)
        scores[cached_rows, cached_labels[cached_rows] - 1] += cached_weight[cached_rows]

        # With the source MEMORY, the LiDAR network's label does not weaken the cache entry either.
        cached_weight[deferring_voxels] = np.maximum(cached_weight[deferring_voxels], 1.01 * lidar_weight)
        source = find_dominant_sources(geometry.camera_weight, voxels.voxel_indices, cached_weight, lidar_weight)
        is_diffused = geometry.camera_weight > 0
        for table in external_tables:
            has_external_scores = (table.point_rows >= 0) & (geometry.ground.levelled.polar_cells >= 0)
            source[has_external_scores & (geometry.camera_weight < 1)] = Source.EXTERNAL
            is_diffused |= has_external_scores

        # Out of view the LiDAR gets a camera's weight. With less, small objects would take their neighbours' label.
        out_of_view_gain = max(1.0, 1 / lidar_weight)
        height_m = geometry.ground.height_m
        representatives = select_representatives(
            voxels.voxel_indices,
            voxels.lowest_point_indices,
            height_m,
            scores,
            self._classes.on_ground,
            out_of_view_gain,
            is_diffused,
        )
        score_table = ScoreTable(
            np.where(is_diffused, voxels.voxel_indices, np.int32(-1)), scores, is_observation=False
        )
        cached_hazards = self._find_cached_hazards(voxels, cached_labels, cached_strength, source)
        return SurroundInputs(frame, voxels, lidar_labels, score_table, source, representatives, cached_hazards)

    def update_label_cache(self, inputs: SurroundInputs, labels: NDArray[np.uint32], confidence: Floats) -> None:
        is_cacheable = self._classes.on_ground.take(labels) | (inputs.source != Source.LIDAR)
        strength = confidence * self._cache_weight_by_source.take(inputs.source) * is_cacheable
        self._label_cache.store_labels(inputs.frame, inputs.voxels, inputs.lidar_labels, labels, strength)

    def clear_state(self) -> None:
        self._up = None
        self._label_cache.invalidate_entries()

    def _defer_to_cache(
        self, scores: Floats, cached_labels: NDArray[np.uint8], cached_strength: Floats
    ) -> NDArray[np.intp]:
        """Move the LiDAR network's ground scores to each cached ground class that it cannot predict, such as water.

        This changes `scores` in place, and returns the indices of those voxels.
        """
        is_deferring = self._camera_only_labels.take(cached_labels) & (cached_strength > MIN_CAMERA_ONLY_STRENGTH)
        rows = np.flatnonzero(is_deferring & (self._constants.memory_weight > 0))
        ground_entries = rows[:, None], np.flatnonzero(self._classes.on_ground[1:])
        ground_scores = scores[ground_entries].sum(axis=1)
        scores[ground_entries] = 0
        scores[rows, cached_labels[rows] - 1] = ground_scores
        return rows

    def _find_cached_hazards(
        self, voxels: Voxels, cached_labels: NDArray[np.uint8], cached_strength: Floats, source: NDArray[np.uint8]
    ) -> Hazards:
        """Find the points whose dominant source is a cached label of a non-drivable `ground` class.

        Such a hazard does not move, and the LiDAR network cannot detect it once it has left the cameras' view.
        """
        is_hazard_voxel = self._ground_hazard_labels.take(cached_labels)
        indices = np.empty(0, np.int32)
        if self._constants.hazard_points and is_hazard_voxel.any():
            is_hazard = is_hazard_voxel.take(voxels.voxel_indices) & (source == Source.MEMORY)
            indices = np.flatnonzero(is_hazard).astype(np.int32)
        point_voxels = voxels.voxel_indices[indices]
        return Hazards(indices, cached_labels[point_voxels], cached_strength[point_voxels])

    def _convert_logits(self, logits: Floats) -> tuple[Floats, NDArray[np.uint8], NDArray[np.bool_]]:
        """Each voxel's softmax times `lidar_weight`, its most probable label, and whether that is confident."""
        lidar_weight = self._constants.lidar_weight
        odds = logits.T[self._class_has_points]  # Transposed, because NumPy is slow along a short axis.
        odds -= odds.max(axis=0)
        odds *= np.float32(1 / TEMPERATURE)
        np.exp(odds.clip(-40, None, out=odds), out=odds)

        # The network was trained on balanced classes, so this cancels the class balancing that the priors apply.
        class_fractions = np.einsum("cn,n->c", odds, 1 / odds.sum(axis=0)) / max(1, len(logits))
        is_drivable = self._classes.drivable[1:][self._class_has_points]
        drivable_factors = np.where(is_drivable, np.float32(1 / DRIVABLE_ODDS_DIVISOR), np.float32(1))
        odds *= (drivable_factors * (class_fractions + CLASS_FREQUENCY_OFFSET) ** self._constants.balance)[:, None]
        odds *= np.float32(lidar_weight) / odds.sum(axis=0)

        scores = np.zeros_like(logits)
        scores[:, self._class_has_points] = odds.T
        class_labels = np.flatnonzero(self._class_has_points).astype(np.uint8)[:, None] + 1
        max_odds = odds.max(axis=0)
        top_labels = ((odds == max_odds) * class_labels).max(axis=0)
        return scores, top_labels, max_odds > MIN_CONFIDENT_PROBABILITY * lidar_weight
