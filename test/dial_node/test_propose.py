import dataclasses
import math
import shutil
import threading

import numpy as np
import pytest
from support.discs import build_dense_coverage, track_open_logs, write_corridor_log
from support.models import build_conv_graph

from dial_node.project.directory import lock_project, read_project
from dial_node.propose import propose_round
from dial_node.request import Request
from dial_node.scoring import score_cache
from dial_node.scoring.chunk import get_scan_positions
from dial_node.selection import strategies
from ugvseg.errors import UgvsegError
from ugvseg.logs import LogOptions, open_log, write_bag, write_kitti
from ugvseg.networks.lidar_card import write_lidar_card
from ugvseg.networks.model import STARTER_DIRECTORY, load_model
from ugvseg.sim import Drive

SMALL_SENSORS = {"beams": 16, "columns": 256, "width": 128, "height": 64}


@pytest.fixture(autouse=True)
def _stub_map_drawing(monkeypatch):
    """Drawing takes most of a small round's time, and is tested with the commands."""
    monkeypatch.setattr("dial_node.propose.write_round_report", lambda path, *_: path.write_text("map"))


@pytest.fixture
def log_path(tmp_path):
    return write_corridor_log(tmp_path / "log")


@pytest.fixture
def run_round(tmp_path):
    def propose_with_defaults(*log_paths, project="project", on_progress=lambda _: None, **overrides):
        request_fields = {"discs": 1, "radius_m": 6, "samples": "{log}.samples"} | overrides
        return propose_round(
            Request(logs=log_paths, project=tmp_path / project, **request_fields), on_progress=on_progress
        )

    return propose_with_defaults


def get_centres_x(proposal):
    return [round(disc.centre[0]) for disc in proposal.round.discs]


def write_rotated_poses(path):
    """Write KITTI poses that run along y from (1000, 0), where the log's run along x from the origin."""
    pose_lines = [f"0 -1 0 1000 1 0 0 {2 * index} 0 0 1 1.5\n" for index in range(51)]
    path.write_text("".join(pose_lines))
    return str(path)


@pytest.mark.parametrize("write_log", [write_kitti, write_bag])
def test_discs_are_centred_on_the_uncertainty_peaks_and_have_the_analytic_value(tmp_path, run_round, write_log):
    proposal = run_round(write_corridor_log(tmp_path / "log", write_log=write_log), discs=2)
    assert get_centres_x(proposal) == [30, 70]
    nats_per_cell = math.log(2) + 0.95 * math.log(0.95) + 0.05 * math.log(0.05)
    cell_count = 112
    assert proposal.round.discs[0].information == pytest.approx(cell_count * nats_per_cell, rel=1e-5)
    assert proposal.round.gap < 1e-6
    assert read_project(tmp_path / "project").rounds == (proposal.round,)


def test_a_later_round_excludes_earlier_discs_after_the_log_is_moved(tmp_path, log_path, run_round):
    assert get_centres_x(run_round(log_path)) == [30]
    moved_path = log_path.rename(tmp_path / "moved")
    second = run_round(moved_path, samples=f"{log_path}.samples", shape="square")
    assert get_centres_x(second) == [70]
    assert (second.round.discs[0].name, second.round.discs[0].shape) == ("r2d1", "square")


def test_earlier_discs_are_transformed_to_new_poses_in_utm(tmp_path, log_path, run_round):
    first = run_round(log_path)
    lines = [f"{(index + 1) / 10} {456_000 + 2 * index} 5430000 301.5 0 0 0 1" for index in range(51)]
    (tmp_path / "log.tum").write_text("\n".join(lines))
    second = run_round(log_path, poses=str(tmp_path / "{name}.tum"))
    assert second.round.discs[0].centre == (456_070, 5_430_000, 301.5)
    assert np.array_equal(second.maps[0].columns.information, first.maps[0].columns.information)


def test_a_veto_is_transformed_to_new_poses(tmp_path, log_path, run_round):
    run_round(log_path, veto="30,3,5")
    second = run_round(log_path, poses=write_rotated_poses(tmp_path / "slam.txt"), discs=2)
    assert second.maps[0].vetoes[0].centre == pytest.approx((997, 30))
    assert all(abs(disc.centre[1] - 30) > 10 for disc in second.round.discs)


def test_withdrawing_a_disc_vetoes_its_transformed_centre(tmp_path, log_path, run_round):
    run_round(log_path)
    run_round(log_path, poses=write_rotated_poses(tmp_path / "slam.txt"), veto="r1d1")
    assert read_project(tmp_path / "project").vetoes[0].centre == (1000, 30)
    assert run_round(log_path).maps[0].vetoes[0].centre == (30, 0)


def test_discs_of_a_deleted_log_use_its_latest_poses_and_need_no_cached_scores(tmp_path, log_path, run_round):
    run_round(log_path, maps="site")
    run_round(log_path, poses=write_rotated_poses(tmp_path / "slam.txt"))
    shutil.rmtree(log_path)
    shutil.rmtree(tmp_path / "project" / "scores")
    third = run_round(write_corridor_log(tmp_path / "other", scan_count=25), maps="site")
    assert [disc.centre[:2] for disc in third.maps[0].earlier_discs] == [(1000, 30), (1000, 70)]


def test_a_moved_log_with_new_poses_is_identified(tmp_path, log_path, run_round):
    run_round(log_path)
    moved_path = log_path.rename(tmp_path / "moved")
    second = run_round(moved_path, samples=f"{log_path}.samples", poses=write_rotated_poses(tmp_path / "slam.txt"))
    assert second.round.discs[0].centre[:2] == (1000, 70)


def test_a_different_recording_at_the_same_path_is_a_new_log(log_path, run_round):
    first = run_round(log_path)
    time_lines = [f"{86_400 + index / 10}\n" for index in range(51)]
    (log_path / "times.txt").write_text("".join(time_lines))
    second = run_round(log_path)
    assert get_centres_x(second) == get_centres_x(first)
    assert second.round.logs[0].map != first.round.logs[0].map


def test_changing_a_pose_file_outside_a_kitti_sequence_invalidates_the_scores(tmp_path, run_round):
    log_path = write_corridor_log(tmp_path / "sequences" / "03")
    poses_path = tmp_path / "poses" / "03.txt"
    poses_path.parent.mkdir()
    lines = (log_path / "poses.txt").rename(poses_path).read_text().splitlines(keepends=True)
    run_round(log_path)
    poses_path.write_text("".join(reversed(lines)))
    with open_log(log_path, LogOptions(cameras=())) as log:
        expected = [frame.map_from_lidar[:3, 3] for frame in log.frames()]
    (scans,) = run_round(log_path).maps[0].scans.values()
    assert np.array_equal(get_scan_positions(scans), expected)


def test_the_bound_covers_every_scan_position_unless_candidates_are_subsampled(
    tmp_path, run_round, monkeypatch, caplog
):
    log_path = write_corridor_log(tmp_path / "log", peaks_x_m=(4.6,), scan_count=30, step_m=0.25)
    proposal = run_round(log_path)
    columns = proposal.maps[0].columns
    (scans,) = proposal.maps[0].scans.values()
    optimum = (columns.information @ build_dense_coverage(columns.xy, get_scan_positions(scans)[:, :2], 6)).max()
    assert (proposal.round.value, proposal.round.bound) == pytest.approx((optimum, optimum))
    monkeypatch.setattr(strategies, "SUBSAMPLING_SPAN_THRESHOLD", 100)
    with caplog.at_level("INFO"):
        assert run_round(log_path, project="subsampled").round.bound < optimum
    assert "one candidate centre per cell" in caplog.text


def test_logs_are_read_with_the_maximum_transform_timeout_unless_another_is_specified(tmp_path, log_path):
    request = Request(logs=log_path, project=tmp_path / "project", discs=1, radius_m=6, samples="{log}.samples")
    assert propose_round(request).round.logs[0].options.transform_timeout_ms == 1000
    assert propose_round(request, LogOptions(transform_timeout_ms=20)).round.logs[0].options.transform_timeout_ms == 20


def test_a_tilde_without_a_user_name_is_not_expanded(log_path, run_round):
    with pytest.raises(UgvsegError, match=r"no samples directory at .*~old copy"):
        run_round(log_path, samples="~old copy")


def test_a_disc_lists_every_scan_with_a_point_in_it(tmp_path, log_path, run_round):
    proposal = run_round(log_path)
    (disc,) = proposal.round.discs
    (record,) = proposal.round.logs
    scans = np.load(tmp_path / "project" / "rounds" / "001" / "scans" / f"{record.id}.npy", allow_pickle=False)
    with open_log(record.path, record.options) as log:
        offsets = [
            frame.scan.xyz + position - disc.centre
            for frame, position in zip(log.frames(), get_scan_positions(scans), strict=True)
        ]
    distances_by_scan = [np.hypot(*offset.T[:2]) for offset in offsets]
    intersecting_scans = {index for index, distances_m in enumerate(distances_by_scan) if (distances_m <= 6).any()}
    listed_scans = {index for scan_range in disc.scan_ranges for index in range(scan_range.start, scan_range.stop)}
    assert intersecting_scans <= listed_scans
    # The maximum range is 10.65 m, so the scans within 16.65 m of scan 15 are listed. They are 2 m apart.
    assert listed_scans == set(range(7, 24))
    assert (scans["name"][disc.scan_index], scans["points"][disc.scan_index]) == ("000015", 256)


def test_halving_the_speed_doubles_only_the_sum_pooled_score(tmp_path, run_round):
    centre_xy = Drive(40).compute_pose(25)[:2, 3]
    for speed_m_s in (5, 10):
        drive = Drive(400 // speed_m_s, speed_m_s=speed_m_s, **SMALL_SENSORS)
        write_kitti(tmp_path / f"log{speed_m_s}", drive.frames())

    def compute_disc_score(speed_m_s, pool):
        proposal = run_round(tmp_path / f"log{speed_m_s}", project=f"project{speed_m_s}", samples=None, pool=pool)
        columns = proposal.maps[0].columns
        return columns.information[np.hypot(*(columns.xy - centre_xy).T) < 15].sum()

    assert compute_disc_score(5, "sum") / compute_disc_score(10, "sum") == pytest.approx(2, abs=0.1)
    # Twice as many samples have more extreme values, so `max` increases and `min` decreases.
    assert 1 < compute_disc_score(5, "max") / compute_disc_score(10, "max") < 1.3
    assert 0.7 < compute_disc_score(5, "min") / compute_disc_score(10, "min") < 1


def test_unobserved_points_do_not_zero_a_voxels_minimum(tmp_path, log_path, run_round):
    expected = run_round(log_path, pool="min", project="reference").round.value
    np.save(tmp_path / "log.samples" / "000015.npy", np.zeros((2, 256, 2), np.float32))
    assert run_round(log_path, pool="min").round.value == expected


def test_separate_maps_use_one_budget_and_a_common_map_has_no_duplicate_discs(tmp_path, run_round):
    first_log = write_corridor_log(tmp_path / "a")
    second_log = write_corridor_log(tmp_path / "b", scan_count=25, peaks_x_m=(30,))
    separate = run_round(first_log, second_log, discs=2)
    assert sorted((disc.map, disc.centre[0]) for disc in separate.round.discs) == [("a", 30), ("b", 30)]
    common = run_round(first_log, second_log, first_log, discs=2, maps="site", project="common")
    assert get_centres_x(common) == [30, 70]
    assert len({scan_range.log_id for scan_range in common.round.discs[0].scan_ranges}) == 2


def test_a_veto_persists_in_later_rounds_and_can_withdraw_a_disc(log_path, run_round):
    assert get_centres_x(run_round(log_path, veto="30,0,5")) == [70]
    second = run_round(log_path, veto="r1d1", discs=3)
    assert all(abs(x - 30) > 11 and abs(x - 70) > 12 for x in get_centres_x(second))
    assert [disc.name for disc in second.project.discs] == ["r2d1", "r2d2", "r2d3"]
    with pytest.raises(UgvsegError, match="exclude every candidate centre"):
        run_round(log_path, veto="log: 50, 0, 100")


@pytest.mark.parametrize("veto", ["30", "1,2,-3", "nan,0", "r9d9", "unknown_map:1,2"])
def test_an_invalid_veto_is_rejected_before_scoring(tmp_path, log_path, run_round, veto):
    with pytest.raises(UgvsegError, match=f"veto '{veto}'"):
        run_round(log_path, veto=veto)
    assert not list(tmp_path.glob("project/scores/*"))


def test_a_veto_that_excludes_no_candidate_logs_a_warning(log_path, run_round, caplog):
    assert get_centres_x(run_round(log_path, veto=["70,0", "0,700"])) == [30]
    assert [message for message in caplog.messages if "veto" in message] == [
        "the veto 0,700 excludes no candidate disc of these logs; check its coordinates"
    ]


def test_hours_round_down_to_whole_discs_and_zero_gain_discs_are_omitted(log_path, run_round):
    assert len(run_round(log_path, discs=None, hours=10.4).round.discs) == 2
    assert len(run_round(log_path, discs=None, hours=0.3, hours_per_disc=0.1).round.discs) == 3
    assert len(run_round(log_path, discs=5, radius_m=200).round.discs) == 1
    with pytest.raises(UgvsegError, match="no information remains"):
        run_round(log_path)


def test_the_frames_baseline_selects_adjacent_scans_and_never_repeats_one(log_path, run_round):
    assert sorted(get_centres_x(run_round(log_path, pool="frames", discs=3))) == [28, 30, 32]
    (disc,) = run_round(log_path, pool="frames").round.discs
    assert disc.centre[0] in (26, 34)
    scan_index = disc.centre[0] // 2
    assert [(scan_range.start, scan_range.stop) for scan_range in disc.scan_ranges] == [(scan_index, scan_index + 1)]


def test_the_random_baseline_is_seeded_and_reports_the_optimal_bound(log_path, run_round):
    optimal_round = run_round(log_path, discs=2).round
    first, same_seed, other_seed = (
        run_round(log_path, discs=2, pool="random", seed=seed, project=f"project{index}")
        for index, seed in enumerate((1, 1, 2))
    )
    assert get_centres_x(first) == get_centres_x(same_seed) != get_centres_x(other_seed)
    assert first.round.value < first.round.bound == optimal_round.bound


def test_an_interrupted_run_resumes_and_rescores_a_corrupt_chunk(tmp_path, log_path, run_round, monkeypatch):
    monkeypatch.setattr(score_cache, "SCANS_PER_CHUNK", 10)

    def interrupt_scoring(progress):
        if progress.completed_count == 35:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_round(log_path, on_progress=interrupt_scoring)
    assert not read_project(tmp_path / "project").rounds
    next(tmp_path.glob("project/scores/*/*/00000010.npz")).write_bytes(b"PK\x03\x04")
    updates = []
    resumed = run_round(log_path, pool="sum", on_progress=updates.append)
    assert [progress.completed_count for progress in updates if progress.total_count] == list(range(20, 52))
    assert resumed.round.discs == run_round(log_path, pool="sum", project="reference").round.discs


def test_a_chunk_with_another_format_version_is_scored_again(tmp_path, log_path, run_round):
    run_round(log_path)
    (chunk_path,) = tmp_path.glob("project/scores/*/*/*.npz")
    with np.load(chunk_path) as archive:
        arrays = dict(archive)
    assert arrays.pop("version") == score_cache.FORMAT_VERSION
    np.savez(chunk_path, **arrays, version=score_cache.FORMAT_VERSION + 1)
    updates = []
    assert get_centres_x(run_round(log_path, on_progress=updates.append)) == [70]
    assert [progress.completed_count for progress in updates if progress.total_count] == list(range(52))


def test_a_moved_log_reuses_its_scores(tmp_path, log_path, run_round):
    run_round(log_path)
    updates = []
    run_round(log_path.rename(tmp_path / "moved"), samples=f"{log_path}.samples", on_progress=updates.append)
    assert [progress.completed_count for progress in updates if progress.total_count] == [51]


def test_changed_samples_invalidate_and_replace_the_scores(tmp_path, log_path, run_round):
    run_round(log_path)
    write_corridor_log(tmp_path / "other", peaks_x_m=(50,))
    shutil.copytree(tmp_path / "other.samples", tmp_path / "log.samples", dirs_exist_ok=True)
    assert get_centres_x(run_round(log_path)) == [50]
    assert len(list(tmp_path.glob("project/scores/*/*"))) == 1


@pytest.mark.parametrize("write_log", [write_kitti, write_bag])
def test_a_scoring_error_closes_the_log_and_its_threads_and_releases_the_lock(
    tmp_path, run_round, monkeypatch, write_log
):
    log_path = write_corridor_log(tmp_path / "log", scan_count=20, write_log=write_log)
    (tmp_path / "log.samples" / "000005.npy").unlink()
    open_logs = track_open_logs(monkeypatch)
    initial_threads = set(threading.enumerate())
    # `error_info` retains the traceback, as dial_node does, so garbage collection cannot do the cleanup.
    with pytest.raises(UgvsegError) as error_info:
        run_round(log_path)
    assert not open_logs
    assert set(threading.enumerate()) <= initial_threads
    with lock_project(tmp_path / "project") as project:
        assert not project.rounds
    error_info.match("cannot read the samples")


def test_a_write_error_leaves_the_project_unchanged(tmp_path, log_path, run_round, monkeypatch):
    first = run_round(log_path)
    with monkeypatch.context() as patch:
        patch.setattr(
            "dial_node.propose.write_round_report", lambda path, *_: (path / "missing" / "file").write_text("")
        )
        with pytest.raises(FileNotFoundError):
            run_round(log_path)
    assert read_project(tmp_path / "project").rounds == (first.round,)
    assert run_round(log_path).round.number == 2


def test_a_second_writer_a_non_project_directory_and_a_newer_format_are_rejected(tmp_path, log_path, run_round):
    with (
        lock_project(tmp_path / "project", create=True),
        pytest.raises(UgvsegError, match="another process is writing"),
    ):
        run_round(log_path)
    with pytest.raises(UgvsegError, match="neither a project nor an empty directory"):
        run_round(log_path, project="log.samples")
    (tmp_path / "project" / "project.yaml").write_text("format: ugvseg-dial\nversion: 2\nnew_key: 1")
    with pytest.raises(UgvsegError, match="has format version 2"):
        run_round(log_path)


@pytest.mark.parametrize("write_log", [write_kitti, write_bag])
def test_a_log_without_poses_is_rejected(tmp_path, run_round, write_log):
    frames = (dataclasses.replace(frame, map_from_lidar=None) for frame in Drive(2, **SMALL_SENSORS).frames())
    write_log(tmp_path / "log", frames)
    with pytest.raises(UgvsegError, match=r"has no poses.*--poses"):
        run_round(tmp_path / "log", samples=None)
    assert not (tmp_path / "project").exists()


def test_a_partly_corrupt_bag_is_reported_and_its_readable_scans_are_scored(tmp_path, run_round, caplog, monkeypatch):
    log_path = write_corridor_log(tmp_path / "log", write_log=write_bag)
    content = bytearray((log_path / "log.mcap").read_bytes())
    content[len(content) // 2 : len(content) // 2 + 9000] = bytes(9000)
    (log_path / "log.mcap").write_bytes(content)
    assert run_round(log_path).round.value > 0
    assert "damaged" in caplog.text
    monkeypatch.setattr("ugvseg.logs.storage.bag.MAX_LOST_MESSAGES", 0)
    with pytest.raises(UgvsegError, match="lists 51 scans, but some are damaged"):
        run_round(log_path, project="second_project")


def test_the_lidar_network_scores_the_whole_scan_and_the_camera_adds_only_in_its_view(tmp_path):
    write_kitti(tmp_path / "log", Drive(2, **SMALL_SENSORS).frames())
    request = Request(logs=tmp_path / "log", project=tmp_path / "project", discs=1, radius_m=6)
    lidar_only = propose_round(request, LogOptions(cameras=())).maps[0].columns
    with_camera = propose_round(request).maps[0].columns

    def sum_behind_robot(columns):
        return columns.information[columns.xy[:, 0] < -5].sum()

    assert sum_behind_robot(with_camera) == pytest.approx(sum_behind_robot(lidar_only))
    assert sum_behind_robot(lidar_only) > 0.2 * lidar_only.information.sum()
    assert with_camera.information.sum() > 1.01 * lidar_only.information.sum()


def test_changing_only_the_lidar_network_invalidates_the_scores(tmp_path, run_round):
    write_kitti(tmp_path / "log", Drive(2, **SMALL_SENSORS).frames())
    model_directory = shutil.copytree(STARTER_DIRECTORY, tmp_path / "model")
    first = run_round(tmp_path / "log", samples=None, model=model_directory)
    write_lidar_card(load_model().lidar.card.model_copy(update={"dropout": 0.6}), model_directory / "lidar.yaml")
    second = run_round(tmp_path / "log", samples=None)
    assert second.round.model_fingerprint != first.round.model_fingerprint
    assert second.maps[0].columns.information.sum() > 1.2 * first.maps[0].columns.information.sum()


def test_a_model_without_dropout_supports_only_entropy(tmp_path, run_round):
    write_kitti(tmp_path / "log", Drive(2, **SMALL_SENSORS).frames())
    build_conv_graph().save_model(tmp_path / "model")
    overrides = {"samples": None, "model": tmp_path / "model"}
    with pytest.raises(UgvsegError, match=r"has no dropout.*--entropy"):
        run_round(tmp_path / "log", **overrides)
    request = Request(logs=tmp_path / "log", project=tmp_path / "project", discs=1, **overrides)
    with pytest.raises(UgvsegError, match="has no LiDAR network"):
        propose_round(request, LogOptions(cameras=()))
    assert run_round(tmp_path / "log", entropy=True, **overrides).round.value > 0
