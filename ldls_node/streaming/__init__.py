"""The parts of the live node that need no ROS."""
