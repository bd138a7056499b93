"""Turns float samples into 16-bit PCM, or into the 8-bit codes of ITU-T G.711."""

from functools import cache
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from trtwave.audio.styles import FULL_SCALE

Encoding = Literal["float32", "int16", "mulaw", "alaw"]
ENCODINGS: tuple[Encoding, ...] = get_args(Encoding)

_LOUDEST = (FULL_SCALE - 1) / FULL_SCALE
_ROUNDER = np.float32(384)
"""Floats near it are 1 / FULL_SCALE apart. Adding it rounds a sample, and leaves its PCM in the low 16 bits."""


def encode(audio: NDArray[np.float32], encoding: Encoding) -> NDArray[Any]:
    """G.711 is uint8. In the integer encodings, a sample beyond [-1, 1] is held at full scale."""
    return encode_and_count(audio, encoding)[0]


def encode_and_count(audio: NDArray[np.float32], encoding: Encoding) -> tuple[NDArray[Any], int]:
    """`encode`, in C order, and the number of samples that it holds at full scale.

    It makes few calls of NumPy. Each gives up the GIL, and getting that back from other threads can take longer.
    """
    if encoding == "float32":
        return np.ascontiguousarray(audio), 0
    saturated = 0
    if audio.size and not -1 <= audio.min() <= audio.max() <= _LOUDEST:
        saturated, audio = count_saturated(audio), audio.clip(-1, _LOUDEST)
    bits = np.add(audio, _ROUNDER, dtype=np.float32, order="C").view(np.int32)
    return bits.astype(np.int16) if encoding == "int16" else _g711(encoding).take(bits.astype(np.uint16)), saturated


def count_saturated(audio: NDArray[np.float32]) -> int:
    return int(np.count_nonzero(np.abs(audio) > 1))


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
