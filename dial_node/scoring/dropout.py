"""Monte Carlo dropout for the LiDAR and camera networks: the backbone runs once, and the head once per pass."""

import numpy as np
from numpy.typing import NDArray

from dial_node.scoring.kernels import compute_masked_logits, interpolate_logits
from dial_node.scoring.uncertainty import (
    POINTS_PER_BATCH,
    Float32Array,
    ScanUncertainty,
    compute_mutual_information,
    compute_predictive_entropy,
)
from ugvseg.frame import Frame, View
from ugvseg.geometry.ground import find_up_direction
from ugvseg.geometry.projection import compute_depth_ratio, project_to_image
from ugvseg.networks.camera.focal_scale import compute_focal_scales
from ugvseg.networks.camera.runtimes.cpu import CpuNetwork
from ugvseg.networks.lidar.descriptors import describe_scan
from ugvseg.networks.lidar.runtime import LidarRuntime
from ugvseg.networks.model import DropoutHead, Model

MIN_VISIBLE_DEPTH_RATIO = 0.75
"""A point is occluded if another that projects to the same image region has less than this fraction of its depth."""


class LidarEstimator:
    """Estimates the uncertainty of each voxel of a scan. With `pass_count` None, that is the predictive entropy."""

    def __init__(self, model: Model, pass_count: int | None) -> None:
        self._network = LidarRuntime(model)
        self._pass_count = pass_count
        self._class_indices = _find_point_classes(model)

    def __call__(self, frame: Frame, scan_index: int) -> ScanUncertainty:
        """`scan_index` seeds the dropout masks."""
        voxels = describe_scan(frame.scan, find_up_direction(frame))
        point_counts = np.bincount(voxels.voxel_indices + 1, minlength=len(voxels.centres) + 1)[1:]
        return ScanUncertainty(voxels.centres, self.estimate_voxels(voxels.descriptors, scan_index), point_counts)

    def estimate_voxels(self, descriptors: Float32Array, scan_index: int) -> Float32Array:
        rng = np.random.default_rng(scan_index)
        nats = np.empty(len(descriptors), np.float32)
        outputs = (
            self._network.compute_features(descriptors)
            if self._pass_count
            else self._network.compute_logits(descriptors)
        )
        for start in range(0, len(nats), POINTS_PER_BATCH):
            batch = slice(start, start + POINTS_PER_BATCH)
            if self._pass_count:
                logits = _sample_logits(self._network.head, self._class_indices, outputs[batch], self._pass_count, rng)
                nats[batch] = compute_mutual_information(_apply_softmax(logits))
            else:
                logits = outputs[batch, self._class_indices].T[None]
                nats[batch] = compute_predictive_entropy(_apply_softmax(logits))
        return nats


class CameraEstimator:
    """Estimates the uncertainty at each visible point's pixel. With `pass_count` None, that is predictive entropy."""

    def __init__(self, model: Model, pass_count: int | None, image_ratio: float) -> None:
        self._network = CpuNetwork(model)
        self._pass_count = pass_count or 1
        self._image_ratio = image_ratio
        self._card = model.card
        self._head = model.read_dropout_head() if pass_count else None
        self._class_indices = _find_point_classes(model)

    def __call__(self, frame: Frame, scan_index: int) -> Float32Array:
        """Return each point's mean over the views in which it is visible, or NaN. `scan_index` seeds the dropout."""
        run_network = self._network.compute_features if self._head else self._network.compute_logits
        focal_scales = compute_focal_scales(frame.views, self._card)
        output_maps = run_network([view.rgb for view in frame.views], self._image_ratio, focal_scales)
        rng = np.random.default_rng(scan_index)
        total_nats = np.zeros(len(frame.scan.xyz), np.float32)
        view_counts = np.zeros(len(frame.scan.xyz), np.float32)
        for view, output_map in zip(frame.views, output_maps, strict=True):
            projection = project_to_image(frame.scan.xyz, view)
            is_visible = compute_depth_ratio(projection, view) >= MIN_VISIBLE_DEPTH_RATIO
            point_indices = projection.index[is_visible]
            total_nats[point_indices] += self._estimate_pixels(output_map, view, projection.uv[is_visible], rng)
            view_counts[point_indices] += 1
        return np.asarray(total_nats / np.where(view_counts > 0, view_counts, np.float32(np.nan)))

    def _estimate_pixels(
        self, output_map: Float32Array, view: View, uv: Float32Array, rng: np.random.Generator
    ) -> Float32Array:
        row_count, column_count = output_map.shape[:2]
        corner_cells, weights = _compute_bilinear_weights(uv, view, row_count, column_count)
        # No point projects to most of the image, so dropout is sampled only for the cells that are interpolated.
        is_used = np.bincount(corner_cells.ravel(), minlength=row_count * column_count) > 0
        cell_outputs = output_map.reshape(len(is_used), -1)[is_used]
        corners = (np.cumsum(is_used) - 1).astype(np.uint32)[corner_cells]
        if self._head:
            logits = _sample_logits(self._head, self._class_indices, cell_outputs, self._pass_count, rng)
            measure = compute_mutual_information
        else:
            logits = np.ascontiguousarray(cell_outputs[:, self._class_indices].T[None])
            measure = compute_predictive_entropy
        nats = np.empty(len(uv), np.float32)
        for start in range(0, len(uv), POINTS_PER_BATCH):
            batch = slice(start, start + POINTS_PER_BATCH)
            nats[batch] = measure(_apply_softmax(interpolate_logits(logits, corners[batch], weights[batch])))
        return nats


def _find_point_classes(model: Model) -> NDArray[np.intp]:
    """Return the output channels of the classes that a LiDAR point can have, which excludes the sky."""
    return np.flatnonzero([semantic_class.has_points for semantic_class in model.classes])


def _sample_logits(
    head: DropoutHead,
    class_indices: NDArray[np.intp],
    features: Float32Array,
    pass_count: int,
    rng: np.random.Generator,
) -> Float32Array:
    """Return logits of shape (passes, classes, rows of `features`), with a new dropout mask for each pass and row."""
    mask_shape = (len(features), pass_count, features.shape[1])
    mask_size = int(np.prod(mask_shape))
    # Splitting each raw 64-bit word into four 16-bit samples is several times faster than generating floats.
    samples = rng.bit_generator.random_raw(mask_size // 4 + 1).view(np.uint16)[:mask_size].reshape(mask_shape)
    masks = samples >= int(head.rate * 2**16)
    weight = head.weight[class_indices] / np.float32(1 - head.rate)
    return compute_masked_logits(features, masks, weight, head.bias[class_indices])


def _compute_bilinear_weights(
    uv: Float32Array, view: View, row_count: int, column_count: int
) -> tuple[NDArray[np.intp], Float32Array]:
    """Return the flat indices and the weights of the four output cells nearest to each pixel, both (points, 4).

    The output map spans the whole image, with half-pixel centres.
    """
    x = ((uv[:, 0] + 0.5) * (column_count / view.camera.width) - 0.5).clip(0, column_count - 1)
    y = ((uv[:, 1] + 0.5) * (row_count / view.camera.height) - 0.5).clip(0, row_count - 1)
    dx, column = np.modf(x)
    dy, row = np.modf(y)
    top_left = (row * column_count + column).astype(np.intp)
    column_step = dx > 0
    bottom_left = top_left + (dy > 0) * column_count
    corners = np.stack([top_left, top_left + column_step, bottom_left, bottom_left + column_step], axis=1)
    weights = np.stack([(1 - dx) * (1 - dy), dx * (1 - dy), (1 - dx) * dy, dx * dy], axis=1)
    return corners, weights


def _apply_softmax(logits: Float32Array) -> Float32Array:
    """Overwrite `logits`, of shape (passes, classes, points), with their softmax over the classes."""
    logits -= logits.max(axis=1, keepdims=True)
    np.exp(logits, out=logits)
    logits *= 1 / logits.sum(axis=1, keepdims=True)
    return logits
