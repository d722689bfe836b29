"""The mixed-integer linear program of DiAL step 4, solved by HiGHS on a reduced problem."""

import time
from collections.abc import Callable
from typing import Any

import highspy
import numpy as np
from scipy import sparse

from dial_node.selection.coverage_matrix import CoverageMatrix, Float64Array, IndexArray, concatenate_ranges

OBJECTIVE_SCALE = 1e6
"""HiGHS's tolerances are absolute, so the information is scaled to this total."""
POLL_PERIOD_S = 0.2


def solve_milp(
    coverage: CoverageMatrix,
    disc_count: int,
    initial_discs: IndexArray,
    target_gap: float,
    deadline: float,
    on_poll: Callable[[], None],
) -> tuple[IndexArray, float]:
    """Run branch and bound, warm-started from `initial_discs`. `on_poll` may raise to cancel it.

    Return the best discs and the upper bound, which is infinite if HiGHS computed none before `deadline`.
    """
    scale = OBJECTIVE_SCALE / coverage.information.sum()
    objective, z = _build_objective_and_constraints(coverage)

    highs: Any = highspy.Highs()  # type: ignore[no-untyped-call, unused-ignore]
    program = _build_program(scale * objective, z, disc_count)
    highs.setOptionValue("output_flag", False)
    # Presolve removes little after `CoverageMatrix.restrict_to_discs`, and rarely checks the time limit.
    highs.setOptionValue("presolve", "off")
    highs.setOptionValue("mip_rel_gap", target_gap)
    highs.setOptionValue("time_limit", max(deadline - time.monotonic(), 0.0))
    highs.passModel(program)
    highs.setSolution(_build_solution(z, initial_discs))
    _run_interruptibly(highs, on_poll)

    solution = highs.getSolution()
    best_discs = initial_discs
    if solution.value_valid:
        best_discs = np.flatnonzero(np.array(solution.col_value[: len(coverage)]) > 0.5)
    bound = highs.getInfo().mip_dual_bound / scale
    valid_statuses = (highspy.HighsModelStatus.kOptimal, highspy.HighsModelStatus.kTimeLimit)
    has_bound = highs.getModelStatus() in valid_statuses and bound > 0
    return best_discs, bound if has_bound else np.inf


def _build_objective_and_constraints(coverage: CoverageMatrix) -> tuple[Float64Array, sparse.csc_matrix]:
    """Return the objective coefficients of x and then v, and the rows of z that have a variable v.

    A cell that only one disc covers needs no variable: its information is added to that disc's coefficient.
    """
    bounds = coverage.span_bounds.indices
    cells = concatenate_ranges(bounds[::2], bounds[1::2])
    column_ends = np.cumsum(coverage.count_cells_per_disc())
    column_starts = np.append(0, column_ends).astype(np.intp)
    matrix_shape = (coverage.cell_count, len(coverage))
    z = sparse.csc_matrix((np.ones(len(cells)), cells, column_starts), shape=matrix_shape)
    is_overlap = np.bincount(cells) > 1
    objective = np.append(z.T @ (coverage.information * ~is_overlap), coverage.information[is_overlap])
    return objective, z[is_overlap]


def _build_program(objective: Float64Array, z: sparse.csc_matrix, disc_count: int) -> highspy.HighsLp:
    """Maximise objective @ (x, v) subject to sum(x) <= disc_count, v <= z @ x, x binary and 0 <= v <= 1."""
    cell_count, candidate_count = z.shape
    matrix = sparse.bmat([[np.ones((1, candidate_count)), None], [-z, sparse.identity(cell_count)]], format="csc")
    program = highspy.HighsLp()
    program.num_row_, program.num_col_ = matrix.shape
    program.sense_ = highspy.ObjSense.kMaximize
    program.col_cost_ = objective
    program.col_lower_ = np.zeros(len(objective))
    program.col_upper_ = np.ones(len(objective))
    program.row_lower_ = np.full(program.num_row_, -np.inf)
    program.row_upper_ = np.append(disc_count, np.zeros(cell_count))
    program.a_matrix_.start_ = matrix.indptr
    program.a_matrix_.index_ = matrix.indices
    program.a_matrix_.value_ = matrix.data
    variable_type = highspy.HighsVarType
    program.integrality_ = [variable_type.kInteger] * candidate_count + [variable_type.kContinuous] * cell_count
    return program


def _build_solution(z: sparse.csc_matrix, discs: IndexArray) -> highspy.HighsSolution:
    x = np.bincount(discs, minlength=z.shape[1]).astype(float)
    solution = highspy.HighsSolution()
    solution.col_value = np.append(x, np.minimum(z @ x, 1))
    return solution


def _run_interruptibly(highs: Any, on_poll: Callable[[], None]) -> None:
    """Solve on a separate thread, so that this thread can handle Ctrl-C and report progress."""
    highs.HandleUserInterrupt = True
    thread = highs.startSolve()
    try:
        while thread.is_alive():
            on_poll()
            thread.join(POLL_PERIOD_S)
    finally:
        highs.cancelSolve()
        thread.join()
