"""The file formats of a model directory. The run-time classes document the fields and convert to and from these."""

from typing import Literal

from pydantic import Field, PositiveFloat

from ugvseg.files import Record
from ugvseg.schemas import ClassTableV1, VersionedSchema


class DropoutV1(Record):
    rate: float = Field(gt=0, lt=1)
    features: str = "features"
    weight: str = "classifier.weight"
    bias: str = "classifier.bias"


class CardV1(VersionedSchema):
    """`card.yaml`."""

    version: Literal[1] = 1
    name: str = Field(min_length=1)
    classes: ClassTableV1
    provenance: str = ""
    licence: str = ""
    network: str = Field(default="network.onnx", pattern=r"^[^/\\]+\.onnx$")
    input: str = "image"
    channel_order: Literal["rgb", "bgr"] = "rgb"
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.229, 0.224, 0.225)
    size_multiple: int = Field(default=32, ge=1, le=1024)
    output: str = "logits"
    output_kind: Literal["logits", "probabilities"] = "logits"
    dropout: DropoutV1 | None = None
    focal_length_px: float | None = Field(default=None, ge=10, le=100_000)


class Int8CalibrationV1(VersionedSchema):
    """`calibration.yaml`."""

    version: Literal[1] = 1
    network_sha256: str
    float_layers: tuple[str, ...] = ()
    ranges: dict[str, tuple[float, float]]


class LidarCardV1(VersionedSchema):
    """`lidar.yaml`."""

    version: Literal[1] = 1
    """Also identifies the layout of the descriptors that the network takes as input."""
    classes: tuple[str, ...]
    dropout: float = Field(gt=0, lt=1)
    provenance: str = ""
    licence: str = ""
