import io
from itertools import islice

import numpy as np
import pytest

from scheduler_node.replay.recording import Recording, read_header_stamp_ns
from ugvseg.errors import UgvsegError
from ugvseg.frame import Frame, Scan
from ugvseg.logs.encoding import encode_frames
from ugvseg.sensors.messages import CLOUD, TF, deserialize_message, get_stamp_ns


def create_recording(stamps_ms, max_scans=100):
    scans = [Scan(np.full((2, 3), stamp_ms, np.float32), stamp_ms * 10**6) for stamp_ms in stamps_ms]
    frames = [Frame(scan, map_from_lidar=np.eye(4)) for scan in scans]
    return Recording(encode_frames(frames), "/points", {"/points", "/tf"}, max_scans, io.BytesIO())


def test_log_loops_at_its_recorded_rate_with_increasing_stamps():
    recording = create_recording([900, 950, 1000, 1050], max_scans=3)
    messages = list(islice(recording.iterate_messages(), 10))
    transforms = messages[::2]
    clouds = messages[1::2]
    expected_stamps_ns = [stamp_ms * 10**6 for stamp_ms in (900, 950, 1000, 1050, 1100)]
    assert [cloud.scan_index for cloud in clouds] == [0, 1, 2, 0, 1]
    assert [cloud.publish_time_s for cloud in clouds] == pytest.approx([0, 0.05, 0.1, 0.15, 0.2])
    assert [get_stamp_ns(deserialize_message(cloud.data, CLOUD)) for cloud in clouds] == expected_stamps_ns
    assert [
        get_stamp_ns(deserialize_message(message.data, TF).transforms[0]) for message in transforms
    ] == expected_stamps_ns
    assert clouds[3].data[12:] == clouds[0].data[12:]
    next_pass_cloud = next(message for message in recording.iterate_messages() if message.scan_index == 0)
    assert next_pass_cloud.publish_time_s == 0
    assert read_header_stamp_ns(next_pass_cloud.data) == 1200 * 10**6


def test_scans_with_equal_stamps_are_rejected():
    with pytest.raises(UgvsegError, match="do not increase"):
        create_recording([0, 0, 0])
