"""The controller that selects a curve point for each frame."""
