from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from ldls_node.adaptation.site_frames import prepare_frame, select_site_frames
from ugvseg.geometry.projection import project_to_image
from ugvseg.networks.model import load_model
from ugvseg.sim import Drive

CARD = load_model().card.model_copy(update={"focal_length_px": 32.0})
FRAME = Drive(1, beams=8, columns=128, width=64, height=32, cameras=6).frame(0)


class MockLog:
    """Repeats FRAME. Scans from `usable_count` onwards have no views, as if their images were black."""

    path = Path("log")

    def __init__(self, scan_count, usable_count=None):
        self.read_count = 0
        self._scan_count = scan_count
        self._usable_count = usable_count or scan_count

    def __len__(self):
        return self._scan_count

    def read_frames_at(self, indices):
        for index in indices:
            self.read_count += 1
            views = FRAME.views if index < self._usable_count else ()
            yield replace(FRAME, name=str(index), views=views, inflow=FRAME.truth)


def test_long_log_with_six_cameras_gives_a_bounded_even_sample_without_labels():
    log = MockLog(1_000_000)
    site = select_site_frames([log], CARD, 48)
    frames = [*site.training, *site.held_out]
    assert (log.read_count, len(site.training), len(site.held_out)) == (48, 42, 6)
    assert len({frame.name for frame in frames}) == 48
    assert (site.training[0].name, site.training[-1].name) == ("0", "999999")
    assert list(Counter(view.name for frame in frames for view in frame.views).values()) == [8] * 6
    assert all(frame.truth is None and frame.inflow is None for frame in frames)


def test_short_log_uses_every_camera():
    site = select_site_frames([MockLog(3)], CARD, 48)
    assert site.training_image_count == 12
    assert [frame.name for frame in site.held_out] == ["1"]


def test_mostly_dark_log_is_sampled_more_densely():
    site = select_site_frames([MockLog(10_000, usable_count=1000)], CARD, 48)
    assert len(site.training) + len(site.held_out) == 20


def test_downscaled_view_projects_points_to_the_same_image_position():
    body_mask = np.zeros((32, 64), np.bool_)
    body_mask[30:] = True
    view = replace(FRAME.views[0], body_mask=body_mask)
    (scaled_view,) = prepare_frame(FRAME, [view], CARD.model_copy(update={"focal_length_px": 16.0})).views
    assert scaled_view.rgb.shape == (16, 32, 3)
    assert scaled_view.body_mask.sum(axis=0).tolist() == [1] * 32
    expected_uv = (project_to_image(FRAME.scan.xyz, view).uv + 0.5) / 2 - 0.5
    np.testing.assert_allclose(project_to_image(FRAME.scan.xyz, scaled_view).uv, expected_uv, atol=1e-4)
