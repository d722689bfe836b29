"""Device selection, fault recovery and the self-test, on the GPU emulator."""

import json
import logging

import numpy as np
import pytest
from support import scenes
from support.cuda_host.driver import HostGpu
from support.cuda_host.network import install_host_gpu
from support.released import assert_released_keys
from typer.testing import CliRunner

from ldls_node.backends import recovery
from ldls_node.backends.cuda.device import NoGpuError
from ldls_node.pipeline import FrameSettings, Segmenter
from ldls_node.selftest import run_self_test
from ldls_node.settings import MIN_SETTINGS
from ugvseg.errors import UgvsegError
from ugvseg.frame import Frame
from ugvseg.networks.model import load_model
from ugvseg.sim import Drive
from ugvseg_cli import selftest


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return scenes.create_colour_model(tmp_path_factory.mktemp("colours"))


@pytest.fixture
def frame(model):
    return scenes.create_uniform_image_frame(
        np.random.default_rng(0).normal((5, 0, 0), 0.2, (50, 3)), model.classes.colours[4]
    )


@pytest.fixture
def gpu():
    with install_host_gpu(HostGpu()) as gpu:
        yield gpu
    assert (gpu.context_stack_depth, gpu.context_reference_count) == (0, 0)


@pytest.fixture
def unvalidated_gpu(gpu, monkeypatch, tmp_path):
    """A GPU with an empty kernel validation cache."""
    monkeypatch.setattr("ugvseg.networks.cache.get_cache_directory", lambda: tmp_path)
    return gpu


@pytest.fixture
def missing_gpu(monkeypatch):
    def open_device():
        raise NoGpuError("No module named 'pycuda'")

    monkeypatch.setattr("ldls_node.backends.cuda.device.open_device", open_device)


@pytest.mark.usefixtures("missing_gpu")
def test_without_a_gpu_auto_logs_the_reason_and_cuda_is_an_error(model, caplog):
    with caplog.at_level(logging.DEBUG, "ldls_node"), Segmenter(model) as segmenter:
        assert segmenter.device == "cpu"
    assert "using the CPU, not a GPU: No module named 'pycuda'" in caplog.text
    with pytest.raises(UgvsegError, match="cannot use the device cuda: No module"):
        Segmenter(model, "cuda")
    with pytest.raises(UgvsegError, match="auto, cpu or cuda, not 'gpu'"):
        Segmenter(model, "gpu")


def test_a_gpu_is_validated_once(unvalidated_gpu, model):
    for _ in range(2):
        with Segmenter(model) as segmenter:
            assert segmenter.device == "cuda"
        assert sum(launch.kernel == "read_labels" for launch in unvalidated_gpu.launches) == 1


@pytest.mark.parametrize(
    ("kernel", "reason"), [("prepare_image", "test image"), ("apply_priors", "agree with the CPU")]
)
def test_auto_rejects_incorrect_kernels(unvalidated_gpu, model, caplog, kernel, reason, monkeypatch):
    if kernel == "prepare_image":
        monkeypatch.setattr("ldls_node.backends.cuda.backend.compute_supersampling_factor", lambda source, target: 4)
    else:
        unvalidated_gpu.skipped_kernel = kernel
    with Segmenter(model) as segmenter:
        assert segmenter.device == "cpu"
    assert reason in caplog.text


@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_the_frame_after_a_fault_recovers(gpu, model, frame, device):
    with Segmenter(model, device) as segmenter:
        for kernel in ("level_points", "prepare_image", "diffuse_scores", "read_labels"):
            gpu.faulty_kernel = kernel
            with pytest.raises(UgvsegError, match="illegal memory access"):
                segmenter.segment(frame, MIN_SETTINGS)
            gpu.faulty_kernel = None
            gpu.launches.clear()
            assert set(segmenter.segment(frame, MIN_SETTINGS).labels) == {4}
            assert gpu.launches


def test_a_fault_still_gives_geometric_obstacles_and_requires_a_new_warmup(gpu, model):
    post = [[6, 1, z] for z in (-0.6, -0.3, 0)]
    road_colour = model.classes.colours[model.classes.get_label("road")]
    frame = scenes.create_uniform_image_frame(
        np.r_[scenes.sample_road_points(np.random.default_rng(0))[::5], post], road_colour
    )
    with Segmenter(model, "cuda") as segmenter:
        segmenter.warm_up(frame)
        assert not segmenter.needs_warmup(frame)
        gpu.faulty_kernel = "find_apexes"
        result = segmenter.process_frame(frame, FrameSettings(MIN_SETTINGS))
        gpu.faulty_kernel = None
        assert "illegal memory access" in str(result.error)
        assert not result.segmentation.labels.any()
        np.testing.assert_array_equal(frame.scan.xyz[result.obstacles], np.float32(post))
        assert segmenter.needs_warmup(frame)
        assert segmenter.needs_warmup(Frame(frame.scan))


def test_only_auto_falls_back_to_the_cpu_after_a_permanent_error(gpu, model, frame, caplog):
    with Segmenter(model, "auto") as auto, Segmenter(model, "cuda") as cuda:
        gpu.has_sticky_error = True
        gpu.is_error_permanent = True
        for segmenter in (auto, cuda):
            with pytest.raises(UgvsegError, match="the GPU failed"):
                segmenter.segment(frame, MIN_SETTINGS)
        assert set(auto.segment(frame, MIN_SETTINGS).labels) == {4}
        assert "using the CPU until a restart" in caplog.text
        assert (auto.device, cuda.device) == ("cpu", "cuda")
        with pytest.raises(UgvsegError, match="CUDA reinitialization failed"):
            cuda.segment(frame, MIN_SETTINGS)


def test_auto_falls_back_to_the_cpu_if_engine_builds_keep_failing(gpu, model, frame, monkeypatch, caplog):
    def fail_to_build(*shape):
        raise UgvsegError("no usable engine")

    with Segmenter(model) as segmenter:
        monkeypatch.setattr("support.cuda_host.network.HostBinding", fail_to_build)
        for _ in range(recovery.MAX_CONSECUTIVE_FAULTS):
            with pytest.raises(UgvsegError, match="no usable engine"):
                segmenter.segment(frame, MIN_SETTINGS)
        assert set(segmenter.segment(frame, MIN_SETTINGS).labels) == {4}
    assert "3 consecutive frames failed" in caplog.text


def test_selftest_passes_a_correct_gpu_and_fails_an_incorrect_network(gpu, model, monkeypatch):
    monkeypatch.setattr(selftest, "SENSOR_SIZES", {"beams": 8, "columns": 100, "width": 96, "height": 48})
    monkeypatch.setattr(selftest, "REPEAT_COUNT", 1)
    arguments = ["--model", str(model.directory), "--frames", "1"]
    report = json.loads(CliRunner().invoke(selftest.app, [*arguments, "--json"], catch_exceptions=False).stdout)
    assert report["passed"]
    assert_released_keys("selftest", report)
    assert [timing["device"] for timing in report["timings"]] == ["cuda"] * 3 + ["cpu"] * 3

    def upload_negated_logits(address, array):
        is_network_output = array.ndim == 4 and array.shape[3] != 16  # Kernel validation's logits are 16 wide.
        HostGpu.memcpy_htod(gpu, address, -array if is_network_output else array)

    monkeypatch.setattr(gpu, "memcpy_htod", upload_negated_logits)
    failed = CliRunner().invoke(selftest.app, arguments)
    assert "FAIL  whole frames, heaviest" in failed.stdout
    assert "pass  kernels on speckled labels, heaviest" in failed.stdout
    assert "use --device cpu" in str(failed.exception)


@pytest.mark.usefixtures("gpu")
def test_selftest_covers_surround_if_the_model_has_a_lidar_network(monkeypatch):
    monkeypatch.setattr("ldls_node.selftest.SETTINGS_BY_NAME", {"middle": MIN_SETTINGS})
    result = run_self_test(load_model(), Drive(2, beams=6, columns=60, width=64, height=32), 1)
    assert [check.passed for check in result.checks if check.name.startswith("surround")] == [True, True]
    assert [timing.device for timing in result.timings if timing.stage_times.surround_ms] == ["cuda", "cpu"]
