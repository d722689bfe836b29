"""The backend's driver calls, memory management and input validation."""

import time
from dataclasses import asdict, replace

import numpy as np
import pytest
from support import scenes
from support.cuda_host.driver import HostGpu
from support.cuda_host.network import create_segmenter

from ldls_node.backends.cuda import device
from ldls_node.backends.cuda.transfers import MAX_POINTS
from ldls_node.pipeline import FrameSettings
from ldls_node.settings import MIN_SETTINGS, Settings
from ugvseg.errors import UgvsegError
from ugvseg.frame import Frame, Scan


@pytest.fixture
def gpu():
    return HostGpu()


@pytest.fixture
def segmenter(gpu, model):
    with create_segmenter(gpu.open_device(), model) as segmenter:
        yield segmenter
    assert (gpu.context_stack_depth, gpu.context_reference_count, gpu.graph_count) == (0, 0, 0)


def test_new_settings_and_scans_need_no_allocation_or_capture(gpu, segmenter, street):
    segmenter.segment(street, MIN_SETTINGS)
    initial_counts = gpu.allocation_count, gpu.capture_count
    for step in range(1, 4):
        gpu.copies.clear()
        frame = replace(street, scan=Scan(street.scan.xyz[: -500 * step]))
        assert segmenter.segment(frame, Settings(0.08, 0.1 + 0.1 * step, 3 * step, step, 21 * step)).labels.any()
        assert [direction for direction, _ in gpu.copies] == ["upload", "download"]
    assert (gpu.allocation_count, gpu.capture_count) == initial_counts


def test_the_workspace_grows_geometrically_without_changing_results(gpu, segmenter, model, street):
    first_result = segmenter.segment(street, MIN_SETTINGS)
    growth_count = 0
    for point_count in range(8000, 40_000, 2000):
        previous_count = gpu.allocation_count
        assert not segmenter.look_up_labels(Frame(Scan(np.ones((point_count, 3), np.float32)))).labels.any()
        growth_count += gpu.allocation_count > previous_count
    assert 1 <= growth_count <= 4
    assert np.array_equal(segmenter.segment(street, MIN_SETTINGS).confidence, first_result.confidence)


def test_the_graph_count_is_bounded(gpu, segmenter, street, monkeypatch):
    monkeypatch.setattr(device, "MAX_GRAPH_COUNT", 13)
    first_result = segmenter.segment(street, MIN_SETTINGS)
    for ratio in (0.15, 0.25, 0.33, 0.4):
        segmenter.look_up_labels(street, Settings(ratio))
    assert np.array_equal(segmenter.segment(street, MIN_SETTINGS).labels, first_result.labels)
    network_graph_count = 5  # One per image size, in a separate cache.
    assert gpu.graph_count <= 13 + network_graph_count


def test_stage_times_add_up_to_the_wall_time(segmenter, street):
    start_s = time.perf_counter()
    times = segmenter.process_frame(street, FrameSettings(MIN_SETTINGS)).times
    assert [stage for stage, time_ms in asdict(times).items() if time_ms <= 0] == ["surround_ms"]
    assert 0.5 < times.total_ms / (1000 * (time.perf_counter() - start_s)) <= 1


def test_a_result_is_not_overwritten_by_the_next(segmenter, model):
    first_result = segmenter.segment(
        scenes.create_uniform_image_frame([(5, 0, 0)], model.classes.colours[4]), MIN_SETTINGS
    )
    second_result = segmenter.segment(
        scenes.create_uniform_image_frame([(5, 0, 0)], model.classes.colours[5]), MIN_SETTINGS
    )
    assert (first_result.labels[0], second_result.labels[0]) == (4, 5)
    assert not np.shares_memory(first_result.confidence, second_result.confidence)


def test_stale_labels_are_rejected(gpu, segmenter, street):
    segmenter.segment(street, MIN_SETTINGS)
    gpu.skipped_kernel = "read_labels"
    with pytest.raises(device.GpuError, match="did not finish"):
        segmenter.segment(street, MIN_SETTINGS)


def test_non_finite_logits_are_rejected(gpu, segmenter, street, monkeypatch):
    def upload_nan_logits(address, array):
        HostGpu.memcpy_htod(gpu, address, array * np.nan if array.ndim == 4 else array)

    monkeypatch.setattr(gpu, "memcpy_htod", upload_nan_logits)
    with pytest.raises(UgvsegError, match="not finite"):
        segmenter.segment(street, MIN_SETTINGS)


def test_input_that_would_overrun_a_buffer_is_rejected(segmenter, street):
    view = street.views[0]
    with pytest.raises(UgvsegError, match=r"the image of .* has the shape \(10, 192, 3\)"):
        segmenter.segment(replace(street, views=(replace(view, rgb=view.rgb[:10]),)))
    with pytest.raises(UgvsegError, match="use --device cpu"):
        segmenter.segment(Frame(Scan(np.zeros((MAX_POINTS + 1, 3), np.float32))))
    assert segmenter.segment(street, MIN_SETTINGS).labels.any()
