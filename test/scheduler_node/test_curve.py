import pytest

from ldls_node.settings import MAX_SETTINGS
from scheduler_node.control.controller import Controller
from scheduler_node.control.objective import Objective
from scheduler_node.control.simulation import Load, simulate_frames
from scheduler_node.curve import read_curve, read_curves, select_curve
from scheduler_node.hardware import detect_hardware
from ugvseg.errors import UgvsegError
from ugvseg.networks.model import load_model

POINT_TEXT = """\
- latency_ms: 12
  accuracy: 50
  settings: {image_ratio: 0.5, lidar_ratio: 1, num_knn: 4, num_knn_post: 2, max_iterations: 10}
"""
MINIMAL_TEXT = "points:\n" + POINT_TEXT
PRE_SURROUND_TEXT = """\
version: 1
accuracy_measure: agreement
hardware: {processor: AMD EPYC, cores: 2, power_mode: unknown}
sensors: {frames: 20, points: 115804, points_in_view: 17625, images: [[1242, 375]]}
points:
- latency_ms: 12.753
  latency_p95_ms: 13.1
  accuracy: 37.3
  settings: {image_ratio: 0.33, lidar_ratio: 0.2, num_knn: 1, num_knn_post: 1, max_iterations: 10}
  stage_shares: {network: 0.4, prepare: 0.33, search: 0.19, diffuse: 0.02, label: 0.06}
- latency_ms: 54.128
  latency_p95_ms: 56.0
  accuracy: 100.0
  settings: {image_ratio: 1.0, lidar_ratio: 1.0, num_knn: 24, num_knn_post: 8, max_iterations: 100}
  stage_shares: {network: 0.61, prepare: 0.08, search: 0.12, diffuse: 0.18, label: 0.01}
class_points: []
"""


def test_curve_with_a_byte_order_mark_crlf_and_a_quoted_version_is_read(tmp_path):
    text = "# A comment\n\nversion: '1'\n" + MINIMAL_TEXT
    (tmp_path / "curve.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    (point,) = read_curve(tmp_path / "curve.yaml").points
    assert point.latency_ms == 12
    assert point.settings.num_knn == 4


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("- 1", "not a curve"),
        (MINIMAL_TEXT[:-20], "not valid YAML"),
        ("points: []", "at least 1"),
        ("version: 3\nfuture: 1\n" + MINIMAL_TEXT, "format version 3.*up to version 2; upgrade"),
        (MINIMAL_TEXT.replace("12", "-12"), r"points\.0\.latency_ms.*-12"),
        (MINIMAL_TEXT.replace("12", ".nan"), "latency_ms.*finite"),
        (MINIMAL_TEXT.replace("12", "12 ms"), "latency_ms.*'12 ms'"),
        (MINIMAL_TEXT.replace("num_knn: 4", "num_knn: 40"), r"points\.0\.settings: num_knn must be .* from 1 to 24"),
        (MINIMAL_TEXT.replace("num_knn: 4, ", ""), "num_knn is missing"),
        (MINIMAL_TEXT.replace("num_knn:", "knn:"), "no setting 'knn'"),
        (MINIMAL_TEXT + "  stage_shares: {network: 1}", "keys network, prepare"),
        (MINIMAL_TEXT + POINT_TEXT, "two points have image_ratio=0.5"),
    ],
)
def test_invalid_curve_is_rejected_with_the_cause(tmp_path, text, cause):
    (tmp_path / "curve.yaml").write_text(text)
    with pytest.raises(UgvsegError, match=f"curve.yaml.*{cause}"):
        read_curve(tmp_path / "curve.yaml")


def test_controller_accepts_a_curve_that_predates_surround(tmp_path):
    (tmp_path / "curve.yaml").write_text(PRE_SURROUND_TEXT)
    (curve,) = read_curves(tmp_path / "curve.yaml")
    assert not curve.surround
    assert curve.points[0].stage_fractions["surround"] == 0
    assert simulate_frames(Controller([curve], Objective()), [Load()] * 20)[-1].point.settings == MAX_SETTINGS


def test_two_curves_must_have_different_modes(tmp_path):
    camera_path = tmp_path / "camera.yaml"
    surround_path = tmp_path / "surround.yaml"
    camera_path.write_text(MINIMAL_TEXT)
    surround_path.write_text("surround: true\n" + MINIMAL_TEXT)
    assert [curve.surround for curve in read_curves(camera_path, surround_path)] == [False, True]
    with pytest.raises(UgvsegError, match=r"camera\.yaml is not a surround curve"):
        read_curves(surround_path, camera_path)
    with pytest.raises(UgvsegError, match="both surround"):
        read_curves(surround_path, surround_path)


@pytest.mark.parametrize("surround", [False, True])
def test_default_curves_match_the_starter_model_and_end_at_the_maximum_settings(surround):
    curve = select_curve(surround, read_curves())
    assert curve.surround == surround
    assert (curve.points[0].stage_fractions["surround"] > 0) == surround
    assert curve.model.fingerprints.model == load_model().fingerprint, (
        "run benchmarks/profile_curve.py --update-bundled"
    )
    assert len(curve.points) >= 8
    assert curve.points[-1].settings == MAX_SETTINGS


def test_jetson_is_identified_by_its_board_and_power_mode(tmp_path):
    contents_by_path = {
        "proc/device-tree/model": "NVIDIA Jetson AGX Orin\0",
        "proc/cpuinfo": "model name\t: ARMv8 Processor rev 1 (v8l)\n",
        "var/lib/nvpmodel/status": "pmode:0002 fmode:quiet",
    }
    for path, text in contents_by_path.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    hardware = detect_hardware(tmp_path)
    assert hardware.processor == "NVIDIA Jetson AGX Orin"
    assert hardware.power_mode == "nvpmodel 2"
