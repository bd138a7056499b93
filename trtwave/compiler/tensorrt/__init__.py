"""The TensorRT plugin's operator in NumPy, for checking an exported model. The back end is `backends.tensorrt`."""
