"""Any convolutional decoder, imported from an ONNX file or a torch module as a graph."""
