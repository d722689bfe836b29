"""An upper bound from the dual of the linear relaxation, by a first-order method whose every iterate is feasible.

For any dual variables t_j in [0, 1], the information in the union of N discs is at most sum_j (1 - t_j) I_j plus the
N largest disc sums of t_j I_j. The iteration only searches for a t that makes this bound tight.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dial_node.selection.coverage_matrix import CoverageMatrix, Float64Array

STEPS_PER_RESTART = 25
DUAL_STEP_SCALE = 0.08
"""Multiplies the step size of t and divides that of x. The convergence condition fixes their product."""
UNIFORM_STEP_WEIGHT = 0.1
"""Weight of the uniform term in the step size of x, so that a disc with x = 0 can become active again."""


@dataclass(frozen=True)
class Relaxation:
    """One iterate. The optimum of the linear relaxation lies between `value` and `bound`."""

    fractions: Float64Array
    """(n,), the primal variables x: the selected fraction of each disc."""
    value: float
    bound: float
    disc_bounds: Float64Array
    """(n,), for each disc an upper bound on every selection that includes it."""


def iterate_relaxation(coverage: CoverageMatrix, disc_count: int) -> Iterator[Relaxation]:
    """Yield the iterate at each restart of the reflected Halpern primal-dual hybrid gradient (PDHG) method.

    Each restart sets a disc's step size in proportion to its current fraction. Hundreds of discs cover a cell but few
    are active, so this preconditioning converges in far fewer steps than uniform step sizes.
    """
    information = coverage.information
    scores = np.maximum(coverage.compute_disc_scores(), 1e-12 * information.sum())
    x = np.full(len(coverage), disc_count / len(coverage))
    t = np.full(len(information), 0.5)
    while True:
        step_weights = x + UNIFORM_STEP_WEIGHT * disc_count / len(coverage)
        x_step_sizes = step_weights / scores / DUAL_STEP_SCALE
        t_step_sizes = DUAL_STEP_SCALE / coverage.sum_per_cell(step_weights)
        x_anchor = x_halpern = x
        t_anchor = t_halpern = t
        for step in range(STEPS_PER_RESTART):
            x_gradient = coverage.sum_per_disc(information * t_halpern)
            x = _project_onto_simplex(x_halpern + x_step_sizes * x_gradient, x_step_sizes, disc_count)
            x_reflected = 2 * x - x_halpern
            t = (t_halpern + t_step_sizes * (1 - coverage.sum_per_cell(x_reflected))).clip(0, 1)
            anchor_weight = 1 / (step + 2)
            x_halpern = (1 - anchor_weight) * x_reflected + anchor_weight * x_anchor
            t_halpern = (1 - anchor_weight) * (2 * t - t_halpern) + anchor_weight * t_anchor
        yield _compute_bounds(coverage, disc_count, x, t)


def _compute_bounds(coverage: CoverageMatrix, disc_count: int, x: Float64Array, t: Float64Array) -> Relaxation:
    weighted_information = coverage.information * t
    dual_scores = coverage.sum_per_disc(weighted_information)
    largest_scores = np.partition(dual_scores, -disc_count)[-disc_count:]
    bound = float((coverage.information - weighted_information).sum() + largest_scores.sum())
    covered_fractions = np.minimum(coverage.sum_per_cell(x), 1)
    value = float((coverage.information * covered_fractions).sum())
    reduced_costs = np.maximum(largest_scores.min() - dual_scores, 0)
    return Relaxation(x, value, bound, bound - reduced_costs)


def _project_onto_simplex(x: Float64Array, step_sizes: Float64Array, total: int) -> Float64Array:
    """Return the nearest x >= 0 that sums to `total`, in the metric of `step_sizes` (Michelot's algorithm)."""
    active = np.arange(len(x))
    while True:
        multiplier = (x[active].sum() - total) / step_sizes[active].sum()
        next_active = active[x[active] > multiplier * step_sizes[active]]
        if len(next_active) in (0, len(active)):
            return np.asarray(np.maximum(x - multiplier * step_sizes, 0))
        active = next_active
