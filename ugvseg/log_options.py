"""The options of a LOG. This one declaration yields the command-line options and dial_node's parameters.

`ugvseg --help` imports this module, so it must not import NumPy or pydantic. That is why it is outside `ugvseg.logs`.
"""
# ruff: noqa: RUF009  # _declare_option returns a dataclass field, not a mutable default.

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from ugvseg.errors import UgvsegError
from ugvseg.sensors.config import MAX_GAP_MS, TRANSFORM_TIMEOUT_MS, CameraConfig

CAMERA_KEYS = "info=TOPIC, frame=FRAME, offset_ms=MS, mask=FILE, rectified=true|false"
NO_CAMERA = "none"
_BOOLEANS = {"true": True, "false": False}


@dataclass(frozen=True)
class OptionDeclaration:
    """How a user sets one field of `LogOptions`."""

    flag: str
    metavar: str | None
    description: str
    value_type: type = str
    """The type of the value as the user enters it: str, Path, float or bool."""
    repeatable: bool = False
    parameter_name: str | None = None
    """The name of the ROS parameter, if it differs from the field's name."""
    parse: Callable[[Any], object] | None = None
    """Converts the entered value to the field's type, if the two types differ."""


def _declare_option(default: object, flag: str, metavar: str | None, description: str, **details: Any) -> Any:
    return field(default=default, metadata={"declaration": OptionDeclaration(flag, metavar, description, **details)})


def parse_cameras(arguments: Sequence[str]) -> tuple[CameraConfig, ...]:
    """Parse `TOPIC[,KEY=VALUE]...` for each camera, or the single argument `none`."""
    if list(arguments) == [NO_CAMERA]:
        return ()
    return tuple(_parse_camera(argument) for argument in arguments)


def _parse_camera(argument: str) -> CameraConfig:
    from ugvseg.files import expand_user_path  # ugvseg.files imports pydantic.

    syntax_error = UgvsegError(f"--camera takes a topic and any of {CAMERA_KEYS}, not {argument!r}")
    items = [item.strip() for item in argument.split(",")]
    image_topic = "" if "=" in items[0] else items.pop(0)
    assignments = [item.partition("=") for item in items]
    values = {key.strip(): value.strip() for key, _, value in assignments}
    if not all(values.values()):
        raise syntax_error
    try:
        camera = CameraConfig(
            name="",
            image_topic=image_topic,
            info_topic=values.pop("info", None),
            time_offset_ms=float(values.pop("offset_ms", 0)),
            body_mask=expand_user_path(values.pop("mask")) if "mask" in values else None,
            rectified=_BOOLEANS[values.pop("rectified").lower()] if "rectified" in values else None,
            optical_frame=values.pop("frame", None),
        )
    except (KeyError, ValueError) as error:
        raise syntax_error from error
    if values:  # Only unknown keys remain.
        raise syntax_error
    return camera


@dataclass(frozen=True)
class LogOptions:
    """How to read a log. A topic or coordinate frame that is None is detected from the log."""

    points_topic: str | None = _declare_option(None, "--points", "TOPIC", "The LiDAR topic, if the log has several.")
    cameras: tuple[CameraConfig, ...] | None = _declare_option(
        None,
        "--camera",
        "TOPIC[,KEY=VALUE]",
        f"The image topic of each camera, or `{NO_CAMERA}` for no camera. Keys: {CAMERA_KEYS}.",
        repeatable=True,
        parameter_name="image_topics",
        parse=parse_cameras,
    )
    """() reads only the scans, which is faster and needs no camera calibration."""
    odometry_topic: str | None = _declare_option(None, "--odometry", "TOPIC", "The odometry topic, if TF has no poses.")
    map_frame: str | None = _declare_option(None, "--map-frame", "FRAME", "The fixed frame of the poses.")
    poses: Path | None = _declare_option(
        None, "--poses", "FILE", "The LiDAR's poses in KITTI or TUM format, instead of the log's.", value_type=Path
    )
    label_field: str | None = _declare_option(
        None, "--label-field", "FIELD", "The cloud field with external labels to diffuse."
    )
    """Never detected automatically, because the field might contain the ground truth."""
    truth_field: str | None = _declare_option(
        None, "--truth-field", "FIELD", "The cloud field with ground-truth labels."
    )
    label_names: Path | None = _declare_option(
        None,
        "--label-names",
        "FILE",
        "The class names of either field: a JSON or YAML mapping of id to name, or semantickitti.",
        value_type=Path,
    )
    max_gap_ms: float = _declare_option(
        MAX_GAP_MS, "--max-gap-ms", "MS", "Skip images whose stamp differs this much from the scan's.", value_type=float
    )
    deskew: bool = _declare_option(
        True,
        "--deskew/--no-deskew",
        None,
        "Compensate for motion during a scan. Needs point times and odometry.",
        value_type=bool,
    )
    surround: bool = False
    """Set by the caller for surround labels: images are optional, and poses are in the odometry frame, which is
    continuous, unlike the map frame."""
    base_frame: str | None = _declare_option(
        None, "--base-frame", "FRAME", "The robot's frame, with z up. The default is base_footprint or base_link."
    )
    transform_timeout_ms: float = _declare_option(
        TRANSFORM_TIMEOUT_MS,
        "--transform-timeout-ms",
        "MS",
        "The maximum wait for the poses that cover a scan, as in ldls_node. After it, the pose is extrapolated.",
        value_type=float,
    )
    read_truth: bool = True
    """Cleared by a caller that must not open a KITTI sequence's label files. A bag needs `truth_field` anyway."""


OPTION_DECLARATIONS: Mapping[str, OptionDeclaration] = {
    entry.name: entry.metadata["declaration"] for entry in fields(LogOptions) if entry.metadata
}
"""The options that users can set, by field name."""


def parse_log_options(values: Mapping[str, Any]) -> LogOptions:
    """Convert entered values, by field name. None, an empty string or an empty list selects the field's default."""
    arguments: dict[str, Any] = {}
    for name, value in values.items():
        if value in (None, "", (), []):
            continue
        declaration = OPTION_DECLARATIONS[name]
        convert = declaration.parse or declaration.value_type
        arguments[name] = convert(value)
    return LogOptions(**arguments)
