"""A model is a directory with a card, an ONNX camera network, and optionally an INT8 calibration and LiDAR network."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ugvseg.classes import ClassTable
from ugvseg.errors import UgvsegError
from ugvseg.files import Record, expand_user_path, read_yaml, write_yaml
from ugvseg.fingerprints import compute_fingerprint
from ugvseg.networks.card import Card, read_card
from ugvseg.networks.lidar_card import LIDAR_CARD_FILE, LidarModel, read_lidar_model
from ugvseg.networks.schemas import Int8CalibrationV1

STARTER_DIRECTORY = Path(__file__).parent.parent / "starter"
CARD_FILE = "card.yaml"
INT8_CALIBRATION_FILE = "calibration.yaml"


class Int8Calibration(Record):
    """The run-time form of `calibration.yaml`, from which each runtime derives its INT8 graph."""

    network_sha256: str
    float_layers: tuple[str, ...] = ()
    """The output names of the layers that are excluded from INT8 because of their quantization error."""
    ranges: dict[str, tuple[float, float]]
    """The minimum and maximum value that INT8 must represent, by tensor name."""

    def get_fingerprint_fields(self) -> dict[str, object]:
        return {
            "version": 1,
            "network_sha256": self.network_sha256,
            "float_layers": self.float_layers,
            "ranges": self.ranges,
        }


def read_int8_calibration(path: Path) -> Int8Calibration:
    stored = read_yaml(Int8CalibrationV1, path)
    return Int8Calibration(network_sha256=stored.network_sha256, float_layers=stored.float_layers, ranges=stored.ranges)


def write_int8_calibration(calibration: Int8Calibration, path: Path) -> None:
    stored = Int8CalibrationV1(
        network_sha256=calibration.network_sha256, float_layers=calibration.float_layers, ranges=calibration.ranges
    )
    write_yaml(stored, path)


@dataclass(frozen=True)
class DropoutHead:
    """The final layers of a network: logits = weight @ dropout(features, rate) + bias."""

    weight: NDArray[np.float32]
    """Shape (classes, features)."""
    bias: NDArray[np.float32]
    rate: float


@dataclass(frozen=True)
class Model:
    """A snapshot of a model directory at load time."""

    directory: Path
    card: Card
    network_sha256: str
    calibration: Int8Calibration | None
    lidar: LidarModel | None = None

    @property
    def classes(self) -> ClassTable:
        return self.card.classes

    @property
    def network_path(self) -> Path:
        return self.directory / self.card.network

    @property
    def network_files(self) -> list[Path]:
        """The ONNX file and any external weight files."""
        return _list_network_files(self.network_path)

    @property
    def fingerprint(self) -> str:
        """A hash of the camera network's weights, card and INT8 calibration. It is independent of the directory."""
        parts = [self.card.get_fingerprint_fields()]
        if self.calibration:
            parts.append(self.calibration.get_fingerprint_fields())
        return compute_fingerprint(self.network_sha256.encode(), *parts)

    @property
    def calibration_fingerprint(self) -> str | None:
        """A hash of the INT8 calibration alone, or None if the model has none."""
        return compute_fingerprint(self.calibration.get_fingerprint_fields()) if self.calibration else None

    def require_lidar(self) -> LidarModel:
        if self.lidar is None:
            raise UgvsegError(
                f"the model in {self.directory} has no LiDAR network ({LIDAR_CARD_FILE}); "
                "`ugvseg model train-lidar` trains one on any log with a camera"
            )
        return self.lidar

    def check_weights_unchanged(self) -> None:
        """Raise if the weights no longer match `network_sha256`, under which data derived from them is cached."""
        if _hash_files(self.network_files) != self.network_sha256:
            raise UgvsegError(f"{self.network_path} has changed since it was loaded; restart the command or node")

    def check_channels(self, channel_count: int) -> None:
        """Validate the output's channel count at run time, since a graph need not declare its output shape."""
        if channel_count != len(self.classes):
            raise UgvsegError(
                f"{self.directory / CARD_FILE} lists {len(self.classes)} classes, "
                f"but the network outputs {channel_count} channels"
            )

    def format_inference_error(self, size: tuple[int, int]) -> str:
        """Return the prefix of the error message for a failed inference at `size`, which is (height, width)."""
        height, width = size
        return f"{self.network_path} fails on a {width}x{height} image (check `size_multiple` in {CARD_FILE})"

    def create_card_mismatch_error(self, problem: str) -> UgvsegError:
        return UgvsegError(f"{self.directory / CARD_FILE} does not match {self.card.network}: {problem}")

    def read_dropout_head(self) -> DropoutHead | None:
        """Read the classifier for Monte Carlo dropout. Return None if the card defines no `dropout`."""
        dropout = self.card.dropout
        if dropout is None:
            return None
        from ugvseg.networks.onnx_files import get_initializers, read_onnx  # A cached start must not import onnx.

        self.check_weights_unchanged()
        initializers = get_initializers(read_onnx(self.network_path, self.network_files).graph)
        weight = self._get_classifier_tensor(initializers, dropout.weight)
        bias = self._get_classifier_tensor(initializers, dropout.bias)
        return DropoutHead(weight.reshape(len(self.classes), -1), bias, dropout.rate)

    def _get_classifier_tensor(self, initializers: Mapping[str, NDArray[np.generic]], name: str) -> NDArray[np.float32]:
        requirement = f"`dropout` needs a 1x1 classifier of {len(self.classes)} classes"
        if name not in initializers:
            raise self.create_card_mismatch_error(f"{requirement}, but {name!r} is not in the graph")
        shape = initializers[name].shape
        has_row_per_class = shape[:1] == (len(self.classes),)
        is_pointwise = all(size == 1 for size in shape[2:])
        if not (has_row_per_class and is_pointwise):
            raise self.create_card_mismatch_error(f"{requirement}, but {name!r} has the shape {shape}")
        return initializers[name].astype(np.float32)


def load_model(folder: Path | None = None) -> Model:
    """Load a model directory, by default the starter model. Runtimes validate the graph against the card later.

    The parameter name is part of the released Python interface.
    """
    # Resolve symbolic links now, since one may later be redirected to another model.
    directory = STARTER_DIRECTORY if folder is None else expand_user_path(folder).resolve()
    if not (directory / CARD_FILE).is_file():
        raise UgvsegError(f"{directory} is not a model: expected a directory with {CARD_FILE} and an ONNX file")
    card = read_card(directory / CARD_FILE)
    if not (directory / card.network).is_file():
        onnx_names = ", ".join(sorted(path.name for path in directory.glob("*.onnx"))) or "none"
        raise UgvsegError(
            f"{directory} has no {card.network}; set `network` in {CARD_FILE} (ONNX files present: {onnx_names})"
        )
    network_sha256 = _hash_files(_list_network_files(directory / card.network))
    calibration_path = directory / INT8_CALIBRATION_FILE
    calibration = read_int8_calibration(calibration_path) if calibration_path.exists() else None
    if calibration and calibration.network_sha256 != network_sha256:
        raise UgvsegError(
            f"`network_sha256` in {calibration_path} does not match the weights of {card.network}; "
            f"delete {INT8_CALIBRATION_FILE}, then run `ugvseg model export` to calibrate these weights"
        )
    return Model(directory, card, network_sha256, calibration, read_lidar_model(directory, card.classes))


def _list_network_files(network_path: Path) -> list[Path]:
    return [network_path, *sorted(network_path.parent.glob("*[._]data"))]


def _hash_files(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        digest.update(path.read_bytes())
    return digest.hexdigest()
