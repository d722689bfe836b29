"""The CPU backend: Numba kernels with explicit SIMD vectors, run on a thread pool."""
