"""Discwise active learning (DiAL): selects the regions of a map whose labels add the most information."""
