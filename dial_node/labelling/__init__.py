"""Exporting discs to a labeller, and importing the corrected labels."""

DEFAULT_SPACING_M = 0.5
"""The minimum distance between the poses of two consecutive exported scans."""
