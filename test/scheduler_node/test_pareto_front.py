import numpy as np

from scheduler_node.pareto_front import find_pareto_front, prune_pareto_front


def test_front_equals_a_brute_force_search_over_all_limits():
    rng = np.random.default_rng(0)
    for _ in range(20):
        latency_ms, accuracy = rng.integers(1, 30, (2, 60))
        expected = {
            min((-accuracy[index], latency_ms[index]) for index in np.flatnonzero(latency_ms <= limit_ms))
            for limit_ms in range(latency_ms.min(), 30)
        }
        actual = [(-accuracy[index], latency_ms[index]) for index in find_pareto_front(latency_ms, accuracy)]
        assert actual == sorted(expected, reverse=True)


def test_pruning_retains_both_ends_and_the_largest_gain():
    latency_ms = np.array([1.0, 2, 3, 4, 5, 6])
    accuracy = np.array([10.0, 11, 50, 40, 51, 52])
    assert prune_pareto_front(latency_ms, accuracy, 3) == [0, 2, 5]
