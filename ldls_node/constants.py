"""The constants of the graph. The published method and the default differ only in these values."""

from dataclasses import dataclass

from ugvseg.bounded import BoundedValues, define_field

GROUND_HEIGHT_M = 0.04
"""The height at which a point's ground probability is half its maximum."""
GROUND_HEIGHT_SCALE_M = 0.015
"""The height difference that changes the odds of ground by a factor of e."""
GROUND_SUPPORT = (8, 20)
"""The numbers of nearby level cells at which a low point's ground probability is 0.5 and 1.

A low point with little support may be the base of a distant obstacle.
"""
MIN_VISIBILITY = 0.001
"""The minimum camera weight, so that a fully occluded object still gets the camera's prediction."""
MIN_OBSERVATION_WEIGHT = 0.2
"""The camera weight below which a point is probably occluded, so that its pixel is no evidence of a hazard."""
MIN_ON_GROUND_PROBABILITY = 0.25
"""The ground probability from which a hazard's point counts as on the ground."""
CLASS_FREQUENCY_OFFSET = 0.002
"""Added to each class's fraction of the frame, which bounds the weight that class balancing gives to a rare class."""
MIN_SCORE = 1e-18
"""Added to every unary score, because arithmetic on denormal floats is slow."""
MAX_EXPONENT = 30.0
"""Edge weights are at least exp(-MAX_EXPONENT), which also avoids denormals."""


@dataclass(frozen=True)
class Constants(BoundedValues):
    """Unlike the five settings, these are fixed for a run.

    With d the offset to a neighbour, n that neighbour's normal, and dg the difference in ground probability, an edge's
    weight is `exp(-|d|^2 / sigma_m^2 - ground_edge * dg^2 - plane_edge * |d . n|)`. The short default `sigma_m`
    adds no mIoU, but preserves distant, low obstacles. Terms for the angle between normals and for intensity, and a
    `sigma_m` that increases with range, were measured and did not improve mIoU.
    """

    sigma_m: float = define_field(0.6, 0.01, 10.0, "Length scale of the Gaussian edge weight")
    pixel_weight: float = define_field(1e-5, 1e-6, 100.0, "Weight of the edge from each pixel (lambda)")
    inflow_growth: float = define_field(
        29000.0, 0.0, 1e5, "Relative increase of the unary weight per unit of edge weight"
    )
    window_radius: int = define_field(0, 0, 4, "Radius of the pixel window at a point's projection")
    temperature: float = define_field(1.5, 0.0, 10.0, "Softmax temperature of the camera network; 0 takes the argmax")
    occlusion: float = define_field(
        15.0, 0.0, 100.0, "Exponent of the depth ratio that scales an occluded point's weight"
    )
    ground_edge: float = define_field(4.0, 0.0, 20.0, "Edge cost between a ground point and a non-ground point")
    plane_edge: float = define_field(28.0, 0.0, 1000.0, "Edge cost per metre of distance from the neighbour's plane")
    ground_prior: float = define_field(
        4.0, 0.0, 10.0, "Log odds for ground classes on the ground, and against above it"
    )
    balance: float = define_field(0.3, 0.0, 1.0, "Exponent of the inverse class frequency that scales the unary scores")
    lidar_weight: float = define_field(0.2, 0.001, 10.0, "Surround: the LiDAR network's weight, relative to a camera's")
    memory_weight: float = define_field(
        0.5, 0.0, 10.0, "Surround: a cached label's maximum weight, relative to a camera's"
    )
    confidence_gain: float = define_field(0.8, 0.1, 10.0, "Confidence calibration: factor of the top class's log odds")
    confidence_bias: float = define_field(0.8, -5.0, 5.0, "Confidence calibration: offset added to the scaled log odds")
    split_seed: int = define_field(0, 0, 1_000_000, "Seed of the random selection of the graph's points")
    hazard_points: int = define_field(
        5, 0, 1000, "Adjacent points with a confident non-drivable label that diffusion cannot erase; 0 disables this"
    )

    @property
    def window_weight(self) -> float:
        """The sum of an unoccluded point's unary scores from one camera. An external label has the same weight."""
        return self.pixel_weight * (2 * self.window_radius + 1) ** 2


DEFAULT = Constants()
PUBLISHED = Constants(
    sigma_m=1.0,
    pixel_weight=0.001,
    inflow_growth=0.0,
    window_radius=2,
    temperature=0.0,
    occlusion=0.0,
    ground_edge=0.0,
    plane_edge=0.0,
    ground_prior=0.0,
    balance=0.0,
    confidence_gain=1.0,
    confidence_bias=0.0,
    hazard_points=0,
)
