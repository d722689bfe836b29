"""Rewriting a model's ONNX graph into the form that each runtime executes."""
