"""A frame on an NVIDIA GPU: one upload, a few graphs of kernels, one download."""
