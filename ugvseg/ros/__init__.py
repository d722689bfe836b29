"""ROS 2 code shared by all nodes: start-up, QoS, DDS, diagnostics and parameter binding."""
