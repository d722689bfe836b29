"""LiDAR network inference with onnxruntime."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ugvseg.errors import UgvsegError
from ugvseg.networks.lidar.descriptors import DESCRIPTOR_SIZE
from ugvseg.networks.model import DropoutHead, Model
from ugvseg.networks.sessions import open_session, wrap_errors

PROBE_COUNT = 16
MAX_MARGIN_SPREAD = 0.01
MIN_SUPPRESSION_MARGIN = 10.0


class LidarRuntime:
    def __init__(self, model: Model) -> None:
        self._lidar_model = model.require_lidar()
        self._class_count = len(model.classes)
        with wrap_errors(f"onnxruntime cannot load {self._lidar_model.network_path}"):
            self._session = open_session(self._lidar_model.onnx_bytes)

    def compute_logits(self, descriptors: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the (voxels, classes) logits."""
        logits = self._compute_output("logits", descriptors)
        if logits.shape != (len(descriptors), self._class_count) or not np.isfinite(logits).all():
            raise UgvsegError(
                f"{self._lidar_model.network_path} does not output {self._class_count} finite logits per voxel"
            )
        return logits

    def compute_features(self, descriptors: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the (voxels, features) input of the dropout layer before the classifier."""
        return self._compute_output("features", descriptors)

    @cached_property
    def head(self) -> DropoutHead:
        weights = self._lidar_model.parse_weights()
        return DropoutHead(weights["classifier.weight"], weights["classifier.bias"], self._lidar_model.card.dropout)

    @cached_property
    def is_suppressed(self) -> NDArray[np.bool_]:
        """(classes,): true for an untrained class, whose logit is another class's minus a constant margin.

        The network's output is no evidence against such a class. This probes the network, because reading its weights
        would import onnx.
        """
        logits = self.compute_logits(np.random.default_rng(0).random((PROBE_COUNT, DESCRIPTOR_SIZE), np.float32))
        margins = logits[:, None, :] - logits[:, :, None]
        is_constant = np.ptp(margins, axis=0) < MAX_MARGIN_SPREAD
        return np.asarray((is_constant & (margins[0] > MIN_SUPPRESSION_MARGIN)).any(axis=1))

    def _compute_output(self, output_name: str, descriptors: NDArray[np.float32]) -> NDArray[np.float32]:
        with wrap_errors(f"inference of {self._lidar_model.network_path} failed"):
            return np.asarray(self._session.run([output_name], {"descriptors": descriptors})[0])
