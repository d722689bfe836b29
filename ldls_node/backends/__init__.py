"""The per-device implementations of the pipeline stages, their protocol, and GPU fault recovery."""
