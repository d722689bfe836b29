import numpy as np
import pytest
from scipy.spatial import KDTree
from support.discs import write_corridor_log

from dial_node.propose import propose_round
from dial_node.request import Request
from dial_node.retraining.holdout import MARGIN_TILES, split_points, update_holdout
from ugvseg.logs import LogOptions, open_log


def test_one_fifth_is_held_out_with_a_margin_to_the_training_points():
    # A regular grid, aligned with the tiles and the margin, gives exact area fractions.
    coordinates = np.arange(100) / 20 + 0.025
    xy = np.stack(np.meshgrid(coordinates + 40_000, coordinates - 700_000), -1).reshape(-1, 2)
    split = split_points(xy)
    assert split.held_out_mask.mean() == pytest.approx(0.2)
    assert split.training_mask.mean() == pytest.approx(1 - (1 + 2 * MARGIN_TILES) ** 2 / 5)
    distances, _ = KDTree(xy[split.held_out_mask]).query(xy[split.training_mask])
    assert distances.min() >= MARGIN_TILES


def test_straight_road_in_any_direction_has_held_out_and_training_points():
    rng = np.random.default_rng(0)
    road_xy = rng.uniform((-8, -1), (8, 1), (500, 2))
    for angle in rng.uniform(0, np.pi, 200):
        rotated_xy = road_xy @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
        split = split_points(rotated_xy + rng.uniform(-9, 9, 2))
        assert split.held_out_mask.any()
        assert split.training_mask.mean() > 0.3


def test_invalid_point_is_in_neither_mask():
    split = split_points(np.array([[np.nan, 0], [np.inf, 2], [1e300, 0]]))
    assert not (split.held_out_mask | split.training_mask).any()


def test_split_is_unchanged_by_updated_poses_and_applies_to_an_added_log(tmp_path, monkeypatch):
    monkeypatch.setattr("dial_node.propose.write_round_report", lambda path, *_: path.write_text("map"))
    log_paths = [write_corridor_log(tmp_path / "a"), write_corridor_log(tmp_path / "b", scan_count=25)]

    def compute_held_out_masks(logs, poses=None):
        """Propose a round, and return the held-out mask of scan 10 in each log."""
        request = Request(
            logs=logs, project=tmp_path / "p", discs=1, radius_m=7, samples="{log}.samples", maps="site", poses=poses
        )
        project = propose_round(request).project
        holdout = update_holdout(project)
        masks = []
        for record in project.rounds[-1].logs:
            with open_log(record.path, LogOptions(cameras=())) as log:
                masks.append(holdout.split_scan(record.id, 10, next(log.frames(10))).held_out_mask.tolist())
        return masks

    [expected_mask] = compute_held_out_masks(log_paths[:1])
    assert 0 < sum(expected_mask) < len(expected_mask)
    for name, scan_count in (("a", 51), ("b", 25)):
        rotated_poses = (f"0 -1 0 1003 1 0 0 {2 * index} 0 0 1 1.5\n" for index in range(scan_count))
        (tmp_path / f"{name}.txt").write_text("".join(rotated_poses))
    assert compute_held_out_masks(log_paths, poses=str(tmp_path / "{name}.txt")) == [expected_mask, expected_mask]
