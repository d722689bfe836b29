"""Step sizes that approximate many diffusion steps in fewer passes over the graph."""

import numpy as np
from numpy.typing import NDArray

from ldls_node.constants import Constants

MIN_NEIGHBOURS = 8
"""Sparser graphs can oscillate faster than DAMPING_STEP_SIZES damp, and their steps are cheap."""
DAMPING_STEP_SIZES = (1.0, 0.8)
INITIAL_UNIT_STEPS = 4
FINAL_UNIT_STEPS = 2
MIN_CONVERGENT_UNARY_RATIO = 0.1
"""From this ratio of a point's unary weight to its edge weights, scores converge and earlier errors decay."""


def compute_step_sizes(step_count: int, num_knn: int, constants: Constants, start_step: int = 0) -> NDArray[np.float32]:
    """The h of each pass `Y <- Y + h (W Y + S - Y)`, from `start_step` to `step_count`. h = 1 is one diffusion step.

    After the first few steps scores change slowly, so one large step can replace several, if small steps then damp the
    high-frequency modes that it amplifies. The error grows with h / `step_count`. With these limits, more than 99.9%
    of the labels equal those of unit steps. 100 steps take 42 passes if the scores converge, as they do with the
    default constants, and 60 otherwise.
    """
    is_convergent = constants.window_weight * constants.inflow_growth >= MIN_CONVERGENT_UNARY_RATIO
    max_step_size = step_count / (16 if is_convergent else 28)
    max_cycle_steps = max_step_size + sum(DAMPING_STEP_SIZES)
    initial_steps = max(0, INITIAL_UNIT_STEPS - start_step)
    accelerated_steps = step_count - start_step - initial_steps - FINAL_UNIT_STEPS
    if num_knn < MIN_NEIGHBOURS or max_step_size < 1.5 or accelerated_steps < max_cycle_steps:
        return np.ones(step_count - start_step, np.float32)
    cycle_count = int(np.ceil(accelerated_steps / max_cycle_steps))
    cycle = [accelerated_steps / cycle_count - sum(DAMPING_STEP_SIZES), *DAMPING_STEP_SIZES]
    return np.array([1.0] * initial_steps + cycle * cycle_count + [1.0] * FINAL_UNIT_STEPS, np.float32)
