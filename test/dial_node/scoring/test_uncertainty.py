import dataclasses
import math

import numpy as np
import pytest
from scipy import ndimage, special, stats
from support.discs import create_two_pass_samples

from dial_node.scoring.dropout import CameraEstimator, LidarEstimator
from dial_node.scoring.uncertainty import SampleFileEstimator, compute_mutual_information, compute_predictive_entropy
from ugvseg.errors import UgvsegError
from ugvseg.frame import Frame, Scan
from ugvseg.geometry.projection import project_to_image
from ugvseg.networks.camera.runtimes.cpu import CpuNetwork
from ugvseg.networks.lidar.descriptors import describe_scan
from ugvseg.networks.lidar.runtime import LidarRuntime
from ugvseg.networks.model import load_model
from ugvseg.sim import Drive


@pytest.fixture(scope="module")
def frame():
    return Drive(1, beams=16, columns=256, width=160, height=64).frame(0)


def estimate_from_file(directory, samples, measure=compute_mutual_information, point_count=3):
    np.save(directory / "a.npy", samples)
    return SampleFileEstimator(directory, measure)(Frame(Scan(np.ones((point_count, 3), np.float32)), name="a"), 0)


def compute_reference_information(samples):
    """Return the mutual information of softmax `samples` of shape (passes, points, classes), using SciPy."""
    return stats.entropy(samples.mean(axis=0), axis=1) - stats.entropy(samples, axis=2).mean(axis=0)


def sample_reference_logits(head, features, pass_count):
    """Yield the head's logits for each pass, with dropout applied to every feature."""
    rng = np.random.default_rng(1)
    for _ in range(pass_count):
        masked_features = features * (rng.random(features.shape) >= head.rate) / (1 - head.rate)
        yield masked_features @ head.weight.T + head.bias


def interpolate_reference_softmax(logits, frame, model):
    """Interpolate a full map of logits at the points with SciPy, and return the softmax; NaN outside the image."""
    view = frame.views[0]
    projection = project_to_image(frame.scan.xyz, view)
    scale = (logits.shape[1] / view.camera.width, logits.shape[0] / view.camera.height)
    columns, rows = ((projection.uv + 0.5) * scale - 0.5).T
    point_logits = [
        ndimage.map_coordinates(logits[..., channel], [rows, columns], order=1, mode="nearest")
        for channel, semantic_class in enumerate(model.classes)
        if semantic_class.has_points
    ]
    softmax = np.full((len(frame.scan.xyz), len(point_logits)), np.nan)
    softmax[projection.index] = special.softmax(np.column_stack(point_logits), axis=1)
    return softmax


@pytest.mark.parametrize(
    ("passes", "expected_information", "expected_entropy"),
    [
        ([(1, 0), (0, 1)], math.log(2), math.log(2)),
        ([(0.5, 0.5), (0.5, 0.5)], 0, math.log(2)),
        ([(1, 0), (1, 0)], 0, 0),
        (np.eye(5), math.log(5), math.log(5)),
        ([(1, 0), (0.5, 0.5)], 0.562335 - math.log(2) / 2, 0.562335),
    ],
)
def test_measures_match_analytic_values(passes, expected_information, expected_entropy):
    samples = np.array(passes, np.float32)[..., None]
    assert compute_mutual_information(samples) == pytest.approx([expected_information], abs=1e-6)
    assert compute_predictive_entropy(samples) == pytest.approx([expected_entropy], abs=1e-6)


@pytest.mark.parametrize("dtype", ["f2", "<f4", ">f8"])
def test_sample_files_match_the_reference_and_skip_unobserved_points(tmp_path, dtype):
    samples = np.random.default_rng(0).dirichlet(np.ones(6), (5, 2500))
    expected = compute_reference_information(samples)
    samples[:, 7] = 0
    samples[2, 2000] = np.nan
    expected[[7, 2000]] = np.nan
    actual = estimate_from_file(tmp_path, samples.astype(dtype), point_count=2500)
    assert actual == pytest.approx(expected, abs=1e-3 if dtype == "f2" else 1e-5, nan_ok=True)


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (create_two_pass_samples(np.ones(4)), r"shape \(passes, 3, classes\)"),
        (create_two_pass_samples(np.ones(3)) * 4 - 1, "not the logits"),
        (create_two_pass_samples(np.ones(3))[0], "one pass"),
        (np.ones((2, 3, 1), int), "expected floats"),
        (np.array([{}]), "cannot read"),
    ],
)
def test_invalid_samples_are_rejected(tmp_path, samples, message):
    with pytest.raises(UgvsegError, match=message):
        estimate_from_file(tmp_path, samples)


def test_entropy_accepts_a_single_pass(tmp_path):
    samples = create_two_pass_samples(np.zeros(3))[0]
    assert estimate_from_file(tmp_path, samples, compute_predictive_entropy) == pytest.approx([math.log(2)] * 3)


def test_camera_dropout_matches_reference_passes_over_the_whole_image(frame):
    model = load_model()
    features = CpuNetwork(model).compute_features([frame.views[0].rgb], 1.0)[0]
    pass_logits = sample_reference_logits(model.read_dropout_head(), features, 200)
    samples = np.array([interpolate_reference_softmax(logits, frame, model) for logits in pass_logits])
    expected = compute_reference_information(samples)
    actual = CameraEstimator(model, 200, 1.0)(frame, 0)
    is_visible = ~np.isnan(actual)
    assert not is_visible[np.isnan(expected)].any()
    assert is_visible.sum() > 0.8 * (~np.isnan(expected)).sum()
    # Sampling noise is up to 2%, and omitting the 1 / (1 - rate) scale lowers the mean by 6%.
    assert actual[is_visible].mean() == pytest.approx(expected[is_visible].mean(), rel=0.035)
    assert np.corrcoef(actual[is_visible], expected[is_visible])[0, 1] > 0.975


def test_lidar_dropout_and_entropy_match_reference_passes_over_the_voxels(frame):
    model = load_model()
    network = LidarRuntime(model)
    voxels = describe_scan(frame.scan, (0, 0, 1))
    has_points = [semantic_class.has_points for semantic_class in model.classes]
    pass_logits = sample_reference_logits(network.head, network.compute_features(voxels.descriptors), 100)
    samples = np.array([special.softmax(logits[:, has_points], axis=1) for logits in pass_logits])
    expected = compute_reference_information(samples)
    actual = LidarEstimator(model, 100)(frame, 0)
    # Sampling noise is up to 0.6%, and omitting the scale or the bias changes the mean by 6%.
    assert actual.nats.mean() == pytest.approx(expected.mean(), rel=0.02)
    assert np.corrcoef(actual.nats, expected)[0, 1] > 0.95
    assert actual.total_nats == pytest.approx(
        actual.nats[voxels.voxel_indices[voxels.voxel_indices >= 0]].sum(), rel=1e-4
    )
    softmax = special.softmax(network.compute_logits(voxels.descriptors)[:, has_points], axis=1)
    assert LidarEstimator(model, None)(frame, 0).nats == pytest.approx(stats.entropy(softmax, axis=1), abs=1e-4)
    assert LidarEstimator(model, 10)(Frame(Scan(np.zeros((3, 3), np.float32))), 0).total_nats == 0


def test_camera_entropy_matches_the_deployed_networks_logits(frame):
    model = load_model()
    logits = CpuNetwork(model).compute_logits([frame.views[0].rgb], 1.0)[0]
    softmax = interpolate_reference_softmax(logits, frame, model)
    actual = CameraEstimator(model, None, 1.0)(frame, 0)
    is_visible = ~np.isnan(actual)
    assert actual[is_visible] == pytest.approx(stats.entropy(softmax[is_visible], axis=1), abs=1e-4)


def test_only_visible_points_have_a_value(frame):
    lidar_from_camera = np.linalg.inv(frame.views[0].camera_from_lidar)
    visible_point = lidar_from_camera[:3] @ (0, 0, 5, 1)
    occluded_point = lidar_from_camera[:3] @ (0, 0, 20, 1)
    xyz = np.array([visible_point, occluded_point, (-5, 0, 0), (0, 0, 0), (np.nan, 0, 0)], np.float32)
    small_frame = dataclasses.replace(frame, scan=Scan(xyz))
    estimator = CameraEstimator(load_model(), 10, 1.0)
    assert np.isnan(estimator(small_frame, 0)).tolist() == [False, True, True, True, True]
    assert np.isnan(estimator(dataclasses.replace(small_frame, views=()), 0)).all()
    assert np.isnan(estimator(dataclasses.replace(small_frame, scan=Scan(xyz[2:])), 0)).all()


def test_the_scan_index_seeds_the_dropout(frame):
    estimator = CameraEstimator(load_model(), 10, 1.0)
    assert np.array_equal(estimator(frame, 3), estimator(frame, 3), equal_nan=True)
    assert not np.array_equal(estimator(frame, 3), estimator(frame, 4), equal_nan=True)
