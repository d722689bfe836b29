"""The geometry of a scan: levelling, the polar grid, reflections, the ground model and camera projection."""
