"""The stages that a device implements. `ldls_node.pipeline` defines their order, once for all devices."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ldls_node.result import StageTimes
from ldls_node.unary_scores import ScoreTable
from ugvseg.frame import Frame
from ugvseg.geometry.ground import Ground
from ugvseg.networks.lidar.descriptors import Voxels

LabelsAndConfidence = tuple[NDArray[np.uint32], NDArray[np.float32]]


@dataclass(frozen=True)
class FrameGeometry:
    """The geometry of a whole scan, on the host. The backend computes it once per frame."""

    ground: Ground
    camera_weight: NDArray[np.float32]
    """(N,), the sum of each point's visibility over the cameras; 0 out of view."""
    voxels: Voxels | None


class Clock(Protocol):
    def record_stage(self, stage: str) -> None:
        """Add the time since the previous call to the field of `StageTimes` with this name."""

    def get_times(self) -> StageTimes:
        """The times since `load_frame`. Call it after the labels have been read."""


class Backend(Protocol):
    """Each stage's result stays on the device, where later stages read it, until that stage runs again."""

    device: str
    """`cpu` or `cuda`."""
    description: str

    @property
    def clock(self) -> Clock: ...

    def load_frame(self, frame: Frame, obstacle_slope: float) -> None:
        """Start the clock, level the scan and project it into the cameras."""

    def segment_images(self, image_ratio: float, focal_scales: Sequence[float]) -> None:
        """Run the camera network on each view, scaled by `image_ratio` times the view's entry of `focal_scales`."""

    def compute_geometry(self, with_voxels: bool) -> FrameGeometry:
        """Optional, before `select_points`. The caller records the stage, which depends on why it is needed."""

    def select_points(self, score_tables: Sequence[ScoreTable]) -> None:
        """Select the returns that are in view or have a row in a table. Only those are diffused."""

    def find_neighbours(self, lidar_ratio: float, num_knn: int, num_knn_post: int) -> None:
        """Split the points into A and B and find their neighbours in A. The lists also serve any smaller count."""

    def compute_unary_scores(self) -> None:
        """Sum each point's scores from its pixels and the tables, and apply the class and ground priors."""

    def build_graph(self, num_knn: int) -> None:
        """Compute W and S on A."""

    def diffuse_labels(self, step_sizes: NDArray[np.float32], completed_count: int = 0) -> None:
        """Make one pass per step size, skipping the first `completed_count`, which earlier calls have made."""

    def read_labels(self, num_knn_post: int) -> LabelsAndConfidence:
        """Take one diffusion step to B, restore erased hazards, and return the result for every point of the scan."""

    def look_up_labels(self) -> LabelsAndConfidence:
        """The top class of each selected point's pixels and its softmax; 0 for a point with no pixel."""

    def close(self) -> None:
        """Release the network and memory."""
