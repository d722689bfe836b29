"""The training data of the starter's LiDAR network, for `scripts/train_lidar_starter.py`."""
