"""Options of both the commands and the node. This module does not import NumPy, so that `--help` starts quickly."""

from dataclasses import dataclass
from enum import Enum

from ugvseg.bounded import BoundedValues, define_field

DEFAULT_RADIUS_M = 50.0
DEFAULT_VOXEL_M = 1.0
DEFAULT_PASS_COUNT = 10
HOURS_PER_DISC = 3.5
"""Labelling time measured by Unal et al., for whom a disc took 10 to 80% longer than a single scan."""
HOURS_PER_SCAN = 2.4


class Shape(str, Enum):
    disc = "disc"
    square = "square"
    """Aligned with the map's axes. Its radius is half its side length."""


class Strategy(str, Enum):
    """The pooling function for a voxel's points, or a baseline (`frames`, `random`) that selects without one."""

    max = "max"
    min = "min"
    sum = "sum"
    mean = "mean"
    frames = "frames"
    random = "random"


@dataclass(frozen=True)
class StoppingCriteria(BoundedValues):
    """The solver stops when either criterion is met."""

    gap_percent: float = define_field(0.1, 0, 100, "Stop selecting when the optimality gap is at most this percentage")
    time_limit_s: float = define_field(50.0, 0.1, 1e6, "Stop selecting after this time, and report the gap reached")


def compute_relative_gap(value: float, bound: float) -> float:
    """Return the optimality gap: the difference between `value` and its upper `bound`, as a fraction of `bound`."""
    return max(0.0, 1 - value / bound) if bound > 0 else 0.0
