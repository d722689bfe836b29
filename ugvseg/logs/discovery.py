"""Selects a log's topics. A topic is detected only if it is the sole candidate; otherwise the error lists them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from ugvseg.errors import UgvsegError
from ugvseg.sensors import messages as ros
from ugvseg.sensors.config import CameraConfig
from ugvseg.sensors.messages import Topic

NO_CAMERA_SUGGESTION = "to run without a camera, add --surround, or --camera none where a command has no --surround"
MAX_LISTED_TOPICS = 10


@dataclass(frozen=True)
class SensorTopics:
    """The topics of a log's LiDAR and cameras."""

    points: str
    cameras: tuple[CameraConfig, ...]


def find_points_topic(topics: Sequence[Topic], requested_topic: str | None) -> str:
    """The LiDAR's topic."""
    return _select_topic(topics, ros.CLOUD_TYPES, requested_topic, "point cloud", "--points")


def find_odometry(topics: Sequence[Topic], requested_topic: str | None) -> str | None:
    """Odometry is optional, so with several candidates the result is None and not an error."""
    if requested_topic or len(_list_topics(topics, (ros.ODOMETRY,))) == 1:
        return _select_topic(topics, (ros.ODOMETRY,), requested_topic, "odometry", "--odometry")
    return None


def find_cameras(topics: Sequence[Topic], requested_cameras: Sequence[CameraConfig] | None) -> tuple[CameraConfig, ...]:
    """Complete the empty topics and names of `requested_cameras`. None selects every camera with a CameraInfo."""
    if requested_cameras is None:
        requested_cameras = [CameraConfig("", image_topic) for image_topic in _list_calibrated_images(topics)]
    cameras: list[CameraConfig] = []
    for camera in requested_cameras:
        image_topic = camera.image_topic or _require_single(_list_calibrated_images(topics), "camera", "--camera")
        image_topic = _select_topic(topics, ros.IMAGE_TYPES, image_topic, "camera", "--camera")
        info_topic = camera.info_topic or _find_info_topic(image_topic, topics)
        info_option = f"--camera {image_topic},info=TOPIC"
        info_topic = _select_topic(
            topics, (ros.CAMERA_INFO,), info_topic, f"calibration for {image_topic}", info_option
        )
        namespace = image_topic.removesuffix("/compressed").rpartition("/")[0].strip("/")
        name = camera.name or namespace or "camera"
        if any(other.name == name for other in cameras):
            name = image_topic.strip("/")
        cameras.append(replace(camera, name=name, image_topic=image_topic, info_topic=info_topic))
    return tuple(cameras)


def list_camera_warnings(
    topics: Sequence[Topic], requested_cameras: Sequence[CameraConfig] | None, cameras: Sequence[CameraConfig]
) -> Iterator[str]:
    """Warnings about the image topics that `find_cameras` skipped, and a CameraInfo topic that it had to infer."""
    if requested_cameras is None:
        skipped_topics = [name for name in _list_image_topics(topics) if not _find_info_topic(name, topics)]
        if skipped_topics:
            names = _format_names(skipped_topics)
            yield f"not using {names}: no camera_info in the same namespace; see --camera TOPIC,info=TOPIC"
    is_info_explicit = any(camera.info_topic for camera in requested_cameras or ())
    if len(cameras) == 1 and not is_info_explicit:
        (camera,) = cameras
        if camera.info_topic not in _list_conventional_info_topics(camera.image_topic):
            yield f"using {camera.info_topic}, the only CameraInfo, for the calibration of {camera.image_topic}"


def has_camera(topics: Sequence[Topic]) -> bool:
    """Images in a log without any CameraInfo do not count, because they may be a LiDAR's range images."""
    return bool(_list_image_topics(topics) and _list_topics(topics, (ros.CAMERA_INFO,)))


def _list_image_topics(topics: Sequence[Topic]) -> list[str]:
    """Excludes depth images, and the compressed duplicates of raw topics."""
    names = [name for name in _list_topics(topics, ros.IMAGE_TYPES) if not _is_depth(name)]
    duplicates = {f"{name}/compressed" for name in names}
    return [name for name in names if name not in duplicates]


def _is_depth(topic: str) -> bool:
    """Tests only the last two name components: a depth camera's colour stream is often /depth_camera/rgb/image."""
    components = topic.lower().removesuffix("/compressed").split("/")[-2:]
    return any("depth" in component or "disparity" in component for component in components)


def _list_calibrated_images(topics: Sequence[Topic]) -> list[str]:
    image_topics = _list_image_topics(topics)
    suggestion = f"found {_describe_topics(topics)}; {NO_CAMERA_SUGGESTION}"
    if not image_topics:
        raise UgvsegError(f"there is no camera (Image or CompressedImage); {suggestion}")
    if not _list_topics(topics, (ros.CAMERA_INFO,)):
        raise UgvsegError(f"there is no calibration (CameraInfo) for {_format_names(image_topics)}; {suggestion}")
    images_by_info_topic: dict[str, list[str]] = {}
    for image_topic in image_topics:
        if info_topic := _find_info_topic(image_topic, topics):
            images_by_info_topic.setdefault(info_topic, []).append(image_topic)
    groups = images_by_info_topic.values() or [image_topics]
    return [_require_single(group, "camera", "--camera") for group in groups]


def _list_conventional_info_topics(image_topic: str) -> tuple[str, str]:
    base_topic = image_topic.removesuffix("/compressed")
    return f"{base_topic}/camera_info", f"{base_topic.rpartition('/')[0]}/camera_info"


def _find_info_topic(image_topic: str, topics: Sequence[Topic]) -> str | None:
    info_topics = _list_topics(topics, (ros.CAMERA_INFO,))
    for name in _list_conventional_info_topics(image_topic):
        if name in info_topics:
            return name
    # If the log has one image topic and one CameraInfo topic, they most likely belong to the same camera.
    is_unambiguous = len(info_topics) == len(_list_image_topics(topics)) == 1
    return info_topics[0] if is_unambiguous and not _is_depth(info_topics[0]) else None


def _select_topic(
    topics: Sequence[Topic], types: Sequence[str], requested_topic: str | None, description: str, option: str
) -> str:
    candidates = _list_topics(topics, types)
    type_names = " or ".join(map(_strip_package, types))
    if requested_topic:
        name = "/" + requested_topic.lstrip("/")
        if name in candidates:
            return name
        alternatives = _format_names(candidates) or _describe_topics(topics)
        raise UgvsegError(f"there is no {type_names} on {name}; found {alternatives}")
    if not candidates:
        raise UgvsegError(f"there is no {description} ({type_names}); found {_describe_topics(topics)}")
    if types == (ros.CAMERA_INFO,):
        raise UgvsegError(
            f"there is no {description} in its namespace; found {_format_names(candidates)}; select one with {option}"
        )
    return _require_single(candidates, description, option)


def _require_single(names: Sequence[str], description: str, option: str) -> str:
    if len(names) > 1:
        raise UgvsegError(
            f"there are {len(names)} choices of {description}: {_format_names(names)}; select one with {option}"
        )
    return names[0]


def _list_topics(topics: Sequence[Topic], types: Sequence[str]) -> list[str]:
    return [topic.name for topic in topics if topic.type in types and topic.count]


def _describe_topics(topics: Sequence[Topic]) -> str:
    sorted_topics = sorted(topics, key=lambda topic: topic.type not in ros.KNOWN_TYPES)
    descriptions = (
        f"{topic.name} ({_strip_package(topic.type)}{'' if topic.count else ', no messages'})"
        for topic in sorted_topics
    )
    return _format_names(descriptions) or "no topics"


def _format_names(names: Iterable[str]) -> str:
    printable_names = ["".join(filter(str.isprintable, name[:120])) for name in names]
    text = ", ".join(printable_names[:MAX_LISTED_TOPICS])
    omitted_count = len(printable_names) - MAX_LISTED_TOPICS
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text


def _strip_package(type_name: str) -> str:
    return type_name.rpartition("/")[2]
