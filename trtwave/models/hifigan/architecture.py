"""HiFi-GAN's entry in the registry."""

from trtwave.models.hifigan.checkpoint import read, recognises
from trtwave.models.interface import Loader

HIFIGAN = Loader(
    name="HiFi-GAN",
    recognises=recognises,
    read=read,
)
