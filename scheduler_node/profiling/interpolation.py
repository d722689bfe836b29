"""Interpolates a quantity over the settings, from a regular grid and from later, scattered measurements."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import RBFInterpolator, RegularGridInterpolator

from scheduler_node.pareto_front import FloatArray
from scheduler_node.profiling.search_space import Axes


@dataclass(frozen=True)
class GridInterpolator:
    axes: Axes
    grid_values: FloatArray
    transform: Callable[[FloatArray], FloatArray]
    """Maps the coordinates to a scale on which the quantity is nearly linear between the grid's nodes."""
    smoothing: float
    """0 reproduces each scattered measurement exactly. A larger value averages their noise."""

    def predict_values(
        self, query_coordinates: FloatArray, sample_coordinates: FloatArray, sample_values: FloatArray
    ) -> FloatArray:
        """Interpolate the grid, then add its interpolated residuals at the scattered samples.

        On a regular grid, linear interpolation needs no triangulation, which takes minutes in five dimensions.
        """
        transformed_axes = [self.transform(np.array(axis, float)) for axis in self.axes]
        interpolate_grid = RegularGridInterpolator(transformed_axes, self.grid_values)
        residuals = sample_values - interpolate_grid(self.transform(sample_coordinates))
        interpolate_residuals = RBFInterpolator(
            self._normalize_coordinates(sample_coordinates), residuals, kernel="linear", smoothing=self.smoothing
        )
        values = interpolate_grid(self.transform(query_coordinates))
        return np.asarray(values + interpolate_residuals(self._normalize_coordinates(query_coordinates)))

    def _normalize_coordinates(self, coordinates: FloatArray) -> FloatArray:
        log_minimum, log_maximum = np.log([(axis[0], axis[-1]) for axis in self.axes]).T
        return np.asarray((np.log(coordinates) - log_minimum) / (log_maximum - log_minimum))
