"""Imports an ONNX model as a `Graph`, by running it on symbols. `walk.py` is the place to start reading."""
