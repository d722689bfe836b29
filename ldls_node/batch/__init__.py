"""Processing recordings: label files, accuracy, latency, conversion and input diagnostics."""
