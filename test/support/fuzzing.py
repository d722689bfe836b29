"""Seeded mutations of valid messages and logs. Each case must return a valid result or raise `UgvsegError`."""

import random
import struct
from dataclasses import replace

import cv2
import numpy as np
from support import sensors
from support.bags import WRITERS

from ugvseg.errors import UgvsegError
from ugvseg.frame import PointClasses
from ugvseg.geometry.projection import project_to_image
from ugvseg.inspection.input_diagnostics import diagnose_log
from ugvseg.logs import open_log, write_kitti
from ugvseg.sensors import messages as ros
from ugvseg.sensors.assembler import FrameAssembler
from ugvseg.sensors.clouds import build_labelled_cloud, decode_cloud
from ugvseg.sensors.codecs.images import ENCODINGS, decode_image
from ugvseg.sensors.config import CameraConfig, LabelField, SensorConfig

BOUNDARY_INTEGERS = (0, 1, 2, 3, 7, 255, 256, 65_535, 65_536, 2**31 - 1, 2**31, 2**32 - 1)
BOUNDARY_FLOATS = (0.0, -1.0, 1e-300, 1e300, 1e8, float("nan"), float("inf"))
TEXT_TOKENS = (b"nan", b"1e999", b"-1", b"0", b"", b":", b"\n", b"1e18", b"1e-320", b"\xff\xfe", b"{", b"[]")


def mutate_bytes(data, rng):
    """Truncate, overwrite, zero or splice `data`, one to six times."""
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 6))):
        # Headers and indexes, where corruption has the most effect, are at the two ends.
        end_distance = min(int(rng.expovariate(1 / 150)), len(data))
        offset = rng.choice((rng.randint(0, len(data)), end_distance, len(data) - end_distance))
        if rng.randrange(2):
            offset -= offset % 4
        patch = rng.choice(
            (
                rng.randbytes(1),
                rng.randbytes(rng.randint(2, 16)),
                struct.pack(rng.choice(("<I", ">I", "<Q")), rng.choice(BOUNDARY_INTEGERS)),
                struct.pack("<d", rng.choice(BOUNDARY_FLOATS)),
                rng.choice(TEXT_TOKENS),
                bytes(rng.randint(1, 200)),
            )
        )
        selector = rng.random()
        if selector < 0.1:
            del data[offset:]
        else:
            replaced_length = len(patch) if selector < 0.9 else rng.randint(0, 30)
            data[offset : offset + replaced_length] = patch
    return bytes(data)


def _mutate_message(message, rng, integer_fields):
    """Set invalid values in `integer_fields` of a well-formed message, or else mutate its serialized bytes."""
    if integer_fields and rng.random() < 0.6:
        for name in rng.sample(integer_fields, rng.randint(1, 2)):
            perturbed = max(0, getattr(message, name) + rng.randint(-5, 5))
            message = replace(message, **{name: rng.choice((perturbed, perturbed // 2, rng.choice(BOUNDARY_INTEGERS)))})
        truncated_length = rng.randint(0, len(message.data))
        length = rng.choice((None, None, truncated_length))
        return replace(message, data=message.data[:length])
    return ros.deserialize_message(mutate_bytes(ros.serialize_message("", 0, message).data, rng), message.__msgtype__)


def fuzz_cloud(rng):
    message = sensors.create_cloud(xyz=sensors.POINTS[:12], intensity=np.ones(12, rng.choice(("u1", "u2", "f4", "f8"))))
    height = rng.choice((1, 2, 3))
    message = replace(message, height=height, width=12 // height, row_step=message.row_step // height)
    if rng.random() < 0.5:
        name, values = rng.choice(
            (("offset", (*range(22), *BOUNDARY_INTEGERS)), ("datatype", range(13)), ("count", BOUNDARY_INTEGERS))
        )
        setattr(rng.choice(message.fields), name, rng.choice(values))
    message = _mutate_message(message, rng, ["height", "width", "point_step", "row_step"])
    xyz = decode_cloud(message).xyz
    assert xyz.shape == (message.height * message.width, 3)
    point_count = len(xyz)
    output = build_labelled_cloud(message, np.ones(point_count, np.uint32), np.ones(point_count, np.float32))
    assert len(output.data) == len(xyz) * output.point_step


def fuzz_image(rng):
    encoding = rng.choice(list(ENCODINGS))
    step = 8 * ENCODINGS[encoding].channel_count * ENCODINGS[encoding].bytes_per_channel
    data = np.frombuffer(rng.randbytes(6 * step), np.uint8)
    message = replace(sensors.create_image(), encoding=encoding, width=8, height=6, step=step, data=data)
    message = _mutate_message(message, rng, ["height", "width", "step"])
    assert decode_image(message).shape == (message.height, message.width, 3)


def fuzz_compressed_image(rng):
    pixels = np.frombuffer(rng.randbytes(16 * 12 * 3), np.uint8).reshape(12, 16, 3)
    data = cv2.imencode(rng.choice((".png", ".jpg")), rng.choice((pixels, pixels[..., 0])))[1].tobytes()
    image_format = rng.choice(("jpeg", "png", "bayer_rggb8; png compressed", "yuv422; jpeg compressed bgr8", ""))
    rgb = decode_image(ros.build_message(ros.COMPRESSED_IMAGE, None, image_format, mutate_bytes(data, rng)))
    assert (rgb.dtype, rgb.shape[2]) == (np.uint8, 3)


def fuzz_frame(rng):
    """Mutate one of the messages of a moving robot."""
    times_s = np.linspace(0, 0.1, 12)
    messages = [
        sensors.create_camera_tf(),
        sensors.create_tf_message(sensors.to_stamp_ns(-50), "odom", "lidar", sensors.create_pose()),
        sensors.create_tf_message(sensors.to_stamp_ns(150), "odom", "lidar", sensors.create_pose(x=1, yaw=0.1)),
        sensors.create_camera_info(d=np.array([-0.2, 0.05, 0, 0, 0])),
        sensors.create_image(sensors.to_stamp_ns(20)),
        sensors.create_cloud(xyz=sensors.POINTS[:12], time=times_s, label=times_s.astype("f4")),
    ]
    mutated_index = rng.randrange(len(messages))
    messages[mutated_index] = _mutate_message(messages[mutated_index], rng, [])
    camera_tf, first_pose, second_pose, camera_info, image_message, cloud_message = messages
    camera = CameraConfig("front", rectified=rng.random() < 0.5)
    assembler = FrameAssembler(SensorConfig((camera,), LabelField("label", {})))
    assembler.add_transforms(camera_tf, static=True)
    assembler.add_transforms(first_pose, static=False)
    assembler.add_transforms(second_pose, static=False)
    assembler.add_camera_info("front", camera_info)
    assembler.add_image("front", image_message, 0)
    assembler.add_cloud(cloud_message, 0)
    (scan,) = assembler.pop_ready_scans(0) + assembler.pop_all_scans()
    decoded = assembler.decode_frame(scan)
    assert decoded.frame.views or decoded.problems
    for view in decoded.frame.views:
        assert np.isfinite(project_to_image(decoded.frame.scan.xyz, view).uv).all()


class LogFuzzer:
    """Mutates one file of a bag in any format, or of a KITTI sequence, and reads the whole log."""

    def __init__(self, directory):
        self.targets = []
        """Pairs of a log's path and one of its files."""
        for name, write_bag in WRITERS.items():
            write_bag(directory / name, sensors.serialize_entries(sensors.create_drive_entries(3)))
            self.targets.append((directory / name, directory / name))
        truth = PointClasses(np.ones(len(sensors.POINTS), np.uint32), {"road": (1,)})
        with open_log(next(path for path, _ in self.targets if path.suffix == ".mcap")) as log:
            write_kitti(directory / "kitti", (replace(frame, truth=truth) for frame in log.frames(0, 2)))
        names = ("calib.txt", "poses.txt", "times.txt", "classes.json", "velodyne/000000.bin", "image_2/000000.png")
        self.targets += [(directory / "kitti", directory / "kitti" / name) for name in names]

    def __call__(self, rng):
        log_path, file = rng.choice(self.targets)
        original = file.read_bytes()
        file.write_bytes(mutate_bytes(original, rng))
        try:
            with open_log(log_path) as log:
                assert all(isinstance(message.data, bytes) for message in log.read_messages())
                if rng.random() < 0.2:
                    assert diagnose_log(log).diagnostics
                assert all(frame.scan.xyz.dtype == np.float32 for frame in log.frames())
        finally:
            file.write_bytes(original)


def is_rejected(fuzz_target, seed):
    """Run one case. Any exception other than `UgvsegError` propagates."""
    try:
        fuzz_target(random.Random(seed))
    except UgvsegError:
        return True
    return False
