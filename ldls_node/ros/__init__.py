"""The ROS adapter of `ldls_node`: its subscriptions and publishers."""
