"""Kokoro's decoder in PyTorch. Its ONNX file needs nothing here, since that is split by rule."""
