from dataclasses import replace

import pytest
from support import scenes

from ldls_node import warmup
from ldls_node.backends.cpu.backend import CpuBackend
from ldls_node.pipeline import Segmenter
from ldls_node.settings import MIN_SETTINGS
from ugvseg.errors import UgvsegError

FRAME = scenes.create_uniform_image_frame([[5, 0, 0]], 0)


@pytest.fixture
def segmenter(tmp_path):
    with Segmenter(scenes.create_colour_model(tmp_path), "cpu") as segmenter:
        yield segmenter


def test_each_camera_needs_one_warmup(segmenter):
    assert segmenter.needs_warmup(FRAME)
    segmenter.warm_up(FRAME)
    assert not segmenter.needs_warmup(FRAME)
    assert not segmenter.needs_warmup(replace(FRAME, views=()))
    assert segmenter.needs_warmup(replace(FRAME, views=(replace(FRAME.views[0], name="rear"),)))


def test_a_failed_warmup_is_retried_with_exponential_backoff(segmenter, monkeypatch):
    segment_images = CpuBackend.segment_images

    def fail_at_full_size(backend, image_ratio, focal_scales):
        if image_ratio == 1:
            raise UgvsegError("no engine for this size")
        segment_images(backend, image_ratio, focal_scales)

    monkeypatch.setattr(CpuBackend, "segment_images", fail_at_full_size)
    monkeypatch.setattr(warmup, "FIRST_RETRY_FRAME_COUNT", 3)
    attempt_indices = []
    for frame_index in range(25):
        if segmenter.needs_warmup(FRAME):
            attempt_indices.append(frame_index)
            with pytest.raises(UgvsegError, match="no engine"):
                segmenter.warm_up(FRAME)
        assert segmenter.segment(FRAME, MIN_SETTINGS).labels.all()
    assert attempt_indices == [0, 3, 9, 21]
