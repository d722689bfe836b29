"""Adapting a model to logs by running the pipeline on them."""
