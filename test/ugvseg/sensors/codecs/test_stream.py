"""Stateful decoders, added as a new codec would be: one class, listed in `IMAGE_DECODERS` or `CLOUD_DECODERS`."""

from dataclasses import replace

import numpy as np
import pytest
from support.sensors import (
    MS,
    POINTS,
    create_camera_info,
    create_camera_tf,
    create_cloud,
    create_drive_entries,
    create_image,
    create_view,
    get_image_ids,
    serialize_entries,
    to_stamp_ns,
)

from ugvseg.errors import UgvsegError
from ugvseg.logs import open_log, write_messages
from ugvseg.logs.encoding import build_header
from ugvseg.sensors import messages as ros
from ugvseg.sensors.assembler import FrameAssembler
from ugvseg.sensors.codecs.clouds import CLOUD_DECODERS
from ugvseg.sensors.codecs.images import IMAGE_DECODERS, DecodedImage
from ugvseg.sensors.codecs.stream import StreamDecoder
from ugvseg.sensors.config import CameraConfig, SensorConfig

DELTA, KEY_FRAME, MALFORMED = range(3)


def create_packet(stamp_ms, packet_type, value, camera="front"):
    packet_header = build_header(to_stamp_ns(stamp_ms), f"{camera}_optical")
    return ros.build_message(ros.COMPRESSED_IMAGE, packet_header, "delta", np.uint8([packet_type, value]))


@pytest.fixture
def converted_ids():
    """Registers a delta codec, and returns the list to which each conversion to RGB appends."""
    image_ids = []

    class DeltaDecoder(StreamDecoder):
        image_id = None

        @staticmethod
        def accepts_message(message):
            return getattr(message, "format", None) == "delta"

        def decode_message(self, message):
            packet_type, value = message.data.tolist()
            if packet_type == MALFORMED:
                raise UgvsegError("malformed delta packet")
            if packet_type == DELTA and self.image_id is None:
                return []
            # The multiplication makes the result depend on the order of the packets.
            image_id = self.image_id = value if packet_type == KEY_FRAME else (2 * self.image_id + value) % 251

            def convert_to_rgb():
                image_ids.append(image_id)
                return create_view(image_id).rgb

            return [DecodedImage(message, ros.get_stamp_ns(message), message.header.frame_id, 2, convert_to_rgb)]

    IMAGE_DECODERS.insert(0, DeltaDecoder)
    yield image_ids
    IMAGE_DECODERS.remove(DeltaDecoder)


def create_assembler(*cameras):
    assembler = FrameAssembler(SensorConfig(tuple(map(CameraConfig, cameras))))
    for camera in cameras:
        assembler.add_transforms(create_camera_tf(camera), static=True)
        assembler.add_camera_info(camera, create_camera_info(0, camera))
    return assembler


def assemble_image_ids(assembler, stamp_ms):
    assembler.add_cloud(create_cloud(to_stamp_ns(stamp_ms)), 0)
    (scan,) = assembler.pop_all_scans()
    return get_image_ids(assembler.decode_frame(scan).frame)


def test_each_camera_has_a_decoder_that_receives_every_packet_but_only_matched_images_are_converted(converted_ids):
    assembler = create_assembler("front", "rear")
    for index, packet_type in enumerate([DELTA, KEY_FRAME, DELTA, DELTA, DELTA]):
        assembler.add_image("front", create_packet(30 * index, packet_type, index), 0)
        assembler.add_image("rear", create_packet(30 * index, packet_type, 10 + index, "rear"), 0)
    assert converted_ids == []
    assert assemble_image_ids(assembler, 90) == converted_ids == [11, 81]


@pytest.mark.parametrize("is_cloud_first", [False, True])
def test_the_decoder_is_reset_when_its_stamps_jump_back_and_not_again_when_the_scans_do(converted_ids, is_cloud_first):
    assembler = create_assembler("front")
    assembler.add_image("front", create_packet(5000, KEY_FRAME, 100), 0)
    assert assemble_image_ids(assembler, 5000) == [100]
    assembler.add_image("front", create_packet(0, DELTA, 1), 0)
    if is_cloud_first:
        assert assemble_image_ids(assembler, 0) == []
    assembler.add_image("front", create_packet(100, KEY_FRAME, 7), 0)
    assert assemble_image_ids(assembler, 100) == [7]
    assembler.add_image("front", create_packet(200, DELTA, 1), 0)
    assert assemble_image_ids(assembler, 200) == [15]


def test_a_malformed_packet_preserves_the_state_and_the_format_may_change(converted_ids):
    assembler = create_assembler("front")
    assembler.add_image("front", create_packet(0, KEY_FRAME, 3), 0)
    with pytest.raises(UgvsegError, match="malformed delta packet"):
        assembler.add_image("front", create_packet(50, MALFORMED, 0), 0)
    assembler.add_image("front", create_packet(100, DELTA, 1), 0)
    assert assemble_image_ids(assembler, 100) == [7]
    assembler.add_image("front", create_image(to_stamp_ns(200), image_id=9), 0)
    assert assemble_image_ids(assembler, 200) == [9]


def test_a_log_decodes_the_packets_of_the_scans_that_it_skips(converted_ids, tmp_path):
    entries = [entry for entry in create_drive_entries(6) if entry[0] != "/front/image"]
    for index, packet_type in enumerate([KEY_FRAME, *[DELTA] * 5]):
        entries.append(("/front/image", to_stamp_ns(100 * index), create_packet(100 * index, packet_type, index + 1)))
    sorted_entries = sorted(entries, key=lambda entry: entry[1])
    write_messages(tmp_path / "log.mcap", serialize_entries(sorted_entries))
    with open_log(tmp_path / "log.mcap") as log:
        assert [get_image_ids(frame) for frame in log.read_frames_at([2, 5])] == [[11], [120]]


def test_a_cloud_decoder_may_combine_messages(request):
    class SectorDecoder(StreamDecoder):
        def __init__(self):
            self.sectors = []

        @staticmethod
        def accepts_message(message):
            return True

        def decode_message(self, message):
            self.sectors.append(message)
            if len(self.sectors) < 2:
                return []
            first, second = self.sectors
            self.sectors = []
            return [replace(first, width=first.width + second.width, data=np.append(first.data, second.data))]

    CLOUD_DECODERS.insert(0, SectorDecoder)
    request.addfinalizer(lambda: CLOUD_DECODERS.remove(SectorDecoder))
    assembler = create_assembler()
    for stamp_ms, xyz in ((9000, POINTS[:5]), (0, POINTS[:100]), (50, POINTS[100:])):
        assembler.add_cloud(create_cloud(to_stamp_ns(stamp_ms), xyz), 0)
    (scan,) = assembler.pop_ready_scans(MS)
    np.testing.assert_array_equal(assembler.decode_frame(scan).frame.scan.xyz, POINTS)
