"""The kernels' results, compared with the reference implementation and the CPU backend."""

from contextlib import closing
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from scipy.spatial import cKDTree
from support import reference_diffusion, scenes
from support.cuda_host.driver import HostGpu
from support.cuda_host.network import create_segmenter

from ldls_node.backends.cpu.backend import CpuBackend
from ldls_node.backends.cuda.layout import MAX_NEIGHBOURS
from ldls_node.constants import DEFAULT, PUBLISHED
from ldls_node.pipeline import FrameSettings, Segmenter
from ldls_node.settings import MAX_SETTINGS, MIN_SETTINGS, Settings
from ldls_node.step_sizes import compute_step_sizes
from ldls_node.unary_scores import ScoreTable, compute_score_tables
from ugvseg.camera import Camera
from ugvseg.classes import ClassTable
from ugvseg.errors import UgvsegError
from ugvseg.frame import Frame, PointClasses, Scan
from ugvseg.networks.camera.images import resize_image
from ugvseg.sensors.merging import merge_scans
from ugvseg.threads import SINGLE_THREAD

MEDIUM_SETTINGS = Settings(0.5, 0.6, 9, 3, 31)
REFERENCE_CONFIDENCE_TOLERANCE = 0.002
"""On the emulator, the 99th percentile of the error is at most 0.0011, at the maximum settings."""


def assert_matches_reference(segmenter, frame, settings):
    result = segmenter.segment(frame, settings)
    logits = segmenter.network.get_last_logits(frame, settings.image_ratio)
    labels, confidence = reference_diffusion.segment_frame(
        frame, logits, segmenter.classes, settings, segmenter.constants
    )
    in_view = labels != 0
    assert frame.scan.xyz[(result.labels != 0) != in_view].tolist() == []
    assert (result.labels == labels)[in_view].mean() >= 0.999
    assert np.quantile(np.abs(result.confidence - confidence)[in_view], 0.99) < REFERENCE_CONFIDENCE_TOLERANCE
    assert not result.confidence[~in_view].any()


@pytest.mark.parametrize("constants", [DEFAULT, PUBLISHED], ids=["default", "published"])
def test_labels_equal_the_reference_across_the_settings(open_segmenter, street, constants):
    segmenter = open_segmenter(constants)
    rng = np.random.default_rng(0)
    random_settings = [
        Settings(*rng.uniform((0.08, 0.2), 1), *rng.integers((1, 1, 10), (25, 9, 101))) for _ in range(3)
    ]
    for settings in (MAX_SETTINGS, MIN_SETTINGS, Settings(1, 0.5, 1, 8, 100), *random_settings):
        assert_matches_reference(segmenter, street, settings)


def test_overlapping_cameras_lenses_masks_and_external_labels(open_segmenter, model):
    rng = np.random.default_rng(1)
    frame = scenes.create_street_frame(model.classes, beams=12, columns=240, width=96, height=64, cameras=5, slope=0.1)
    masked, distorted, fisheye, cropped, unmodified = frame.views
    rational_coefficients = (-0.3, 0.05, 0.01, -0.01, 0.001, 0.02, 0.003, 0.001)
    views = (
        replace(masked, body_mask=rng.random((64, 96)) < 0.3),
        replace(distorted, camera=replace(distorted.camera, distortion=rational_coefficients)),
        replace(fisheye, camera=replace(fisheye.camera, distortion=(-0.2, -0.01, 0.002, 0.001), fisheye=True)),
        replace(cropped, camera=Camera(51, 33, 20, 20, 25, 16), rgb=np.ascontiguousarray(cropped.rgb[:33, :51])),
        unmodified,
    )
    xyz = frame.scan.xyz.copy()
    xyz[::40] = 0
    xyz[1::40] = np.nan
    xyz[2::40, 0] = np.inf
    xyz[3::40] = 1e30
    external_labels = PointClasses(rng.integers(0, 9, len(xyz), np.uint32), {"road": (1,), "person": (2,), "sky": (3,)})
    frame = replace(frame, scan=Scan(xyz, up=(0.1, 0.0, 0.99)), views=views, inflow=external_labels)
    segmenter = open_segmenter(replace(DEFAULT, window_radius=1, split_seed=999_999))
    for case_frame in (frame, replace(frame, views=views[1:3]), replace(frame, views=())):
        assert_matches_reference(segmenter, case_frame, MEDIUM_SETTINGS)


def label_with_tables(backend, frame, score_tables):
    backend.load_frame(frame, 0.3)
    backend.segment_images(1.0, [1.0] * len(frame.views))
    backend.select_points(score_tables)
    backend.find_neighbours(0.6, 9, 3)
    backend.compute_unary_scores()
    backend.build_graph(9)
    backend.diffuse_labels(compute_step_sizes(20, 9, DEFAULT))
    return backend.read_labels(3)


def test_score_tables_match_the_cpu_and_two_tables_need_no_allocation(open_segmenter, model, street):
    rng = np.random.default_rng(6)
    xyz = street.scan.xyz[::2].copy()
    xyz[::50] = np.nan
    external_labels = PointClasses(rng.integers(0, 20, len(xyz), np.uint32), {"pole": (1,)})
    frame = replace(street, scan=Scan(xyz), inflow=external_labels)
    has_points = [entry.has_points for entry in model.classes]

    def create_table(row_count):
        scores = np.float32(rng.dirichlet(np.full(len(has_points), 0.3), row_count) * has_points)
        return ScoreTable(rng.integers(-row_count // 5, row_count, len(xyz), np.int32).clip(-1), scores)

    cuda = open_segmenter().backend
    label_with_tables(cuda, frame, [])
    initial_buffer = cuda._workspace.device_tables
    cases = [
        (frame, [*compute_score_tables(frame, model.classes), create_table(len(xyz))]),
        (replace(frame, views=()), [create_table(40)]),
        (frame, [create_table(len(xyz)) for _ in range(4)]),
    ]
    with closing(CpuBackend(model, DEFAULT, SINGLE_THREAD)) as cpu:
        for case_frame, tables in cases:
            labels, confidence = label_with_tables(cuda, case_frame, tables)
            expected_labels, expected_confidence = label_with_tables(cpu, case_frame, tables)
            assert np.array_equal(labels != 0, expected_labels != 0)
            assert labels[(tables[-1].point_rows >= 0) & reference_diffusion.compute_return_mask(xyz)].all()
            assert (labels == expected_labels).mean() >= 0.999
            assert np.quantile(np.abs(confidence - expected_confidence), 0.99) < 1e-4
            assert (cuda._workspace.device_tables is initial_buffer) == (len(tables) <= 2)
    with pytest.raises(UgvsegError, match="refer to row"):
        cuda.select_points([replace(tables[0], scores=tables[0].scores[:3])])


def test_geometry_and_obstacles_of_two_tilted_lidars_match_the_cpu(open_segmenter, model, street):
    xyz = scenes.add_reflections(scenes.create_street_frame(model.classes, beams=48, columns=300).scan.xyz)
    xyz[::50] = np.nan
    xyz[1::50] = 0
    first_from_second = np.eye(4)
    first_from_second[:3, 3] = (-3.03, 1.01, 0.1)
    scan = merge_scans([Scan(xyz), Scan(xyz[::2].copy())], [np.eye(4), first_from_second]).scan
    frame = replace(street, scan=replace(scan, up=(0.03, -0.02, 1.0)))
    segmenter = open_segmenter()
    geometries = []
    for backend in (segmenter.backend, CpuBackend(model, DEFAULT, SINGLE_THREAD)):
        backend.load_frame(frame, 0.5)
        geometry = backend.compute_geometry(with_voxels=False)
        geometries.append(
            {"camera_weight": geometry.camera_weight} | vars(geometry.ground) | vars(geometry.ground.levelled)
        )
    actual, expected = geometries
    assert expected["is_reflection"][: len(xyz)].any()
    assert expected["is_reflection"][len(xyz) :].any()
    np.testing.assert_array_equal(actual["is_reflection"], expected["is_reflection"])
    for name in ("xyz", "polar_cells", "height_m", "obstacle_height_m", "support", "camera_weight"):
        assert np.isclose(actual[name], expected[name], rtol=0, atol=1e-3, equal_nan=True).mean() > 0.999, name
    with Segmenter(model, "cpu") as cpu:
        expected_obstacles = cpu.process_frame(frame, FrameSettings(MEDIUM_SETTINGS)).obstacles
    actual_obstacles = segmenter.process_frame(frame, FrameSettings(MEDIUM_SETTINGS)).obstacles
    assert np.count_nonzero(actual_obstacles != expected_obstacles) < 0.001 * np.count_nonzero(expected_obstacles)


def test_a_small_hazard_survives_a_contradicting_table_that_is_no_observation(open_segmenter, tmp_path):
    segmenter = open_segmenter(model=scenes.create_colour_model(tmp_path, scenes.HAZARD_CLASSES))
    for name in ("water", "mud"):
        label = scenes.HAZARD_CLASSES.get_label(name)
        frame, is_hazard = scenes.create_hazard_frame(label, point_count=5, probability=0.7)
        assert_matches_reference(segmenter, frame, replace(MIN_SETTINGS, image_ratio=1.0))
        road_table = ScoreTable(np.zeros(len(is_hazard), np.int32), np.float32([[1, 0, 0]]), is_observation=False)
        labels, confidence = label_with_tables(segmenter.backend, frame, [road_table])
        np.testing.assert_array_equal(labels == label, is_hazard)
        assert confidence[is_hazard] == pytest.approx(0.7, abs=0.04)


def test_the_maximum_class_count_and_a_bgr_network(open_segmenter, street, tmp_path):
    colours = np.random.default_rng(2).integers(0, 256, (255, 3)).tolist()
    entries = [{"name": f"c{i}", "colour": rgb, "drivable": i % 9 == 0} for i, rgb in enumerate(colours)]
    model = scenes.create_colour_model(tmp_path, ClassTable(entries))
    card = model.card.model_copy(update={"channel_order": "bgr", "mean": (0.1, 0.0, -0.1), "std": (1.1, 1.0, 0.9)})
    model = replace(model, card=card)
    settings = Settings(1, 0.4, 4, 2, 10)
    segmenter = open_segmenter(model=model)
    with Segmenter(model, "cpu") as cpu:  # The reference uses OpenCV, which is limited to 128 channels.
        actual = segmenter.segment(street, settings).labels
        expected = cpu.segment(street, settings).labels
    assert (actual == expected)[expected != 0].mean() >= 0.999
    assert actual.max() > 128
    assert np.array_equal(segmenter.network.get_last_images(street, 1.0)[0], street.views[0].rgb)


def test_images_are_scaled_as_on_the_cpu(open_segmenter, street):
    segmenter = open_segmenter()
    for ratio in (0.08, 0.15, 0.4, 0.85):
        segmenter.look_up_labels(street, Settings(ratio))
        (image,) = segmenter.network.get_last_images(street, ratio)
        assert np.abs(image.astype(int) - resize_image(street.views[0].rgb, image.shape[:2])).max() <= 1


def test_lookup_matches_the_cpu(open_segmenter, model, street):
    external_labels = PointClasses(np.arange(len(street.scan.xyz), dtype=np.uint32) % 3, {"pole": (1,)})
    (view,) = street.views
    wide_angle_camera = replace(view.camera, fx=45, fy=45, fisheye=True)
    frame = replace(street, views=(replace(view, camera=wide_angle_camera),), inflow=external_labels)
    with Segmenter(model, "cpu") as cpu:
        actual = open_segmenter().look_up_labels(frame)
        expected = cpu.look_up_labels(frame)
    assert np.array_equal(actual.labels, expected.labels)
    assert actual.confidence == pytest.approx(expected.confidence, abs=1e-3)


@pytest.mark.parametrize("point_count", [0, 1, 2, 5, 33])
def test_fewer_points_than_neighbours(open_segmenter, model, point_count):
    segmenter = open_segmenter()
    xyz = np.random.default_rng(point_count).normal((5, 0, 0), 0.2, (point_count, 3))
    for settings in (replace(MAX_SETTINGS, max_iterations=10), replace(MIN_SETTINGS, num_knn_post=8)):
        result = segmenter.segment(scenes.create_uniform_image_frame(xyz, model.classes.colours[4]), settings)
        assert result.labels.tolist() == [4] * point_count
        assert (result.confidence > 0.5).all()
    assert segmenter.segment(Frame(Scan(np.float32(xyz)))).labels.tolist() == [0] * point_count


def download_buffer(backend, name, shape, dtype):
    array = np.empty(shape, dtype)
    with backend._device.activate_context():
        backend._device.driver.memcpy_dtoh(array, getattr(backend._workspace.memory, name))
    return array


def test_neighbours_are_exact_among_clusters_duplicates_and_outliers(open_segmenter, model):
    rng = np.random.default_rng(3)
    lattice = np.mgrid[1:11, :10, :10].reshape(3, -1).T
    clusters = [rng.normal(rng.uniform(-50, 50, 3), 10.0**power, (500, 3)) for power in range(-4, 2)]
    xyz = rng.permutation(np.concatenate([lattice, *clusters, np.ones((600, 3)), rng.uniform(-3000, 3000, (20, 3))]))
    segmenter = open_segmenter()
    segmenter.segment(scenes.create_labelled_frame(xyz, np.ones(len(xyz)), model.classes), Settings(1, 0.7, 24, 8, 10))

    backend = segmenter.backend
    a_count = int(reference_diffusion.select_subset_a(np.arange(len(xyz)), 0.7, 0).sum())
    points = download_buffer(backend, "split_points", (len(xyz), 4), np.float32)[:, :3].astype(float)
    neighbour_slots = download_buffer(backend, "neighbours", (len(xyz), MAX_NEIGHBOURS), np.int32)
    assert sorted(download_buffer(backend, "index_by_row", len(xyz), np.int32)) == list(range(len(xyz)))
    distances, _ = cKDTree(points[:a_count]).query(points, 25)
    cases = (slice(a_count), distances[:a_count, 1:]), (slice(a_count, None), distances[a_count:, :8])
    for subset, expected_distances in cases:
        neighbours = neighbour_slots[subset, : expected_distances.shape[1]]
        actual_distances = np.linalg.norm(points[neighbours] - points[subset, None], axis=2)
        np.testing.assert_allclose(actual_distances, expected_distances, rtol=1e-5)
        assert neighbours.max() < a_count
        neighbours_and_self = np.c_[neighbours, np.arange(len(xyz))[subset]]
        assert np.diff(np.sort(neighbours_and_self)).all(), "a neighbour is repeated, or is the query point"


def test_a_cloud_that_needs_every_level_of_the_tree(open_segmenter, model):
    rng = np.random.default_rng(5)
    xyz = rng.uniform((1, -20, -1), (40, 20, 0), (38_000, 3))
    frame = scenes.create_labelled_frame(xyz, rng.integers(1, 5, len(xyz)), model.classes)
    assert_matches_reference(open_segmenter(), frame, Settings(1, 0.9, 3, 1, 10))


def test_a_sweep_equals_segmenting_even_with_ties(open_segmenter, street):
    frame = replace(street, scan=Scan(np.round(street.scan.xyz[::3] * 2) / 2))
    settings_grid = [
        Settings(image_ratio, lidar_ratio, num_knn, num_knn_post, 10 + num_knn)
        for image_ratio, lidar_ratio in ((0.25, 0.3), (0.5, 0.3), (0.5, 0.8))
        for num_knn, num_knn_post in ((2, 5), (9, 1))
    ]
    segmenter = open_segmenter()
    labels_by_settings = dict(segmenter.sweep_settings(frame, settings_grid))
    for settings in settings_grid:
        labels = segmenter.segment(frame, settings).labels
        assert np.array_equal(labels_by_settings[settings], labels[labels != 0])


def test_a_resumed_diffusion_equals_an_uninterrupted_one(open_segmenter, street):
    backend = open_segmenter().backend
    step_sizes = compute_step_sizes(100, 4, DEFAULT)[:14]
    results = []
    for pass_counts in ((0, 14), (0, 3, 3, 9, 14)):
        backend.load_frame(replace(street, scan=Scan(street.scan.xyz[::4].copy())), 0.3)
        backend.segment_images(0.5, [1.0])
        backend.select_points([])
        backend.find_neighbours(0.8, 4, 2)
        backend.compute_unary_scores()
        backend.build_graph(4)
        for completed_count, pass_count in pairwise(pass_counts):
            backend.diffuse_labels(step_sizes[:pass_count], completed_count)
        results.append(backend.read_labels(2)[1])
    assert len(step_sizes) == 14
    assert results[0].any()
    assert np.array_equal(*results)


def test_results_are_bit_identical_for_any_thread_order_and_multiprocessor_count(model, street):
    results = []
    for gpu in (HostGpu(1), HostGpu(1, shuffle_seed=5), HostGpu(8, shuffle_seed=6)):
        with create_segmenter(gpu.open_device(), model) as segmenter:
            result = segmenter.segment(street, MEDIUM_SETTINGS)
            results.append(result.labels.tobytes() + result.confidence.tobytes())
    assert len(set(results)) == 1


def test_duplicates_cost_the_search_no_more_than_distinct_points(model):
    rng = np.random.default_rng(4)
    operation_counts = []
    distinct_xyz = rng.uniform((1, 0, 0), (20, 20, 0.1), (2000, 3))
    for xyz in (distinct_xyz, distinct_xyz[rng.integers(0, 3, len(distinct_xyz))]):
        gpu = HostGpu()
        with create_segmenter(gpu.open_device(), model) as segmenter:
            segmenter.segment(
                scenes.create_labelled_frame(xyz, np.ones(len(xyz)), model.classes), Settings(1, 1, 8, 1, 10)
            )
        operation_counts += [launch.warp_operations for launch in gpu.launches if launch.kernel == "find_neighbours"]
    assert operation_counts[1] < operation_counts[0] < 150 * len(distinct_xyz)
