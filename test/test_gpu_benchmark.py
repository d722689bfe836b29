"""The measurements of benchmarks/gpu.py, on the host's emulation of a GPU."""

from dataclasses import replace

import numpy as np
import pytest
from gpu_checks import measurements
from support.cuda_host.driver import HostGpu
from support.cuda_host.network import install_host_gpu

from ldls_node.constants import PUBLISHED
from ldls_node.pipeline import Segmenter
from ugvseg.networks.model import load_model
from ugvseg.sim import Drive


@pytest.fixture(scope="module")
def frame():
    return Drive(1, beams=16, columns=150, width=192, height=96).frame(0)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_the_baselines_compute_the_published_method(frame):
    pytest.importorskip("torch")
    from support.torch_baselines import create_baselines

    model = load_model()
    with Segmenter(replace(model, calibration=None), "cpu", PUBLISHED) as segmenter:
        labels = segmenter.segment(frame).labels
    for baseline in create_baselines(model, "cpu").values():
        assert np.mean((baseline(frame) == labels)[labels != 0]) > 0.98


@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_missed_target_gives_a_failed_check_result_and_exit_status(frame, capsys):
    pytest.importorskip("torch")
    with install_host_gpu(HostGpu()):
        check_results = measurements.compare_with_libraries(load_model(), [frame], "cpu", 1)
        assert measurements.print_check_results(check_results) == 1
    assert "check: FAIL at least 20x" in capsys.readouterr().out


def test_scaling_is_measured_for_each_point_count_and_distribution(frame, capsys):
    with install_host_gpu(HostGpu()):
        ((description, _),) = measurements.measure_scaling(load_model(), [frame], (100, 200), 1)
    assert "200 points" in description
    assert capsys.readouterr().out.count(" points, ") == 6


def test_accuracy_is_compared_with_the_cpu(capsys):
    frames = list(Drive(1, beams=32, columns=400, width=192, height=96).frames())
    with install_host_gpu(HostGpu()):
        assert measurements.print_check_results(measurements.compare_accuracy(load_model(), frames)) == 0
    assert "check: pass mIoU" in capsys.readouterr().out


def test_surround_is_compared_with_the_cpu(frame, capsys):
    with install_host_gpu(HostGpu()):
        (_, has_passed), _ = measurements.measure_surround(load_model(), [frame], 1)
    assert has_passed
    assert "surround_ms" in capsys.readouterr().out
