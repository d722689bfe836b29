"""Earlier frames' labels, cached by grid cell in the odometry's fixed frame.

Three rules prevent stale labels from moving objects:

- Open ground has its own cells, which store only ground classes. The remaining cells store only the other classes.
- A cell above the ground decays with EMPTY_HALF_LIFE_MS while scans have no point in it.
- Such a cell is ignored if the LiDAR network's confident label is neither the cached label nor its earlier prediction.

The table is set-associative. A set of WAY_COUNT entries is the size of a cache line, and a new cell evicts its set's
least recently updated entry.
"""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ugvseg.frame import Frame
from ugvseg.networks.lidar.descriptors import Voxels

Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]
Labels = NDArray[np.uint32]

CELL_SIZE_M = 0.25
GROUND_CELL_SIZE_M = 0.5
GROUND_CELL_HEIGHT_M = 4.0
LOOKUP_OFFSETS_M = ((0.05, 0.0), (-0.025, 0.045), (-0.025, -0.045))
"""The x and y offsets from a voxel's centre. Noise and odometry drift can move a wall into an adjacent cell."""
HALF_LIFE_MS = 2000
EMPTY_HALF_LIFE_MS = 100
MAX_GAP_MS = 2000
"""A longer interval between scans clears the cache, because any object may have moved."""
SET_COUNT = 1 << 16
WAY_COUNT = 4
ENTRY_DTYPE = np.dtype(
    [
        ("key", np.int64),
        ("updated_ms", np.int32),
        ("strength", np.uint16),
        ("label", np.uint8),
        ("lidar_label", np.uint8),  # The LiDAR network's prediction when `label` was last observed.
    ]
)
STRENGTH_SCALE = 65535
"""The stored value of a strength of 1."""


class LabelCache:
    def __init__(self, ground_labels: NDArray[np.bool_], hazard_labels: NDArray[np.bool_] | None = None) -> None:
        """A point with one of `hazard_labels` takes precedence in its cell, which may be larger than the hazard."""
        self._ground_labels = ground_labels
        self._hazard_labels = np.zeros_like(ground_labels) if hazard_labels is None else hazard_labels
        self._table = np.zeros((SET_COUNT, WAY_COUNT), ENTRY_DTYPE)
        self._epoch_ns: int | None = None
        self._previous_ms = 0

    def invalidate_entries(self) -> None:
        self._epoch_ns = None

    def look_up_labels(self, frame: Frame, voxels: Voxels, lidar_labels: Bytes) -> tuple[Bytes, Floats]:
        """Each voxel's cached label, and its strength from 0 to 1."""
        now_ms = self._compute_time_ms(frame) if _has_valid_pose(frame) else 0
        return _look_up_entries(
            self._table,
            _get_pose(frame),
            voxels.centres,
            voxels.is_open_ground,
            lidar_labels,
            now_ms,
            self._previous_ms,
        )

    def store_labels(self, frame: Frame, voxels: Voxels, lidar_labels: Bytes, labels: Labels, strength: Floats) -> None:
        """Store each point's label. A point with `strength` 0 only records that its cell is still occupied."""
        if _has_valid_pose(frame):
            if not self._compute_time_ms(frame):
                self._reset_table(frame.scan.stamp_ns)
            now_ms = self._compute_time_ms(frame)
        else:
            # The kernel still runs, on no points, so that the first frame with a pose does not have to load it.
            labels = labels[:0]
            now_ms = self._previous_ms
        xyz = np.ascontiguousarray(frame.scan.xyz, np.float32)
        for rows in (_select_hazard_points(labels, strength, self._hazard_labels), slice(None)):
            _update_entries(
                self._table,
                _get_pose(frame),
                xyz[rows],
                voxels.voxel_indices[rows],
                labels[rows],
                voxels.is_open_ground,
                lidar_labels,
                strength[rows],
                self._ground_labels,
                now_ms,
                self._previous_ms,
            )
        self._previous_ms = now_ms

    def _reset_table(self, epoch_ns: int) -> None:
        self._table.view(np.int64).fill(0)
        self._epoch_ns = epoch_ns
        self._previous_ms = 0

    def _compute_time_ms(self, frame: Frame) -> int:
        """The frame's time, which is 1 at the epoch. It is 0 unless the frame is the previous one's successor."""
        if self._epoch_ns is None:
            return 0
        now_ms = 1 + (frame.scan.stamp_ns - self._epoch_ns) // 10**6
        is_successor = self._previous_ms < now_ms < min(self._previous_ms + MAX_GAP_MS, 2**31)
        return now_ms if is_successor else 0


def _has_valid_pose(frame: Frame) -> bool:
    return frame.map_from_lidar is not None and bool(np.isfinite(frame.map_from_lidar).all())


def _get_pose(frame: Frame) -> NDArray[np.float64]:
    return np.eye(4) if frame.map_from_lidar is None else np.array(frame.map_from_lidar, np.float64, order="C")


@njit(cache=True, nogil=True)
def _select_hazard_points(labels: Labels, strength: Floats, hazard_labels: NDArray[np.bool_]) -> NDArray[np.int32]:
    indices = np.empty(len(labels), np.int32)
    count = 0
    for i in range(len(labels)):
        if hazard_labels[labels[i]] and strength[i] > 0:
            indices[count] = i
            count += 1
    return indices[:count]


@njit(cache=True, nogil=True, inline="always")
def _compute_key(pose: NDArray[np.float64], x: float, y: float, z: float, is_ground: bool) -> int:
    """From the highest bit: a 1, which distinguishes it from an unused entry, 20 bits per axis, and `is_ground`."""
    key = 1
    for axis in range(3):
        if not is_ground:
            cells_per_m = 1 / CELL_SIZE_M
        elif axis < 2:
            cells_per_m = 1 / GROUND_CELL_SIZE_M
        else:
            cells_per_m = 1 / GROUND_CELL_HEIGHT_M
        coordinate_m = pose[axis, 0] * x + pose[axis, 1] * y + pose[axis, 2] * z + pose[axis, 3]
        key = key << 20 | math.floor(coordinate_m * cells_per_m) & 0xFFFFF
    return key << 1 | is_ground


@njit(cache=True, nogil=True, inline="always")
def _compute_set_index(key: int) -> int:
    return (key * 0x2545F4914F6CDD1D >> 40) & (SET_COUNT - 1)


@njit(cache=True, nogil=True, inline="always")
def _compute_decayed_strength(entry: np.void, now_ms: int, previous_ms: int) -> float:
    half_lives = (now_ms - entry["updated_ms"]) / HALF_LIFE_MS
    is_ground = entry["key"] & 1
    if not is_ground:
        half_lives += (previous_ms - entry["updated_ms"]) / EMPTY_HALF_LIFE_MS
    return float(entry["strength"] / STRENGTH_SCALE * np.exp2(np.float32(-half_lives)))


@njit(cache=True, nogil=True, error_model="numpy")
def _look_up_entries(
    table: NDArray[np.void],
    pose: NDArray[np.float64],
    centres: Floats,
    is_open_ground: NDArray[np.bool_],
    lidar_labels: Bytes,
    now_ms: int,
    previous_ms: int,
) -> tuple[Bytes, Floats]:
    labels = np.zeros(len(centres), np.uint8)
    strength = np.zeros(len(centres), np.float32)
    if not now_ms:
        return labels, strength
    for i in range(len(centres)):
        for dx, dy in LOOKUP_OFFSETS_M:
            key = _compute_key(pose, centres[i, 0] + dx, centres[i, 1] + dy, centres[i, 2], is_open_ground[i])
            for way in range(WAY_COUNT):
                entry = table[_compute_set_index(key), way]
                if entry["key"] != key:
                    continue
                is_same_object = lidar_labels[i] in (np.uint8(0), entry["label"], entry["lidar_label"])
                entry_strength = _compute_decayed_strength(entry, now_ms, previous_ms)
                if (is_open_ground[i] or is_same_object) and entry_strength > strength[i]:
                    labels[i] = entry["label"]
                    strength[i] = entry_strength
            if is_open_ground[i] or strength[i] > 0.5:
                break
    return labels, strength


@njit(cache=True, nogil=True, error_model="numpy")
def _update_entries(
    table: NDArray[np.void],
    pose: NDArray[np.float64],
    xyz: Floats,
    point_voxels: NDArray[np.int32],
    labels: Labels,
    is_open_ground: NDArray[np.bool_],
    lidar_labels: Bytes,
    strength: Floats,
    ground_labels: NDArray[np.bool_],
    now_ms: int,
    previous_ms: int,
) -> None:
    """Only each cell's first point updates it.

    If its label equals the cached one, the entry gets the larger strength. Otherwise the stronger label is stored, with
    the difference of the strengths.
    """
    previous_key = 0
    for i in range(len(labels)):
        voxel = point_voxels[i]
        if voxel < 0 or is_open_ground[voxel] != ground_labels[labels[i]]:
            continue
        key = _compute_key(pose, xyz[i, 0], xyz[i, 1], xyz[i, 2], is_open_ground[voxel])
        if key == previous_key:
            continue
        previous_key = key

        set_index = _compute_set_index(key)
        selected_way = 0
        for way in range(WAY_COUNT):
            if table[set_index, way]["key"] == key:
                selected_way = way
                break
            if table[set_index, way]["updated_ms"] < table[set_index, selected_way]["updated_ms"]:
                selected_way = way
        entry = table[set_index, selected_way]
        if entry["updated_ms"] == now_ms:
            continue

        entry_strength = _compute_decayed_strength(entry, now_ms, previous_ms) if entry["key"] == key else 0.0
        point_strength = strength[i]
        if entry["label"] == labels[i]:
            entry_strength = max(entry_strength, point_strength)
        elif entry_strength <= point_strength:
            entry_strength = point_strength - entry_strength
            entry["label"] = labels[i]
        else:
            entry_strength -= point_strength
        if point_strength and entry["label"] == labels[i]:
            entry["lidar_label"] = lidar_labels[voxel]
        entry["key"] = key
        entry["updated_ms"] = now_ms
        entry["strength"] = entry_strength * STRENGTH_SCALE
