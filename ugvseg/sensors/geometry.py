"""Rigid transforms as 4x4 matrices. They are float64, which has millimetre precision at UTM coordinates."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

Matrix = NDArray[np.float64]


def from_quaternion(translation: ArrayLike, xyzw: ArrayLike) -> Matrix:
    """Convert (..., 3) and (..., 4) to (..., 4, 4). The quaternions need not be normalized."""
    quaternions = np.asarray(xyzw, np.float64)
    batch_shape = quaternions.shape[:-1]
    products = (quaternions[..., :, None] * quaternions[..., None, :]).reshape(*batch_shape, 16)
    squared_norms = (quaternions * quaternions).sum(-1, keepdims=True)
    matrix: Matrix = (products @ _ROTATION_FROM_PRODUCTS / squared_norms).reshape(*batch_shape, 4, 4)
    matrix[..., :3, 3] = translation
    matrix[..., 3, 3] = 1
    return matrix


def to_quaternion(matrix: Matrix) -> NDArray[np.float64]:
    """x, y, z, w of the nearest rotation, with w >= 0."""
    _, eigenvectors = np.linalg.eigh((_ROTATION_FROM_PRODUCTS @ matrix.ravel()).reshape(4, 4))
    quaternion = eigenvectors[:, -1]
    return np.asarray(quaternion if quaternion[3] >= 0 else -quaternion, np.float64)


def to_homogeneous(rows: ArrayLike) -> Matrix:
    """Convert (..., 3, 3) or (..., 3, 4) to (..., 4, 4)."""
    top_rows = np.asarray(rows, np.float64)
    matrix = np.tile(np.eye(4), (*top_rows.shape[:-2], 1, 1))
    matrix[..., :3, : top_rows.shape[-1]] = top_rows
    return matrix


def invert_transform(matrix: Matrix) -> Matrix:
    return np.asarray(np.linalg.inv(matrix), np.float64)


def interpolate_pose(start: Sequence[float], end: Sequence[float], fraction: float) -> list[float]:
    """Interpolate x, y, z, qx, qy, qz, qw linearly, along the shorter arc. For small rotations this matches slerp.

    A `fraction` outside 0 to 1 extrapolates.
    """
    if sum(a * b for a, b in zip(start[3:], end[3:], strict=True)) < 0:
        end = (*end[:3], *(-component for component in end[3:]))
    return [a + fraction * (b - a) for a, b in zip(start, end, strict=True)]


def orthonormalize_transform(matrix: Matrix) -> Matrix:
    """The nearest rigid transform. TF cannot represent any other."""
    return from_quaternion(matrix[:3, 3], to_quaternion(matrix))


def is_rigid(matrix: Matrix) -> NDArray[np.bool_]:
    """Test each of (..., 4, 4). The tolerance accepts values that were printed with few digits."""
    rotation = matrix[..., :3, :3]
    with np.errstate(all="ignore"):
        gram_matrix = rotation @ rotation.swapaxes(-1, -2)
        is_orthonormal = np.abs(gram_matrix - np.eye(3)).max((-1, -2)) < 0.02
        is_right_handed = np.linalg.det(rotation) > 0
        is_bounded = np.abs(matrix).max((-1, -2)) < 1e9
        return np.asarray(is_orthonormal & is_right_handed & is_bounded)


def _build_rotation_table() -> NDArray[np.float64]:
    """A rotation matrix is linear in its quaternion's pairwise products, so one matrix product converts a batch."""
    table = np.zeros((4, 4, 4, 4))
    w = 3
    for i, j, k in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
        table[(w, i, j, k), (w, i, j, k), i, i] = 1, 1, -1, -1
        table[(i, j, k, w), (j, i, w, k), i, j] = 1, 1, -1, -1
        table[(i, j, k, w), (j, i, w, k), j, i] = 1
    return table.reshape(16, 16)


_ROTATION_FROM_PRODUCTS = _build_rotation_table()
