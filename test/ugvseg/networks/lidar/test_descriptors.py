from dataclasses import replace

import numpy as np
import pytest
from support import reference_descriptors

from ugvseg.frame import Scan
from ugvseg.geometry.ground import estimate_ground
from ugvseg.geometry.levelling import level_scan
from ugvseg.networks.lidar.descriptors import DESCRIPTOR_SIZE, describe_scan, describe_voxels
from ugvseg.sim import Drive
from ugvseg.threads import SINGLE_THREAD, ThreadPool

UP_VECTOR = (0, 0, 1)


@pytest.fixture(scope="module")
def scan():
    return Drive(1, 4, cameras=0).frame(0).scan


def compute_point_descriptors(scan, up_vector=UP_VECTOR, thread_pool=SINGLE_THREAD):
    voxels = describe_voxels(scan, estimate_ground(level_scan(scan.xyz, up_vector)), thread_pool)
    return voxels.descriptors[voxels.voxel_indices]


@pytest.mark.parametrize(("seed", "beams", "slope"), [(0, 16, 0.0), (1, 32, 0.1), (2, 64, -0.05)])
def test_descriptors_match_the_reference_implementation(seed, beams, slope):
    scan = Drive(1, seed, beams=beams, columns=512, slope=slope, cameras=0).frame(0).scan
    voxel_indices, expected = reference_descriptors.describe_scan(scan, UP_VECTOR)
    actual = compute_point_descriptors(scan, thread_pool=ThreadPool())
    is_close = np.isclose(actual, expected[voxel_indices], atol=2e-3, rtol=2e-4)
    assert is_close.mean(axis=0).min() > 0.999


def test_descriptors_are_invariant_to_intensity_scale_and_offset(scan):
    rescaled = replace(scan, intensity=scan.intensity * 65535 - 20000)
    np.testing.assert_allclose(compute_point_descriptors(rescaled), compute_point_descriptors(scan), atol=1e-4)


@pytest.mark.parametrize("value", [0, 100, np.nan, np.inf, -1])
def test_constant_intensity_is_equivalent_to_no_intensity(scan, value):
    actual = compute_point_descriptors(replace(scan, intensity=np.full_like(scan.intensity, value)))
    np.testing.assert_array_equal(actual, compute_point_descriptors(replace(scan, intensity=None)))


def test_descriptors_are_invariant_to_an_inverted_mount(scan):
    inverted = replace(scan, xyz=scan.xyz * np.float32([-1, 1, -1]))
    actual = compute_point_descriptors(inverted, up_vector=(0, 0, -1))
    np.testing.assert_allclose(actual, compute_point_descriptors(scan), atol=1e-4)


def test_descriptors_are_invariant_to_duplicated_points(scan):
    actual = compute_point_descriptors(Scan(scan.xyz.repeat(2, axis=0)))
    np.testing.assert_allclose(actual[::2], compute_point_descriptors(Scan(scan.xyz)), atol=1e-3)


@pytest.mark.parametrize("seed", range(20))
def test_random_clouds_have_finite_descriptors_for_all_valid_points_in_the_grid(seed):
    rng = np.random.default_rng(seed)
    xyz = (rng.normal(size=(seed * 200, 3)) * 10.0 ** rng.uniform(-4, 3, 3)).astype(np.float32)
    xyz[rng.random(len(xyz)) < 0.1] = rng.choice([0, np.nan, np.inf, 1e30])
    intensity = rng.choice(np.float32([0, 3, 1e38, np.nan, np.inf]), len(xyz))
    voxels = describe_scan(Scan(xyz, intensity=intensity), UP_VECTOR)

    is_valid = (np.abs(xyz) < (120, 120, 9000)).all(1) & xyz.any(1)
    np.testing.assert_array_equal(voxels.voxel_indices >= 0, is_valid)
    np.testing.assert_array_equal(
        voxels.voxel_indices[voxels.lowest_point_indices], np.arange(len(voxels.lowest_point_indices))
    )
    assert (xyz[voxels.lowest_point_indices[voxels.voxel_indices[is_valid]], 2] <= xyz[is_valid, 2]).all()
    assert voxels.descriptors.shape == (len(voxels.lowest_point_indices), DESCRIPTOR_SIZE)
    assert np.isfinite(voxels.descriptors).all()
