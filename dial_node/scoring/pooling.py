"""DiAL step 2: pool the points' uncertainty within the voxels of a map, and sum the voxels of each column."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dial_node.options import Strategy
from dial_node.scoring.uncertainty import ScanUncertainty
from ugvseg.errors import UgvsegError

MAX_COORDINATE_M = 1e9


@dataclass(frozen=True)
class VoxelTable:
    """Mergeable statistics of the uncertainty in each of V voxels, sufficient for every pooling strategy."""

    coordinates: NDArray[np.int64]
    """(4, V): floor(position / voxel_m) in x, y and z, and the index of the network.

    Integers lose no precision far from the origin. Each network has separate voxels, because otherwise one network's
    minimum or maximum would mask the other's.
    """
    min_nats: NDArray[np.float32]
    max_nats: NDArray[np.float32]
    total_nats: NDArray[np.float64]
    point_counts: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.point_counts)


@dataclass(frozen=True)
class Columns:
    """A map's voxels, projected onto the ground plane as M vertical columns."""

    xy: NDArray[np.float64]
    """(M, 2), the centre of each column."""
    z: NDArray[np.float64]
    """(M,), the centre of its lowest voxel."""
    information: NDArray[np.float64]
    """(M,), the sum over its voxels."""


def pool_in_voxels(
    uncertainty: ScanUncertainty, map_from_lidar: NDArray[np.float64], voxel_m: float, network_index: int = 0
) -> VoxelTable:
    """Transform one network's uncertainty for one scan into the map frame, and pool it within voxels."""
    translation = map_from_lidar[:3, 3]
    if not abs(translation).max() < MAX_COORDINATE_M:
        raise UgvsegError(
            f"a pose has the translation {translation.tolist()}; expected metres, with magnitudes below "
            f"{MAX_COORDINATE_M:g}, so check the poses"
        )
    x, y, z = uncertainty.xyz.T.astype(np.float64)
    map_xyz = np.array([row[0] * x + row[1] * y + row[2] * z + row[3] for row in map_from_lidar[:3]])
    coordinates = np.vstack([np.floor(map_xyz / voxel_m).astype(np.int64), np.full(len(x), network_index)])
    total_nats = uncertainty.nats.astype(np.float64) * uncertainty.point_counts
    unpooled = VoxelTable(coordinates, uncertainty.nats, uncertainty.nats, total_nats, uncertainty.point_counts)
    return _reduce_by_voxel([unpooled])


def merge_voxel_tables(tables: Iterable[VoxelTable]) -> VoxelTable:
    """Merge a stream of tables. Peak memory is a small multiple of the result's size."""
    no_nats = np.zeros(0, np.float32)
    merged = VoxelTable(np.zeros((4, 0), np.int64), no_nats, no_nats, np.zeros(0), np.zeros(0, np.int64))
    pending = []
    pending_row_count = 0
    for table in tables:
        pending.append(table)
        pending_row_count += len(table)
        # Reducing only when the pending rows outnumber the merged ones makes the amortised cost per row constant.
        if pending_row_count > 2 * len(merged):
            merged = _reduce_by_voxel([merged, *pending])
            pending = []
            pending_row_count = 0
    return _reduce_by_voxel([merged, *pending])


def collapse_into_columns(voxels: VoxelTable, strategy: Strategy, voxel_m: float) -> Columns:
    """Compute each voxel's information by `strategy`, and sum it over each column."""
    column_starts = _find_group_starts(_compute_sort_keys(voxels.coordinates[:2]))  # Rows are sorted by x, y, then z.
    centres = (voxels.coordinates[:3, column_starts] + 0.5) * voxel_m
    information = np.add.reduceat(_compute_voxel_information(voxels, strategy), column_starts)
    return Columns(np.ascontiguousarray(centres[:2].T), centres[2], information)


def _compute_voxel_information(voxels: VoxelTable, strategy: Strategy) -> NDArray[np.float64]:
    """The `frames` and `random` baselines have no pooling function, and use `max`."""
    match strategy:
        case Strategy.min:
            return voxels.min_nats.astype(np.float64)
        case Strategy.sum:
            return voxels.total_nats
        case Strategy.mean:
            return voxels.total_nats / voxels.point_counts
        case _:
            return voxels.max_nats.astype(np.float64)


def _reduce_by_voxel(tables: Sequence[VoxelTable]) -> VoxelTable:
    """Return a table with one row for each distinct voxel of `tables`, sorted by coordinates."""
    coordinates = np.concatenate([table.coordinates for table in tables], axis=1)
    keys = _compute_sort_keys(coordinates)
    order = np.argsort(keys, kind="stable")
    starts = _find_group_starts(keys[order])
    return VoxelTable(
        coordinates[:, order[starts]],
        np.minimum.reduceat(np.concatenate([table.min_nats for table in tables])[order], starts),
        np.maximum.reduceat(np.concatenate([table.max_nats for table in tables])[order], starts),
        np.add.reduceat(np.concatenate([table.total_nats for table in tables])[order], starts),
        np.add.reduceat(np.concatenate([table.point_counts for table in tables])[order], starts),
    )


def _compute_sort_keys(coordinates: NDArray[np.int64]) -> NDArray[np.intp]:
    """Return one integer per voxel, which sorts in the lexicographic order of `coordinates`."""
    if not coordinates.size:
        return np.zeros(0, np.intp)
    offsets = coordinates - coordinates.min(axis=1, keepdims=True)
    extents = offsets.max(axis=1) + 1
    if extents.prod(dtype=np.float64) >= 2.0**62:
        size = " by ".join(f"{extent:,}" for extent in extents[:3])
        raise UgvsegError(f"a map spans {size} voxels, which overflows a 62-bit index; check its poses")
    return np.asarray(np.ravel_multi_index(tuple(offsets), tuple(extents)))


def _find_group_starts(sorted_keys: NDArray[np.intp]) -> NDArray[np.intp]:
    return np.flatnonzero(np.diff(sorted_keys, prepend=-1))
