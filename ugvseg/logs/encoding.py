"""Encodes frames as ROS 2 messages, from which `FrameAssembler` reconstructs the same frames."""

import json
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from ugvseg.camera import Camera
from ugvseg.errors import UgvsegError
from ugvseg.frame import Frame, View
from ugvseg.sensors import messages as ros
from ugvseg.sensors.clouds import DATATYPES
from ugvseg.sensors.config import TRUTH_FIELD
from ugvseg.sensors.geometry import Matrix, invert_transform, to_quaternion
from ugvseg.sensors.label_names import IdsByName, NamesById
from ugvseg.sensors.messages import Message, RosMessage, Topic, build_message, serialize_message

POINTS_TOPIC = "/points"
MAP_FRAME = "map"
LABEL_FIELD = "label"
NAMES_VERSION = 1


def get_names_topic(points_topic: str, field_name: str) -> str:
    """The latched topic with the class names of a cloud's label field."""
    return f"{points_topic}/{field_name}_names"


def encode_frames(frames: Iterable[Frame]) -> Iterator[Message]:
    """Yield each frame's messages. The cloud is last, so that a subscriber already has its other inputs.

    Images have their scan's stamp, because a view's transform already includes any motion between the two.
    """
    extrinsics: dict[str, Matrix] = {}
    published_fields: set[str] = set()
    for frame in frames:
        stamp_ns = frame.scan.stamp_ns
        lidar_frame = frame.scan.frame_id
        if any(view.name not in extrinsics for view in frame.views):
            extrinsics = {view.name: view.camera_from_lidar for view in frame.views} | extrinsics
            links = [(lidar_frame, f"{name}_optical", invert_transform(matrix)) for name, matrix in extrinsics.items()]
            yield serialize_message("/tf_static", stamp_ns, build_tf_message(stamp_ns, links))
        for field_name, classes in ((TRUTH_FIELD, frame.truth), (LABEL_FIELD, frame.inflow)):
            if classes and field_name not in published_fields:
                published_fields.add(field_name)
                yield build_names_message(get_names_topic(POINTS_TOPIC, field_name), stamp_ns, classes.ids_by_name)
        if frame.map_from_lidar is not None:
            links = [(MAP_FRAME, lidar_frame, frame.map_from_lidar)]
            yield serialize_message("/tf", stamp_ns, build_tf_message(stamp_ns, links))
        for view in frame.views:
            if not np.allclose(view.camera_from_lidar, extrinsics[view.name], atol=1e-6):
                raise UgvsegError(
                    f"camera {view.name}: the extrinsics change at frame {frame.name}, but must be static"
                )
            yield serialize_message(f"/{view.name}/camera_info", stamp_ns, build_camera_info(view, stamp_ns))
            yield serialize_message(f"/{view.name}/image", stamp_ns, build_image_message(view, stamp_ns))
        yield serialize_message(POINTS_TOPIC, stamp_ns, build_cloud_message(frame))


def list_topics(sample: Frame, scan_count: int, image_count: int) -> tuple[Topic, ...]:
    """The topics on which frames with the same inputs as `sample` are encoded."""
    topics = []
    for message in encode_frames([sample]):
        if message.topic == "/tf_static" or message.type == ros.STRING:
            topics.append(Topic(message.topic, message.type, 1, latched=True))
        elif message.type in (ros.IMAGE, ros.CAMERA_INFO):
            topics.append(Topic(message.topic, message.type, image_count))
        else:
            topics.append(Topic(message.topic, message.type, scan_count))
    return tuple(topics)


def build_header(stamp_ns: int, frame_id: str) -> RosMessage:
    return build_message(
        "std_msgs/msg/Header", build_message("builtin_interfaces/msg/Time", *divmod(stamp_ns, 10**9)), frame_id
    )


def build_cloud_message(frame: Frame) -> RosMessage:
    """A cloud with x, y and z, and with the frame's intensity, ground truth and external labels if it has them."""
    scan = frame.scan
    optional_columns = {
        "intensity": scan.intensity,
        TRUTH_FIELD: frame.truth.ids if frame.truth else None,
        LABEL_FIELD: frame.inflow.ids if frame.inflow else None,
    }
    present_columns = {name: column for name, column in optional_columns.items() if column is not None}
    columns = dict(zip("xyz", scan.xyz.T, strict=True)) | present_columns
    field_types = [(name, "u4" if name in (TRUTH_FIELD, LABEL_FIELD) else "f4") for name in columns]
    points = np.empty(len(scan.xyz), field_types)
    for name, column in columns.items():
        points[name] = column
    return build_cloud_from_records(points, build_header(scan.stamp_ns, scan.frame_id))


def build_cloud_from_records(points: NDArray[np.void], message_header: RosMessage) -> RosMessage:
    """Convert a structured array of shape (N,) or (height, width) to a PointCloud2."""
    height, width = np.atleast_2d(points).shape
    layout = [(name, offset, dtype) for name, (dtype, offset, *_) in (points.dtype.fields or {}).items()]
    datatypes = {type_code: datatype for datatype, type_code in DATATYPES.items()}
    fields = [
        build_message("sensor_msgs/msg/PointField", name, offset, datatypes[dtype.str[1:]], 1)
        for name, offset, dtype in layout
    ]
    is_bigendian = any(dtype.byteorder == ">" for _, _, dtype in layout)
    step = points.dtype.itemsize
    data = np.frombuffer(points.tobytes(), np.uint8)
    return build_message(
        ros.CLOUD, message_header, height, width, fields, is_bigendian, step, step * width, data, False
    )


def build_image_message(view: View, stamp_ns: int) -> RosMessage:
    height, width, _ = view.rgb.shape
    message_header = build_header(stamp_ns, f"{view.name}_optical")
    return build_message(ros.IMAGE, message_header, height, width, "rgb8", 0, 3 * width, view.rgb.ravel())


def build_camera_matrix(camera: Camera) -> Matrix:
    return np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]], np.float64)


def build_camera_info(view: View, stamp_ns: int) -> RosMessage:
    camera = view.camera
    camera_matrix = build_camera_matrix(camera)
    distortion_model, coefficient_count = _select_distortion_model(camera)
    return build_message(
        ros.CAMERA_INFO,
        header=build_header(stamp_ns, f"{view.name}_optical"),
        height=camera.height,
        width=camera.width,
        distortion_model=distortion_model,
        d=np.array(camera.coefficients[:coefficient_count], np.float64),
        k=camera_matrix.ravel(),
        r=np.eye(3).ravel(),
        p=(camera_matrix @ np.eye(3, 4)).ravel(),
        binning_x=0,
        binning_y=0,
        roi=build_message("sensor_msgs/msg/RegionOfInterest", 0, 0, 0, 0, False),
    )


def build_tf_message(stamp_ns: int, links: Iterable[tuple[str, str, Matrix]]) -> RosMessage:
    """Each link is a parent, a child and parent_from_child."""
    transforms = []
    for parent, child, matrix in links:
        translation = build_message("geometry_msgs/msg/Vector3", *matrix[:3, 3].tolist())
        rotation = build_message("geometry_msgs/msg/Quaternion", *to_quaternion(matrix).tolist())
        transform = build_message("geometry_msgs/msg/Transform", translation, rotation)
        transforms.append(
            build_message("geometry_msgs/msg/TransformStamped", build_header(stamp_ns, parent), child, transform)
        )
    return build_message(ros.TF, transforms)


def build_names_message(topic: str, stamp_ns: int, ids_by_name: IdsByName) -> Message:
    text = json.dumps({"version": NAMES_VERSION, "names": NamesById.from_ids_by_name(ids_by_name).root})
    return serialize_message(topic, stamp_ns, build_message(ros.STRING, text))


def _select_distortion_model(camera: Camera) -> tuple[str, int]:
    """The name of the ROS model, and its number of coefficients."""
    if camera.fisheye:
        return "equidistant", 4
    if any(camera.coefficients[5:]):
        return "rational_polynomial", 8
    return "plumb_bob", 5
