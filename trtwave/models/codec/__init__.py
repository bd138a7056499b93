"""What DAC and SNAC share: their layers, and the names of their tensors."""
