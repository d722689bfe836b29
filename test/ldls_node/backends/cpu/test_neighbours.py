import numpy as np
import pytest
from scipy.spatial import cKDTree

from ldls_node.backends.cpu.kd_tree import build_tree
from ldls_node.backends.cpu.neighbours import find_nearest_neighbours
from ugvseg.threads import ThreadPool


def sample_sphere_and_centre(rng):
    directions = rng.normal(size=(2000, 3))
    return np.r_[[[0, 0, 0]], directions / np.linalg.norm(directions, axis=1, keepdims=True)]


CLOUDS = {
    "uniform": lambda rng: rng.uniform(-20, 20, (3000, 3)),
    "mixed scales": lambda rng: rng.normal(size=(3000, 3)) * 10 ** rng.uniform(-6, 3, (3000, 1)),
    "duplicates": lambda rng: rng.normal(size=(40, 3))[rng.integers(40, size=3000)],
    "identical": lambda rng: np.ones((3000, 3)),
    "lattice": lambda rng: np.mgrid[:14, :14, :14].reshape(3, -1).T,
    "line": lambda rng: np.outer(rng.exponential(5, 3000), (1, 0, 0)),
    "sphere and centre": sample_sphere_and_centre,
    "fewer than k": lambda rng: rng.normal(size=(5, 3)),
}


def assert_rows_have_no_duplicates(neighbours):
    assert (np.diff(np.sort(neighbours, axis=1)) > 0).all()


@pytest.mark.parametrize("k", [1, 2, 8, 25])
@pytest.mark.parametrize("cloud_name", CLOUDS)
def test_neighbours_are_exact_and_sorted_by_distance(cloud_name, k):
    xyz = np.ascontiguousarray(CLOUDS[cloud_name](np.random.default_rng(k)), np.float32)
    rows = np.arange(len(xyz), dtype=np.int32)
    tree_a = build_tree(xyz, rows[rows % 3 > 0])
    tree_b = build_tree(xyz, rows[rows % 3 == 0])
    xyz_a = xyz[tree_a.rows].astype(float)
    thread_pool = ThreadPool()
    for queries in (tree_a, tree_b):
        neighbours = find_nearest_neighbours(tree_a, queries, k, thread_pool)
        query_xyz = xyz[queries.rows].astype(float)
        distances = np.linalg.norm(xyz_a[neighbours] - query_xyz[:, None], axis=2)
        expected_distances, _ = cKDTree(xyz_a).query(query_xyz, min(k, len(xyz_a)))
        np.testing.assert_allclose(distances, expected_distances.reshape(len(query_xyz), -1), rtol=1e-5)
        assert_rows_have_no_duplicates(neighbours)
        np.testing.assert_array_equal(neighbours[:, :1], find_nearest_neighbours(tree_a, queries, 1, thread_pool))
    np.testing.assert_array_equal(find_nearest_neighbours(tree_a, tree_a, k, thread_pool)[:, 0], np.arange(len(xyz_a)))


def test_points_with_denormal_coordinates_form_one_leaf():
    """Integer coordinates that are misread as floats produce such a cloud."""
    xyz = np.random.default_rng(0).integers(1, 50_000, (1000, 3), np.int32).view(np.float32)
    tree = build_tree(xyz, np.arange(len(xyz), dtype=np.int32))
    assert len(tree.leaves) == 1
    neighbours = find_nearest_neighbours(tree, tree, 25, ThreadPool())
    np.testing.assert_array_equal(neighbours[:, 0], np.arange(len(xyz)))
    assert_rows_have_no_duplicates(neighbours)
