"""A simulated drive with ground truth, used as the demo's data and as the tests' expected values."""

from ugvseg.sim.drive import Drive

__all__ = ["Drive"]
