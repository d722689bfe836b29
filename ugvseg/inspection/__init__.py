"""Input diagnostics, visualization and reports."""
