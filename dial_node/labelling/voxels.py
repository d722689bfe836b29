"""A voxel map of a disc's labels, from which the scans that were not exported are labelled.

A point takes the label of the exported points near it if they all have the same label. A non-ground object may move,
so it must also have been observed there both before and after the scan, or, for a log that was added after the export,
in at least two scans. No label is propagated from a voxel that contains a point marked as moving.
"""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

from dial_node.project.annotation_records import LABEL_COUNT, MOVING_OFFSET, Labels, ReviewState
from ugvseg.sensors.geometry import Matrix

VOXEL_SIZE_M = (0.2, 0.2, 0.1)
"""The height is small, so that ground labels do not propagate to objects on the ground."""
CONFLICT_LABEL = LABEL_COUNT
ADDED_LOG_SCAN_INDEX = -1
"""The scan index for queries from a log that was added after the export."""
_CONFIRMED = int(ReviewState.CONFIRMED)
_SLOT_DTYPE = np.dtype(
    [("key", "i8"), ("label", "i4"), ("review_state", "i4"), ("first_scan", "i4"), ("last_scan", "i4")]
)
"""One voxel: its label or `CONFLICT_LABEL` (0 in an empty slot), its maximum `ReviewState`, and the indices of the
first and last scans with a point in it."""

Slots = NDArray[np.void]
Integer = int | np.int64
Observation = tuple[Integer, Integer, Integer, Integer]
"""The fields of a slot, without `key`."""


class LabelledVoxels:
    """A hash table with linear probing and a load factor of at most 0.5.

    Memory is proportional to the number of occupied voxels, and a lookup costs about one cache miss.
    """

    def __init__(self) -> None:
        self._slots = np.zeros(1, _SLOT_DTYPE)
        self._voxel_count = 0

    def insert_scan(
        self, xyz: NDArray[np.float32], pose: Matrix, scan_index: int, labels: Labels, review_states: NDArray[np.uint8]
    ) -> None:
        """`scan_index` must increase with time."""
        required_capacity = 2 * (self._voxel_count + len(xyz))
        if required_capacity > len(self._slots):
            self._slots = _rehash_slots(self._slots, np.zeros(1 << required_capacity.bit_length(), _SLOT_DTYPE))
        self._voxel_count += _insert_points(self._slots, xyz, pose, scan_index, labels, review_states)

    def query_labels(
        self,
        xyz: NDArray[np.float32],
        point_mask: NDArray[np.bool_],
        pose: Matrix,
        scan_index: int,
        is_ground: NDArray[np.bool_],
    ) -> Labels:
        """Return each point's packed label, or 0 if it has none. `is_ground` is indexed by label."""
        packed_labels = np.zeros(len(xyz), np.uint16)
        _query_points(self._slots, xyz, point_mask, pose, scan_index, is_ground, packed_labels)
        return packed_labels


@njit(cache=True, nogil=True)
def _insert_points(
    slots: Slots,
    xyz: NDArray[np.float32],
    pose: Matrix,
    scan_index: int,
    labels: Labels,
    review_states: NDArray[np.uint8],
) -> int:
    """Return the number of new voxels."""
    new_voxel_count = 0
    for i in range(len(xyz)):
        # An unlabelled point is skipped, unless it was reviewed: then no class applies, which is a conflict.
        if labels[i] or review_states[i] >= _CONFIRMED:
            x, y, z = _compute_voxel_coordinates(xyz, i, pose)
            key = _compute_key(x, y, z)
            slot = slots[_find_slot(slots, key)]
            if not slot["label"]:
                new_voxel_count += 1
            label = np.int64(labels[i]) if 0 < labels[i] < MOVING_OFFSET else CONFLICT_LABEL
            merged = _merge_observation((label, np.int64(review_states[i]), scan_index, scan_index), slot)
            slot["key"] = key
            slot["label"], slot["review_state"], slot["first_scan"], slot["last_scan"] = merged
    return new_voxel_count


@njit(cache=True, nogil=True)
def _query_points(
    slots: Slots,
    xyz: NDArray[np.float32],
    point_mask: NDArray[np.bool_],
    pose: Matrix,
    scan_index: int,
    is_ground: NDArray[np.bool_],
    packed_labels: Labels,
) -> None:
    """The containing voxel resolves most points. Only the others need lookups of the eight nearest voxels."""
    for i in range(len(xyz)):
        if not point_mask[i]:
            continue
        x, y, z = _compute_voxel_coordinates(xyz, i, pose)
        observation = _merge_observation((0, 0, 1 << 30, -1), slots[_find_slot(slots, _compute_key(x, y, z))])
        if observation[0] != CONFLICT_LABEL and not _can_propagate(observation, scan_index, is_ground):
            for corner in range(8):
                key = _compute_key(x + (corner & 1) - 0.5, y + (corner >> 1 & 1) - 0.5, z + (corner >> 2) - 0.5)
                observation = _merge_observation(observation, slots[_find_slot(slots, key)])
        if _can_propagate(observation, scan_index, is_ground):
            packed_labels[i] = observation[0] + LABEL_COUNT * observation[1]


@njit(cache=True, nogil=True)
def _rehash_slots(old_slots: Slots, new_slots: Slots) -> Slots:
    for i in range(len(old_slots)):
        if old_slots[i]["label"]:
            new_slots[_find_slot(new_slots, old_slots[i]["key"])] = old_slots[i]
    return new_slots


@njit(cache=True)
def _can_propagate(observation: Observation, scan_index: int, is_ground: NDArray[np.bool_]) -> bool:
    label, _, first_scan, last_scan = observation
    is_static = first_scan < last_scan if scan_index == ADDED_LOG_SCAN_INDEX else first_scan < scan_index < last_scan
    return bool(0 < label < CONFLICT_LABEL and (is_ground[label] or is_static))


@njit(cache=True)
def _merge_observation(observation: Observation, slot: np.void) -> Observation:
    if not slot["label"]:
        return observation
    label, review_state, first_scan, last_scan = observation
    return (
        slot["label"] if label == 0 or label == slot["label"] else CONFLICT_LABEL,
        max(review_state, slot["review_state"]),
        min(first_scan, slot["first_scan"]),
        max(last_scan, slot["last_scan"]),
    )


@njit(cache=True)
def _find_slot(slots: Slots, key: int) -> int:
    """Return the index of the key's slot, or of the empty slot in which to insert it."""
    index = (key * 0x4F1BBCDCBFA53E0B >> 32) & (len(slots) - 1)
    while slots[index]["label"] and slots[index]["key"] != key:
        index = (index + 1) & (len(slots) - 1)
    return index


@njit(cache=True)
def _compute_voxel_coordinates(xyz: NDArray[np.float32], i: int, pose: Matrix) -> tuple[float, float, float]:
    x, y, z = xyz[i, 0], xyz[i, 1], xyz[i, 2]
    return (
        (pose[0, 0] * x + pose[0, 1] * y + pose[0, 2] * z + pose[0, 3]) / VOXEL_SIZE_M[0],
        (pose[1, 0] * x + pose[1, 1] * y + pose[1, 2] * z + pose[1, 3]) / VOXEL_SIZE_M[1],
        (pose[2, 0] * x + pose[2, 1] * y + pose[2, 2] * z + pose[2, 3]) / VOXEL_SIZE_M[2],
    )


@njit(cache=True)
def _compute_key(x: float, y: float, z: float) -> int:
    """Keys are unique within 50 km of the disc's centre."""
    return (math.floor(x) * 1_048_583 + math.floor(y)) * 1_048_583 + math.floor(z)
