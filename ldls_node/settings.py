"""The pipeline's settings. This definition yields the ROS parameters, the `--set` options and their documentation."""

from dataclasses import dataclass

from ugvseg.bounded import BoundedValues, define_field


@dataclass(frozen=True)
class Settings(BoundedValues):
    """The settings that trade latency for accuracy. Every default is the maximum of its range."""

    image_ratio: float = define_field(1.0, 0.08, 1.0, "Scale factor of the camera network's input image")
    lidar_ratio: float = define_field(1.0, 0.2, 1.0, "Fraction of the points in view that form the graph")
    num_knn: int = define_field(24, 1, 24, "Number of neighbours of each point in the graph")
    num_knn_post: int = define_field(8, 1, 8, "Number of graph points from which each remaining point is labelled")
    max_iterations: int = define_field(100, 10, 100, "Number of diffusion steps")


SCHEDULED_SETTING_NAMES = ("image_ratio", "lidar_ratio", "num_knn", "num_knn_post", "max_iterations")
"""The settings that `profile` varies and the scheduler sets. Both leave any other setting unchanged."""
_SCHEDULED_FIELDS = [field for field in Settings.describe_fields() if field.name in SCHEDULED_SETTING_NAMES]
MAX_SETTINGS = Settings().replace_values({field.name: field.high for field in _SCHEDULED_FIELDS})
MIN_SETTINGS = Settings().replace_values({field.name: field.low for field in _SCHEDULED_FIELDS})


def get_scheduled_values(settings: Settings) -> dict[str, float]:
    return {name: getattr(settings, name) for name in SCHEDULED_SETTING_NAMES}
