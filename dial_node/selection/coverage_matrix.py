"""DiAL step 3: the coverage matrix z (z[j, i] = 1 if disc i covers cell j), run-length encoded.

With the cells in row-major order, a disc covers one contiguous span of cells in each lattice row. The sum over a span
is the difference of two prefix sums, so z needs two entries per row of a disc instead of one per cell.

The solver uses only NumPy and SciPy, because importing Numba takes longer than solving a small problem.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from dial_node.options import Shape
from ugvseg.errors import UgvsegError

Float64Array = NDArray[np.float64]
IndexArray = NDArray[np.intp]

MAX_SPAN_COUNT = 50_000_000
BOUNDARY_TOLERANCE_M = 1e-9
"""Added to the radius, so that a cell on a disc's boundary is inside regardless of floating-point rounding."""
DISCS_PER_BATCH = 1024
"""Limits the size of the temporary arrays while spans are computed."""


@dataclass(frozen=True)
class CoverageMatrix:
    """M cells with their information, and the n candidate discs that cover them."""

    information: Float64Array
    """(M,), positive."""
    span_bounds: sparse.csr_matrix
    """(n, M + 1): -1 at the start index of each of a disc's spans, and +1 at its exclusive stop index."""
    centre_indices: IndexArray
    """(n,), the index of each disc in the caller's array of centres."""
    centres: Float64Array
    """(n, 2)."""
    radius_m: float

    def __len__(self) -> int:
        return len(self.centre_indices)

    @property
    def cell_count(self) -> int:
        return len(self.information)

    def sum_per_disc(self, cell_values: NDArray[np.floating]) -> Float64Array:
        """Return z.T @ cell_values: for each disc, the sum over the cells that it covers."""
        return np.asarray(self.span_bounds @ compute_prefix_sums(cell_values))

    def sum_per_cell(self, disc_values: Float64Array) -> Float64Array:
        """Return z @ disc_values: for each cell, the sum over the discs that cover it."""
        nonzero_discs = np.flatnonzero(disc_values)
        is_sparse = 4 * len(nonzero_discs) < len(self)
        if is_sparse:
            differences = self.span_bounds[nonzero_discs].T @ -disc_values[nonzero_discs]
        else:
            differences = self.span_bounds.T @ -disc_values
        return np.asarray(np.cumsum(differences, out=differences)[:-1])

    def compute_disc_scores(self) -> Float64Array:
        """Return the information in each disc, ignoring overlaps with other discs."""
        return self.sum_per_disc(self.information)

    def compute_union_information(self, discs: IndexArray) -> float:
        multiplicities = np.bincount(discs, minlength=len(self)).astype(float)
        return float(self.information[self.sum_per_cell(multiplicities) > 0].sum())

    def count_cells_per_disc(self) -> Float64Array:
        return self.sum_per_disc(np.ones(self.cell_count))

    def get_cells(self, disc: int) -> IndexArray:
        """Return the indices of the cells that `disc` covers, in ascending order."""
        row_starts = self.span_bounds.indptr
        bounds = self.span_bounds.indices[row_starts[disc] : row_starts[disc + 1]]
        return concatenate_ranges(bounds[::2], bounds[1::2])

    def find_nearby_discs(self, disc: int) -> IndexArray:
        """Return a superset of the discs that overlap `disc`, by a bounding-box test."""
        max_offset_m = 2.001 * self.radius_m + BOUNDARY_TOLERANCE_M
        x, y = self.centres.T
        return np.flatnonzero((abs(x - x[disc]) <= max_offset_m) & (abs(y - y[disc]) <= max_offset_m))

    def restrict_to_discs(self, discs: IndexArray) -> "CoverageMatrix":
        """Return the subproblem on `discs`. Cells covered by the same subset of them are merged into the first."""
        span_bounds = self.span_bounds[discs]
        disc_keys = _generate_hash_keys(len(discs))
        cell_hashes = np.cumsum(_convert_to_uint64(span_bounds).T @ disc_keys)[:-1]
        covered_cells = np.flatnonzero(cell_hashes)
        _, first_in_group, groups = np.unique(cell_hashes[covered_cells], return_index=True, return_inverse=True)
        group_information = np.bincount(groups, self.information[covered_cells])
        is_representative = np.zeros(len(cell_hashes), np.bool_)
        is_representative[covered_cells[first_in_group]] = True
        new_cell_indices = np.append(0, np.cumsum(is_representative))
        return CoverageMatrix(
            group_information[np.argsort(first_in_group)].astype(float),
            _build_span_bounds(new_cell_indices[span_bounds.indices], span_bounds.indptr, len(first_in_group)),
            self.centre_indices[discs],
            self.centres[discs],
            self.radius_m,
        )

    def remove_redundant_discs(self) -> "CoverageMatrix":
        """Return the problem without empty discs, and with only the first of any discs that cover the same cells."""
        disc_hashes = _convert_to_uint64(self.span_bounds) @ _generate_hash_keys(self.span_bounds.shape[1])
        _, unique_discs = np.unique(disc_hashes, return_index=True)
        is_nonempty = disc_hashes[unique_discs] != 0
        return self.restrict_to_discs(np.sort(unique_discs[is_nonempty]))


def build_coverage_matrix(
    cells: Float64Array, information: Float64Array, centres: Float64Array, radius_m: float, shape: Shape
) -> CoverageMatrix:
    """Compute the spans of a disc, or a square of half side `radius_m`, at each of `centres`."""
    # Complex numbers sort lexicographically, so one binary search on y + ix finds both the row and the column.
    is_informative = information > 0
    cell_keys = (cells[:, 1] + 1j * cells[:, 0])[is_informative]
    cell_order = np.argsort(cell_keys, kind="stable")
    cell_keys = cell_keys[cell_order]
    # Sort the discs spatially, so that consecutive discs read the same cells and the CPU cache is effective.
    centre_indices = np.lexsort((centres[:, 1], centres[:, 0], centres[:, 1] // (4 * radius_m)))
    sorted_centres = centres[centre_indices]
    span_bounds = _compute_span_bounds(cell_keys, sorted_centres, radius_m + BOUNDARY_TOLERANCE_M, shape)
    return CoverageMatrix(
        information[is_informative][cell_order], span_bounds, centre_indices, sorted_centres, radius_m
    )


def find_covered_cells(cells: Float64Array, centres: Float64Array, radius_m: float, shape: Shape) -> IndexArray:
    """Return the indices of the cells inside any of the discs at `centres`."""
    # Pass each cell's 1-based index as its information, so that the index can be recovered after sorting.
    coverage = build_coverage_matrix(cells, np.arange(1.0, len(cells) + 1), centres, radius_m, shape)
    is_covered = coverage.sum_per_cell(np.ones(len(coverage))) > 0
    return coverage.information[is_covered].astype(np.intp) - 1


def concatenate_matrices(matrices: Sequence[CoverageMatrix]) -> CoverageMatrix:
    """Combine separate maps into one block-diagonal problem. Centre indices continue from one map to the next."""
    bounds = []
    centre_indices = []
    cell_offset = disc_offset = 0
    for matrix in matrices:
        bounds.append(matrix.span_bounds.indices.astype(np.intp) + cell_offset)
        centre_indices.append(matrix.centre_indices + disc_offset)
        cell_offset += matrix.cell_count
        disc_offset += len(matrix)
    row_lengths = np.concatenate([np.diff(matrix.span_bounds.indptr) for matrix in matrices])
    return replace(
        matrices[0],
        information=np.concatenate([matrix.information for matrix in matrices]),
        span_bounds=_build_span_bounds(np.concatenate(bounds), np.append(0, np.cumsum(row_lengths)), cell_offset),
        centre_indices=np.concatenate(centre_indices),
        centres=np.concatenate([matrix.centres for matrix in matrices]),
    )


def compute_prefix_sums(values: NDArray[np.floating]) -> Float64Array:
    """Return the exclusive prefix sums of `values`, followed by their total."""
    sums = np.empty(len(values) + 1)
    sums[0] = 0
    sums[1:] = values
    return np.cumsum(sums, out=sums)


def concatenate_ranges(starts: NDArray[np.integer], stops: NDArray[np.integer]) -> IndexArray:
    """Return the concatenation of `arange(start, stop)` for each pair."""
    lengths = stops - starts
    range_offsets = stops - np.cumsum(lengths)
    output_indices = np.arange(lengths.sum())
    return np.asarray(output_indices + np.repeat(range_offsets, lengths))


def _compute_span_bounds(
    cell_keys: NDArray[np.complexfloating], centres: Float64Array, radius_m: float, shape: Shape
) -> sparse.csr_matrix:
    """Intersect each disc with each lattice row. `cell_keys` is y + ix for each cell, sorted."""
    lattice_y = np.unique(cell_keys.real)
    x, y = centres.T
    start_rows = np.searchsorted(lattice_y, y - radius_m)
    stop_rows = np.searchsorted(lattice_y, y + radius_m, "right")
    span_counts = stop_rows - start_rows
    if span_counts.sum() > MAX_SPAN_COUNT:
        raise UgvsegError(
            f"{len(centres):,} discs intersect {span_counts.sum():,} rows of cells; the limit is {MAX_SPAN_COUNT:,}. "
            "Use larger cells or fewer centres, and check that the cells lie on a lattice aligned with x and y"
        )
    bounds = np.empty((span_counts.sum(), 2), np.int32)
    first_spans = np.append(0, np.cumsum(span_counts))
    for start in range(0, len(centres), DISCS_PER_BATCH):
        batch = slice(start, start + DISCS_PER_BATCH)
        row_y = lattice_y[concatenate_ranges(start_rows[batch], stop_rows[batch])]
        centre_x = np.repeat(x[batch], span_counts[batch])
        offset_y_m = row_y - np.repeat(y[batch], span_counts[batch])
        half_width_m = radius_m if shape is Shape.square else np.sqrt(np.maximum(radius_m**2 - offset_y_m**2, 0))
        batch_bounds = bounds[first_spans[start] : first_spans[start] + len(row_y)]
        batch_bounds[:, 0] = np.searchsorted(cell_keys, row_y + 1j * (centre_x - half_width_m))
        batch_bounds[:, 1] = np.searchsorted(cell_keys, row_y + 1j * (centre_x + half_width_m), "right")
    return _build_span_bounds(bounds.ravel(), 2 * first_spans, len(cell_keys))


def _build_span_bounds(
    bounds: NDArray[np.integer], row_starts: NDArray[np.integer], cell_count: int
) -> sparse.csr_matrix:
    """Build the CSR matrix from alternating start and stop indices."""
    signs = np.tile([-1.0, 1.0], len(bounds) // 2)
    span_bounds = sparse.csr_matrix((signs, bounds, row_starts.copy()), shape=(len(row_starts) - 1, cell_count + 1))
    # A start and a stop at the same index sum to zero, which removes empty spans and merges adjacent ones.
    span_bounds.sum_duplicates()
    span_bounds.eliminate_zeros()
    return span_bounds


def _convert_to_uint64(span_bounds: sparse.csr_matrix) -> sparse.csr_matrix:
    """Convert the signs to uint64, so that products with the matrix are exact modulo 2**64."""
    signs = span_bounds.data.astype(np.int64).view(np.uint64)
    return sparse.csr_matrix((signs, span_bounds.indices, span_bounds.indptr), shape=span_bounds.shape)


def _generate_hash_keys(count: int) -> NDArray[np.uint64]:
    """Return a random key per element. A set's hash is the sum of its keys, with collision probability 2**-64."""
    return np.random.default_rng(0).integers(2**64, size=count, dtype=np.uint64)
