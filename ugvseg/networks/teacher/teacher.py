"""Per-pixel class probabilities from the frozen encoder and the head."""

import hashlib
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ugvseg.errors import UgvsegError
from ugvseg.networks.teacher.encoder import Encoder, load_encoder
from ugvseg.networks.teacher.head import DEFAULT_HEAD_PATH, TeacherHead, load_head


class Teacher:
    """Channel i of a prediction is the class with label i + 1 in `classes`."""

    def __init__(self, encoder: Encoder, head: TeacherHead) -> None:
        if head.feature_count != encoder.feature_count:
            raise UgvsegError(
                f"the teacher's head expects {head.feature_count} features, but the encoder gives "
                f"{encoder.feature_count}; train the head again with `ugvseg model train-teacher`"
            )
        self.classes = head.classes
        self.provenance = head.provenance
        self.licence = head.licence
        self._encoder = encoder
        self._head = head.to(encoder.device).eval()

    @property
    def fingerprint(self) -> str:
        """A hash of the weights of the encoder and the head."""
        digest = hashlib.sha256(self._encoder.weights_id.encode())
        for value in self._head.state_dict().values():
            digest.update(value.cpu().numpy().tobytes())
        return digest.hexdigest()[:16]

    def predict_probabilities(self, rgb: NDArray[np.uint8], focal_length_px: float) -> NDArray[np.float32]:
        """Return (H, W, classes) for an (H, W, 3) image."""
        coarse = self._compute_probabilities(rgb, focal_length_px, 1.0)
        return _convert_to_array(functional.interpolate(coarse, size=rgb.shape[:2], mode="bilinear"))

    def predict_coarse_probabilities(
        self, rgb: NDArray[np.uint8], focal_length_px: float, image_ratio: float = 1.0
    ) -> NDArray[np.float32]:
        """Return (rows, columns, classes), on a grid that covers the whole image. A lower `image_ratio` is faster."""
        return _convert_to_array(self._compute_probabilities(rgb, focal_length_px, image_ratio))

    @torch.no_grad()
    def _compute_probabilities(self, rgb: NDArray[np.uint8], focal_length_px: float, image_ratio: float) -> Tensor:
        features = self._encoder.extract_features(rgb, focal_length_px, image_ratio)
        batch = torch.from_numpy(features).to(self._encoder.device)[None].permute(0, 3, 1, 2).float()
        return torch.softmax(self._head(batch), dim=1)


def load_teacher(weights_path: Path | None = None, head_path: Path | None = None) -> Teacher:
    """`weights_path` is a local copy of facebook/dinov2-small, which is otherwise downloaded on first use."""
    head = load_head(head_path or DEFAULT_HEAD_PATH)
    return Teacher(load_encoder(weights_path), head)


def _convert_to_array(batch: Tensor) -> NDArray[np.float32]:
    return batch[0].permute(1, 2, 0).contiguous().cpu().numpy()
