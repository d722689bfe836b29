"""The parameters of `ldls_node`. These definitions yield their declaration, validation and documentation."""

import posixpath
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, StringConstraints, model_validator

from ldls_node.settings import Settings
from ldls_node.terrain.obstacles import ObstacleRules
from ugvseg.files import Record, expand_user_path
from ugvseg.ros.parameter_groups import NAME_PLACEHOLDER, ParameterGroup
from ugvseg.sensors.config import MAX_TRANSFORM_TIMEOUT_MS, CameraConfig, LabelField, SensorConfig
from ugvseg.sensors.label_names import read_label_names

DEFAULT_CAMERA = "camera"
Reliability = Literal["auto", "reliable", "best_effort"]


def _split_names(value: object) -> object:
    if isinstance(value, str):
        return value.replace(",", " ").split()
    return value or ()  # ROS passes an empty list as None.


CameraName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z]\w*$")]
CameraNames = Annotated[tuple[CameraName, ...], BeforeValidator(_split_names)]
"""A list of names, or one string of comma-separated names."""


def get_sibling_info_topic(image_topic: str) -> str:
    """Return `camera_info` in the image topic's namespace, which is image_transport's convention."""
    namespace = posixpath.dirname(image_topic.removesuffix("/compressed"))
    return posixpath.join(namespace, "camera_info")


class DynamicParameters(Record):
    """The parameters that can change at run time. Each frame uses one instance."""

    settings: Settings = Settings()
    surround: bool = Field(
        False,
        strict=True,
        description="Also label outside the cameras' view, from the LiDAR network and earlier frames; needs no camera",
    )


class NodeParameters(Record):
    """The model, the device and the lifecycle."""

    model: str = Field("", description="A model directory; empty selects the starter model")
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="The compute device; auto prefers the GPU")
    autostart: bool = Field(True, description="Configure and activate at start-up, without a lifecycle manager")
    scheduler: str = Field("scheduler_node", description="The scheduler whose target and timeout /diagnostics reports")


class SensorParameters(Record):
    """The input topics and their synchronization."""

    cameras: CameraNames = Field((DEFAULT_CAMERA,), max_length=16, description='The camera names; "" for no camera')
    points_reliability: Reliability = Field("auto", description="The QoS reliability of the scan subscription")
    max_gap_ms: float = Field(
        SensorConfig.max_gap_ms, description="An image whose stamp differs this much from the scan's is not used"
    )
    max_wait_ms: float = Field(SensorConfig.max_wait_ms, description="Maximum wait for a scan's images and transforms")
    transform_timeout_ms: float = Field(
        SensorConfig.transform_timeout_ms,
        ge=0,
        le=MAX_TRANSFORM_TIMEOUT_MS,
        description="Maximum wait for the poses that cover a scan; 0 always extrapolates. "
        "No scan waits if odometry is absent or has stopped",
    )
    deskew: bool = Field(True, description="Compensate for motion during a scan; needs point times and odometry")
    map_frame: str = Field("", description="The fixed frame of surround's label cache; empty selects odom or TF's root")
    base_frame: str = Field("", description="The robot's frame, with z up; empty selects base_footprint or base_link")
    odometry: str = Field("", description="A nav_msgs/Odometry topic, for a robot whose poses are not in TF")
    inflow_field: str = Field("", description="The cloud field with external labels (class ids) to diffuse")
    inflow_classes: str = Field("", description="A file of `id: name` for inflow_field's ids, or semantickitti")

    @model_validator(mode="after")
    def _validate_external_labels(self) -> "SensorParameters":
        if bool(self.inflow_field) != bool(self.inflow_classes):
            raise ValueError("set both inflow_field (the cloud field) and inflow_classes (its class names), or neither")
        return self

    def build_config(self, camera_configs: Mapping[str, CameraConfig]) -> SensorConfig:
        external_labels = None
        if self.inflow_field:
            external_labels = LabelField(self.inflow_field, read_label_names(expand_user_path(self.inflow_classes)))
        return SensorConfig(
            tuple(camera_configs[name] for name in self.cameras),
            external_labels,
            max_gap_ms=self.max_gap_ms,
            max_wait_ms=self.max_wait_ms,
            deskew=self.deskew,
            map_frame=self.map_frame or None,
            smooth_poses=True,
            base_frame=self.base_frame or None,
            transform_timeout_ms=self.transform_timeout_ms,
        )


class CameraParameters(Record):
    """The parameters of one camera, prefixed with its name, as in `front.image`."""

    image: str = Field("", description="The Image or CompressedImage topic; empty selects NAME/image")
    camera_info: str = Field("", description="The CameraInfo topic; empty selects camera_info in the image's namespace")
    reliability: Reliability = Field("auto", description="The QoS reliability of both subscriptions")
    time_offset_ms: float = Field(0.0, description="Added to image stamps to convert them to the LiDAR's clock")
    body_mask: str = Field("", description="An image file that is white where the robot's body is in view")
    rectified: bool | Literal["auto"] = Field(
        "auto", description="Whether the images are rectified; auto is true if the topic name contains the word rect"
    )
    optical_frame: str = Field("", description="Overrides the frame_id of the camera's messages")

    def get_image_topic(self, camera_name: str) -> str:
        default_topic = "image" if camera_name == DEFAULT_CAMERA else f"{camera_name}/image"
        return self.image or default_topic

    def get_info_topic(self, camera_name: str) -> str:
        return self.camera_info or get_sibling_info_topic(self.get_image_topic(camera_name))

    def build_config(self, camera_name: str, image_topic: str, info_topic: str) -> CameraConfig:
        return CameraConfig(
            camera_name,
            image_topic,
            info_topic,
            time_offset_ms=self.time_offset_ms,
            body_mask=expand_user_path(self.body_mask) if self.body_mask else None,
            rectified=None if self.rectified == "auto" else self.rectified,
            optical_frame=self.optical_frame or None,
        )


DYNAMIC_GROUP = ParameterGroup(DynamicParameters, is_dynamic=True)
NODE_GROUP = ParameterGroup(NodeParameters)
SENSOR_GROUP = ParameterGroup(SensorParameters)
CAMERA_GROUP = ParameterGroup(CameraParameters, prefix=f"{NAME_PLACEHOLDER}.")
OBSTACLE_GROUP = ParameterGroup(ObstacleRules)
PARAMETER_GROUPS: tuple[ParameterGroup[Any], ...] = (
    DYNAMIC_GROUP,
    NODE_GROUP,
    SENSOR_GROUP,
    CAMERA_GROUP,
    OBSTACLE_GROUP,
)
