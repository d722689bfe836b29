"""Mixed-precision quantization on a robot's own images, within a budget of changed labels."""

import bisect
import functools
import logging
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from ugvseg.errors import UgvsegError
from ugvseg.files import create_atomically
from ugvseg.networks.camera.images import normalise_images, resize_image
from ugvseg.networks.camera.int8_calibration import calibrate_int8
from ugvseg.networks.camera.rewriting.cpu_graph import build_cpu_graph
from ugvseg.networks.camera.rewriting.float_graph import build_float_graph, get_input_shape
from ugvseg.networks.camera.rewriting.gpu_graph import build_gpu_graph, find_weighted_layers
from ugvseg.networks.model import CARD_FILE, INT8_CALIBRATION_FILE, Int8Calibration, Model, write_int8_calibration
from ugvseg.networks.sessions import PIXEL_INPUT_NAME, open_session, wrap_errors
from ugvseg.progress import Progress, ignore_progress

logger = logging.getLogger(__name__)

VALIDATION_STRIDE = 4
"""Every fourth image is held out from the calibration, to measure the changed labels."""


@dataclass(frozen=True)
class LabelChanges:
    """The percentage of output cells whose label differs from the float model's, at `image_ratio` 1."""

    tensorrt_percent: float
    """For the TensorRT graph, with its arithmetic simulated on the CPU."""
    cpu_percent: float

    @property
    def max_percent(self) -> float:
        return max(self.tensorrt_percent, self.cpu_percent)


@dataclass(frozen=True)
class QuantizationResult:
    calibration: Int8Calibration
    label_changes: LabelChanges
    layer_count: int
    layer_errors_percent: dict[str, float]
    """Each layer's quantization error when it alone is INT8, in descending order.

    Empty if the budget is met with every layer in INT8.
    """


def quantize_model(
    model: Model, images: Sequence[NDArray[np.uint8]], budget_percent: float, progress: Progress = ignore_progress
) -> QuantizationResult:
    """Calibrate on `images`, then exclude the layers with the largest errors from INT8 until the budget is met."""
    if len(images) < 2:
        raise UgvsegError(f"quantization needs at least 2 images, to calibrate and to validate; got {len(images)}")
    evaluator = _QuantizationEvaluator(model, images[::VALIDATION_STRIDE])
    calibration_images = [image for index, image in enumerate(images) if index % VALIDATION_STRIDE]
    calibration = calibrate_int8(model, progress(calibration_images, "Calibrating"))
    layers = find_weighted_layers(evaluator.float_proto)

    def exclude_layers(float_layers: Iterable[str]) -> Int8Calibration:
        return calibration.model_copy(update={"float_layers": tuple(float_layers)})

    @functools.cache
    def measure_label_changes(float_layers: tuple[str, ...]) -> LabelChanges:
        changes = evaluator.measure_label_changes(exclude_layers(float_layers))
        logger.info(
            "%d of %d layers in FP16: %.2f%% of labels change", len(float_layers), len(layers), changes.max_percent
        )
        return changes

    def meets_budget(float_layers: tuple[str, ...]) -> bool:
        return measure_label_changes(float_layers).max_percent <= budget_percent

    if meets_budget(()):
        return QuantizationResult(calibration, measure_label_changes(()), len(layers), {})
    errors = {
        name: evaluator.compute_quantization_error(exclude_layers(set(layers) - {name}))
        for name in progress(layers, "Measuring each layer")
    }
    ranked_layers = tuple(sorted(errors, key=lambda name: -errors[name]))
    # The changes need not decrease monotonically, but bisection returns a count that met the budget, or all layers.
    float_layer_count = bisect.bisect(range(len(layers)), False, key=lambda count: meets_budget(ranked_layers[:count]))
    float_layers = ranked_layers[:float_layer_count]
    changes = measure_label_changes(float_layers)
    if changes.max_percent > budget_percent:
        raise UgvsegError(
            f"with every layer in FP16, {changes.max_percent:.3g}% of the labels change, "
            f"which exceeds the budget of {budget_percent:g}%; increase the budget"
        )
    ranked_errors = {name: errors[name] for name in ranked_layers}
    return QuantizationResult(exclude_layers(float_layers), changes, len(layers), ranked_errors)


def export_model(model: Model, calibration: Int8Calibration, output_directory: Path) -> Path:
    """Copy `model` to a new directory with `calibration` and a Q/DQ ONNX file. Return the path of that file."""
    qdq_file_name = model.network_path.with_suffix(".int8.onnx").name
    lidar_files = model.lidar.files if model.lidar else []
    with create_atomically(output_directory) as temporary_directory:
        temporary_directory.mkdir()
        for path in (model.directory / CARD_FILE, *model.network_files, *lidar_files):
            shutil.copyfile(path, temporary_directory / path.name)
        write_int8_calibration(calibration, temporary_directory / INT8_CALIBRATION_FILE)
        qdq_proto = build_gpu_graph(build_float_graph(model), calibration)
        (temporary_directory / qdq_file_name).write_bytes(qdq_proto.SerializeToString())
    return output_directory / qdq_file_name


class _QuantizationEvaluator:
    """Compares quantized graphs of a model with its float graph on validation images."""

    def __init__(self, model: Model, images: Sequence[NDArray[np.uint8]]) -> None:
        self._model = model
        self.float_proto = build_float_graph(model)
        input_shape = get_input_shape(self.float_proto, model.card)
        self._batches = []
        for image in images:
            size = input_shape.get_input_size(image.shape[0], image.shape[1], image_ratio=1)
            self._batches.append([resize_image(image, size)] * (input_shape.batch_size or 1))
        self._reference_logits = self._simulate_gpu_graph(None, fp16=False)

    def measure_label_changes(self, calibration: Int8Calibration) -> LabelChanges:
        cpu_logits = self._run_cpu_graph(calibration)
        tensorrt_logits = self._simulate_gpu_graph(calibration, fp16=True)
        return LabelChanges(self._compute_changed_percent(tensorrt_logits), self._compute_changed_percent(cpu_logits))

    def compute_quantization_error(self, calibration: Int8Calibration) -> float:
        """Return the mean total variation distance from the float probabilities, in per cent.

        Unlike a count of changed labels it is continuous, so it also ranks the layers that change few labels.
        """
        probabilities = softmax(self._simulate_gpu_graph(calibration, fp16=False), 1)
        differences = probabilities - softmax(self._reference_logits, 1)
        return float(50 * np.abs(differences).sum(1).mean())

    def _compute_changed_percent(self, logits: NDArray[np.float32]) -> float:
        return float(100 * np.mean(logits.argmax(1) != self._reference_logits.argmax(1)))

    def _run_cpu_graph(self, calibration: Int8Calibration) -> NDArray[np.float32]:
        """Return the (cells, classes) logits of all images."""
        session = open_session(build_cpu_graph(self.float_proto, self._model.card, calibration).SerializeToString())
        logit_maps = [session.run(None, {PIXEL_INPUT_NAME: np.stack(batch)})[0][0] for batch in self._batches]
        return np.concatenate([logit_map.reshape(-1, logit_map.shape[2]) for logit_map in logit_maps])

    def _simulate_gpu_graph(self, calibration: Int8Calibration | None, fp16: bool) -> NDArray[np.float32]:
        """Return the (cells, classes) logits of all images."""
        card = self._model.card
        proto = build_gpu_graph(self.float_proto, calibration, fp16=fp16)
        session = open_session(proto.SerializeToString(), simulate_int8=True)
        logits_by_image = []
        for batch in self._batches:
            with wrap_errors(self._model.format_inference_error(batch[0].shape[:2])):
                planes = session.run(None, {card.input: normalise_images(batch, card)})[0][0]
            self._model.check_channels(len(planes))
            logits_by_image.append(planes.reshape(len(planes), -1).T)
        return np.concatenate(logits_by_image)
