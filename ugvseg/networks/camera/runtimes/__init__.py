"""Camera network inference with onnxruntime, TensorRT or torch."""
