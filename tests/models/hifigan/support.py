"""Generators for tests."""

from dataclasses import replace

import numpy as np

from trtwave.audio.settings import completed
from trtwave.models.hifigan import generator
from trtwave.models.hifigan.sizes import V1, V2, V3, Sizes
from trtwave.models.hifigan.spec import Block, Stage

__all__ = ["TINY", "V1", "V2", "V3", "random_generator", "random_mel", "sensitive_case"]

TINY = Sizes(
    bands=5, channels=32, stages=(Stage(4, 8), Stage(3, 7), Stage(2, 4)), blocks=(Block(3, (1, 2)), Block(5, (2, 3)))
)


def as_decoder(module):
    return generator.as_decoder(module, mel=completed(bands=module.sizes.bands, hop=module.sizes.hop, style="hifigan"))


def random_generator(sizes=TINY, seed=0, *, normalises=False):
    """A `Decoder` with dense random weights."""
    return as_decoder(generator.random_generator(replace(sizes, normalises=normalises or sizes.normalises), seed))


def random_mel(sizes, frames, seed=0):
    return np.random.default_rng(seed).normal(-5, 2, (sizes.bands, frames)).clip(-11.5, 2).astype(np.float32)


def sensitive_case():
    """A generator that takes the difference of two large bands, and its mel. Rounding that mel to fp16 spoils it."""
    module, mel = generator.random_generator(TINY), random_mel(TINY, 40)
    module.conv_pre.weight[:, 1] = -module.conv_pre.weight[:, 0]
    mel[:2] += 1000
    return as_decoder(module), mel
