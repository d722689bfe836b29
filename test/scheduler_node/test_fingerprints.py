from dataclasses import replace

import pytest
from support.curves import create_curve

from scheduler_node.control.status import find_curve_warnings
from scheduler_node.curve import ProfiledModel
from scheduler_node.fingerprints import RecordedFingerprints, find_mismatches

PROFILED = RecordedFingerprints(model="m", lidar="l", calibration="i", constants="c")


@pytest.mark.parametrize("value", ["other", ""], ids=["changed", "removed"])
@pytest.mark.parametrize(
    ("field", "component"),
    [
        ("model", "model"),
        ("lidar", "LiDAR network"),
        ("calibration", "INT8 calibration"),
        ("constants", "set of constants"),
    ],
)
def test_warning_names_only_the_component_that_differs(field, component, value):
    curve = replace(create_curve(), surround=True, model=ProfiledModel("starter", PROFILED, ()))
    assert find_curve_warnings(curve, PROFILED, surround=True) == []
    (warning,) = find_curve_warnings(curve, replace(PROFILED, **{field: value}), surround=True)
    assert f"profiled with another {component}, so" in warning


def test_lidar_network_is_ignored_without_surround():
    assert find_mismatches(PROFILED, replace(PROFILED, lidar="other"), surround=False) == []


def test_version_1_curve_is_compared_by_only_its_model():
    assert find_mismatches(RecordedFingerprints("m"), PROFILED, surround=True) == []
    assert find_mismatches(RecordedFingerprints("other"), PROFILED, surround=True) == ["model"]


def test_timing_message_distinguishes_an_older_node_from_a_missing_component():
    assert find_mismatches(PROFILED, RecordedFingerprints.from_timing("m", {}), surround=True) == []
    values = {"lidar_fingerprint": "l", "calibration_fingerprint": "", "constants_fingerprint": "c"}
    assert RecordedFingerprints.from_timing("m", values) == replace(PROFILED, calibration="")
