"""The LiDAR-only network: a scan's voxels, their descriptors, and the classifier that reads those."""
