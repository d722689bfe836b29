import cv2
import numpy as np
import pytest

from ugvseg.camera import Camera
from ugvseg.errors import UgvsegError
from ugvseg.frame import View
from ugvseg.inspection.visualization import draw_overlay, draw_top_view, write_image

RED, GREEN, BLUE = COLOURS = np.eye(3, dtype=np.uint8) * 255
VIEW = View(np.zeros((40, 60, 3), np.uint8), Camera(60, 40, 20, 20, 30, 20), np.eye(4))


def test_overlay_draws_the_nearest_point_and_none_behind_the_camera():
    rgb = draw_overlay(VIEW, np.float32([[1, 0, 2], [2, 0, 4], [1, 0, -2]]), COLOURS)
    assert np.array_equal(rgb[20, 40], RED)
    assert not rgb[..., 1:].any()
    assert not VIEW.rgb.any()


def test_top_view_has_x_up_and_draws_the_highest_point():
    rgb = draw_top_view(np.float32([[5, 0, 1], [5, 0, 0], [0, 5, 0]]), COLOURS, range_m=10, size_px=100)
    assert np.array_equal(rgb[25, 50], RED)
    assert np.array_equal(rgb[50, 25], BLUE)


def test_invalid_points_are_not_drawn():
    xyz = np.float32([[np.nan, 0, 1], [0, 0, 0], [np.inf, 1, 1]])
    assert np.array_equal(draw_top_view(xyz, COLOURS), draw_top_view(xyz[:0], COLOURS[:0]))
    assert np.array_equal(draw_overlay(VIEW, xyz, COLOURS), VIEW.rgb)


def test_written_image_preserves_the_channel_order(tmp_path):
    write_image(tmp_path / "a.png", COLOURS[None])
    assert np.array_equal(cv2.imread(str(tmp_path / "a.png"))[..., ::-1], COLOURS[None])
    with pytest.raises(UgvsegError, match=r"\.png or \.jpg"):
        write_image(tmp_path / "a.doc", COLOURS[None])
