"""Training of the camera and LiDAR networks. Recipes, sources and batches do not require torch."""
