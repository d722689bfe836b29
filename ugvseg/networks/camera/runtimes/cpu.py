"""Camera network inference on a CPU, with onnxruntime."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ugvseg.networks.cache import load_or_compute
from ugvseg.networks.camera.images import InputShape, resize_image
from ugvseg.networks.model import Model
from ugvseg.networks.sessions import (
    ONNXRUNTIME_VERSION,
    PIXEL_INPUT_NAME,
    Session,
    get_thread_count,
    open_session,
    wrap_errors,
)

Precision = Literal["int8", "float"]
Images = Sequence[NDArray[np.uint8]]


class CpuNetwork:
    """Runs a model on (height, width, 3) RGB images. A model without an INT8 calibration runs in float."""

    def __init__(self, model: Model, precision: Precision = "int8") -> None:
        self.model = model
        self.precision: Precision = precision if model.calibration else "float"
        self.description = f"onnxruntime {ONNXRUNTIME_VERSION}, {self.precision}, {get_thread_count()} threads"
        self._logits_session = self._open_session(output_features=False)
        self._features_session: Session | None = None
        batch_size, height, width, _ = self._logits_session.get_inputs()[0].shape
        self.input_shape = InputShape(batch_size, height, width, model.card.size_multiple)

    def compute_logits(
        self, images: Images, image_ratio: float, focal_scales: Sequence[float] | None = None
    ) -> list[NDArray[np.float32]]:
        """Return one (rows, columns, classes) map per image. It covers the whole image, with half-pixel centres.

        `focal_scales` has each image's `compute_focal_scale`, or is None if the images are at the card's focal length.
        """
        logit_maps = self._run_session(self._logits_session, images, image_ratio, focal_scales)
        for logit_map in logit_maps:
            self.model.check_channels(logit_map.shape[2])
        return logit_maps

    def compute_features(
        self, images: Images, image_ratio: float, focal_scales: Sequence[float] | None = None
    ) -> list[NDArray[np.float32]]:
        """Return one (rows, columns, features) map per image: the input of the dropout layer before the classifier."""
        if self._features_session is None:
            self._features_session = self._open_session(output_features=True)
        return self._run_session(self._features_session, images, image_ratio, focal_scales)

    def _open_session(self, output_features: bool) -> Session:
        key = (self.model.fingerprint, ONNXRUNTIME_VERSION, self.precision, output_features)
        graph = load_or_compute(key, lambda: self._build_graph(output_features))
        with wrap_errors(f"onnxruntime cannot load {self.model.network_path} in {self.precision}"):
            return open_session(graph)

    def _build_graph(self, output_features: bool) -> bytes:
        # These import onnx, which takes longer than the rest of a cached start.
        from ugvseg.networks.camera.rewriting.cpu_graph import build_cpu_graph
        from ugvseg.networks.camera.rewriting.float_graph import build_float_graph

        float_proto = build_float_graph(self.model, output_features=output_features)
        calibration = self.model.calibration if self.precision == "int8" else None
        return bytes(build_cpu_graph(float_proto, self.model.card, calibration).SerializeToString())

    def _run_session(
        self, session: Session, images: Images, image_ratio: float, focal_scales: Sequence[float] | None
    ) -> list[NDArray[np.float32]]:
        outputs_by_index: dict[int, NDArray[np.float32]] = {}
        for size, indices in self.input_shape.group_by_input_size(images, image_ratio, focal_scales).items():
            batch_size = self.input_shape.batch_size or len(indices)
            for start in range(0, len(indices), batch_size):
                batch_indices = indices[start : start + batch_size]
                batch = np.zeros((batch_size, *size, 3), np.uint8)  # A fixed-size batch is padded with black images.
                for batch_row, index in enumerate(batch_indices):
                    resize_image(images[index], size, batch[batch_row])
                with wrap_errors(self.model.format_inference_error(size)):
                    outputs = session.run(None, {PIXEL_INPUT_NAME: batch})[0]
                    outputs_by_index.update(zip(batch_indices, outputs, strict=False))
        return [outputs_by_index[index] for index in range(len(images))]
