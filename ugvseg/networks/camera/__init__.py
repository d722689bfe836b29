"""The camera network: ICNet, its input images, its INT8 quantization and its runtimes."""
