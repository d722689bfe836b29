"""Measuring the value range of each tensor on real images.

onnxruntime 1.32's percentile calibrator measured no faster (1.2 s against 1.1 s for one KITTI image at two sizes), and
it raises an error if one `collect_data` call receives images of different sizes.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from onnx import ValueInfoProto

from ugvseg.errors import UgvsegError
from ugvseg.logs import Log, sample_frames
from ugvseg.networks.camera.images import normalise_images, resize_image, resize_to_focal_length
from ugvseg.networks.camera.rewriting.float_graph import build_float_graph, get_input_shape
from ugvseg.networks.card import Card
from ugvseg.networks.model import Int8Calibration, Model
from ugvseg.networks.sessions import open_session, wrap_errors

REDUCED_IMAGE_RATIOS = (0.5, 0.25, 0.08)
"""One calibration applies to every `image_ratio`, so each image runs at full size and at one of these ratios."""
CLIPPED_FRACTION = 1e-4
"""The fraction of a tensor's values excluded at each end of its range, which reduces the quantization step."""


def calibrate_int8(model: Model, images: Iterable[NDArray[np.uint8]]) -> Int8Calibration:
    """Measure the range of each of the model's feature maps on RGB `images` at the card's focal length."""
    proto = build_float_graph(model)
    input_shape = get_input_shape(proto, model.card)
    logits_name = proto.graph.output[0].name
    intermediate_names = [node.output[0] for node in proto.graph.node if node.output[0] != logits_name]
    proto.graph.output.extend(ValueInfoProto(name=name) for name in intermediate_names)
    tensor_names = [model.card.input, logits_name, *intermediate_names]
    session = open_session(proto.SerializeToString())
    ranges: dict[str, tuple[float, float]] = {}
    for index, image in enumerate(images):
        ratios = (1.0, REDUCED_IMAGE_RATIOS[index % len(REDUCED_IMAGE_RATIOS)])
        for size in {input_shape.get_input_size(image.shape[0], image.shape[1], ratio) for ratio in ratios}:
            batch = normalise_images([resize_image(image, size)] * (input_shape.batch_size or 1), model.card)
            with wrap_errors(model.format_inference_error(size)):
                outputs = session.run(None, {model.card.input: batch})
            for name, values in zip(tensor_names, [batch, *outputs], strict=True):
                if not _is_feature_map(values):
                    continue
                minimum, maximum = _compute_clipped_range(values)
                if not np.isfinite([minimum, maximum]).all():
                    raise UgvsegError(f"{model.network_path} computes NaN or infinity in {name}; check its weights")
                previous_minimum, previous_maximum = ranges.get(name, (0.0, 0.0))
                ranges[name] = min(minimum, previous_minimum), max(maximum, previous_maximum)
    return Int8Calibration(network_sha256=model.network_sha256, ranges=ranges)


def sample_images(logs: Sequence[Log], image_count: int, card: Card) -> list[NDArray[np.uint8]]:
    """Return up to `image_count` images from evenly spaced frames of `logs`, at the focal length of `card`.

    Each is from a random camera.
    """
    rng = np.random.default_rng(0)
    frames = sample_frames(logs, image_count)
    views = (frame.views[rng.integers(len(frame.views))] for frame in frames if frame.views)
    return [resize_to_focal_length(view, card) for view in views]


def _is_feature_map(values: object) -> bool:
    return isinstance(values, np.ndarray) and values.ndim > 1 and values.size > 0 and values.dtype == np.float32


def _compute_clipped_range(values: NDArray[np.float32]) -> tuple[float, float]:
    """Return the range without outliers, rounded to five significant digits."""
    clipped_count = int(values.size * CLIPPED_FRACTION)
    # NumPy's sort is vectorised, and faster than `partition` on the many zeros of a ReLU's output.
    sorted_values = np.sort(values, axis=None)
    return float(f"{sorted_values[clipped_count]:.5g}"), float(f"{sorted_values[-1 - clipped_count]:.5g}")
