"""Labels for the whole scan, with unary scores from the LiDAR network and from a cache of earlier frames' labels."""
