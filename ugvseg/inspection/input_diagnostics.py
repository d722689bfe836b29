"""Diagnosing a robot's inputs from a few seconds of recorded or live messages."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import median
from typing import Any, Literal

import numpy as np

from ugvseg.errors import UgvsegError
from ugvseg.frame import Frame, View
from ugvseg.geometry.projection import compute_return_mask, project_to_image
from ugvseg.inspection.calibration_overlay import draw_calibration_overlay
from ugvseg.log_options import LogOptions
from ugvseg.logs.discovery import SensorTopics, find_points_topic, list_camera_warnings
from ugvseg.logs.log import Log
from ugvseg.logs.playback import Playback, find_sensors
from ugvseg.sensors import messages as ros
from ugvseg.sensors.assembler import FrameAssembler
from ugvseg.sensors.clouds import DATATYPES, Cloud
from ugvseg.sensors.config import CameraConfig
from ugvseg.sensors.decoding import MAX_ARRIVAL_LAG_MS, DecodedFrame, Fault, ImageMatch, Problem, SynchronizedScan
from ugvseg.sensors.images import Rgb
from ugvseg.sensors.messages import Message, Topic
from ugvseg.sensors.motion import decode_point_times

EXCERPT_SCAN_COUNT = 30
DECODED_SCAN_COUNT = 10
MAX_EXCERPT_BYTES = 1 << 30
MAX_EXCERPT_MESSAGES = 200_000
EXCERPT_MARGIN_NS = 400_000_000
"""The images of scans within this time of either end of an excerpt may lie outside the excerpt."""
MIN_FRACTION_IN_VIEW = 0.01
MIN_INTERVAL_COUNT = 6
"""Missing scans are reported only if the excerpt has this many intervals between scans."""
MISSING_SCAN_FACTOR = 1.7
"""An interval between scans that exceeds the median by this factor indicates a missing scan."""

Level = Literal["ok", "warning", "error"]


@dataclass(frozen=True)
class Diagnostic:
    """An error means that points are not labelled. A warning means that some are not, or that labels are degraded."""

    level: Level
    subject: str
    text: str


@dataclass(frozen=True)
class TopicReport:
    name: str
    type: str
    count: int
    rate_hz: float | None
    qos: str


@dataclass(frozen=True)
class CameraReport:
    name: str
    stamp_gap_ms: float
    """The median of image stamp minus scan stamp."""
    fraction_in_view: float
    """The median fraction of the valid points that project into the image."""


@dataclass
class Diagnosis:
    topics: list[TopicReport]
    cameras: list[CameraReport] = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    overlay: Rgb | None = None

    @property
    def ok(self) -> bool:
        return all(diagnostic.level != "error" for diagnostic in self.diagnostics)

    def add_diagnostic(self, level: Level, subject: str, text: str) -> None:
        self.diagnostics.append(Diagnostic(level, subject, text))

    @contextmanager
    def catch_errors(self, level: Level, subject: str) -> Iterator[None]:
        """Record a `UgvsegError` from the block as a diagnostic."""
        try:
            yield
        except UgvsegError as error:
            self.add_diagnostic(level, subject, str(error))


@dataclass(frozen=True)
class _DecodedScan:
    synchronized: SynchronizedScan
    decoded: DecodedFrame

    @property
    def frame(self) -> Frame:
        """Includes black and saturated views, whose camera calibration can still be checked."""
        return replace(self.decoded.frame, views=self.decoded.frame.views + self.decoded.unusable_views)

    @property
    def valid_point_count(self) -> int:
        return int(np.count_nonzero(compute_return_mask(self.decoded.frame.scan.xyz)))

    def get_image_match(self, camera: CameraConfig) -> ImageMatch:
        return next(match for match in self.synchronized.image_matches if match.camera is camera)


def diagnose_log(log: Log) -> Diagnosis:
    """Diagnose an excerpt of a log."""
    diagnosis = diagnose_messages(log.topics, _read_excerpt(log), log.options)
    log_warnings = [Diagnostic("warning", "log", text) for text in log.corruption_warnings]
    diagnosis.diagnostics = log_warnings + diagnosis.diagnostics
    return diagnosis


def _read_excerpt(log: Log) -> list[Message]:
    messages = []
    size_bytes = 0
    cloud_counts = Counter[str]()
    for message in log.read_excerpt(EXCERPT_SCAN_COUNT):
        if message.type in ros.KNOWN_TYPES:
            messages.append(message)
            size_bytes += len(message.data)
        is_points_topic = log.options.points_topic in (None, message.topic, message.topic[1:])
        if message.type == ros.CLOUD and is_points_topic:
            cloud_counts[message.topic] += 1
        is_too_large = size_bytes > MAX_EXCERPT_BYTES or len(messages) > MAX_EXCERPT_MESSAGES
        if cloud_counts[message.topic] > EXCERPT_SCAN_COUNT or is_too_large:
            break
    return messages


def diagnose_messages(topics: Sequence[Topic], messages: Sequence[Message], options: LogOptions) -> Diagnosis:
    """Run `messages` through the node's synchronization and decoding, and report on each step."""
    diagnosis = Diagnosis(_create_topic_reports(topics, messages))
    _check_qos(diagnosis, topics)
    with diagnosis.catch_errors("error", "lidar"):
        sensors = _select_sensors(diagnosis, topics, options)
        playback = Playback(topics, sensors, options, partial(_filter_messages, messages))
        assembler = FrameAssembler(playback.config, is_log=True)
        scans = _synchronize_scans(diagnosis, playback, assembler, messages)
        decoded_scans = _decode_scans(diagnosis, assembler, _select_middle_scans(scans, messages))
        _check_lidar(diagnosis, playback.points, scans, decoded_scans)
        _check_motion(diagnosis, options, decoded_scans[len(decoded_scans) // 2])
        for camera in sensors.cameras:
            _check_camera(diagnosis, camera, decoded_scans)
        _summarize_problems(diagnosis, [scan.decoded.problems for scan in decoded_scans])
        overlay_frame = max((scan.frame for scan in decoded_scans), key=lambda frame: len(frame.views))
        diagnosis.overlay = draw_calibration_overlay(overlay_frame)
    return diagnosis


def _filter_messages(messages: Iterable[Message], topic_names: Collection[str]) -> Iterator[Message]:
    return (message for message in messages if message.topic in topic_names)


def _create_topic_reports(topics: Sequence[Topic], messages: Sequence[Message]) -> list[TopicReport]:
    stamps_by_topic = defaultdict(list)
    for message in messages:
        stamps_by_topic[message.topic].append(message.stamp_ns)
    reports = []
    for topic in topics:
        stamps_ns = stamps_by_topic[topic.name]
        if topic.type == ros.CAMERA_INFO:
            stamps_ns = stamps_ns[1:]  # An excerpt starts with the log's first CameraInfo, which is much older.
        is_periodic = len(stamps_ns) > 1 and stamps_ns[-1] > stamps_ns[0] and not topic.is_static_tf
        rate_hz = None
        if is_periodic:
            span_ns = stamps_ns[-1] - stamps_ns[0]
            rate_hz = (len(stamps_ns) - 1) * 1e9 / span_ns
        reliability = "best-effort" if topic.best_effort else "reliable"
        qos = f"{reliability}, latched" if topic.latched else reliability
        reports.append(TopicReport(topic.name, topic.type, topic.count, rate_hz, qos))
    return reports


def _check_qos(diagnosis: Diagnosis, topics: Sequence[Topic]) -> None:
    for topic in topics:
        if topic.mismatched_subscribers:
            policies = "best-effort and volatile" if topic.best_effort else "volatile"
            text = (
                f"the QoS of {', '.join(topic.mismatched_subscribers)} does not match its publisher's, so it receives "
                f"no messages; subscribe {policies}"
            )
            diagnosis.add_diagnostic("error", topic.name, text)


def _select_sensors(diagnosis: Diagnosis, topics: Sequence[Topic], options: LogOptions) -> SensorTopics:
    """If no camera can be selected, the LiDAR is still checked."""
    sensors = SensorTopics(find_points_topic(topics, options.points_topic), ())
    with diagnosis.catch_errors("error", "camera"):
        sensors = find_sensors(topics, options)
        for warning in list_camera_warnings(topics, options.cameras, sensors.cameras):
            diagnosis.add_diagnostic("warning", "camera", warning)
    return sensors


def _synchronize_scans(
    diagnosis: Diagnosis, playback: Playback, assembler: FrameAssembler, messages: Sequence[Message]
) -> list[SynchronizedScan]:
    last_error_by_topic: dict[str, str] = {}

    def record_error(topic: str, text: str) -> None:
        last_error_by_topic[topic] = text

    sensor_messages = _filter_messages(messages, playback.topics)
    scans = list(playback.synchronize_scans(assembler, sensor_messages, record_error))
    for topic, text in last_error_by_topic.items():
        diagnosis.add_diagnostic("warning", topic, text)
    return scans


def _select_middle_scans(scans: Sequence[SynchronizedScan], messages: Sequence[Message]) -> Sequence[SynchronizedScan]:
    """The scans are consecutive, because a stride could alias with the period of a slower camera."""
    if not scans:
        raise UgvsegError("no scan could be read")
    start_ns = scans[0].cloud.received_ns + EXCERPT_MARGIN_NS
    end_ns = messages[-1].stamp_ns - EXCERPT_MARGIN_NS
    inner_scans = [scan for scan in scans if start_ns <= scan.cloud.received_ns <= end_ns]
    candidates = inner_scans or scans
    start = max(0, len(candidates) - DECODED_SCAN_COUNT) // 2
    return candidates[start : start + DECODED_SCAN_COUNT]


def _decode_scans(
    diagnosis: Diagnosis, assembler: FrameAssembler, scans: Iterable[SynchronizedScan]
) -> list[_DecodedScan]:
    decoded_scans = []
    errors = []
    for scan in scans:
        try:
            decoded_scans.append(_DecodedScan(scan, assembler.decode_frame(scan)))
        except UgvsegError as error:
            errors.append(str(error))
    if not decoded_scans:
        raise UgvsegError(errors[0])
    if errors:
        scan_count = len(errors) + len(decoded_scans)
        diagnosis.add_diagnostic("warning", "lidar", f"in {len(errors)} of {scan_count} scans: {errors[0]}")
    return decoded_scans


def _check_lidar(
    diagnosis: Diagnosis, topic: str, scans: Sequence[SynchronizedScan], decoded_scans: Sequence[_DecodedScan]
) -> None:
    largest_scan = max(decoded_scans, key=lambda scan: scan.valid_point_count)
    cloud = Cloud(largest_scan.decoded.cloud)
    fields = ", ".join(_format_field(point_field) for point_field in cloud.fields.values())
    shape = f"{cloud.width}x{cloud.height}" if cloud.height > 1 else f"{cloud.size:,}"
    valid_count = largest_scan.valid_point_count
    text = f"{topic} in frame {largest_scan.frame.scan.frame_id!r}: {shape} points, {valid_count:,} valid; {fields}"
    if valid_count:
        diagnosis.add_diagnostic("ok", "lidar", text)
    else:
        diagnosis.add_diagnostic("error", "lidar", f"{text}; check that the LiDAR is rotating and unobstructed")
    _check_scan_stamps(diagnosis, scans)
    if "label" in cloud.fields and not largest_scan.frame.inflow:
        diagnosis.add_diagnostic("ok", "lidar", "the field 'label' is unused; --label-field label would diffuse it")


def _format_field(point_field: Any) -> str:
    dtype = np.dtype(DATATYPES.get(point_field.datatype, "V"))
    return f"{point_field.name} {dtype.name}"


def _check_scan_stamps(diagnosis: Diagnosis, scans: Sequence[SynchronizedScan]) -> None:
    intervals_ns = np.diff([scan.cloud.stamp_ns for scan in scans])
    if not len(intervals_ns):
        return
    gap_count = int((intervals_ns > MISSING_SCAN_FACTOR * np.median(intervals_ns)).sum())
    if (intervals_ns < 0).any():
        text = "the stamps are not monotonic; unless a bag is looping, the topic has two publishers"
    elif not intervals_ns.any():
        text = "every scan has the same stamp; configure the driver to stamp its messages"
    elif len(intervals_ns) >= MIN_INTERVAL_COUNT and gap_count:
        text = (
            f"scans are missing in {gap_count} of {len(intervals_ns)} intervals; "
            "large clouds need the Fast DDS profile config/fastdds.xml"
        )
    else:
        return
    diagnosis.add_diagnostic("warning", "lidar", text)


def _check_motion(diagnosis: Diagnosis, options: LogOptions, decoded_scan: _DecodedScan) -> None:
    scan = decoded_scan.frame.scan
    fixed_frame = decoded_scan.synchronized.transforms.find_odometry_frame(scan.frame_id)
    if not fixed_frame:
        text = f"no odometry for {scan.frame_id!r}, so motion is not compensated; publish it on /tf or as Odometry"
        diagnosis.add_diagnostic("warning", "motion", text)
        return
    with diagnosis.catch_errors("warning", "motion"):
        times = decode_point_times(Cloud(decoded_scan.decoded.cloud), scan) if options.deskew else None
        if times:
            status = f"deskewed over {times.sweep_s * 1e3:.0f} ms using the field {times.field!r}"
        elif options.deskew:
            status = "not deskewed, because they have no point times"
        else:
            status = "not deskewed"
        diagnosis.add_diagnostic("ok", "motion", f"poses are in frame {fixed_frame!r}; scans are {status}")


def _check_camera(diagnosis: Diagnosis, camera: CameraConfig, decoded_scans: Sequence[_DecodedScan]) -> None:
    samples = [(scan, view) for scan in decoded_scans for view in scan.frame.views if view.name == camera.name]
    if not samples:
        return
    middle_scan, middle_view = samples[len(samples) // 2]
    _describe_camera(diagnosis, camera, middle_scan, middle_view)

    gap_ms = median(scan.synchronized.gaps_ms[camera.name] for scan, _ in samples)
    fraction_in_view = median(_compute_fraction_in_view(scan, view) for scan, view in samples)
    diagnosis.cameras.append(CameraReport(camera.name, gap_ms, fraction_in_view))
    text = f"{fraction_in_view:.1%} of the valid points are in view; image stamp minus scan stamp is {gap_ms:+.1f} ms"
    level: Level = "ok"
    if fraction_in_view < MIN_FRACTION_IN_VIEW:
        optical_frame = middle_scan.get_image_match(camera).optical_frame
        text += f"; check the transform to {optical_frame!r}, whose z must point forward and y down"
        level = "warning" if fraction_in_view else "error"
    diagnosis.add_diagnostic(level, camera.name, text)
    _check_clock_offset(diagnosis, camera, [scan for scan, _ in samples], gap_ms)


def _compute_fraction_in_view(scan: _DecodedScan, view: View) -> float:
    projection = project_to_image(scan.frame.scan.xyz, view)
    return len(projection.index) / max(scan.valid_point_count, 1)


def _get_encoding(message: Any) -> str:
    """Return the `encoding` of an Image, or the `format` of a CompressedImage."""
    encoding: str = getattr(message, "encoding", None) or message.format
    return encoding.strip()


def _describe_camera(diagnosis: Diagnosis, camera: CameraConfig, scan: _DecodedScan, view: View) -> None:
    match = scan.get_image_match(camera)
    assert match.image, "a view requires an image"
    assert match.info, "a view requires a CameraInfo"
    encoding = _get_encoding(match.image.message)
    distortion_model = match.info.distortion_model or "pinhole"
    calibration = "rectified (R and P)" if camera.is_rectified else f"raw (K and D, {distortion_model})"
    size = f"{view.camera.width}x{view.camera.height}"
    diagnosis.add_diagnostic("ok", camera.name, f"{camera.image_topic}: {size} {encoding}, treated as {calibration}")
    chain = scan.synchronized.transforms.find_chain(scan.frame.scan.frame_id, match.optical_frame)
    distance_m = np.linalg.norm(view.camera_from_lidar[:3, 3])
    diagnosis.add_diagnostic("ok", camera.name, f"TF chain: {' - '.join(chain)}; {distance_m:.2f} m from the LiDAR")


def _check_clock_offset(
    diagnosis: Diagnosis, camera: CameraConfig, scans: Sequence[_DecodedScan], gap_ms: float
) -> None:
    """Periodic streams have matching stamps at any clock offset, so the offset is observable only in arrival times."""
    delays_ns = []
    for scan in scans:
        if image := scan.get_image_match(camera).image:
            delays_ns.append(image.received_ns - scan.synchronized.cloud.received_ns)
    lag_ms = median(delays_ns) / 1e6 - gap_ms
    if abs(lag_ms) > MAX_ARRIVAL_LAG_MS:
        direction = "after" if lag_ms > 0 else "before"
        suggested_offset_ms = camera.time_offset_ms + lag_ms
        text = (
            f"images arrive {abs(lag_ms):.0f} ms {direction} scans of the same stamp; if the "
            f"clocks differ, set the time offset to about {suggested_offset_ms:.0f} ms"
        )
        diagnosis.add_diagnostic("warning", camera.name, text)


def _summarize_problems(diagnosis: Diagnosis, problems_by_scan: Sequence[Sequence[Problem]]) -> None:
    """Add one diagnostic for each combination of fault and camera."""
    scan_count = len(problems_by_scan)
    all_problems = [problem for problems in problems_by_scan for problem in problems]
    groups: dict[tuple[Fault, str | None], list[Problem]] = defaultdict(list)
    for problem in all_problems:
        groups[problem.fault, problem.camera].append(problem)
    failure_counts = Counter(problem.camera for problem in all_problems)
    for (fault, camera), problems in groups.items():
        affects_every_scan = len(problems) == scan_count
        if camera:
            # A camera has at most one problem per scan, but its fault may differ between scans.
            is_error = failure_counts[camera] == scan_count
            subject = camera
        else:
            is_error = affects_every_scan and fault is not Fault.POSE
            subject = "motion" if fault is Fault.POSE else "lidar"
        text = problems[len(problems) // 2].text
        if not affects_every_scan:
            text = f"in {len(problems)} of {scan_count} scans: {text}"
        diagnosis.add_diagnostic("error" if is_error else "warning", subject, text)
