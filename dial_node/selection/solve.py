"""The maximum coverage solver: alternates the linear relaxation, local search and HiGHS until the gap is closed."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dial_node.options import StoppingCriteria, compute_relative_gap
from dial_node.selection.coverage_matrix import CoverageMatrix, Float64Array, IndexArray
from dial_node.selection.local_search import LocalSearch
from dial_node.selection.milp import solve_milp
from dial_node.selection.relaxation import iterate_relaxation

RELATIVE_TOLERANCE = 1e-9
"""Relative margin on every bound, for the rounding error of floating-point sums."""
OPTIMAL_GAP = 1e-7
"""A solution with at most this gap is treated as optimal."""
RESTART_OVERHEAD = 50_000
"""The cost of one restart of the relaxation is its number of span bounds plus this constant."""
EXACT_SOLVE_BUDGET = 2_500_000
"""Until the restarts have cost this much (about 0.25 s), the target is OPTIMAL_GAP, whatever gap was requested."""
EXACT_SOLVE_MAX_NONZEROS = 20_000
"""HiGHS solves a subproblem with at most this many nonzeros in z to optimality, whatever gap was requested."""
MILP_MAX_NONZEROS = 1_000_000
"""With more nonzeros in z, HiGHS would not finish the root relaxation, so it is not called."""


@dataclass(frozen=True)
class Selection:
    """Selected discs, with an upper bound on the optimum."""

    centre_indices: IndexArray
    """In descending order of the discs' scores."""
    marginal_gains: Float64Array
    """The information that each disc adds to the preceding ones."""
    bound: float
    """Upper bound on the information of any selection with the same number of discs."""

    @property
    def value(self) -> float:
        return float(self.marginal_gains.sum())

    @property
    def gap(self) -> float:
        return compute_relative_gap(self.value, self.bound)


def solve_max_coverage(
    coverage: CoverageMatrix,
    disc_count: int,
    criteria: StoppingCriteria,
    on_gap: Callable[[float], None] = lambda _: None,
) -> Selection:
    """Select `disc_count` discs, or all if there are fewer, that maximise the information in their union."""
    deadline = time.monotonic() + criteria.time_limit_s
    reduced = coverage.remove_redundant_discs()
    if disc_count >= len(reduced):
        centre_indices = reduced.centre_indices
        bound = float(reduced.information.sum())
    else:
        solver = _Solver(reduced, disc_count, criteria.gap_percent / 100, deadline, on_gap)
        solver.solve_to_target_gap()
        centre_indices = reduced.centre_indices[solver.incumbent]
        bound = solver.bound
    discs = _pad_selection(coverage, np.isin(coverage.centre_indices, centre_indices), disc_count)
    return build_selection(coverage, discs, bound * (1 + RELATIVE_TOLERANCE))


def build_selection(coverage: CoverageMatrix, discs: IndexArray, bound: float) -> Selection:
    """Sort `discs` by score, and recompute their marginal gains from the cells."""
    discs = discs[np.argsort(-coverage.compute_disc_scores()[discs], kind="stable")]
    uncovered_information = coverage.information.copy()
    marginal_gains = np.zeros(len(discs))
    for rank, disc in enumerate(discs):
        cells = coverage.get_cells(disc)
        marginal_gains[rank] = uncovered_information[cells].sum()
        uncovered_information[cells] = 0
    upper_bound = float(max(bound, marginal_gains.sum()))
    return Selection(coverage.centre_indices[discs], marginal_gains, upper_bound)


def _pad_selection(coverage: CoverageMatrix, is_selected: NDArray[np.bool_], disc_count: int) -> IndexArray:
    """Add the highest-scoring unselected discs up to `disc_count`.

    The solver returns fewer discs if they cover every cell, or if the deadline interrupted its first solution.
    """
    selected = np.flatnonzero(is_selected)
    unselected = np.flatnonzero(~is_selected)
    unselected = unselected[np.argsort(-coverage.compute_disc_scores()[unselected], kind="stable")]
    return np.append(selected, unselected[: disc_count - len(selected)])


class _Solver:
    """Tracks the incumbent (the best solution so far) and the lowest upper bound."""

    def __init__(
        self,
        coverage: CoverageMatrix,
        disc_count: int,
        target_gap: float,
        deadline: float,
        on_gap: Callable[[float], None],
    ) -> None:
        self.incumbent: IndexArray = np.zeros(0, np.intp)
        self.value = 0.0
        largest_scores = np.sort(coverage.compute_disc_scores())[-disc_count:]
        self.bound = float(min(coverage.information.sum(), largest_scores.sum()))
        self._disc_bounds = np.full(len(coverage), self.bound)
        self._coverage = coverage
        self._disc_count = disc_count
        self._target_gap = max(target_gap, OPTIMAL_GAP)
        self._deadline = deadline
        self._on_gap = on_gap
        self._rng = np.random.default_rng(0)

    @property
    def gap(self) -> float:
        return compute_relative_gap(self.value, self.bound)

    def solve_to_target_gap(self) -> None:
        self._construct_solution(fractions=None)
        if self._should_stop(OPTIMAL_GAP):
            return
        fractions = self._solve_relaxation()
        if not self._should_stop(self._target_gap):
            self._solve_subproblem(fractions > 0.01, self._target_gap / 10, time_fraction=0.2)
            self._run_iterated_local_search(fractions, max_failures=20 + 3 * self._disc_count)
        if not self._should_stop(OPTIMAL_GAP):
            is_unpruned = self._get_unpruned_mask()
            self._solve_subproblem(is_unpruned, 0.0, time_fraction=0.02, max_nonzeros=EXACT_SOLVE_MAX_NONZEROS)
        if not self._should_stop(self._target_gap):
            self._solve_subproblem(self._get_unpruned_mask(), self._target_gap, time_fraction=0.7)
        self._run_iterated_local_search(fractions, max_failures=np.inf)

    def _should_stop(self, target_gap: float) -> bool:
        return self.gap <= target_gap or time.monotonic() >= self._deadline

    def _report_gap(self) -> None:
        self._on_gap(self.gap)

    def _update_incumbent(self, discs: IndexArray) -> None:
        value = self._coverage.compute_union_information(discs)
        if value > self.value:
            self.incumbent = discs
            self.value = value
        self._report_gap()

    def _get_unpruned_mask(self) -> NDArray[np.bool_]:
        """Return whether each disc could be part of a solution better than the incumbent."""
        return self._disc_bounds > self.value

    def _compute_phase_deadline(self, time_fraction: float) -> float:
        """Return the time at which `time_fraction` of the remaining time will have elapsed."""
        return time_fraction * self._deadline + (1 - time_fraction) * time.monotonic()

    def _construct_solution(self, fractions: Float64Array | None) -> None:
        """Construct a solution greedily or by rounding `fractions`, and improve it by swaps."""
        search = LocalSearch(self._coverage, self._disc_count, self._deadline)
        search.complete_greedily(fractions)
        search.swap_discs(search.selected)
        self._update_incumbent(np.array(search.selected, np.intp))

    def _solve_relaxation(self) -> Float64Array:
        """Lower the bound until the target gap is met or the relaxation has converged. Return its primal solution."""
        deadline = self._compute_phase_deadline(0.7)
        restart_cost = self._coverage.span_bounds.nnz + RESTART_OVERHEAD
        for restart_count, relaxation in enumerate(iterate_relaxation(self._coverage, self._disc_count), start=1):
            self.bound = min(self.bound, relaxation.bound)
            self._disc_bounds = np.minimum(self._disc_bounds, relaxation.disc_bounds)
            self._report_gap()
            duality_gap = self.bound - relaxation.value
            is_expired = time.monotonic() >= deadline
            # Rounding can cost more than a restart, so round only near convergence and after 1, 2, 4, ... restarts.
            is_power_of_two = restart_count.bit_count() == 1
            is_near_convergence = duality_gap < max(self._target_gap, 0.1 * self.gap) * self.bound
            if is_expired or is_power_of_two or is_near_convergence:
                self._construct_solution(relaxation.fractions)
            target_gap = OPTIMAL_GAP if restart_count * restart_cost < EXACT_SOLVE_BUDGET else self._target_gap
            has_converged = duality_gap < 0.1 * self.gap * self.bound
            if is_expired or self._should_stop(target_gap) or has_converged:
                break
        return relaxation.fractions

    def _solve_subproblem(
        self,
        is_included: NDArray[np.bool_],
        target_gap: float,
        time_fraction: float,
        max_nonzeros: int = MILP_MAX_NONZEROS,
    ) -> None:
        """Run HiGHS on the included discs and the incumbent's. The relaxation bounds solutions with any other disc."""
        discs = np.union1d(np.flatnonzero(is_included), self.incumbent)
        subproblem = self._coverage.restrict_to_discs(discs)
        if subproblem.count_cells_per_disc().sum() > max_nonzeros:
            return
        initial_discs = np.searchsorted(discs, self.incumbent)
        deadline = self._compute_phase_deadline(time_fraction)
        solution, bound = solve_milp(
            subproblem, self._disc_count, initial_discs, target_gap, deadline, self._report_gap
        )
        self.bound = min(self.bound, np.delete(self._disc_bounds, discs).max(initial=bound))
        self._update_incumbent(discs[solution])

    def _run_iterated_local_search(self, fractions: Float64Array, max_failures: float) -> None:
        """Perturb the incumbent until `max_failures` consecutive perturbations have not improved it."""
        if self._should_stop(self._target_gap):
            return
        search = LocalSearch(self._coverage, self._disc_count, self._deadline)
        search.set_solution(self.incumbent.tolist())
        search.complete_greedily()
        search.swap_discs(search.selected)
        failure_count = 0
        while failure_count < max_failures and not self._should_stop(self._target_gap):
            failure_count += 1
            if search.value > self.value * (1 + RELATIVE_TOLERANCE):
                self._update_incumbent(np.array(search.selected, np.intp))
                failure_count = 0
            search.perturb_solution(self._rng, fractions)
            self._report_gap()
