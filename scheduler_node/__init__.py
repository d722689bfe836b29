"""The latency-accuracy curve, and the controller that selects settings from it."""
