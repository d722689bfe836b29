"""Heuristics for maximum coverage: greedy construction, swap moves and perturbation."""

import time

import numpy as np
from numpy.typing import NDArray

from dial_node.selection.coverage_matrix import CoverageMatrix, Float64Array, IndexArray, compute_prefix_sums


class LocalSearch:
    """A solution with the marginal gain of every disc. Adding or removing a disc updates only nearby discs' gains."""

    def __init__(self, coverage: CoverageMatrix, disc_count: int, deadline: float) -> None:
        self.selected: list[int] = []
        self.value = 0.0
        self._coverage = coverage
        self._disc_count = disc_count
        self._deadline = deadline
        self._scores = coverage.compute_disc_scores()
        self._gains = self._scores.copy()
        self._cover_counts = np.zeros(coverage.cell_count, np.int32)
        """The number of selected discs that cover each cell."""
        self._tolerance = 1e-11 * coverage.information.sum()

    def set_solution(self, discs: list[int]) -> None:
        for disc in sorted(set(self.selected) - set(discs)):
            self._remove_disc(disc)
        for disc in sorted(set(discs) - set(self.selected)):
            self._add_disc(disc)

    def complete_greedily(self, fractions: Float64Array | None = None) -> None:
        """Add discs until `disc_count` are selected, by the largest marginal gain.

        With `fractions`, a solution of the linear relaxation, round that instead: prefer discs with a large fraction
        and little overlap with the selected ones.
        """
        while len(self.selected) < self._disc_count:
            has_gain = self._gains.max() > self._tolerance
            if not has_gain or self._is_expired():
                break
            priorities = self._gains
            if fractions is not None:
                uncovered_fractions = self._gains / np.maximum(self._scores, self._tolerance)
                tie_breakers = 1e-6 * self._scores / self._scores.max()
                priorities = (fractions + tie_breakers) * uncovered_fractions**2
            eligible_priorities = np.where(self._gains > self._tolerance, priorities, -1)
            self._add_disc(int(eligible_priorities.argmax()))

    def swap_discs(self, discs: list[int]) -> None:
        """Replace each of `discs` by the best of all candidates. After a swap, re-examine the selected neighbours."""
        pending = list(discs)
        while pending and not self._is_expired():
            disc = pending.pop(0)
            nearby_discs, overlaps = self._compute_overlaps(disc, self._find_exclusive_cells(disc))
            gains_without_disc = self._gains.copy()
            gains_without_disc[nearby_discs] += overlaps
            best_disc = int(np.argmax(gains_without_disc))
            if gains_without_disc[best_disc] > gains_without_disc[disc] + self._tolerance:
                self._remove_disc(disc)
                affected_discs = {*self._find_selected_neighbours(disc), *self._find_selected_neighbours(best_disc)}
                self._add_disc(best_disc)
                pending += sorted(affected_discs - set(pending))

    def perturb_solution(self, rng: np.random.Generator, fractions: Float64Array) -> None:
        """Insert a disc sampled by gain and `fractions`, remove another, and swap. Revert unless `value` increased."""
        previous_discs = list(self.selected)
        previous_value = self.value
        weights = np.maximum(self._gains, self._tolerance) * (fractions + 0.2 * self._disc_count / len(fractions))
        weights[self.selected] = 0
        inserted_disc = int(rng.choice(len(weights), p=weights / weights.sum()))
        neighbours = self._find_selected_neighbours(inserted_disc) or self.selected
        self._add_disc(inserted_disc)
        removal_candidates = neighbours if rng.random() < 0.5 else previous_discs
        self._remove_disc(min(removal_candidates, key=self._compute_removal_loss))
        self.swap_discs([disc for disc in self._find_selected_neighbours(inserted_disc) if disc != inserted_disc])
        self.swap_discs([disc for disc in self.selected if disc not in previous_discs])
        if self.value <= previous_value + self._tolerance:
            self.set_solution(previous_discs)

    def _add_disc(self, disc: int) -> None:
        cells = self._coverage.get_cells(disc)
        self._update_gains(disc, cells[self._cover_counts[cells] == 0], +1)
        self._cover_counts[cells] += 1
        self.selected.append(disc)

    def _remove_disc(self, disc: int) -> None:
        cells = self._coverage.get_cells(disc)
        self._cover_counts[cells] -= 1
        self._update_gains(disc, cells[self._cover_counts[cells] == 0], -1)
        self.selected.remove(disc)

    def _is_expired(self) -> bool:
        return time.monotonic() >= self._deadline

    def _find_exclusive_cells(self, disc: int) -> IndexArray:
        """Return the cells of the selected `disc` that no other selected disc covers."""
        cells = self._coverage.get_cells(disc)
        return np.asarray(cells[self._cover_counts[cells] == 1])

    def _compute_removal_loss(self, disc: int) -> float:
        return float(self._coverage.information[self._find_exclusive_cells(disc)].sum())

    def _find_selected_neighbours(self, disc: int) -> list[int]:
        nearby_discs = self._coverage.find_nearby_discs(disc)
        return [int(neighbour) for neighbour in np.intersect1d(nearby_discs, self.selected)]

    def _update_gains(self, disc: int, cells: IndexArray, sign: int) -> None:
        """Update the gains and `value` after `cells` of `disc` became covered (`sign` +1) or uncovered (-1)."""
        nearby_discs, overlaps = self._compute_overlaps(disc, cells)
        self._gains[nearby_discs] -= sign * overlaps
        self.value += sign * float(self._coverage.information[cells].sum())

    def _compute_overlaps(self, disc: int, cells: IndexArray) -> tuple[IndexArray, NDArray[np.floating]]:
        """Return the discs near `disc`, and the information that each covers in `cells`, a subset of its cells."""
        if not len(cells):
            return cells, np.zeros(0)
        nearby_discs = self._coverage.find_nearby_discs(disc)
        span_bounds = self._coverage.span_bounds[nearby_discs]
        # Prefix sums over all cells, with those not in `cells` set to zero. They are constant before cells[0] and
        # after cells[-1], so only that window is stored, and indices outside it are clipped.
        window = np.repeat(compute_prefix_sums(self._coverage.information[cells]), np.r_[1, np.diff(cells), 1])
        sums = window.take(span_bounds.indices - cells[0], mode="clip")
        return nearby_discs, np.add.reduceat(sums[1::2] - sums[::2], span_bounds.indptr[:-1] // 2)
