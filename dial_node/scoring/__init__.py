"""DiAL steps 1 and 2: each point's uncertainty, pooled within voxels over whole logs."""
