"""Turns float samples into 16-bit PCM, or into the 8-bit codes of ITU-T G.711."""

from functools import cache
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from trtwave.audio.styles import FULL_SCALE

Encoding = Literal["float32", "int16", "mulaw", "alaw"]
ENCODINGS: tuple[Encoding, ...] = get_args(Encoding)


def encode(audio: NDArray[np.float32], encoding: Encoding) -> NDArray[Any]:
    """G.711 is uint8. In the integer encodings, a sample beyond [-1, 1] is held at full scale."""
    if encoding == "float32":
        return audio
    scaled = audio.clip(-1, (FULL_SCALE - 1) / FULL_SCALE)
    scaled *= FULL_SCALE
    pcm: NDArray[np.int16] = np.rint(scaled, out=scaled).astype(np.int16)
    return pcm if encoding == "int16" else _g711(encoding).take(pcm.view(np.uint16))


@cache
def _g711(law: Encoding) -> NDArray[np.uint8]:
    """The code of every 16-bit sample, indexed by the sample's bits.

    A code is a small float: a sign, three bits of exponent and four of mantissa. Mu-law takes the top 14 bits of a
    sample and inverts its code. A-law takes the top 13, and inverts every other bit.
    """
    samples = np.arange(1 << 16, dtype=np.uint16).view(np.int16).astype(np.int32)
    negative = samples < 0
    if law == "mulaw":
        magnitude = np.minimum(np.abs(samples >> 2) + 33, (1 << 13) - 1)
        exponent = np.frexp(magnitude)[1] - 6
        mantissa, inverted = magnitude >> (exponent + 1), np.where(negative, 0x7F, 0xFF)
    else:
        magnitude = np.where(negative, ~samples, samples) >> 3
        exponent = np.maximum(np.frexp(magnitude)[1] - 5, 0)
        mantissa, inverted = magnitude >> np.maximum(exponent, 1), np.where(negative, 0x55, 0xD5)
    codes: NDArray[np.uint8] = ((exponent << 4 | mantissa & 0xF) ^ inverted).astype(np.uint8)
    return codes
