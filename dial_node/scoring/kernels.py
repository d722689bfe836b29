"""Numba kernels that apply a classifier under dropout masks, and interpolate its logits at the points."""

import numpy as np
from numba import njit
from numpy.typing import NDArray


@njit(cache=True, nogil=True, fastmath=True)
def compute_masked_logits(
    features: NDArray[np.float32], masks: NDArray[np.bool_], weight: NDArray[np.float32], bias: NDArray[np.float32]
) -> NDArray[np.float32]:
    """Return logits (passes, classes, cells) from `features` (cells, F) and dropout `masks` (cells, passes, F).

    F is the innermost axis, so each logit is one vectorised dot product. BLAS is avoided because its threads would
    compete with onnxruntime's for the cores.
    """
    cell_count, pass_count, feature_count = masks.shape
    logits = np.empty((pass_count, len(bias), cell_count), np.float32)
    masked_features = np.empty(feature_count, np.float32)
    for cell in range(cell_count):
        for pass_index in range(pass_count):
            for feature in range(feature_count):
                masked_features[feature] = features[cell, feature] * np.float32(masks[cell, pass_index, feature])
            for class_index in range(len(bias)):
                total = np.float32(0)
                for feature in range(feature_count):
                    total += weight[class_index, feature] * masked_features[feature]
                logits[pass_index, class_index, cell] = total + bias[class_index]
    return logits


@njit(cache=True, nogil=True, fastmath=True)
def interpolate_logits(
    cell_logits: NDArray[np.float32], corners: NDArray[np.uint32], weights: NDArray[np.float32]
) -> NDArray[np.float32]:
    """Return logits (passes, classes, points) from `cell_logits`, with `corners` and `weights` of shape (points, 4).

    Points are the innermost axis, for NumPy's vectorised exp and log. One class's cells fit in the L1 cache.
    """
    pass_count, class_count, _ = cell_logits.shape
    point_logits = np.empty((pass_count, class_count, len(corners)), np.float32)
    for pass_index in range(pass_count):
        for class_index in range(class_count):
            row = cell_logits[pass_index, class_index]
            for point in range(len(corners)):
                total = np.float32(0)
                for corner in range(4):
                    total += weights[point, corner] * row[corners[point, corner]]
                point_logits[pass_index, class_index, point] = total
    return point_logits
