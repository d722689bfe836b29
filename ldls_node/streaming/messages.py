"""Serialization of the node's per-frame messages to CDR bytes. This module does not need ROS."""

import io
import struct
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ldls_node.fingerprints import Fingerprints
from ldls_node.result import Segmentation
from ldls_node.timing import FrameTiming
from ugvseg.classes import ClassTable
from ugvseg.frame import Frame
from ugvseg.inspection.visualization import draw_overlay
from ugvseg.sensors.clouds import FLOAT32, UINT32, LabelledCloud, PointField, build_labelled_cloud
from ugvseg.sensors.messages import CLOUD, IMAGE, RosMessage, build_message, serialize_message

MAX_OVERLAY_WIDTH_PX = 1280
_XYZ_FIELDS = tuple(PointField(name, 4 * axis, FLOAT32, 1) for axis, name in enumerate("xyz"))


def serialize_labelled_cloud(cloud: RosMessage, segmentation: Segmentation) -> bytes:
    """Serialize the input cloud with the fields `label`, `confidence` and, with surround, `source`."""
    # rclpy accepts only `bytes`. A BytesIO can be written in place, and its getvalue then makes no copy.
    buffer = io.BytesIO()

    def allocate_data(layout: LabelledCloud) -> memoryview:
        prefix, suffix = _serialize_cloud_envelope(cloud.header, layout)
        buffer.write(prefix)
        buffer.seek(layout.height * layout.row_step, io.SEEK_CUR)
        buffer.write(suffix)
        return buffer.getbuffer()[len(prefix) : -len(suffix)]

    build_labelled_cloud(cloud, segmentation.labels, segmentation.confidence, segmentation.source, allocate_data)
    return buffer.getvalue()


def serialize_obstacles(header: RosMessage, xyz: NDArray[np.float32], labels: NDArray[np.uint32]) -> bytes:
    """Serialize unpadded float32 points, which is the layout that Nav2 reads, with their labels."""
    return _serialize_xyz_cloud(header, xyz, PointField("label", 12, UINT32, 1), labels)


def serialize_coloured_cloud(header: RosMessage, xyz: NDArray[np.float32], rgb: NDArray[np.uint8]) -> bytes:
    """Serialize points with the packed `rgb` field that RViz and PCL read."""
    packed_rgb = rgb.astype(np.uint32) @ np.array([1 << 16, 1 << 8, 1], np.uint32)
    return _serialize_xyz_cloud(header, xyz, PointField("rgb", 12, FLOAT32, 1), packed_rgb)


def serialize_semantic_messages(
    header: RosMessage, xyz: NDArray[np.float32], segmentation: Segmentation
) -> tuple[bytes, ...]:
    """Serialize semantic_segmentation_layer's mask, confidence image and cloud, as one row of the labelled points."""
    labelled_indices = np.flatnonzero(segmentation.labels)
    labels = segmentation.labels[labelled_indices]
    confidence = np.rint(segmentation.confidence[labelled_indices] * 255).astype(np.uint8)
    return (
        _serialize_image(header, labels.astype(np.uint8)[None], "mono8"),
        _serialize_image(header, confidence[None], "mono8"),
        serialize_obstacles(header, xyz[labelled_indices], labels),
    )


def serialize_overlay(header: RosMessage, frame: Frame, segmentation: Segmentation, classes: ClassTable) -> bytes:
    """Serialize the cameras' images, stacked vertically, with the points drawn in their class colours."""
    width = min(MAX_OVERLAY_WIDTH_PX, frame.views[0].camera.width)
    colours = classes.colours[segmentation.labels]
    images = []
    for view in frame.views:
        height = max(1, round(view.camera.height * width / view.camera.width))
        full_size_image = draw_overlay(view, frame.scan.xyz, colours)
        images.append(cv2.resize(full_size_image, (width, height), interpolation=cv2.INTER_AREA))
    return _serialize_image(header, np.vstack(images), "rgb8")


def serialize_timing(header: RosMessage, timing: FrameTiming, hardware_id: str, fingerprints: Fingerprints) -> bytes:
    """Serialize one status, whose message is the model's fingerprint. An absent component's fingerprint is empty."""
    values = timing.to_values() | {
        "lidar_fingerprint": fingerprints.lidar or "",
        "calibration_fingerprint": fingerprints.calibration or "",
        "constants_fingerprint": fingerprints.constants,
    }
    pairs = [build_message("diagnostic_msgs/msg/KeyValue", key, value) for key, value in values.items()]
    status = build_message("diagnostic_msgs/msg/DiagnosticStatus", 0, "timing", fingerprints.model, hardware_id, pairs)
    return _serialize_to_cdr(build_message("diagnostic_msgs/msg/DiagnosticArray", header, [status]))


def _serialize_xyz_cloud(
    header: RosMessage, xyz: NDArray[np.float32], extra_field: PointField, extra_values: NDArray[np.uint32]
) -> bytes:
    point_words = np.column_stack([xyz.view(np.uint32), extra_values])
    data: Any = point_words.view(np.uint8).ravel()
    layout = LabelledCloud(1, len(xyz), (*_XYZ_FIELDS, extra_field), False, 16, len(data), data)
    prefix, suffix = _serialize_cloud_envelope(header, layout)
    return b"".join([prefix, data, suffix])


def _serialize_cloud_envelope(header: RosMessage, cloud: LabelledCloud) -> tuple[bytes, bytes]:
    """Return the CDR bytes before and after a cloud's data. The serializer would copy megabytes of data twice."""
    fields = [build_message("sensor_msgs/msg/PointField", *field) for field in cloud.fields]
    layout: Sequence[object] = (cloud.height, cloud.width, fields, cloud.is_bigendian, cloud.point_step, cloud.row_step)
    empty_cloud = _serialize_to_cdr(build_message(CLOUD, header, *layout, np.empty(0, np.uint8), cloud.is_dense))
    # The message ends with the data's length (4 bytes), the data and is_dense (1 byte).
    return empty_cloud[:-5] + struct.pack("=I", cloud.height * cloud.row_step), empty_cloud[-1:]


def _serialize_image(header: RosMessage, pixels: NDArray[np.uint8], encoding: str) -> bytes:
    height, width = pixels.shape[:2]
    row_step = pixels.size // height
    return _serialize_to_cdr(build_message(IMAGE, header, height, width, encoding, 0, row_step, pixels.ravel()))


def _serialize_to_cdr(message: RosMessage) -> bytes:
    return serialize_message("", 0, message).data
