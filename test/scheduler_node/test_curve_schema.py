"""Stored curves remain readable when the run-time classes change."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from ruamel.yaml import YAML
from support.curves import create_curve

from scheduler_node.curve import InputSizes, ProfiledModel, encode_curve, read_curve, write_curve
from scheduler_node.curve_schema import VERSION_1_STAGES
from scheduler_node.fingerprints import RecordedFingerprints
from scheduler_node.hardware import Hardware
from ugvseg.errors import UgvsegError

EXTENSION_SCRIPT = Path(__file__).with_name("extend_classes.py")
VERSION_1_TEXT = """\
version: 1
surround: true
accuracy_measure: miou
hardware: {processor: AMD EPYC, cores: 2, power_mode: unknown}
device: cpu
model: {name: starter, fingerprint: 6b17e1b7eecbf836, classes: [road, person]}
sensors: {frames: 20, points: 115804, points_in_view: 17625, images: [[1242, 375]]}
points:
- latency_ms: 12.753
  latency_p95_ms: 13.1
  accuracy: 37.3
  settings: {image_ratio: 0.33, lidar_ratio: 0.2, num_knn: 1, num_knn_post: 2, max_iterations: 10}
  stage_shares: {network: 0.3, prepare: 0.33, search: 0.19, diffuse: 0.02, label: 0.06, surround: 0.1}
  class_accuracy: {road: 70.0, person: 1.5}
class_points:
- latency_ms: 54.128
  latency_p95_ms: 56.0
  accuracy: 30.0
  settings: {image_ratio: 1.0, lidar_ratio: 1.0, num_knn: 24, num_knn_post: 8, max_iterations: 100}
  stage_shares: {network: 0.51, prepare: 0.08, search: 0.12, diffuse: 0.18, label: 0.01, surround: 0.1}
  class_accuracy: {road: 60.0, person: 40.0}
"""


def test_version_1_curve_loads_with_every_value(tmp_path):
    path = tmp_path / "curve.yaml"
    path.write_text(VERSION_1_TEXT)
    curve = read_curve(path)
    assert curve.model.fingerprints == RecordedFingerprints(model="6b17e1b7eecbf836")
    expected = YAML(typ="safe").load(path) | {"version": 2, "stages": list(VERSION_1_STAGES)}
    assert encode_curve(curve).model_dump(mode="json", exclude_none=True) == expected


@pytest.mark.parametrize("calibration", ["c", "", None])
def test_curve_is_unchanged_by_a_round_trip(tmp_path, calibration):
    curve = replace(
        create_curve(terrain_ms=3.0),
        hardware=Hardware("Orin", 12, "nvpmodel 2"),
        model=ProfiledModel("starter", RecordedFingerprints("a", "b", calibration, "d"), ("road",)),
        input_sizes=InputSizes(1, 2, 3, ((4, 5),)),
    )
    curve = replace(curve, points=curve.points[:2], class_points=curve.points[2:3])
    write_curve(curve, tmp_path / "curve.yaml")
    assert read_curve(tmp_path / "curve.yaml") == curve


def test_curves_load_after_a_stage_and_a_setting_are_added(tmp_path):
    curve = create_curve(terrain_ms=3.0)
    write_curve(replace(curve, points=curve.points[:3]), tmp_path / "version_2.yaml")
    command = [sys.executable, EXTENSION_SCRIPT, tmp_path / "version_2.yaml", tmp_path / "extended.yaml"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    with pytest.raises(UgvsegError, match=r"extended\.yaml: stages: there is no stage 'example'.*newer ugvseg"):
        read_curve(tmp_path / "extended.yaml")
