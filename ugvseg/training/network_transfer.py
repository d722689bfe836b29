"""Copying one of a model's networks, unmodified, into another model directory."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from ugvseg.files import write_atomically
from ugvseg.networks.model import CARD_FILE, INT8_CALIBRATION_FILE, Model


def copy_camera(model: Model, output_directory: Path) -> None:
    calibration_paths = [model.directory / INT8_CALIBRATION_FILE] if model.calibration else []
    _copy_files([*model.network_files, *calibration_paths, model.directory / CARD_FILE], output_directory)


def copy_lidar(model: Model, output_directory: Path) -> None:
    """Do nothing if `model` has no LiDAR network."""
    if model.lidar:
        _copy_files(model.lidar.files, output_directory)


def _copy_files(paths: Iterable[Path], output_directory: Path) -> None:
    for path in paths:
        with write_atomically(output_directory / path.name) as temporary_path:
            shutil.copyfile(path, temporary_path)
