"""What all nodes share: sensors, logs, class tables, networks and the simulated drive."""

__version__ = "0.1.0"
