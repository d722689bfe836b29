"""The parts of `benchmarks/gpu.py` and of the archive that `scripts/pack_gpu_checks.py` writes.

Only `measurements` imports a library, since the other modules run before the archive's wheels are installed.
"""
