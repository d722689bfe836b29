"""Compares the fingerprints that a curve was profiled with to those of the running segmenter."""

from collections.abc import Mapping
from dataclasses import dataclass

from ldls_node.fingerprints import Fingerprints


@dataclass(frozen=True)
class RecordedFingerprints:
    """None means not recorded, as in a version 1 curve, and matches any value. "" means that there is no component."""

    model: str | None = None
    """Covers the camera network's weights, its card and its INT8 calibration."""
    lidar: str | None = None
    calibration: str | None = None
    constants: str | None = None

    @classmethod
    def from_segmenter(cls, fingerprints: Fingerprints, surround: bool) -> "RecordedFingerprints":
        """The LiDAR network runs only with `surround`, so it is recorded only then."""
        lidar = fingerprints.lidar or ""
        return cls(
            model=fingerprints.model,
            lidar=lidar if surround else None,
            calibration=fingerprints.calibration or "",
            constants=fingerprints.constants,
        )

    @classmethod
    def from_timing(cls, model: str, values: Mapping[str, str]) -> "RecordedFingerprints":
        """`model` and `values` are the message and the key-value pairs of a status on `~/timing`."""
        return cls(
            model=model or None,
            lidar=values.get("lidar_fingerprint"),
            calibration=values.get("calibration_fingerprint"),
            constants=values.get("constants_fingerprint"),
        )


def find_mismatches(profiled: RecordedFingerprints, running: RecordedFingerprints, surround: bool) -> list[str]:
    """Name each component that both arguments record, with different values. `surround` is the running mode."""
    pairs = {
        "model": (profiled.model, running.model),
        "INT8 calibration": (profiled.calibration, running.calibration),
        "set of constants": (profiled.constants, running.constants),
    }
    if surround:
        pairs["LiDAR network"] = (profiled.lidar, running.lidar)
    return [component for component, pair in pairs.items() if None not in pair and pair[0] != pair[1]]
