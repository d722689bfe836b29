"""A model's card: the metadata of the camera network that its ONNX file does not contain."""

from pathlib import Path
from typing import Literal

from ugvseg.classes import ClassTable
from ugvseg.files import Record, read_yaml, write_yaml
from ugvseg.fingerprints import get_class_fingerprint_fields
from ugvseg.networks.schemas import CardV1, DropoutV1
from ugvseg.schemas import decode_classes, encode_classes

# ImageNet's channel statistics, which nearly every pretrained backbone expects.
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class Dropout(Record):
    """The dropout layer before a final 1x1 convolution, identified by its tensor names in the graph."""

    rate: float
    features: str = "features"
    weight: str = "classifier.weight"
    bias: str = "classifier.bias"


class Card(Record):
    """The run-time form of `card.yaml`. `CardV1` defines the file format and the valid ranges."""

    name: str
    classes: ClassTable
    provenance: str = ""
    """The training data and its attribution."""
    licence: str = ""
    network: str = "network.onnx"
    input: str = "image"
    """The name of the graph's NCHW input, which holds (pixel / 255 - mean) / std."""
    channel_order: Literal["rgb", "bgr"] = "rgb"
    mean: tuple[float, float, float] = IMAGENET_MEAN
    """In `channel_order`, as is `std`."""
    std: tuple[float, float, float] = IMAGENET_STD
    size_multiple: int = 32
    """The input height and width are multiples of this, unless the graph fixes them."""
    output: str = "logits"
    """The name of the graph's NCHW output, which may have any resolution."""
    output_kind: Literal["logits", "probabilities"] = "logits"
    dropout: Dropout | None = None
    focal_length_px: float | None = None
    """The focal length of the training images. An image with a longer one is downscaled to it before `image_ratio`."""

    def get_fingerprint_fields(self) -> dict[str, object]:
        dropout_fields = None
        if self.dropout:
            dropout_fields = {
                "rate": self.dropout.rate,
                "features": self.dropout.features,
                "weight": self.dropout.weight,
                "bias": self.dropout.bias,
            }
        fields: dict[str, object] = {
            "version": 1,
            "name": self.name,
            "classes": get_class_fingerprint_fields(self.classes),
            "provenance": self.provenance,
            "licence": self.licence,
            "network": self.network,
            "input": self.input,
            "channel_order": self.channel_order,
            "mean": self.mean,
            "std": self.std,
            "size_multiple": self.size_multiple,
            "output": self.output,
            "output_kind": self.output_kind,
            "dropout": dropout_fields,
        }
        if self.focal_length_px is not None:
            fields["focal_length_px"] = float(self.focal_length_px)
        return fields


def read_card(path: Path) -> Card:
    stored = read_yaml(CardV1, path)
    return Card(
        name=stored.name,
        classes=decode_classes(stored.classes),
        provenance=stored.provenance,
        licence=stored.licence,
        network=stored.network,
        input=stored.input,
        channel_order=stored.channel_order,
        mean=stored.mean,
        std=stored.std,
        size_multiple=stored.size_multiple,
        output=stored.output,
        output_kind=stored.output_kind,
        dropout=_decode_dropout(stored.dropout) if stored.dropout else None,
        focal_length_px=stored.focal_length_px,
    )


def write_card(card: Card, path: Path) -> None:
    stored = CardV1(
        name=card.name,
        classes=encode_classes(card.classes),
        provenance=card.provenance,
        licence=card.licence,
        network=card.network,
        input=card.input,
        channel_order=card.channel_order,
        mean=card.mean,
        std=card.std,
        size_multiple=card.size_multiple,
        output=card.output,
        output_kind=card.output_kind,
        dropout=_encode_dropout(card.dropout) if card.dropout else None,
        focal_length_px=card.focal_length_px,
    )
    write_yaml(stored, path)


def _decode_dropout(stored: DropoutV1) -> Dropout:
    return Dropout(rate=stored.rate, features=stored.features, weight=stored.weight, bias=stored.bias)


def _encode_dropout(dropout: Dropout) -> DropoutV1:
    return DropoutV1(rate=dropout.rate, features=dropout.features, weight=dropout.weight, bias=dropout.bias)
