import itertools
import threading
import time

import numpy as np
import pytest
from support.discs import build_dense_coverage, generate_information_field, solve_by_brute_force, solve_reference_milp

from dial_node.options import Shape, StoppingCriteria
from dial_node.selection.coverage_matrix import build_coverage_matrix
from dial_node.selection.local_search import LocalSearch
from dial_node.selection.milp import solve_milp
from dial_node.selection.relaxation import iterate_relaxation
from dial_node.selection.solve import solve_max_coverage


def generate_small_problem(seed):
    """The discs overlap heavily, so the greedy solution is often suboptimal and the relaxation often fractional."""
    rng = np.random.default_rng(seed)
    cell_m = rng.choice([0.25, 1, 2])
    origin = rng.choice([0, 5_430_000])
    cells = rng.permutation(np.argwhere(rng.random((14, 14)) < rng.uniform(0.3, 1))) * cell_m + origin
    fields = [np.ones(len(cells)), rng.exponential(size=len(cells)), rng.lognormal(0, 6, len(cells))]
    information = fields[seed % 3] * 10.0 ** rng.integers(-12, 12) * (rng.random(len(cells)) < 0.9)
    centres = rng.uniform(0, 13, (rng.integers(6, 15), 2)) * cell_m + origin
    centres[0] = centres[-1]
    shape = list(Shape)[seed % 2]
    radius_m = rng.uniform(2, 6) * cell_m
    coverage = build_coverage_matrix(cells, information, centres, radius_m, shape)
    z = build_dense_coverage(cells, centres, radius_m, shape)
    disc_count = int(rng.integers(1, 7))
    return coverage, z, information, disc_count


def generate_uniform_problem(side_m, centre_count, radius_m):
    """Return the sparse and dense coverage matrices of a square with uniform information and random centres."""
    cells = np.argwhere(np.ones((side_m, side_m))) * 1.0
    centres = np.random.default_rng(1).uniform(0, side_m, (centre_count, 2))
    coverage = build_coverage_matrix(cells, np.ones(len(cells)), centres, radius_m, Shape.disc)
    return coverage, build_dense_coverage(cells, centres, radius_m)


@pytest.mark.parametrize("first_seed", range(0, 120, 30))
def test_selection_equals_brute_force(first_seed):
    for seed in range(first_seed, first_seed + 30):
        coverage, z, information, disc_count = generate_small_problem(seed)
        selection = solve_max_coverage(coverage, disc_count, StoppingCriteria())
        optimum = solve_by_brute_force(z, information, disc_count)
        union_information = information[z[:, selection.centre_indices].any(axis=1)].sum()
        assert len(set(selection.centre_indices)) == disc_count
        assert selection.value == pytest.approx(union_information, rel=1e-12, abs=0)
        assert selection.value == pytest.approx(optimum, rel=1e-7, abs=0)
        assert optimum <= selection.bound <= optimum * 1.001


@pytest.mark.parametrize("seed", range(12))
def test_every_iterate_bounds_every_selection(seed):
    coverage = generate_small_problem(seed)[0].remove_redundant_discs()
    pairs = itertools.combinations(range(len(coverage)), 2)
    values_by_pair = {pair: coverage.compute_union_information(np.array(pair)) for pair in pairs}
    for relaxation in itertools.islice(iterate_relaxation(coverage, 2), 4):
        assert relaxation.fractions.sum() == pytest.approx(2)
        for pair, value in values_by_pair.items():
            assert value <= min(relaxation.bound, *relaxation.disc_bounds[list(pair)]) * (1 + 1e-9)


@pytest.mark.parametrize("gap", [0, 0.2])
def test_highs_bounds_the_optimum_even_when_it_stops_early(gap):
    for seed in range(12):
        coverage, z, information, disc_count = generate_small_problem(seed)
        coverage = coverage.remove_redundant_discs()
        optimum = solve_by_brute_force(z, information, disc_count)
        discs, bound = solve_milp(coverage, disc_count, np.array([0]), gap, time.monotonic() + 60, lambda: None)
        value = coverage.compute_union_information(discs)
        assert optimum <= bound * (1 + 1e-9)
        assert bound <= value * (1 + gap + 1e-7)


@pytest.mark.parametrize("seed", [13, 21, 25])
def test_an_integrality_gap_is_closed(seed):
    rng = np.random.default_rng(seed)
    cells = np.argwhere(rng.random((30, 30)) < 0.25) * 1.0
    centres = rng.uniform(0, 30, (70, 2))
    z = build_dense_coverage(cells, centres, 6)
    information = np.ones(len(cells))
    optimum = solve_reference_milp(z, information, 9)
    assert solve_reference_milp(z, information, 9, integer=False) > 1.005 * optimum
    coverage = build_coverage_matrix(cells, information, centres, 6, Shape.disc)
    selection = solve_max_coverage(coverage, 9, StoppingCriteria())
    assert (selection.value, selection.bound) == pytest.approx((optimum, optimum))


def test_a_curved_trajectory_in_any_order_matches_the_reference_milp():
    rng = np.random.default_rng(0)
    phase = np.linspace(0, 9, 120)
    trajectory = np.column_stack([60 * np.sin(phase) + 8 * phase, 40 * np.sin(2 * phase)])
    cells, information = generate_information_field(trajectory, 3, 15, rng)
    optimum = solve_reference_milp(build_dense_coverage(cells, trajectory, 15), information, 7)
    for centres in (trajectory, rng.permutation(trajectory)):
        coverage = build_coverage_matrix(cells, information, centres, 15, Shape.disc)
        selection = solve_max_coverage(coverage, 7, StoppingCriteria())
        assert selection.value == pytest.approx(optimum)
        assert optimum * (1 - 1e-9) <= selection.bound <= optimum * 1.001


def test_a_timeout_returns_all_discs_and_reports_the_remaining_gap():
    coverage, z = generate_uniform_problem(60, 500, 7)
    selection = solve_max_coverage(coverage, 30, StoppingCriteria(time_limit_s=0.3))
    assert len(set(selection.centre_indices)) == 30
    assert selection.value == z[:, selection.centre_indices].any(axis=1).sum()
    assert selection.gap > 0.001


def test_an_exception_in_the_poll_callback_stops_the_highs_thread():
    coverage = generate_uniform_problem(20, 80, 4)[0].remove_redundant_discs()
    initial_threads = set(threading.enumerate())

    def interrupt_solver():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        solve_milp(coverage, 10, np.array([0]), 0.0, time.monotonic() + 60, interrupt_solver)
    assert set(threading.enumerate()) <= initial_threads


def test_perturbation_preserves_the_disc_count_and_never_decreases_the_value():
    coverage = generate_uniform_problem(30, 150, 5)[0].remove_redundant_discs()
    search = LocalSearch(coverage, 10, np.inf)
    rng = np.random.default_rng(0)
    search.complete_greedily()
    values = [search.value]
    for _ in range(40):
        search.perturb_solution(rng, np.zeros(len(coverage)))
        values.append(search.value)
        assert len(set(search.selected)) == 10
        assert search.value == pytest.approx(coverage.compute_union_information(np.array(search.selected)))
    assert values == sorted(values)
    assert values[-1] > values[0]


@pytest.mark.parametrize(("cell_information", "disc_count", "expected"), [(0.0, 2, 0), (1.0, 3, 3), (1.0, 9, 3)])
def test_zero_information_or_more_discs_than_centres(cell_information, disc_count, expected):
    cells = np.array([(0.0, 0), (1, 0), (9, 0)])
    centres = np.array([(0.0, 0), (0, 0), (9, 0), (50, 50)])
    coverage = build_coverage_matrix(cells, np.full(3, cell_information), centres, 2, Shape.disc)
    selection = solve_max_coverage(coverage, disc_count, StoppingCriteria())
    assert len(set(selection.centre_indices)) == min(disc_count, 4)
    assert (selection.value, selection.bound) == pytest.approx((expected, expected))
