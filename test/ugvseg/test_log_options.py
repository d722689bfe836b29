from pathlib import Path

import pytest

from ugvseg.errors import UgvsegError
from ugvseg.log_options import LogOptions, parse_cameras, parse_log_options
from ugvseg.log_parameters import create_log_parameters_type
from ugvseg.sensors.config import CameraConfig


def test_every_camera_key_is_parsed():
    argument = "/left, info=/info, frame=optical, offset_ms=-30, mask=~/mask.png, rectified=False"
    expected = CameraConfig("", "/left", "/info", -30.0, Path.home() / "mask.png", False, "optical")
    assert parse_cameras([argument, "offset_ms=5"]) == (expected, CameraConfig("", "", time_offset_ms=5))
    assert parse_cameras(["none"]) == ()


@pytest.mark.parametrize("argument", ["/a,offset=1", "/a,offset_ms=late", "/a,rectified=1", "/a,info=", "/a,/b"])
def test_invalid_camera_argument_is_quoted_in_the_error(argument):
    with pytest.raises(UgvsegError, match=f"takes a topic and any of .* not '{argument}'"):
        parse_cameras([argument])


def test_empty_values_select_defaults_but_zero_and_false_do_not():
    values = {"points_topic": "", "cameras": [], "poses": None, "deskew": False, "transform_timeout_ms": 0.0}
    assert parse_log_options(values) == LogOptions(deskew=False, transform_timeout_ms=0)


def test_parameters_convert_to_log_options():
    parameters_type = create_log_parameters_type(exclude={"poses"})
    assert "poses" not in parameters_type.model_fields
    assert parameters_type().to_log_options() == LogOptions()
    parameters = parameters_type(image_topics="/left", odometry_topic="/odom", label_names="~/a.json", max_gap_ms=5)
    assert parameters.to_log_options() == LogOptions(
        cameras=(CameraConfig("", "/left"),), odometry_topic="/odom", label_names=Path.home() / "a.json", max_gap_ms=5
    )
    assert parameters_type(image_topics=["none"]).to_log_options().cameras == ()
