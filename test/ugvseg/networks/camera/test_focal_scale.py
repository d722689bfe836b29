"""Scaling images to the card's focal length, on each path to the camera network."""

from dataclasses import replace

import numpy as np
import pytest
from support.cuda_host.driver import HostGpu
from support.cuda_host.network import create_segmenter
from support.scenes import CAMERA, CAMERA_FROM_LIDAR, create_colour_model, sample_road_points
from support.tensorrt_host import install_gpu_mocks

from dial_node.scoring.dropout import CameraEstimator
from ldls_node.pipeline import Segmenter
from ldls_node.settings import MIN_SETTINGS
from ugvseg.camera import Camera
from ugvseg.errors import UgvsegError
from ugvseg.frame import Frame, Scan, View
from ugvseg.networks.camera import int8_calibration
from ugvseg.networks.camera.focal_scale import compute_focal_scale, compute_scaled_size
from ugvseg.networks.camera.images import resize_image
from ugvseg.networks.camera.runtimes.gpu import open_gpu_network
from ugvseg.networks.camera.sizes import IMAGE_RATIOS
from ugvseg.networks.card import write_card
from ugvseg.networks.model import CARD_FILE, load_model

CARD_FOCAL_LENGTH_PX = 40
"""A quarter of `CAMERA`'s, whose 160 x 320 image is therefore scaled to SCALED_SIZE."""
SCALED_SIZE = (40, 80)
FULL_IMAGE_SETTINGS = replace(MIN_SETTINGS, image_ratio=1.0)


def set_focal_length(model, focal_length_px):
    write_card(model.card.model_copy(update={"focal_length_px": focal_length_px}), model.directory / CARD_FILE)
    return load_model(model.directory)


def create_frame(focal_length_px=CAMERA.fx):
    camera = replace(CAMERA, fx=focal_length_px, fy=focal_length_px)
    view = View(np.zeros((camera.height, camera.width, 3), np.uint8), camera, CAMERA_FROM_LIDAR)
    return Frame(Scan(sample_road_points(np.random.default_rng(0))[::50].astype(np.float32)), (view,))


@pytest.fixture
def model(tmp_path):
    return set_focal_length(create_colour_model(tmp_path), CARD_FOCAL_LENGTH_PX)


@pytest.fixture
def input_sizes(monkeypatch):
    """The (height, width) of each image that the CPU's network receives."""
    sizes = []

    def record_size(image, size, out):
        sizes.append(size)
        return resize_image(image, size, out)

    monkeypatch.setattr("ugvseg.networks.camera.runtimes.cpu.resize_image", record_size)
    return sizes


@pytest.mark.parametrize(
    ("camera", "expected_size"),
    [
        (Camera(1226, 370, 707, 707, 601, 183), (1226, 370)),
        (Camera(1242, 375, 722, 722, 609, 172), (1242, 375)),
        (Camera(1920, 1200, 2814, 2808, 969, 624), (480, 300)),
        (Camera(640, 340, 380, 380, 320, 170), (640, 340)),
        (Camera(1280, 800, 330, 330, 640, 400, fisheye=True), (1280, 800)),
        (Camera(4000, 3000, 1440, 1440, 2000, 1500, fisheye=True), (2000, 1500)),
        (Camera(1920, 540, 1440, 720, 960, 270), (1920, 540)),
    ],
    ids=["kitti_707", "kitti_722", "long_lens", "short_lens", "fisheye", "large_fisheye", "binned_rows"],
)
def test_only_a_longer_focal_length_is_scaled(model, camera, expected_size):
    assert compute_scaled_size(camera, set_focal_length(model, 720).card) == expected_size


def test_a_card_without_a_focal_length_scales_nothing_and_keeps_its_fingerprint(tmp_path):
    original = create_colour_model(tmp_path)
    assert "focal_length_px" not in (tmp_path / CARD_FILE).read_text()
    assert "focal_length_px" not in original.card.get_fingerprint_fields()
    assert compute_focal_scale(Camera(1920, 1200, 2814, 2808, 969, 624), original.card) == 1
    assert set_focal_length(original, 720).fingerprint != original.fingerprint


@pytest.mark.parametrize("value", ["0", "4.5", ".nan"])
def test_an_invalid_focal_length_is_rejected(model, value):
    card_path = model.directory / CARD_FILE
    card_path.write_text(card_path.read_text().replace("focal_length_px: 40.0", f"focal_length_px: {value}"))
    with pytest.raises(UgvsegError, match="focal_length_px"):
        load_model(model.directory)


def test_the_cpu_backend_and_dial_scale_the_image(model, input_sizes):
    frame = create_frame()
    with Segmenter(model, "cpu") as segmenter:
        segmenter.segment(frame)
        segmenter.look_up_labels(frame)
        list(segmenter.sweep_settings(frame, [FULL_IMAGE_SETTINGS]))
        CameraEstimator(model, pass_count=None, image_ratio=1.0)(frame, scan_index=0)
        segmenter.segment(frame, replace(MIN_SETTINGS, image_ratio=0.5))
    assert input_sizes == [SCALED_SIZE] * 4 + [(20, 40)]


def test_the_cuda_backend_scales_the_image(model):
    with create_segmenter(HostGpu().open_device(), model) as segmenter:
        segmenter.segment(create_frame(), FULL_IMAGE_SETTINGS)
        assert list(segmenter.network.bindings) == [(1, *SCALED_SIZE)]


def test_int8_calibration_images_are_scaled(model, monkeypatch):
    monkeypatch.setattr(int8_calibration, "sample_frames", lambda logs, count: [create_frame()])
    (image,) = int8_calibration.sample_images([], 1, model.card)
    assert image.shape[:2] == SCALED_SIZE


def test_built_engines_are_those_of_the_warmup(model, input_sizes, monkeypatch):
    frame = create_frame()
    with Segmenter(model, "cpu") as segmenter:
        segmenter.warm_up(frame)
    install_gpu_mocks(monkeypatch)
    assert open_gpu_network(model).list_input_sizes(frame.views) == sorted(set(input_sizes))
    assert len(set(input_sizes)) == len(IMAGE_RATIOS)
    assert max(input_sizes) == SCALED_SIZE


def test_jitter_across_a_rounding_threshold_keeps_the_input_size_but_zooming_does_not(model, input_sizes):
    below_threshold, above_threshold = create_frame(174), create_frame(175)
    scales = {compute_focal_scale(frame.views[0].camera, model.card) for frame in (below_threshold, above_threshold)}
    assert len(scales) == 2
    with Segmenter(model, "cpu") as segmenter:
        segmenter.warm_up(below_threshold)
        assert not segmenter.needs_warmup(above_threshold)
        segmenter.segment(above_threshold)
        assert input_sizes[-1] == SCALED_SIZE
        assert segmenter.needs_warmup(create_frame(320))
        segmenter.segment(create_frame(320))
        assert input_sizes[-1] == (20, 40)
