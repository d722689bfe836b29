import numpy as np
import pytest

from ldls_node.fingerprints import Fingerprints
from ldls_node.result import Segmentation, StageTimes
from ldls_node.settings import Settings
from ldls_node.streaming import messages
from ldls_node.timing import FrameTiming
from ugvseg.logs.encoding import build_cloud_from_records, build_header
from ugvseg.sensors.clouds import Cloud, decode_cloud
from ugvseg.sensors.messages import CLOUD, IMAGE, deserialize_message, serialize_message

XYZ = np.arange(9, dtype=np.float32).reshape(3, 3)
SEGMENTATION = Segmentation(np.array([4, 0, 2], np.uint32), np.array([1, 0, 0.5], np.float32), StageTimes())


@pytest.mark.parametrize("frame_id", ["", "a", "ab", "abc", "lidar_ü"])
@pytest.mark.parametrize("point_count", [0, 3])
def test_a_concatenated_cloud_equals_the_serializer_output(frame_id, point_count):
    data = messages.serialize_obstacles(build_header(5, frame_id), XYZ[:point_count], SEGMENTATION.labels[:point_count])
    cloud = deserialize_message(data, CLOUD)
    assert serialize_message("", 0, cloud).data == data
    assert (cloud.header.frame_id, cloud.row_step) == (frame_id, 16 * point_count)
    np.testing.assert_array_equal(decode_cloud(cloud).xyz, XYZ[:point_count])


def test_an_organized_cloud_preserves_its_shape():
    points = np.zeros((3, 1), [("x", "f4"), ("y", "f4"), ("z", "f4"), ("ring", "u1")])
    cloud = deserialize_message(
        messages.serialize_labelled_cloud(build_cloud_from_records(points, build_header(5, "lidar")), SEGMENTATION),
        CLOUD,
    )
    assert Cloud(cloud).get_column("label").tolist() == [[4], [0], [2]]


def test_the_timing_has_every_fingerprint():
    timing = FrameTiming(Settings(num_knn=3), StageTimes(network_ms=2.0), 5.0, 1.0, 9.0, 100, 0)
    fingerprints = Fingerprints(model="m", lidar="l", calibration=None, constants="c")
    data = messages.serialize_timing(build_header(0, "lidar"), timing, "CPU", fingerprints)
    (status,) = deserialize_message(data, "diagnostic_msgs/msg/DiagnosticArray").status
    values = {pair.key: pair.value for pair in status.values}
    assert (status.message, status.hardware_id) == ("m", "CPU")
    assert [values[f"{name}_fingerprint"] for name in ("lidar", "calibration", "constants")] == ["l", "", "c"]
    assert FrameTiming.from_values(values) == timing


def test_colours_are_packed_as_rviz_reads_them():
    data = messages.serialize_coloured_cloud(
        build_header(0, "lidar"), XYZ[:1], np.array([[0x12, 0x34, 0x56]], np.uint8)
    )
    cloud = Cloud(deserialize_message(data, CLOUD))
    assert cloud.get_column("rgb").view(np.uint32).item() == 0x123456


def test_the_semantic_layer_receives_one_pixel_for_each_labelled_point():
    mask, confidence, cloud = map(
        deserialize_message,
        messages.serialize_semantic_messages(build_header(0, "l"), XYZ, SEGMENTATION),
        (IMAGE, IMAGE, CLOUD),
    )
    assert (mask.encoding, mask.height, mask.step, list(mask.data)) == ("mono8", 1, 2, [4, 2])
    assert list(confidence.data) == [255, 128]
    np.testing.assert_array_equal(decode_cloud(cloud).xyz, XYZ[[0, 2]])
