"""Converts ROS messages to frames without importing ROS. It accepts the message objects of both rclpy and rosbags."""
