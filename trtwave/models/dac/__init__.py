"""The decoder of DAC, the Descript Audio Codec."""
