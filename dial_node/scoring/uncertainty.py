"""DiAL step 1: the uncertainty of each point in nats, from softmax samples."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ugvseg.errors import UgvsegError
from ugvseg.frame import Frame
from ugvseg.geometry.projection import MAX_RANGE_M

Float32Array = NDArray[np.float32]
UncertaintyMeasure = Callable[[Float32Array], Float32Array]
"""Maps softmax samples of shape (passes, classes, points) to one value per point."""

POINTS_PER_BATCH = 1024
"""Small enough that a batch's samples fit in the CPU cache."""
SOFTMAX_SUM_TOLERANCE = 0.02


@dataclass(frozen=True)
class ScanUncertainty:
    """One network's uncertainty for one scan, at positions that each represent one or more of its points."""

    xyz: Float32Array
    nats: Float32Array
    point_counts: NDArray[np.int64]

    @classmethod
    def from_points(cls, xyz: Float32Array, nats: Float32Array) -> "ScanUncertainty":
        """Drop no-returns and unobserved points (NaN). Counting them as 0 would zero their voxel's minimum."""
        observed = np.flatnonzero(~np.isnan(nats))
        valid = observed[compute_squared_ranges(xyz.take(observed, axis=0)) > 0]
        return cls(xyz.take(valid, axis=0), nats[valid], np.ones(len(valid), np.int64))

    @property
    def total_nats(self) -> float:
        """The unpooled sum over the points."""
        return float((self.nats * self.point_counts).sum())


def compute_squared_ranges(xyz: Float32Array) -> Float32Array:
    """Return each point's squared range in square metres; 0 for no-returns."""
    with np.errstate(all="ignore"):
        squared_ranges = xyz[:, 0] ** 2 + xyz[:, 1] ** 2 + xyz[:, 2] ** 2
    return np.where(squared_ranges < MAX_RANGE_M**2, squared_ranges, np.float32(0))


def compute_mutual_information(samples: Float32Array) -> Float32Array:
    """Return the entropy of the mean softmax minus the mean of the passes' entropies."""
    return np.asarray(np.maximum(compute_predictive_entropy(samples) - _compute_entropy(samples).mean(axis=0), 0))


def compute_predictive_entropy(samples: Float32Array) -> Float32Array:
    """Return the entropy of the mean softmax."""
    return np.asarray(np.maximum(_compute_entropy(samples.mean(axis=0)), 0))


def _compute_entropy(softmax: Float32Array) -> Float32Array:
    terms = np.log(softmax + np.float32(1e-30))
    terms *= softmax
    return np.asarray(-terms.sum(axis=-2))


@dataclass(frozen=True)
class SampleFileEstimator:
    """Reads an external network's softmax: `directory/FRAME.npy` is (passes, points, classes), in scan order."""

    directory: Path
    measure: UncertaintyMeasure

    def __call__(self, frame: Frame, scan_index: int) -> Float32Array:
        """Return each point's uncertainty; NaN where a pass's samples contain NaN or are all zero."""
        path = self.directory / f"{frame.name}.npy"
        samples = self._read_samples(path, len(frame.scan.xyz))
        nats = np.full(samples.shape[1], np.nan, np.float32)
        for start in range(0, len(nats), POINTS_PER_BATCH):
            batch = np.ascontiguousarray(samples[:, start : start + POINTS_PER_BATCH].transpose(0, 2, 1), np.float32)
            sums = batch.sum(axis=1, keepdims=True)
            is_missing = np.isnan(batch).any(axis=1) | ~batch.any(axis=1)
            observed = np.flatnonzero(~is_missing.any(axis=0))
            batch = batch[..., observed]
            sums = sums[..., observed]
            is_invalid = ((batch < 0) | (abs(sums - 1) > SOFTMAX_SUM_TOLERANCE)).any(axis=(0, 1))
            if is_invalid.any():
                point_index = start + observed[np.argmax(is_invalid)]
                raise UgvsegError(
                    f"{path}: point {point_index:,} has values that are negative or do not sum to 1; "
                    "save the softmax, not the logits"
                )
            nats[start + observed] = self.measure(batch / sums)
        return nats

    def _read_samples(self, path: Path, point_count: int) -> NDArray[np.floating]:
        try:
            samples = np.asarray(np.lib.format.open_memmap(path, "r"))
        except (OSError, ValueError) as error:
            raise UgvsegError(f"cannot read the samples in {path}: {error}; each scan needs a FRAME.npy") from error
        if samples.ndim == 2:
            samples = samples[None]
        has_valid_shape = samples.ndim == 3 and samples.shape[1] == point_count and 0 not in samples.shape[::2]
        if not has_valid_shape or samples.dtype.kind != "f":
            raise UgvsegError(
                f"{path} contains {samples.dtype} of shape {samples.shape}; "
                f"expected floats of shape (passes, {point_count}, classes)"
            )
        if len(samples) < 2 and self.measure is compute_mutual_information:
            raise UgvsegError(f"{path} contains one pass, and mutual information needs at least 2; or use --entropy")
        return samples
