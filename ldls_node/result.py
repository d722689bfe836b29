"""The results of one frame."""

from dataclasses import astuple, dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class StageTimes:
    """The duration of each stage of a frame. The stages do not overlap, so their sum is the frame's duration."""

    network_ms: float = 0.0
    """Image resizing and the camera network. Depends on `image_ratio`."""
    prepare_ms: float = 0.0
    """Levelling, projection and unary scores. Depends on the point count."""
    search_ms: float = 0.0
    """Neighbour search and edge weights. Depends on `lidar_ratio`, `num_knn` and `num_knn_post`."""
    diffuse_ms: float = 0.0
    """Depends on `lidar_ratio`, `num_knn` and `max_iterations`."""
    label_ms: float = 0.0
    """The diffusion step to the points outside the graph, and reading labels and confidence to the host."""
    surround_ms: float = 0.0
    """The whole scan's ground and voxels, the LiDAR network and the label cache. Depends on the point count."""
    terrain_ms: float = 0.0
    """Obstacle detection and, without surround, the whole scan's ground. Depends on the point count."""

    @property
    def total_ms(self) -> float:
        return float(sum(astuple(self)))


class Source(IntEnum):
    """The source of unary scores with the largest weight at a point."""

    NONE = 0
    CAMERA = 1
    LIDAR = 2
    MEMORY = 3
    """The cache of earlier frames' labels."""
    EXTERNAL = 4
    """External labels."""


@dataclass(frozen=True)
class Segmentation:
    """A label for every point of the scan, in input order."""

    labels: NDArray[np.uint32]
    """(N,). 0 is `unlabelled`: a no-return, or a point with no unary scores."""
    confidence: NDArray[np.float32]
    """(N,), the estimated probability that the label is correct; 0 where unlabelled."""
    times: StageTimes
    source: NDArray[np.uint8] | None = None
    """(N,) of `Source`, with surround."""


@dataclass(frozen=True)
class FrameResult:
    segmentation: Segmentation
    obstacles: NDArray[np.bool_] | None
    """(N,), true for the points that a planner must avoid; None if `FrameSettings.obstacles` was false."""
    error: Exception | None = None
    """The exception that stopped the labelling. All labels are then 0, and the obstacles come from geometry alone."""

    @property
    def times(self) -> StageTimes:
        return self.segmentation.times

    def raise_on_error(self) -> "FrameResult":
        if self.error:
            raise self.error
        return self
