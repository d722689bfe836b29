import numpy as np
import pytest
from support.discs import build_dense_coverage

from dial_node.options import Shape
from dial_node.selection import coverage_matrix
from dial_node.selection.coverage_matrix import build_coverage_matrix, concatenate_matrices, find_covered_cells
from ugvseg.errors import UgvsegError


def generate_problem(seed):
    """Return shuffled cells on a 0.5 m lattice, their information, and 12 centres."""
    rng = np.random.default_rng(seed)
    cells = rng.permutation(np.argwhere(rng.random((14, 14)) < 0.7)) * 0.5 - 3
    information = rng.exponential(size=len(cells)) * (rng.random(len(cells)) < 0.9)
    return cells, information, rng.uniform(-5, 5, (12, 2))


@pytest.mark.parametrize("shape", Shape)
@pytest.mark.parametrize("seed", range(5))
def test_spans_match_the_dense_matrix_and_reductions_preserve_union_information(seed, shape):
    cells, information, centres = generate_problem(seed)
    z = build_dense_coverage(cells, centres, 1.7, shape)
    coverage = build_coverage_matrix(cells, information, centres, 1.7, shape)
    assert coverage.compute_disc_scores() == pytest.approx((information @ z)[coverage.centre_indices])
    covered_cells = find_covered_cells(cells, centres[:3], 1.7, shape)
    expected_cells = np.flatnonzero(z[:, :3].any(axis=1))
    assert sorted(covered_cells) == expected_cells.tolist()
    rng = np.random.default_rng(seed)
    for reduced in (coverage, coverage.remove_redundant_discs(), coverage.restrict_to_discs(np.arange(0, 12, 2))):
        for _ in range(10):
            discs = rng.choice(len(reduced), 3, replace=False)
            expected = information[z[:, reduced.centre_indices[discs]].any(axis=1)].sum()
            assert reduced.compute_union_information(discs) == pytest.approx(expected)


def test_reduction_merges_equivalent_cells_and_removes_duplicate_and_empty_discs():
    cells, information, centres = generate_problem(0)
    centres = np.concatenate([centres, centres, [(99, 99)]])
    z = build_dense_coverage(cells, centres, 2)[information > 0]
    reduced = build_coverage_matrix(cells, information, centres, 2, Shape.disc).remove_redundant_discs()
    assert reduced.cell_count == len(np.unique(z[z.any(axis=1)], axis=0))
    assert len(reduced) == np.unique(z[:, z.any(axis=0)], axis=1).shape[1]


@pytest.mark.parametrize("origin", [(0, 0), (456_000, 5_430_000)])
def test_cells_on_the_boundary_are_covered(origin):
    cells = np.argwhere(np.ones((21, 21))) - 10.0 + origin
    assert len(find_covered_cells(cells, np.array([origin], float), 5, Shape.disc)) == 81
    assert len(find_covered_cells(cells, np.array([origin], float), 5, Shape.square)) == 121


def test_concatenated_maps_do_not_overlap():
    coverage = build_coverage_matrix(*generate_problem(1), 2, Shape.disc)
    combined = concatenate_matrices([coverage, coverage])
    disc_score = coverage.compute_disc_scores()[3]
    assert disc_score > 0
    assert combined.compute_union_information(np.array([3, 15])) == pytest.approx(2 * disc_score)
    assert combined.centre_indices[15] == coverage.centre_indices[3] + 12


def test_a_problem_above_the_span_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(coverage_matrix, "MAX_SPAN_COUNT", 10)
    with pytest.raises(UgvsegError, match="larger cells"):
        build_coverage_matrix(*generate_problem(0), 2, Shape.disc)
