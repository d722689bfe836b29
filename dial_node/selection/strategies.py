"""DiAL steps 3 to 5: select a round's discs from the maps, by maximum coverage or by a baseline."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dial_node.maps import Map, find_scans_in_range, find_vetoed_centres
from dial_node.options import Shape, Strategy
from dial_node.project.records import Disc, ScanRange
from dial_node.request import Request
from dial_node.scoring.chunk import get_scan_positions
from dial_node.selection.coverage_matrix import (
    CoverageMatrix,
    Float64Array,
    IndexArray,
    build_coverage_matrix,
    concatenate_matrices,
    find_covered_cells,
)
from dial_node.selection.solve import Selection, build_selection, solve_max_coverage
from ugvseg.errors import UgvsegError

logger = logging.getLogger(__name__)
SUBSAMPLING_SPAN_THRESHOLD = 5_000_000
"""Candidates are subsampled if their discs intersect more rows of cells than this: 50,000 scans by default."""


@dataclass(frozen=True)
class Candidates:
    """The scans of one map whose positions are candidate centres. Each array has one row per candidate."""

    map: Map
    log_ids: NDArray[np.str_]
    scan_indices: IndexArray
    xyz: Float64Array
    scan_information: Float64Array
    """The unpooled sum over each scan's points."""

    def __len__(self) -> int:
        return len(self.scan_indices)


@dataclass(frozen=True)
class SelectedDiscs:
    """The result of one round's selection."""

    discs: tuple[Disc, ...]
    """In descending order of score."""
    bound: float
    """Upper bound on the information that any selection within the budget adds."""


def select_discs(
    maps: Sequence[Map], request: Request, round_number: int, on_gap: Callable[[float], None] = lambda _: None
) -> SelectedDiscs:
    """Select the discs of round `round_number`, with one budget for all `maps`."""
    candidates = find_candidate_centres(maps, request)
    selection = _apply_strategy(candidates, request, round_number, on_gap)
    discs = _build_discs(selection, candidates, request, round_number)
    return SelectedDiscs(discs, selection.bound)


def find_candidate_centres(maps: Sequence[Map], request: Request) -> list[Candidates]:
    """Return each map's scan positions, except those whose disc would intersect a veto."""
    scan_count = sum(len(scans) for site_map in maps for scans in site_map.scans.values())
    span_count = scan_count * 2 * request.radius_m / request.voxel_m
    should_subsample = span_count > SUBSAMPLING_SPAN_THRESHOLD and request.pool is not Strategy.frames
    if should_subsample:
        logger.info(
            "With %s scans, the discs and their bound use only one candidate centre per cell", f"{scan_count:,}"
        )
    candidates = [_find_map_candidates(site_map, request, should_subsample) for site_map in maps]
    if not any(map(len, candidates)):
        raise UgvsegError("vetoes and earlier rounds exclude every candidate centre; add logs, or use a smaller radius")
    return candidates


def exclude_earlier_discs(site_map: Map) -> Float64Array:
    """Return each column's information, with zeros inside earlier discs. That is equivalent to fixing their x at 1."""
    columns = site_map.columns
    information = columns.information.copy()
    geometries = {(disc.shape, disc.radius_m) for disc in site_map.earlier_discs if disc.shape != "scan"}
    for shape, radius_m in geometries:
        centres = [
            disc.centre[:2] for disc in site_map.earlier_discs if (disc.shape, disc.radius_m) == (shape, radius_m)
        ]
        information[find_covered_cells(columns.xy, np.array(centres), radius_m, Shape(shape))] = 0
    return information


def _find_map_candidates(site_map: Map, request: Request, should_subsample: bool) -> Candidates:
    scan_counts = [len(scans) for scans in site_map.scans.values()]
    log_ids = np.repeat(list(site_map.scans), scan_counts)
    scan_indices = np.concatenate([np.arange(scan_count) for scan_count in scan_counts])
    xyz = np.concatenate([get_scan_positions(scans) for scans in site_map.scans.values()])
    information = np.concatenate([scans["information"] for scans in site_map.scans.values()])
    is_eligible = np.isfinite(xyz).all(axis=1)
    for veto in site_map.vetoes:
        is_eligible &= ~find_vetoed_centres(xyz, veto, request.radius_m, request.shape)
    if request.pool is Strategy.frames:
        for disc in site_map.earlier_discs:
            is_eligible &= (log_ids != disc.log_id) | (scan_indices != disc.scan_index)
    rows = np.flatnonzero(is_eligible)
    if should_subsample:
        _, first_in_cell = np.unique(np.floor(xyz[rows, :2] / request.voxel_m), axis=0, return_index=True)
        rows = rows[np.sort(first_in_cell)]
    return Candidates(site_map, log_ids[rows], scan_indices[rows], xyz[rows], information[rows])


def _apply_strategy(
    candidates: Sequence[Candidates], request: Request, round_number: int, on_gap: Callable[[float], None]
) -> Selection:
    """Return a selection whose centre indices refer to the concatenation of all maps' `candidates`."""
    if request.pool is Strategy.frames:
        information = np.concatenate([map_candidates.scan_information for map_candidates in candidates])
        return _select_top_scans(information, request.disc_count)
    coverage = concatenate_matrices([_build_map_coverage(map_candidates, request) for map_candidates in candidates])
    selection = solve_max_coverage(coverage, request.disc_count, request.stopping_criteria, on_gap)
    if request.pool is Strategy.random:
        rng = np.random.default_rng([request.seed, round_number])
        return build_selection(coverage, _sample_discs(coverage, request.disc_count, rng), selection.bound)
    return selection


def _build_map_coverage(candidates: Candidates, request: Request) -> CoverageMatrix:
    cells = candidates.map.columns.xy
    information = exclude_earlier_discs(candidates.map)
    return build_coverage_matrix(cells, information, candidates.xyz[:, :2], request.radius_m, request.shape)


def _select_top_scans(information: Float64Array, scan_count: int) -> Selection:
    """The single-frame baseline. Its objective is additive over scans, so the top `scan_count` are optimal."""
    top_scans = np.argsort(-information, kind="stable")[:scan_count]
    return Selection(top_scans, information[top_scans], float(information[top_scans].sum()))


def _sample_discs(coverage: CoverageMatrix, disc_count: int, rng: np.random.Generator) -> IndexArray:
    """The random baseline: sample uniformly from the discs with a positive marginal gain."""
    is_uncovered = np.ones(coverage.cell_count, np.bool_)
    sampled_discs: list[int] = []
    for disc in rng.permutation(len(coverage)):
        if len(sampled_discs) == disc_count:
            break
        cells = coverage.get_cells(disc)
        if is_uncovered[cells].any():
            sampled_discs.append(disc)
            is_uncovered[cells] = False
    return np.array(sampled_discs, np.intp)


def _build_discs(
    selection: Selection, candidates: Sequence[Candidates], request: Request, round_number: int
) -> tuple[Disc, ...]:
    """Build a record for each selected disc. Discs with zero marginal gain are omitted, to save labelling time."""
    candidate_rows = [(map_candidates, row) for map_candidates in candidates for row in range(len(map_candidates))]
    discs: list[Disc] = []
    for centre_index, gain in zip(selection.centre_indices, selection.marginal_gains, strict=True):
        if gain > 0:
            map_candidates, row = candidate_rows[int(centre_index)]
            disc_name = f"r{round_number}d{len(discs) + 1}"
            discs.append(_build_disc(disc_name, map_candidates, row, float(gain), request))
    if not discs:
        raise UgvsegError("no information remains outside earlier discs and vetoes; add logs, or use a larger radius")
    if len(discs) < request.disc_count:
        logger.warning(
            "only %d of the %d discs add information; the remaining discs are omitted", len(discs), request.disc_count
        )
    return tuple(discs)


def _build_disc(name: str, candidates: Candidates, row: int, information: float, request: Request) -> Disc:
    site_map = candidates.map
    log_id = str(candidates.log_ids[row])
    scan_index = int(candidates.scan_indices[row])
    centre = tuple(candidates.xyz[row].tolist())
    is_single_scan = request.pool is Strategy.frames
    if is_single_scan:
        scan_runs: tuple[ScanRange, ...] = (ScanRange(log_id=log_id, start=scan_index, stop=scan_index + 1),)
    else:
        scan_runs = find_scans_in_range(site_map.scans, centre, request.radius_m, request.shape)
    return Disc(
        name=name,
        shape="scan" if is_single_scan else request.shape.value,
        map=site_map.name,
        centre=centre,
        radius_m=0 if is_single_scan else request.radius_m,
        log_id=log_id,
        scan_index=scan_index,
        scan_name=str(site_map.scans[log_id]["name"][scan_index]),
        information=information,
        scan_ranges=scan_runs,
    )
