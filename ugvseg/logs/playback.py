"""Passes recorded messages to a `FrameAssembler`, as the node's subscriptions do."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal

import numpy as np
from pydantic import ValidationError

from ugvseg.errors import UgvsegError
from ugvseg.files import Record
from ugvseg.log_options import LogOptions
from ugvseg.logs.discovery import SensorTopics, find_cameras, find_odometry, find_points_topic, has_camera
from ugvseg.logs.encoding import build_cloud_from_records, build_header, get_names_topic
from ugvseg.sensors import messages as ros
from ugvseg.sensors.assembler import FrameAssembler
from ugvseg.sensors.config import TRUTH_FIELD, LabelField, SensorConfig
from ugvseg.sensors.decoding import SynchronizedScan
from ugvseg.sensors.label_names import NamesById, read_label_names
from ugvseg.sensors.messages import Message, RosMessage, Topic

LOOKAHEAD_MS = 1_000.0
"""The recording time for which a scan waits for a high-latency camera. It does not apply to poses."""


class _NamesMessage(Record):
    version: Literal[1]
    names: NamesById


def find_sensors(topics: Sequence[Topic], options: LogOptions) -> SensorTopics:
    """Select the LiDAR and the cameras. With surround labels or external labels, cameras are optional."""
    points_topic = find_points_topic(topics, options.points_topic)
    is_camera_optional = (options.label_field or options.surround) and options.cameras is None
    if is_camera_optional and not has_camera(topics):
        return SensorTopics(points_topic, ())
    return SensorTopics(points_topic, find_cameras(topics, options.cameras))


def build_empty_cloud(stamp_ns: int, frame_id: str) -> RosMessage:
    """A placeholder for a malformed cloud, so that later scans retain their indices."""
    records = np.empty(0, [(axis, "f4") for axis in "xyz"])
    return build_cloud_from_records(records, build_header(stamp_ns, frame_id))


class Playback:
    """The selected topics of a recording, and the `SensorConfig` of their assembler."""

    def __init__(
        self,
        topics: Sequence[Topic],
        sensors: SensorTopics,
        options: LogOptions,
        read_messages: Callable[[set[str]], Iterable[Message]],
    ) -> None:
        """`read_messages` returns all recorded messages on a set of topics."""
        self.points = sensors.points
        self._read_messages = read_messages
        self._options = options
        self._static_topics = {topic.name for topic in topics if topic.is_static_tf}
        odometry_topic = find_odometry(topics, options.odometry_topic)
        info_topics = {camera.info_topic for camera in sensors.cameras if camera.info_topic}
        image_topics = {camera.image_topic for camera in sensors.cameras}
        self.latched_topics = self._static_topics | info_topics
        """The topics whose messages do not expire."""
        nonempty_topics = [topic for topic in topics if topic.count]
        self.motion_topics = {
            topic.name for topic in nonempty_topics if topic.name == odometry_topic or _is_dynamic_tf(topic)
        }
        self.topics = {self.points} | self.latched_topics | self.motion_topics | image_topics
        # A static transform or a CameraInfo applies from the start of the log, even if it was recorded later.
        # The transforms are reversed so that, of several for one frame, the earliest applies.
        static_transforms = reversed(list(read_messages(self._static_topics)))
        first_infos = filter(None, map(self._read_first_message, sorted(info_topics)))
        self._preamble = [*static_transforms, *first_infos]
        self.config = self._create_config(sensors)

    def synchronize_scans(
        self, assembler: FrameAssembler, messages: Iterable[Message], on_error: Callable[[str, str], None]
    ) -> Iterator[SynchronizedScan]:
        """Yield every scan in `messages`. `on_error` receives the topic and error text of each invalid message."""
        last_scan_ns = 0
        for stream in (self._preamble, messages):
            for message in stream:
                if stream is messages:
                    yield from assembler.pop_ready_scans(message.stamp_ns)
                if message.type not in ros.KNOWN_TYPES:
                    continue
                try:
                    parsed = ros.deserialize_message(message.data, message.type)
                    if self._is_scan(message):
                        last_scan_ns = ros.get_stamp_ns(parsed)
                    self._dispatch_message(assembler, message, parsed)
                except UgvsegError as error:
                    on_error(message.topic, str(error))
                    if self._is_scan(message):
                        assembler.add_cloud(build_empty_cloud(last_scan_ns, ""), message.stamp_ns)
        yield from assembler.pop_all_scans()

    def _is_scan(self, message: Message) -> bool:
        return message.topic == self.points and message.type in ros.CLOUD_TYPES

    def _dispatch_message(self, assembler: FrameAssembler, message: Message, parsed: RosMessage) -> None:
        if self._is_scan(message):
            assembler.add_cloud(parsed, message.stamp_ns)
        elif message.type == ros.TF:
            assembler.add_transforms(parsed, static=message.topic in self._static_topics)
        elif message.type == ros.ODOMETRY:
            assembler.add_odometry(parsed)
        for camera in assembler.config.cameras:
            if message.topic == camera.image_topic and message.type in ros.IMAGE_TYPES:
                assembler.add_image(camera.name, parsed, message.stamp_ns)
            elif message.topic == camera.info_topic and message.type == ros.CAMERA_INFO:
                assembler.add_camera_info(camera.name, parsed)

    def _create_config(self, sensors: SensorTopics) -> SensorConfig:
        options = self._options
        truth_field = options.truth_field
        if not truth_field and self._read_first_message(get_names_topic(self.points, TRUTH_FIELD)):
            truth_field = TRUTH_FIELD
        return SensorConfig(
            sensors.cameras,
            self._read_label_field(options.label_field) if options.label_field else None,
            truth=self._read_label_field(truth_field) if truth_field else None,
            max_gap_ms=options.max_gap_ms,
            max_wait_ms=LOOKAHEAD_MS + options.max_gap_ms,
            deskew=options.deskew,
            map_frame=options.map_frame and ros.normalize_frame_id(options.map_frame),
            base_frame=options.base_frame and ros.normalize_frame_id(options.base_frame),
            transform_timeout_ms=options.transform_timeout_ms,
        )

    def _read_first_message(self, topic: str) -> Message | None:
        return next(iter(self._read_messages({topic})), None)

    def _read_label_field(self, field_name: str) -> LabelField:
        """`label_names` overrides the log's class names, except for a ground-truth field that was detected."""
        message = self._read_first_message(get_names_topic(self.points, field_name))
        is_detected_truth = message and field_name == TRUTH_FIELD and not self._options.truth_field
        if self._options.label_names and not is_detected_truth:
            return LabelField(field_name, read_label_names(self._options.label_names))
        if not message:
            raise UgvsegError(
                f"the log has no class names for the field {field_name!r}; set --label-names to a JSON or YAML file of "
                "id: name, or to semantickitti"
            )
        try:
            names = _NamesMessage.model_validate_json(ros.deserialize_message(message.data, ros.STRING).data).names
        except ValidationError as error:
            raise UgvsegError(f"{message.topic} does not contain class names that this version can read") from error
        return LabelField(field_name, names.ids_by_name)


def _is_dynamic_tf(topic: Topic) -> bool:
    return topic.type == ros.TF and topic.name.rpartition("/")[2] == "tf"
