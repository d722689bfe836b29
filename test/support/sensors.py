"""The messages of a small synthetic robot, with known values."""

from dataclasses import replace

import cv2
import numpy as np

from ugvseg.camera import Camera
from ugvseg.frame import View
from ugvseg.logs.encoding import (
    build_camera_info,
    build_cloud_from_records,
    build_header,
    build_image_message,
    build_tf_message,
)
from ugvseg.sensors import messages as ros
from ugvseg.sensors.geometry import to_homogeneous, to_quaternion

MS = 1_000_000
START_NS = 1_700_000_000 * 10**9
CAMERA = Camera(32, 24, 20.0, 20.0, 15.5, 11.5)
OPTICAL_FROM_BODY = to_homogeneous([[0, -1, 0], [0, 0, -1], [1, 0, 0]])
POINTS = np.random.default_rng(0).uniform((-10, -10, -1), (10, 10, 1), (200, 3)).astype(np.float32)


def to_stamp_ns(time_ms):
    """The stamp `time_ms` after `START_NS`."""
    return START_NS + round(time_ms * MS)


def create_pose(x=0.0, y=0.0, z=0.0, yaw=0.0, roll=0.0):
    rotation = cv2.Rodrigues(np.array([0.0, 0.0, yaw]))[0] @ cv2.Rodrigues(np.array([roll, 0.0, 0.0]))[0]
    return to_homogeneous(np.column_stack([rotation, (x, y, z)]))


def create_cloud(stamp_ns=START_NS, xyz=POINTS, **extra_columns):
    columns = dict(zip("xyz", np.asarray(xyz, np.float32).T, strict=True)) | extra_columns
    points = np.empty(len(xyz), [(name, values.dtype) for name, values in columns.items()])
    for name, values in columns.items():
        points[name] = values
    return build_cloud_from_records(points, build_header(stamp_ns, "lidar"))


def create_view(image_id=0, name="front", camera=CAMERA):
    """The image is grey, because the decoder drops black ones. Its first pixel has the value `image_id`."""
    rgb = np.full((camera.height, camera.width, 3), 128, np.uint8)
    rgb[0, 0] = image_id
    return View(rgb, camera, OPTICAL_FROM_BODY, name=name)


def get_image_ids(frame):
    return [int(view.rgb[0, 0, 0]) for view in frame.views]


def create_image(stamp_ns=START_NS, image_id=0, name="front"):
    return build_image_message(create_view(image_id, name), stamp_ns)


def create_camera_info(stamp_ns=START_NS, name="front", camera=CAMERA, **overrides):
    return replace(build_camera_info(create_view(0, name, camera), stamp_ns), **overrides)


def create_tf_message(stamp_ns, parent, child, matrix):
    return build_tf_message(stamp_ns, [(parent, child, matrix)])


def create_camera_tf(name="front", yaw=0.0):
    return create_tf_message(0, "lidar", f"{name}_optical", create_pose(yaw=yaw) @ OPTICAL_FROM_BODY.T)


def create_odometry(stamp_ns, matrix, child="lidar"):
    def build_geometry(type_name, *values):
        return ros.build_message(f"geometry_msgs/msg/{type_name}", *values)

    position = build_geometry("Point", *matrix[:3, 3])
    orientation = build_geometry("Quaternion", *to_quaternion(matrix))
    zero_vector = build_geometry("Vector3", 0, 0, 0)
    covariance = np.zeros(36)
    pose_message = build_geometry("PoseWithCovariance", build_geometry("Pose", position, orientation), covariance)
    twist_message = build_geometry("TwistWithCovariance", build_geometry("Twist", zero_vector, zero_vector), covariance)
    return ros.build_message(ros.ODOMETRY, build_header(stamp_ns, "odom"), child, pose_message, twist_message)


def create_drive_entries(scan_count=5, cameras=("front",), image_delay_ms=10):
    """(topic, recording time, message) entries of a robot at 1 m/s and 10 Hz. An image's id is its scan's index."""
    entries = [
        ("/tf_static", to_stamp_ns(0), create_camera_tf(name, index * np.pi)) for index, name in enumerate(cameras)
    ]
    for index in range(scan_count):
        scan_ns = to_stamp_ns(100 * index)
        image_ns = to_stamp_ns(100 * index + image_delay_ms)
        entries.append(("/tf", scan_ns, create_tf_message(scan_ns, "odom", "lidar", create_pose(x=index / 10))))
        entries.append(("/points", scan_ns, create_cloud(scan_ns)))
        for name in cameras:
            entries.append((f"/{name}/camera_info", image_ns, create_camera_info(image_ns, name)))
            entries.append((f"/{name}/image", image_ns, create_image(image_ns, index % 256, name)))
    return sorted(entries, key=lambda entry: entry[1])


def serialize_entries(entries):
    return [ros.serialize_message(*entry) for entry in entries]


def exclude_topics(entries, *topics):
    return [entry for entry in entries if entry[0] not in topics]
