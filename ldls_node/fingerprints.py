"""Content hashes of everything, besides the settings and the hardware, that a curve's figures depend on."""

from dataclasses import dataclass, fields

from ldls_node.constants import DEFAULT, Constants
from ugvseg.fingerprints import compute_fingerprint
from ugvseg.networks.model import Model

RELEASED_CONSTANT_NAMES = (
    "sigma_m",
    "pixel_weight",
    "inflow_growth",
    "window_radius",
    "temperature",
    "occlusion",
    "ground_edge",
    "plane_edge",
    "ground_prior",
    "balance",
    "lidar_weight",
    "memory_weight",
    "confidence_gain",
    "confidence_bias",
    "split_seed",
)
"""These are always hashed. Any other constant is hashed only when it is not at its default."""


@dataclass(frozen=True)
class Fingerprints:
    model: str
    lidar: str | None
    calibration: str | None
    """Of the INT8 calibration."""
    constants: str


def compute_fingerprints(model: Model, constants: Constants) -> Fingerprints:
    constant_names = [field.name for field in fields(constants)]
    changed_names = [name for name in constant_names if getattr(constants, name) != getattr(DEFAULT, name)]
    values = {name: getattr(constants, name) for name in sorted({*RELEASED_CONSTANT_NAMES, *changed_names})}
    return Fingerprints(
        model=model.fingerprint,
        lidar=model.lidar.fingerprint if model.lidar else None,
        calibration=model.calibration_fingerprint,
        constants=compute_fingerprint(values),
    )
