"""Label diffusion: from a scan and its images to a label for each point."""
