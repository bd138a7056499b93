"""WaveGlow's entry in the registry."""

from trtwave.models.interface import Loader
from trtwave.models.waveglow.checkpoint import read, recognises

WAVEGLOW = Loader(
    name="WaveGlow",
    recognises=recognises,
    read=read,
    live="trtwave.models.waveglow.live",
)
