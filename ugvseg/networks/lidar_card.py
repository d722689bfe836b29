"""The LiDAR network's card and ONNX file in a model directory."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ugvseg.classes import ClassTable
from ugvseg.errors import UgvsegError
from ugvseg.files import Record, read_yaml, write_yaml
from ugvseg.fingerprints import compute_fingerprint
from ugvseg.networks.schemas import LidarCardV1

LIDAR_CARD_FILE = "lidar.yaml"
LIDAR_NETWORK_FILE = "lidar.onnx"


class LidarCard(Record):
    """The run-time form of `lidar.yaml`. `LidarCardV1` defines the file format and the valid ranges."""

    classes: tuple[str, ...]
    """The class names of the model's card, in the same order."""
    dropout: float
    provenance: str = ""
    licence: str = ""

    def get_fingerprint_fields(self) -> dict[str, object]:
        return {
            "version": 1,
            "classes": self.classes,
            "dropout": self.dropout,
            "provenance": self.provenance,
            "licence": self.licence,
        }


def read_lidar_card(path: Path) -> LidarCard:
    stored = read_yaml(LidarCardV1, path)
    return LidarCard(
        classes=stored.classes, dropout=stored.dropout, provenance=stored.provenance, licence=stored.licence
    )


def write_lidar_card(card: LidarCard, path: Path) -> None:
    stored = LidarCardV1(classes=card.classes, dropout=card.dropout, provenance=card.provenance, licence=card.licence)
    write_yaml(stored, path)


@dataclass(frozen=True)
class LidarModel:
    directory: Path
    card: LidarCard
    onnx_bytes: bytes = field(repr=False)
    """The content of the ONNX file at load time."""

    @property
    def network_path(self) -> Path:
        return self.directory / LIDAR_NETWORK_FILE

    @property
    def files(self) -> list[Path]:
        return [self.directory / LIDAR_CARD_FILE, self.network_path]

    @property
    def fingerprint(self) -> str:
        """A hash of the LiDAR network's weights and card."""
        return compute_fingerprint(self.onnx_bytes, self.card.get_fingerprint_fields())

    def parse_weights(self) -> dict[str, NDArray[np.float32]]:
        """Return the weights by their names in torch's state dict."""
        from ugvseg.networks.onnx_files import get_initializers, parse_onnx  # A cached start must not import onnx.

        weights = get_initializers(parse_onnx(self.onnx_bytes, self.network_path).graph)
        if "classifier.weight" not in weights:
            raise UgvsegError(
                f"{self.network_path} has no classifier.weight; create the network with `ugvseg model train-lidar`"
            )
        return weights


def read_lidar_model(directory: Path, classes: ClassTable) -> LidarModel | None:
    """Read the LiDAR network of a model directory. Return None if it has none."""
    card_path = directory / LIDAR_CARD_FILE
    if not card_path.exists():
        return None
    card = read_lidar_card(card_path)
    if [classes.get_label(name) for name in card.classes] != list(range(1, len(classes) + 1)):
        raise UgvsegError(
            f"{card_path} lists the classes {', '.join(card.classes)}, but the model's are "
            f"{', '.join(classes.names[1:])}; make the lists equal, or delete the file to disable the LiDAR network"
        )
    try:
        return LidarModel(directory, card, (directory / LIDAR_NETWORK_FILE).read_bytes())
    except OSError as error:
        raise UgvsegError(f"cannot read {directory / LIDAR_NETWORK_FILE}: {error.strerror}") from error
